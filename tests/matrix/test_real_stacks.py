"""Real stacks of every kind. These download about 30 GB, and take most of an hour."""

import shutil

import pytest
from packaging.version import Version

from runner.recipes.recipe import read_lock
from runner.stacks.builds import catalogue
from tests.support.cli import ROOT
from tests.support.facts import ON_PYPI

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(7200)]


@pytest.fixture
def cache(tmp_path):
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


def test_default_matrix(project, engine):
    shutil.copy(ROOT / "matrix.yaml", project.folder)
    shutil.copytree(ROOT / "dockerfiles", project.folder / "dockerfiles")
    cells = project.cells(*engine, "--trials", 1)
    assert len({cell["stack"]["id"] for cell in cells}) == 16
    for cell in cells:
        asked, found = cell["requested"], cell["stack"]
        if asked["source"] == "pytorch" and cell["status"] == "unavailable":
            assert "cannot be reached" in cell["reason"]
        elif asked["framework"] == "mxnet" and cell["workload"] not in ("smoke", "bilstm-dropout"):
            assert cell["status"] == "skipped"
        else:
            assert cell["status"] == "pass", cell
            assert (found["cuda"], found["cudnn"]) == (asked["cuda"], asked["cudnn"])
            if asked["source"] == "pypi" and asked["framework"] == "torch":
                assert ON_PYPI.get(found["version"]) in (None, (found["cuda"], found["cudnn"]))


VISION = "import torch, torchvision.transforms; torch.ones(2).numpy()"


@pytest.mark.parametrize(
    ("stack", "code", "measured"),
    [
        ({"torch": "1.0", "pip": "torchvision"}, VISION, ("9.0", "7.4.2")),
        ({"torch": "1.1", "pip": "torchvision"}, VISION, ("9.0", "7.5.1")),
        ({"torch": "1.10", "pip": ["torchvision", "scipy"]}, VISION, ("10.2", "7.6.5")),
        ({"torch": "1.13", "pip": "torchvision"}, VISION, ("11.7", "8.5.0")),
        ({"torch": "2.2", "pip": "torchvision"}, VISION, ("12.1", "8.9.2")),
        ({"torch": "2.5.1", "cudnn": "9.5"}, "import torch", ("12.4", "9.5.1")),
        (
            {"torch": "1.10.0", "cuda": "11.2", "source": "conda-forge", "pip": "six"},
            "import torch, six",
            ("11.2", "8."),
        ),
        ({"mxnet": "1.9.1", "cuda": "11.2"}, "import mxnet", ("11.2", "8.")),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_other_stacks_run_every_workload(project, stack, code, measured):
    project.matrix(stacks=[stack])
    cells = project.cells("--engine", "local", "--trials", 1)
    cells += project.cells("--engine", "local", "--trials", 1, "--", "python", "-c", code)
    ran = [cell for cell in cells if cell["status"] != "skipped"]
    assert [cell for cell in ran if cell["status"] != "pass"] == []
    assert len(ran) == (3 if "mxnet" in stack else 7)
    assert ran[0]["stack"]["cuda"] == measured[0]
    assert ran[0]["stack"]["cudnn"].startswith(measured[1])


def test_every_release_on_pypi_locks_with_its_torchvision(project):
    builds = [b for b in catalogue.builds() if (b.framework, b.source) == ("torch", "pypi")]
    stacks = project.json("render", "--pip", "torchvision", "--torch", *(b.version for b in builds))
    for build, stack in zip(builds, stacks["stacks"], strict=True):
        lock = read_lock(project.folder / stack["folder"])
        assert (lock.version_of("torch"), lock.version_of("torchvision")) == (
            build.version,
            build.torchvision,
        )
        assert Version(build.version) >= Version("2.3") or lock.version_of("numpy").startswith("1.")
