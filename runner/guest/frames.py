"""Telling the user's own code from libraries, in a stack of Python frames."""

import functools
import re
import sys
from typing import Any, Dict, Iterator, List

Json = Dict[str, Any]

_TORCH = r"-packages/(torch|functorch|triton)/|/torchinductor_"
# A torch that was built from source lies anywhere, and a user's own folder may be named torch too.
_TORCH_SOURCE = (
    r"/torch/((_[a-z]\w*|amp|autograd|cuda|distributed|fx|jit|optim|utils/data)/"
    r"|nn/(attention|modules|parallel|utils)/"
    r"|(_[a-z]\w*|(nn/)?functional|nn/init|overrides|utils/(_[a-z]\w*|checkpoint))\.py$)"
)
_PYTHON = r"/lib(64)?/python\d[\d.]*t?/(?!(site|dist)-packages/)|\.(pyx|pxi|pxd)$|^<"
_OURS = r"/cudamatrix_guest/(tracing/)?\w+\.py$|/cudamatrix-\w+/code/sitecustomize\.py$"
_FRAMEWORK = re.compile("|".join([_TORCH, _TORCH_SOURCE, _PYTHON, _OURS]))
_INSTALLED = re.compile(
    r"/(site|dist)-packages/|\.egg/|/bin/(torchrun|accelerate|deepspeed|pytest)$"
)
COMMAND_LINE = ("<string>", "<stdin>")
"""The user's own code only in the outermost frame, since libraries generate code by these names."""


@functools.lru_cache(maxsize=None)
def is_framework(path: str) -> bool:
    """Whether a file is part of Python, of torch, of what torch generates, or of our own hooks."""
    return bool(_FRAMEWORK.search(path))


def is_users(path: str) -> bool:
    return not (is_framework(path) or _INSTALLED.search(path))


def is_backward_call(path: str, function: str) -> bool:
    return function in ("backward", "grad") and path.endswith("torch/autograd/__init__.py")


def outwards(frame: Any = None) -> Iterator[Any]:
    frame = frame or sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_in_backward() -> bool:
    """Whether this thread has begun a backward pass, and is still in it."""
    return any(is_backward_call(f.f_code.co_filename, f.f_code.co_name) for f in outwards())


def current() -> List[Json]:
    """This thread's frames outside the framework, the outermost first.

    During a backward pass these are only the frames inside that pass, on whichever thread it runs.
    """
    found = []
    for frame in outwards():
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if is_backward_call(path, function):
            break
        if not is_framework(path) or (path in COMMAND_LINE and not frame.f_back):
            found.append({"file": path, "line": frame.f_lineno or 0, "function": function})
    return found[::-1]
