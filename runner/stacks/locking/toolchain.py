"""Locking the compilers that a stack keeps: GCC from torch 2.0 on, and nvcc on request.

Each is installed in a folder of its own inside the stack, so neither moves any other pin.
"""

import re

from runner.model.errors import StackUnavailable
from runner.model.lock import Layer
from runner.model.stack import Stack
from runner.model.versions import numbers
from runner.stacks.indexes import conda
from runner.stacks.indexes.sources import Sources
from runner.stacks.locking.conda_lock import driver_stub

# One GCC for all, so that a bisect holds it still. Every nvcc from 12.0 and every torch 2 takes 11.
_COMPILER = ("gxx 11.*", "sysroot_linux-64 2.28.*", "make", "ninja")
_NVCC = "cuda-nvcc-impl"
# torch's own headers include those of cuBLAS, cuSPARSE and cuSOLVER.
_HEADERS = """
    cuda-cccl cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev cuda-profiler-api
    libcublas-dev libcufft-dev libcurand-dev libcusolver-dev libcusparse-dev
"""
# The framework brings these, and the installer links to its copies.
_LIBRARY = re.compile(r"libcu(blas|fft|rand|solver|sparse)|libnvjitlink|cuda-nvrtc")


def needs_compiler(stack: Stack) -> bool:
    """Triton and Inductor compile C and C++ while a program runs."""
    return bool(stack.build) and stack.framework == "torch" and numbers(stack.version or "") >= (2,)


def compiler_layer(sources: Sources) -> Layer:
    # Triton links against libcuda.so, which a container may have only as libcuda.so.1.
    packages = [*conda.lock(sources, _COMPILER), driver_stub(sources)]
    return Layer(name="compiler", toolchain=tuple(sorted(packages, key=lambda p: p.name)))


def nvcc_layer(sources: Sources, stack: Stack) -> Layer:
    offered = {numbers(str(record.version))[:2] for record in conda.search(sources, _NVCC)}
    if numbers(stack.cuda or "")[:2] not in offered:
        others = ", ".join(f"{major}.{minor}" for major, minor in sorted(offered)) or "none"
        raise StackUnavailable(
            f"conda-forge has no nvcc for CUDA {stack.cuda}; it has {others}. Choose a torch and "
            "`cuda` among those, or use an `image` that has nvcc, such as PyTorch's -devel images."
        )
    specs = [f"{_NVCC} {stack.cuda}.*", f"cuda-version {stack.cuda}.*", *_HEADERS.split()]
    packages = (p for p in conda.lock(sources, specs) if not _LIBRARY.fullmatch(p.name))
    return Layer(name="nvcc", toolchain=tuple(packages))
