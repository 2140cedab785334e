"""The commands of the README and the tutorial, with the output that those pages show."""

import re
import shlex
import shutil
import sys

import pytest

from tests.support.cli import ROOT

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(3600)]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_each_command_prints_what_the_page_shows(project, page):
    shutil.copytree(ROOT / "examples", project.folder / "examples")
    shutil.copy(ROOT / "matrix.yaml", project.folder)
    project.write("train.py", "raise ValueError")
    project.env |= {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "DOCKER_HOST": "unix:///nowhere"}
    output, shown = "", 0
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / page).read_text()):
        for command in re.findall(r"(?m)^python -m runner (.*)$", block):
            output = " ".join(project(*shlex.split(command, comments=True)).stdout.split())
        for part in block.split("\n...\n") if language == "text" else ():
            assert " ".join(part.split()) in output
            shown += 1
    assert shown
