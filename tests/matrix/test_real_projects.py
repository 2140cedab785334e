"""Real repositories' packages on real stacks. These download about 7 GB."""

import shutil
import subprocess
import sys

import pytest

from tests.support.cli import ROOT

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(3600)]


def contents(folder):
    files = (path for path in folder.rglob("*") if ".cudamatrix" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in files}


def test_old_paper_runs_on_three_releases_and_is_left_unchanged(project, engine):
    shutil.copytree(ROOT / "examples/old-paper", project.folder, dirs_exist_ok=True)
    subprocess.run([sys.executable, "make_data.py", "data"], cwd=project.folder, check=True)
    before = contents(project.folder)
    flags = [*engine, "--torch", 1.1, 1.3, 1.6, "--project", ".", "--mount", "data"]
    cells = project.cells(*flags, "--", "python", "train.py")
    assert [(cell["status"], cell["trials"]) for cell in cells] == [("pass", 3)] * 3
    assert [project.log(cell).split()[1:4:2] for cell in cells] == [
        ["1.1.0", "0.3.0"],
        ["1.3.1", "0.4.2"],
        ["1.6.0", "0.7.0"],
    ]
    assert contents(project.folder) == before

    project.write("train.py", (project.folder / "train.py").read_text() + "# edited\n")
    assert "all is built" in project("run", *flags, "--", "python", "train.py").stderr


@pytest.mark.parametrize(
    ("stack", "requirements", "modules"),
    [
        (
            ["--mxnet", "1.4.0", "--cuda", "9.2"],
            "mxnet-cu92mkl gluonnlp numpy<1.15.0,>=1.8.2 scipy matplotlib mxboard",
            "mxnet, gluonnlp, scipy, matplotlib, mxboard",
        ),
        # Its setup.py imports NumPy and Cython, and compiles C.
        ([], "torch==1.1.0 pycocotools==2.0.0 matplotlib", "pycocotools._mask"),
    ],
    ids=["gluonnlp", "pycocotools"],
)
def test_packages_of_the_time_install(project, engine, stack, requirements, modules):
    project.write("requirements.txt", requirements.replace(" ", "\n"))
    flags = [*engine, *stack, "--project", ".", "--trials", 1]
    (cell,) = project.cells(*flags, "--", "python", "-c", f"import {modules}")
    assert cell["status"] == "pass", cell
