"""`locate` on real faults of a real GPU. The stack is as in test_real_gpu.py."""

import shutil
from pathlib import Path

import pytest

from tests.gpu.conftest import stack
from tests.support.faults import ANYWHERE, ON_GPU, assert_located

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]

FAULTS = Path(__file__).parent / "faults"
STACK = stack("--env", "CUDAMATRIX_TEST_ENV")


def located(project, name, *flags):
    for each in (name, "cuda_driver"):
        shutil.copy(FAULTS / f"{each}.py", project.folder)
    return project.json("locate", *STACK, *flags, "--script", f"{name}.py")


@pytest.mark.parametrize("name", [*ANYWHERE, *ON_GPU])
def test_fault(project, name):
    found = assert_located(project, STACK, name)
    assert found["device"] == "gpu"
    if found["cause"] in ("device_assert", "illegal_access"):
        assert found["location"]["kernel"]


def test_race_is_said_to_hide_when_it_is_watched(project):
    found = located(project, "race")
    assert [each["ending"] for each in found["methods"][:2]] == ["hid", "hid"]
    assert (found["location"]["line"], found["blame"]) == (13, "unknown")


def test_kernel_of_another_library_has_the_line_of_its_launch(project):
    location = located(project, "illegal_access")["location"]
    assert (location["file"], location["line"], location["operator"]) == (
        "cuda_driver.py",
        22,
        None,
    )


def test_hung_kernel_has_the_line_of_its_launch(project):
    location = located(project, "hang", "--timeout", "20")["location"]
    assert (location["file"], location["line"]) == ("cuda_driver.py", 22)
