"""pytest's suites and notebooks as workloads, and `--newest`, with tiny releases of torch."""

import json
import venv
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.wheels import torch_files, torch_wheel

SUITE = """import os, pytest, torch
def test_always(): pass
def test_never(): assert 1 == 2
def test_old_only(): assert torch.__version__ < "1.6", "too new"
@pytest.mark.skip
def test_skipped(): pass
"""
CUDA_ERROR = "raise RuntimeError('CUDA error: device-side assert triggered')"


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    """Two releases of torch, each beside this environment's pytest and IPython."""
    folders = []
    for version in ("1.5.0", "1.6.0"):
        venv.create(folder := tmp_path_factory.mktemp(f"torch{version}"), symlinks=True)
        site = next(folder.glob("lib/*/site-packages"))
        (site / "own.pth").write_text(str(Path(pytest.__file__).parents[1]))
        (site / "torch").mkdir()
        for name, text in torch_files(version, "10.2").items():
            (site / name).write_text(text)
        folders.append(folder)
    return folders


def statuses(cell):
    return {test["id"].rpartition("::")[2]: test["status"] for test in cell["tests"]}


def test_each_test_has_a_result_in_each_stack_and_in_each_form(project, environments):
    project.write("test_a.py", SUITE)
    project.write("test_b.py", "import absent")
    run = "--env", *environments, "--project", ".", "--trials", 1, "--report", "r.xml", "r.html"
    old, new = project.cells(*run, "--", "python", "-m", "pytest")
    usual = {
        "test_b.py": "fail",
        "test_always": "pass",
        "test_never": "fail",
        "test_skipped": "skipped",
    }
    assert statuses(old) == usual | {"test_old_only": "pass"}
    assert statuses(new) == usual | {"test_old_only": "fail"}
    assert (new["tests"][3]["error"], new["tests"][3]["place"]) == (
        "AssertionError: too new",
        "test_a.py:4",
    )
    cases = ElementTree.parse(project.folder / "r.xml").iterfind(
        ".//testcase[@name='test_a.py::test_old_only']"
    )
    assert [case.find("failure") is None for case in cases] == [True, False]
    assert "test_a.py::test_always" in (project.folder / "r.html").read_text()
    printed = project("run", *run, "--", "python", "-m", "pytest").stdout
    assert printed.index("test_a.py::test_old_only") < printed.index("test_a.py::test_never")


@pytest.mark.parametrize("fault", [CUDA_ERROR, "import ctypes; ctypes.string_at(0)"])
def test_tests_after_a_dead_kernel_or_a_crash_are_not_blamed(project, environments, fault):
    project.write(
        "test_a.py", f"def test_1(): pass\ndef test_2(): {fault}\ndef test_3(): {fault}\n"
    )
    (cell,) = project.cells("--env", environments[0], "--trials", 1, "--script", "test_a.py")
    assert [name for name, status in statuses(cell).items() if status == "fail"] == ["test_2"]


def test_one_test_is_chosen_whatever_else_is_broken(project, environments):
    project.write("test_a.py", SUITE)
    project.write("test_b.py", "import absent")
    run = "--env", environments[0], "--project", ".", "--trials", 1
    (cell,) = project.cells(*run, "--test", "test_old_only", "--", "python", "-m", "pytest")
    assert cell["status"] == "pass"
    (project.folder / "test_b.py").unlink()
    (cell,) = project.cells(*run, "--test", "test_old", "--script", "test_a.py", code=3)
    assert "No test ran" in cell["reason"]


def notebook(project, *cells):
    code = [{"cell_type": "code", "source": each, "outputs": [{"text": "old"}]} for each in cells]
    project.write(
        "nb/a.ipynb", json.dumps({"cells": [{"cell_type": "markdown", "source": "#"}, *code]})
    )


def test_notebook_runs_with_its_magics_and_installs_nothing(project, environments):
    project.write("nb/helper.py", "VALUE = 20")
    cells = ["%pip install absent\n!pip install -q absent\n%matplotlib inline\nimport helper"]
    cells += [
        "%%time\nfiles = !ls helper.py a.ipynb\ntotal = helper.VALUE + len(files)",
        "%env A=1\ntotal + 1",
    ]
    notebook(project, *cells)
    (cell,) = project.cells("--env", environments[0], "--trials", 1, "--script", "nb/a.ipynb")
    assert (cell["status"], project.log(cell).split()[-1]) == ("pass", "23")


@pytest.mark.parametrize("magic", ["", "%%capture\n", "%%time\n"])
def test_failure_names_its_cell(project, environments, magic):
    notebook(project, "def f(x):\n    return 1 / x", "", f"{magic}f(0)", "print('not reached')")
    found = project.json("locate", "--env", environments[0], "--script", "nb/a.ipynb")
    assert (found["summary"], found["error"][:17]) == (
        "Python error in cell 2",
        "ZeroDivisionError",
    )
    location = found["location"]
    assert (location["file"], location["line"], location["source"]) == (
        "nb/a.ipynb#cell1",
        2,
        "return 1 / x",
    )


def test_newest_gives_the_first_break_with_its_line_and_remedy(project, index):
    for version, cuda in (("1.4.0", "10.1"), ("1.5.0", "10.2"), ("1.5.1", "10.2")):
        index.add(torch_wheel(version, cuda))
    error = (
        "raise RuntimeError('Integer division of tensors using div or / is no longer supported')"
    )
    project.write(
        "a.py",
        f"import torch\nassert torch.__version__ > '1.5'\nif torch.__version__ > '1.6': {error}",
    )
    run = (
        "run",
        "--newest",
        "--torch",
        "1.4",
        "1.6",
        "--engine",
        "local",
        "--trials",
        1,
        "--script",
        "a.py",
    )
    found = project.json(*run)["newest"]
    assert (found["stack"]["version"], found["first_break"]["stack"]["version"]) == (
        "1.5.1",
        "1.6.0",
    )
    assert found["first_break"]["place"] == "a.py:3"
    assert "//" in found["first_break"]["remedy"]
    project("report", "--output", "r.md")
    assert "It runs. The newest" in (project.folder / "r.md").read_text()[:600]
