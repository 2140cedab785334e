"""Real torch compiles with the stack's own compilers. These download about 6 GB."""

import shutil

import pytest

from runner.stacks.builds import catalogue
from tests.support.cli import ROOT
from tests.support.index import serving_folder

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(3600)]

NEWEST = [build.version for build in catalogue.builds() if build.source == "pypi"][-1]
# What a cluster's modules or an activated conda environment leave behind.
FOREIGN = {"CC": "/absent/cc", "CXX": "/absent/c++", "CUDA_HOME": "/absent", "CFLAGS": "--absent"}

TRAINS = """
import copy, sys, torch
from torch._inductor import metrics

eager = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
compiled, inputs = copy.deepcopy(eager), torch.randn(512, 64)
for model in (eager, torch.compile(compiled)):
    model(inputs).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
torch.testing.assert_close(eager.state_dict(), compiled.state_dict())
assert metrics.generated_kernel_count > 0

loaded = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}
(libstdcxx,) = [path for path in loaded if "libstdc++" in path]
assert libstdcxx.startswith(sys.base_prefix), libstdcxx
kernels = [open(path, "rb").read() for path in loaded if "torchinductor" in path and ".so" in path]
assert kernels and all(b"conda-forge gcc 11" in kernel for kernel in kernels)
"""

# The driver is there only as libcuda.so.1, as in many containers.
BUILDS_TRITONS_SHIM = """
import ctypes, os, subprocess, sys, tempfile

if len(sys.argv) == 1:
    folder = tempfile.mkdtemp()
    driver = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder + "/libcuda.so.1"]
    subprocess.run(["cc", *driver, "fake_driver.c"], check=True)
    os.environ["LD_LIBRARY_PATH"] = folder
    os.execv(sys.executable, [sys.executable, __file__, folder])

folder = sys.argv[1]
with open(folder + "/shim.c", "w") as file:
    file.write('#include <Python.h>\\n#include "cuda.h"\\n')
    file.write("int count(void) { int n; cuDeviceGetCount(&n); return n; }")

import torch, triton
if triton.__version__ < "3":
    from triton.common.build import _build
    more = []
else:
    from triton.backends.nvidia import driver
    from triton.runtime.build import _build
    includes = getattr(driver, "include_dirs", None) or driver.include_dir
    more = [driver.library_dirs(), includes, driver.libraries]
    more += [[]] * ("ccflags" in _build.__code__.co_varnames)
shim = _build("shim", file.name, folder, *more)
assert ctypes.CDLL(shim).count() == 1
assert "stubs" not in open("/proc/self/maps").read()
"""

EXTENSION = """
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
void launch(torch::Tensor x) { twice<<<1, x.numel()>>>(x.data_ptr<float>()); }
int blas() { int major; cublasGetProperty(MAJOR_VERSION, &major); return major; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("launch", &launch); m.def("blas", &blas); }
"""
# Without torch's headers, which take minutes to compile.
SMALL_EXTENSION = """
#include <cublas_v2.h>
#include <pybind11/pybind11.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
int blas() { int major; cublasGetProperty(MAJOR_VERSION, &major); return major; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("blas", &blas); }
"""
SETUP_PY = """
import os, setuptools
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"
module = CUDAExtension("{0}", ["{0}.cu"], libraries=["cublas"])
commands = {{"build_ext": BuildExtension}}
setuptools.setup(name="{0}", version="1", ext_modules=[module], cmdclass=commands)
"""
USES_EXTENSIONS = """
import os, re, subprocess, torch, in_pip, in_setup
from torch.utils.cpp_extension import load

os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"
in_trial = load("in_trial", ["in_trial.cu"], extra_ldflags=["-lcublas"])
assert in_trial.blas() == in_setup.blas() == in_pip.blas() == int(torch.version.cuda.split(".")[0])
said = subprocess.check_output("$CUDA_HOME/bin/nvcc --version", shell=True, text=True)
assert f"release {torch.version.cuda}," in said
libraries = [line for line in open("/proc/self/maps") if re.search("/libcu(dart|blas)", line)]
assert libraries and all("/site-packages/" in line for line in libraries), libraries
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


def assert_passes(project, *flags):
    (cell,) = project.cells("--trials", 1, "--timeout", "15m", *flags, env=FOREIGN, code=None)
    assert cell["status"] == "pass", project.log(cell) if cell["trial_ids"] else cell


@pytest.mark.parametrize("release", ["2.1.2", NEWEST])
def test_compiled_training_step(project, engine, release):
    project.write("train.py", TRAINS)
    assert_passes(project, *engine, "--torch", release, "--script", "train.py")


@pytest.mark.parametrize("release", ["2.1.2", NEWEST])
def test_tritons_shim_links_and_then_loads_the_real_driver(project, engine, release):
    project.write("code/shim.py", BUILDS_TRITONS_SHIM)
    shutil.copy(ROOT / "tests/support/fake_driver.c", project.folder / "code")
    assert_passes(project, *engine, "--torch", release, "--project", "code", "--", "python shim.py")


def test_cuda_extension_builds_from_pip_in_a_set_up_and_in_a_trial(project, engine, tmp_path):
    for folder, name in (("code", "in_setup"), ("..", "in_pip")):
        project.write(f"{folder}/{name}/setup.py", SETUP_PY.format(name))
        project.write(f"{folder}/{name}/{name}.cu", SMALL_EXTENSION)
    shutil.make_archive(tmp_path / "served/in_pip-1", "zip", tmp_path, "in_pip")
    project.write("code/in_trial.cu", EXTENSION)
    project.write("code/use.py", USES_EXTENSIONS)
    flags = ["--torch", NEWEST, "--nvcc", "--project", "code"]
    flags += ["--setup", "pip install --no-build-isolation ./in_setup"]
    with serving_folder(tmp_path / "served") as url:
        project.write("code/requirements.txt", f"in_pip @ {url}in_pip-1.zip")
        assert_passes(project, *engine, *flags, "--", "python use.py")


def test_cuda_without_an_nvcc_is_refused_with_the_cure(project):
    (stack,) = project.json("render", "--torch", "2.0.1", "--nvcc", code=3)["stacks"]
    assert "no nvcc for CUDA 11.7" in stack["reason"]
    assert "`image`" in stack["reason"]
