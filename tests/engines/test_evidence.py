"""Trials are independent of each other, and are reused only while nothing has changed."""

import json
import shutil
import subprocess
import venv

import pytest

from tests.support.cli import ROOT, by_workload, command, stored_trials
from tests.support.needs import need
from tests.support.wheels import wheel

RESUMES = """
import os, sys
seed = os.environ["CUDAMATRIX_SEED"]
assert sorted(os.listdir("results")) == ["mine.txt"], os.listdir("results")
assert open("results/mine.txt").read() == "the user's"
os.mkdir("results/run")
open("results/run/ck.pt", "w").write(seed)
open("results/mine.txt", "a").write(seed)
"""


@pytest.mark.slow_in_docker
def test_trials_see_no_checkpoint_of_another_and_the_user_gets_the_outputs(project, stack):
    project.write("c.py", RESUMES)
    results = project.write("results/mine.txt", "the user's").parent
    flags = [*stack, "--script", "c.py", "--mount", "results:rw", "--trials", 2]
    for seed in (1, 3):
        assert project.cells(*flags, "--seed", seed)[0]["status"] == "pass"
    files = {str(p.relative_to(results)): p.read_text() for p in results.rglob("*") if p.is_file()}
    assert files == {"mine.txt": "the user's", "mine.trial.txt": "the user's4", "run/ck.pt": "4"}
    assert len({trial.reuse_key for trial in stored_trials(project)}) == 1

    (results / "run/ck.pt").write_text("now the user's")
    assert project.cells(*flags)[0]["status"] == "fail"
    assert len({trial.reuse_key for trial in stored_trials(project)}) == 2


def test_link_out_of_a_mount_is_no_way_to_the_users_files(project, torch_env):
    project.write("out/a", "mine")
    mine = project.write("scratch/mine", "precious")
    for name in ("results", "data"):
        (project.folder / name).mkdir()
        (project.folder / name / "ckpt").symlink_to("../scratch")
    writes = "test ! -e results/ckpt/last && touch results/ckpt/last && echo >results/ckpt/mine"
    project.matrix(
        workloads=[
            {"name": "rw", "command": writes, "mounts": "results:rw"},
            {"name": "over", "command": "cd out; rm a; mkdir a; touch a/b", "mounts": "out:rw"},
            {
                "name": "ro",
                "command": "python -c \"open('data/ckpt/mine', 'w')\"",
                "mounts": "data",
            },
        ]
    )
    assert [cell["status"] for cell in project.cells("--env", torch_env)] == [
        "pass",
        "pass",
        "error",
    ]
    assert (mine.read_text(), mine.with_name("last").exists()) == ("precious", True)
    assert (project.folder / "out/a.trial/b").exists()


def test_large_inputs_in_a_writable_mount_are_read_in_place(project, stack):
    with project.write("data/set/huge.bin", "").open("w") as file:
        file.truncate(5 << 30)
    command = "test -s data/set/huge.bin && echo 1 >data/cache && ! touch data/set/new"
    (cell,) = project.cells(*stack, "--mount", "data:rw", "--trials", 1, "--", command)
    assert (cell["status"], (project.folder / "data/cache").read_text()) == ("pass", "1\n")


def test_read_only_mount_holds_without_a_mount_namespace(project, torch_env):
    forbid = "echo 0 >/proc/sys/user/max_mnt_namespaces; echo 0 >/proc/sys/user/max_user_namespaces"
    within = ["unshare", "--user", "--map-root-user", "sh", "-ec", f'{forbid}; exec "$@"', "-"]
    can = subprocess.run([*within, "true"], capture_output=True).returncode == 0
    need(can, "needs a user namespace, in which to forbid mount namespaces")
    data = project.write("data/x", "precious")
    project.matrix(
        workloads=[
            {"name": "writes", "command": "echo >data/x", "mounts": "data"},
            {"name": "reads", "command": "grep precious data/x", "mounts": "data"},
            {"name": "by path", "command": f"echo >'{data}'", "mounts": str(data.parent)},
        ]
    )
    run = command("run", "--json", "--env", torch_env)
    done = subprocess.run([*within, *run], **project.options(), capture_output=True)
    cells = by_workload(json.loads(done.stdout)["cells"])
    assert [cell["status"] for cell in cells.values()] == ["error", "pass", "error"]
    assert "may not write data/x" in cells["writes"]["reason"]
    assert "no mount namespace" in cells["by path"]["reason"]
    assert data.read_text() == "precious"


@pytest.mark.slow
def test_trials_under_other_variables_are_not_reused(project, index):
    for version in ("1.0", "2.0"):
        index.add(wheel("lib", version))
    project.write("r.py", "import os; assert os.environ.get('CURE') == '1'")
    flags = ["--engine", "local", "--torch", "1.6", "--script", "r.py"]
    project("run", *flags, "--pip", "lib==1.0", "--trials", 4, env={"CURE": 1})
    found = project.json("bisect", *flags, "--package", "lib", 1, 2)
    assert (found["verdict"], found["reused_trials"]) == ("fails-everywhere", 0)
    again = project.json("bisect", *flags, "--package", "lib", 1, 2, env={"SSH_TTY": "/dev/pts/9"})
    assert again["reused_trials"] == found["trials"]


@pytest.mark.parametrize("way", ["pth", "PYTHONPATH", "by hand"])
@pytest.mark.slow
def test_edited_package_outdates_the_trials_of_an_env(project, tmp_path, way):
    venv.create(tmp_path / "env", symlinks=True)
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (package := (site if way == "by hand" else tmp_path / "src") / "mylib").mkdir(parents=True)
    if way == "pth":
        (site / "mine.pth").write_text(str(package.parent))
    project.env["PYTHONPATH"] = f"{ROOT}:{package.parent}" if way == "PYTHONPATH" else ROOT
    for value in (False, True):
        (package / "__init__.py").write_text(f"OK = {value}")
        code = "import mylib; assert mylib.OK"
        project("run", "--env", tmp_path / "env", "--trials", 1, "--", "python", "-c", code)
    project("report", "--output", "o.md")
    assert "pass 0/1" in (project.folder / "o.md").read_text()


@pytest.mark.slow
def test_release_outdates_trials_only_if_it_changes_what_they_run(project, torch_env):
    # `python -m runner` takes the copy in the current folder.
    release = shutil.copytree(ROOT / "runner", project.folder / "runner")

    def key_after(name, old, new):
        text = (release / name).read_text()
        assert old in text
        (release / name).write_text(text.replace(old, new, 1))
        flags = ["--env", torch_env, "--workload", "smoke", "--trials", 1]
        return project.trial(project.cells(*flags, env={"PYTHONPATH": ROOT})[0])["reuse_key"]

    first = key_after("guest/workloads/checks.py", "\ndef ", "\n# one comment\ndef ")
    assert key_after("guest/workloads/checks.py", "# one comment", "# another") == first
    assert key_after("model/trial.py", "    seed: int", "    new: int = 0\n    seed: int") == first
    assert key_after("guest/workloads/checks.py", "# another", "LIMIT = 1") != first


def test_trial_that_chooses_another_card_is_not_stored_under_this_one(project, torch_env, fake_gpu):
    (fake_gpu / "gpus").write_text("12")
    sets = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '{}'".format
    project.matrix(
        workloads=[
            {"name": "script", "command": ["python", "-c", sets(0)]},
            {"name": "env", "command": "true", "env": {"CUDA_VISIBLE_DEVICES": "0"}},
            {"name": "shell", "command": "CUDA_VISIBLE_DEVICES=0,1 python -c pass"},
            {"name": "same", "command": ["python", "-c", sets(1)]},
        ]
    )
    cells = project.cells("--env", torch_env, "--gpu", 1, "--trials", 1)
    assert [cell["status"] for cell in cells] == ["error", "error", "error", "pass"]
    assert "CUDA_VISIBLE_DEVICES set to 0 it gets GPU-1111" in cells[0]["reason"]
    cells = project.cells("--env", torch_env, "--device", "cpu", "--trials", 1, code=3)
    assert "It runs on the CPU" in cells[0]["reason"]


def test_bound_of_a_script_with_its_own_seed_holds_for_that_seed_alone(project, torch_env):
    codes = {
        "torch": "import torch; torch.manual_seed(3); torch.rand()",
        "random": "import random; random.seed(3); random.random()",
        "ours": "import os, torch; torch.manual_seed(int(os.environ['CUDAMATRIX_SEED']) + 1)",
    }
    project.matrix(
        workloads=[{"name": k, "command": ["python", "-c", v]} for k, v in codes.items()]
    )
    cells = project.cells("--env", torch_env)
    bounds = [(cell["rate_ruled_out"], cell["rate_ruled_out_for_own_seed"]) for cell in cells]
    one, three = pytest.approx(0.95), pytest.approx(0.632, abs=0.001)
    assert bounds == [(one, three), (one, three), (three, None)]
    text = project("run", "--env", torch_env, "--workload", "torch").stdout
    assert "sets its own seed" in text
