"""`locate`, `shrink` and `diagnose` as commands, with a tiny torch."""

import os
import platform

import pytest

from tests.support.faults import assert_located

RAISES = """import os, socket
def load(path):
    raise OSError(f"{socket.gethostname()} rejects {path} with {os.environ['HF_TOKEN']}")
if "NCCL_P2P_DISABLE" not in os.environ or "NCCL_SHM_DISABLE" not in os.environ:
    load("/home/alice/secret-project/a.bin")
"""
TOKEN = "hf_" + "aB3dE5" * 6


@pytest.fixture
def active(project, torch_env):
    project.env["PATH"] = f"{torch_env}/bin:{os.environ['PATH']}"


def test_run_uses_the_active_environment_or_the_python_that_is_named(project, active, torch_env):
    project.write("a.py", "import torch")
    (cell,) = project.cells("--trials", 1, "--", "python", "a.py")
    assert (cell["status"], cell["stack"]["version"]) == ("pass", "1.6.0")
    del project.env["PATH"]
    (cell,) = project.cells("--trials", 1, "--", torch_env / "bin/python", "a.py")
    assert (cell["status"], cell["stack"]["version"]) == ("pass", "1.6.0")


def test_segfault_in_a_module_is_located_in_each_engine(project, stack):
    project.write("lib/reader.py", "import ctypes\n\ndef read():\n    ctypes.string_at(0)\n")
    project.write("train.py", "from lib import reader\nreader.read()\n")
    found = project.json("locate", *stack, "--script", "train.py")
    assert (found["location"]["file"], found["location"]["line"]) == ("lib/reader.py", 4)
    assert (found["cause"], found["blame"]) == ("crash", "unknown")


def test_hang_shows_where_each_thread_stands(project, torch_env):
    found = assert_located(project, ["--env", torch_env], "deadlock")
    assert [(each["process"], each["line"]) for each in found["threads"]] == [(1, 14), (1, 8)]


def test_diagnosis_finds_a_pair_and_leaves_an_issue_with_nothing_private(project, active):
    project.write("train.py", RAISES)
    project.write("matrix.yaml", "stacks: [{torch: [1.5, 1.6]}]")
    project.env["HF_TOKEN"] = TOKEN
    found = project.json("diagnose", "--", "python", "train.py")
    assert (found["verdict"], found["location"]["line"]) == ("explained", 3)
    assert found["cure"] == "nccl-p2p-off+nccl-shm-off"
    script = (project.folder / found["reproduction"]).read_text()
    assert "raise OSError" in script
    assert "NCCL_" in script  # or the cure would not work for it
    issue, page = ((project.folder / found[key]).read_text() for key in ("report", "page"))
    assert issue.partition("<details>")[0].count("\n") < 60
    for part in ("raise OSError", "$ python repro.py", "OSError:", "torch 1.6.0", "NCCL_P2P"):
        assert part in issue
    for private in ("alice", "secret-project", TOKEN, "cudamatrix-", str(project.folder)):
        assert private not in issue
    assert f"{platform.node()} rejects" not in issue
    assert "train.py:3" in page
    assert TOKEN not in page

    project("report", "--output", "report.md")
    report = (project.folder / "report.md").read_text()
    assert all(part in report for part in ("def load(path):", "$ python train.py", "train.py:3"))
    assert not any(part in report for part in ("alice", TOKEN, f"{platform.node()} rejects"))


def test_healthy_script_leaves_no_folder(project, active):
    project.write("train.py", "print('fine')")
    found = project.json("diagnose", "--", "python", "train.py")
    assert (found["verdict"], found["report"], found["trials"]) == ("not-reproduced", None, 9)
    assert not (project.folder / "diagnosis").exists()


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["shrink", "--output", "mine.py"], "--force"),
        (["shrink", "--output", "train.py", "--force"], "part of the workload"),
        (["shrink", "--output", "data.py"], "data_x.pt"),
        (["diagnose", "--output", "."], "issue.md"),
        (["mitigate", "--switch", "cudnn-off"], "neither a variable"),
    ],
)
def test_refusal_comes_before_any_trial(project, active, words, cure):
    for name in ("train.py", "mine.py", "data_x.pt", "issue.md"):
        project.write(name, "raise ValueError")
    assert cure in project(*words, "--", "python", "train.py", code=2).stderr
    assert not (project.folder / ".cudamatrix").exists()


def test_own_switch_is_tried_first_and_a_broken_one_is_named(project, active):
    project.write("a.py", "import torch\nassert getattr(torch, 'mended', False)")
    flags = ["--rarest", 0.7, "--script", "a.py", "--switch", "OTHER=1", "--switch"]
    found = project.json("mitigate", *flags, "torch.mended = True")
    assert (found["verdict"], found["cure_lines"]) == ("cured", ["torch.mended = True"])
    assert "AttributeError" in project("mitigate", *flags, "torch.mend()", code=2).stderr
