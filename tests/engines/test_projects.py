"""A user's repository as the trials' working folder, in both engines."""

import os
import shlex

import pytest

from tests.support.cli import by_workload
from tests.support.needs import need

ONCE = ["--project", ".", "--trials", 1]


def state_of(folder):
    ours = folder / ".cudamatrix"
    files = (path for path in folder.rglob("*") if path.is_file() and ours not in path.parents)
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}


TRAIN = """
import os, pathlib, sys, torch
seed = int(os.environ["CUDAMATRIX_SEED"])
for litter in map(pathlib.Path, ["out/last.pt", "../beside", os.path.expanduser("~/cached")]):
    assert not litter.exists()
    litter.parent.mkdir(exist_ok=True)
    litter.write_text("x")
os.chmod("out", 0o500)
assert open("conf/a.txt").read() == "as it was"
assert os.path.getsize("data/huge.bin") == 5 << 30
assert not os.path.exists("secret.log")
open("results/%d" % seed, "w").close()
if seed % 2:
    open("conf/a.txt", "w").write("as it is!")
"""


def test_trials_change_nothing_and_see_nothing_of_each_other(project, stack, tmp_path):
    project.write("train.py", TRAIN)
    project.write("conf/a.txt", "as it was")
    project.write(".gitignore", "*.log")
    project.write("secret.log", "")
    with project.write("data/huge.bin", "").open("w") as file:
        file.truncate(5 << 30)  # over the limit of a copy
    before = state_of(project.folder)
    flags = ["--project", ".", "--mount", "data", f"{tmp_path / 'kept'}:results:rw", "--seed", 0]
    (cell,) = project.cells(*stack, *flags, "--", "python", "train.py")
    assert (cell["status"], cell["trials"]) == ("pass", 3), cell
    assert state_of(project.folder) == before
    written = sorted((tmp_path / "kept").iterdir())
    assert [(path.name, path.stat().st_uid) for path in written] == [
        (n, os.getuid()) for n in "012"
    ]


def test_each_want_names_its_key_and_is_no_failure(project, stack):
    project.write("data/a", "precious")
    project.write("sets/a/b", "")
    project.write(".gitignore", "sets")
    scripts = {
        "file": "open('sets/a/b')",
        "writing": "open('data/a', 'w')",
        "original": f"open({str(project.folder / 'new')!r}, 'w')",
        "program": "import subprocess; subprocess.run(['no-such-tool'])",
        "network": "import socket; raise socket.gaierror(-2, 'Name or service not known')",
    }
    shared = {"project": ".", "mounts": "data", "trials": 1}
    project.matrix(
        workloads=[
            {"name": k, "command": ["python", "-c", v], **shared} for k, v in scripts.items()
        ]
    )
    done = project("run", *stack, code=None)
    need("no mount namespace" not in done.stderr, "needs mount namespaces, for read-only mounts")
    cells = by_workload(project.cells(*stack, code=3))
    assert {(cell["status"], cell["failures"]) for cell in cells.values()} == {("error", 0)}
    assert "(--mount sets)" in cells["file"]["reason"]
    assert ":rw" in cells["writing"]["reason"]
    assert "`system`" in cells["program"]["reason"]
    assert "`network: true`" in cells["network"]["reason"]
    assert (project.folder / "data/a").read_text() == "precious"
    assert not (project.folder / "new").exists()


def test_container_has_no_network_or_shared_tmp_but_its_set_up_has_one(project, torch_image, index):
    fetch = f"import urllib.request as r; r.urlopen('{index.url}/simple/numpy/')"
    litter = "test ! -e /tmp/litter && touch /tmp/litter"
    project.matrix(
        workloads=[
            {"name": "fetch", "command": ["python", "-c", fetch], "trials": 1},
            {"name": "set-up", "setup": f'python -c "{fetch}"', "command": litter},
        ]
    )
    cells = by_workload(project.cells("--image", torch_image))
    assert "It needs the network" in cells["fetch"]["reason"]
    assert cells["set-up"]["status"] == "pass", cells["set-up"]


SETUP = """
import os, sysconfig
open("log/setups", "a").write("x")
open("built.txt", "w").write(open("source.txt").read())
open(os.path.expanduser("~/weights"), "w").close()
# As `pip install -e` does.
open(sysconfig.get_path("purelib") + "/mine.pth", "w").write(os.path.abspath("lib"))
"""
CHECK = """
import mine, os, torch
os.stat(os.path.expanduser("~/weights"))
print(open("built.txt").read())
"""


@pytest.mark.slow
def test_set_up_runs_once_until_the_project_changes(project, stack, tmp_path):
    project.write("prepare.py", SETUP)
    project.write("lib/mine.py", "")
    flags = [*stack, "--project", ".", "--setup", "python prepare.py", "--trials", 2]
    flags += ["--mount", f"{tmp_path / 'log'}:log:rw", "--", "python", "-c", CHECK]
    keys = []
    for source, setups in (("one", "x"), ("one", "x"), ("two", "xx")):
        project.write("source.txt", source)
        (cell,) = project.cells(*flags)
        trial = project.trial(cell, 1)
        assert trial["observation"]["log"] == source + "\n"
        assert (tmp_path / "log/setups").read_text() == setups
        keys.append(trial["reuse_key"])
    assert keys[0] == keys[1] != keys[2]
    assert project.cells(*stack, *ONCE, "--", "python", "-c", "import mine")[0]["status"] == "fail"


def test_failed_set_up_is_no_failing_stack(project, stack):
    setup = "python -c \"raise RuntimeError('CUDA error: unspecified launch failure')\""
    (cell,) = project.cells(*stack, *ONCE, "--setup", setup, "--", "true", code=3)
    assert (cell["status"], cell["trials"]) == ("unavailable", 0)
    assert "Its set-up failed. RuntimeError: CUDA error" in cell["reason"]


def test_absolute_target_takes_docker(project, stack):
    project.write("data/a", "")
    (cell,) = project.cells(*stack, "--mount", "data:/sets", "--", "cat /sets/a", code=None)
    assert cell["status"] == ("pass" if "--image" in stack else "unavailable")


def test_long_run_shows_its_time_to_failure_and_replays_in_the_project(project, torch_env):
    project.write("conf", "")
    project.write("train.py", "import time\nopen('conf')\ntime.sleep(1)\nraise ValueError")
    flags = ["--env", torch_env, *ONCE, "--survive", "20m", "--", "python", "train.py"]
    text = project("run", *flags).stdout
    assert "failed 1 of 1 trial, after " in text
    (replay,) = [line for line in text.splitlines() if "replay:" in line]
    (cell,) = project.cells(*shlex.split(replay)[5:])
    assert (cell["signature"], cell["seconds_to_failure"][0] >= 1) == ("ValueError", True)


def test_mitigate_runs_in_the_project(project, torch_env):
    project.write("conf/cure", "CUDA_LAUNCH_BLOCKING")
    project.write("train.py", "import os; assert os.environ.get(open('conf/cure').read())")
    flags = ["--env", torch_env, "--project", ".", "--rarest", 0.5]
    assert project.json("mitigate", *flags, "--", "python train.py")["cure"] == "launch-blocking"


@pytest.mark.parametrize(
    ("expect", "news"),
    [
        (["bad"], [None, None]),
        ({"bad": "python_error", "good": "flaky"}, [None, None]),
        (
            {"bad": "launch_failure"},
            ["fails with python_error, where launch_failure is expected", None],
        ),
        ("fail", [None, "passes, where fail is expected"]),
    ],
)
def test_strict_is_red_only_for_news(project, torch_env, expect, news):
    project.matrix(
        stacks=[{"env": str(torch_env), "expect": expect}],
        workloads=[
            {"name": "bad", "command": "python -c 1/0"},
            {"name": "good", "command": "true"},
        ],
    )
    cells = project.cells("--strict", "--device=cpu", "--trials", 1, code=int(any(news)))
    assert [cell["news"] for cell in cells] == news


def test_missing_package_is_not_the_expected_failure(project, torch_env):
    project.matrix(stacks=[{"env": str(torch_env), "expect": "fail"}])
    (cell,) = project.cells("--strict", "--device=cpu", "--", "python -c 'import absent'", code=1)
    assert cell["news"] == "could not be tested, since it lacks absent"


def test_expectation_of_no_workload_is_refused(project):
    project.matrix(stacks=[{"env": "venv", "expect": ["smokey"]}])
    assert "Did you mean smoke?" in project("run", code=2).stderr
