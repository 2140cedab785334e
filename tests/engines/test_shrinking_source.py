"""`shrink` on the user's own code, and `diagnose` on a report's stack."""

import subprocess
import sys

import pytest

from runner.guest import confinement
from tests.support.needs import need

HERE = "--env", sys.prefix
MAIN = """import argparse, json
from model import Model
parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int)
settings = json.load(open("settings.json"))
model = Model(parser.parse_args().width - settings["margin"])
for step in range(1000):
    print(model.loss(step))
"""
MODEL = """import math
class Model:
    def __init__(self, width): self.width = width
    def save(self): raise NotImplementedError
    def loss(self, step): return math.sqrt(self.width - step)
"""


@pytest.fixture(autouse=True)
def landlock():
    code = "import ctypes; print(ctypes.CDLL(None).syscall(444, None, 0, 1))"
    version = int(subprocess.check_output([sys.executable, "-c", code]))
    need(version >= confinement.LEAST_VERSION, "needs Linux 6.2 or later, with Landlock")


def test_project_becomes_one_script_that_needs_none_of_its_files(project, tmp_path):
    for name, text in {
        "main.py": MAIN,
        "model.py": MODEL,
        "settings.json": '{"margin": 9}',
    }.items():
        project.write(name, text)
    found = project.json("shrink", *HERE, "--project", ".", "--", "python", "main.py", "--width", 8)
    assert (found["method"], found["stands_alone"]) == ("source", True)
    assert found["statements_after"] <= 6 < found["statements_before"]
    done = subprocess.run(
        [sys.executable, project.folder / "shrunk.py"], capture_output=True, cwd=tmp_path
    )
    assert b"ValueError" in done.stderr


def test_failure_that_comes_one_time_in_three_is_kept(project):
    lines = ["import os", *(f"print({n})" for n in range(8)), "assert os.urandom(1)[0] % 3"]
    project.write("a.py", "\n".join(lines))
    found = project.json("shrink", *HERE, "--rarest", 0.05, "--script", "a.py")
    assert found["statements_after"] <= 5
    assert "assert os.urandom(1)[0] % 3" in found["script"]


def test_script_with_parts_removed_cannot_delete_the_users_files(project):
    kept = project.write("data/kept.txt", "mine")
    project.write(
        "a.py",
        f"import shutil\nfolder = {str(kept.parent)!r}\nfolder += '/scratch'\n"
        "shutil.rmtree(folder, ignore_errors=True)\nraise KeyError(folder[:1])",
    )
    assert project.json("shrink", *HERE, "--script", "a.py")["verdict"] == "shrunk"
    assert kept.read_text() == "mine"


def test_report_gives_its_stack_and_its_code_is_not_run(project, index):
    code = "import torch\nraise SystemError(torch.__version__)\n"
    project.write("issue.md", f"torch 1.6.0 crashes on my RTX 2080 Ti.\n```\n{code}```\n")
    refused = project("diagnose", "issue.md", code=2)
    assert "raise SystemError" in refused.stdout
    assert not (project.folder / ".cudamatrix").exists()
    project.write("repro.py", code)
    done = project("diagnose", "issue.md", "--engine", "local", "--script", "repro.py")
    assert "SystemError: 1.6.0" in done.stdout
    assert "RTX 2080 Ti (capability 7.5). This runs on the CPU" in " ".join(done.stdout.split())


def test_script_that_fails_at_random_in_the_good_stack_too_is_not_kept(project, torch_env):
    """Without the `+=`, it fails with about half of the seeds wherever it runs."""
    lines = ["import importlib.util, random", "x = random.random() - 0.5"]
    lines += ["x += -1 if importlib.util.find_spec('torch') else 1", "assert x > 0"]
    project.write("a.py", "\n".join(lines))
    flags = "--env", torch_env, "--against", sys.prefix, "--seed", 1, "--script", "a.py"
    assert "find_spec('torch')" in project.json("shrink", *flags)["script"]
