"""`bisect` and `mitigate` on real faults of a real GPU. The stacks are as in test_real_gpu.py."""

import os
from pathlib import Path

import pytest

from tests.gpu.conftest import stack
from tests.support.index import serving_folder
from tests.support.wheels import wheel

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]

FAULTS = Path(__file__).parent / "faults"
KERNEL = """
import random
from .cuda_driver import launch, ptx, torch

def step():
    is_bad = {has_bug} and random.random() < 0.5
    launch(ptx("mov.u64 p, 4096; mov.u32 v, 1; st.global.u32 [p], v; ret;" if is_bad else "ret;"))
    torch.cuda.synchronize()
"""
QUICK = ["--device", "gpu", "--rarest", "0.3", "--seed", "1"]


def test_bisect_finds_the_release_whose_kernel_faults_at_random(project):
    links = project.folder / "wheels"
    links.mkdir()
    for minor in range(6):
        files = {
            "cudamatrix_test_kernel/__init__.py": KERNEL.format(has_bug=minor >= 4),
            "cudamatrix_test_kernel/cuda_driver.py": (FAULTS / "cuda_driver.py").read_text(),
        }
        name, content = wheel("cudamatrix-test-kernel", f"1.{minor}", files)
        (links / name).write_bytes(content)
    project.write("repro.py", "import cudamatrix_test_kernel as kernel\nkernel.step()\n")
    flags = [*stack("--image", "CUDAMATRIX_TEST_IMAGE"), *QUICK, "--script", "repro.py"]
    with serving_folder(links) as url:
        found = project.json(
            *("bisect", *flags, "--package", "cudamatrix-test-kernel", "1.0", "1.5"),
            env={"PIP_FIND_LINKS": " ".join([url, os.environ.get("PIP_FIND_LINKS", "")]).strip()},
        )
    (change,) = found["changes"]
    assert (found["device"], change["verdict"], change["cause"]) == (
        "gpu",
        "regression",
        "illegal_access",
    )
    assert (change["before"]["value"], change["after"]["value"]) == ("1.3", "1.4")


def test_mitigate_finds_the_switch_that_cures_a_race(project):
    flags = [*stack("--env", "CUDAMATRIX_TEST_ENV"), *QUICK, "--script", FAULTS / "race.py"]
    found = project.json("mitigate", *flags)
    assert (found["device"], found["verdict"], found["cure"]) == ("gpu", "cured", "launch-blocking")
    statuses = {each["name"]: each["status"] for each in found["mitigations"]}
    assert (statuses["cudnn-off"], statuses["no-workers"]) == ("fails", "not-applicable")
