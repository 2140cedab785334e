"""Trials in an environment that has no bytecode, and may get none."""

import re

from tests.support.cli import Project
from tests.support.environments import TORCH, make_environment

SHOW = """import os, torch, own
for module in (torch, own):
    print(module.__name__, "written at", os.stat(module.__cached__).st_mtime_ns)
"""


def test_packages_are_compiled_once_outside_it_and_the_users_files_each_time(tmp_path):
    project = Project(tmp_path / "project", {"PYTHONDONTWRITEBYTECODE": "1"})
    environment = make_environment(tmp_path / "env", TORCH)
    project.write("a.py", SHOW)
    project.write("own.py", "")
    (cell,) = project.cells("--env", environment, "--script", "a.py", "--trials", 3)
    logs = "".join(project.trial(cell, n)["observation"]["log"] for n in range(3))
    assert len(set(re.findall(r"torch written at (\d+)", logs))) == 1
    assert len(set(re.findall(r"own written at (\d+)", logs))) == 3
    assert not list(environment.rglob("*.pyc"))
