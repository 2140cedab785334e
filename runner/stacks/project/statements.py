"""What a project's files say of torch, CUDA and Python, and what that comes to."""

import re
from dataclasses import dataclass, field
from typing import Literal

NO_CUDA = "cpu"
"""Stands for any build that is not for CUDA."""
_BUILD = re.compile(r"(?i)(?:[+/]|%2B)(?:cu(\d{1,2})(\d)|cpu|rocm[\d.]+|xpu)(?![a-z0-9])")


def cuda_in(text: str) -> str | None:
    """From a version such as 2.1.0+cu118, or from an address with such a folder."""
    found = _BUILD.search(text)
    return found and (f"{found[1]}.{found[2]}" if found[1] else NO_CUDA)


def pin_in_address(address: str) -> str | None:
    found = re.search(r"/torch(?:vision|audio)?-(\d+(?:\.\d+)+)", address)
    return found and f"=={found[1]}"


@dataclass(frozen=True)
class CudaStatement:
    cuda: str
    origin: str
    kind: Literal["build", "index", "library", "toolkit", "extra index"]
    """In the order in which they count. With an extra index, pip may still take PyPI's build."""


@dataclass(frozen=True)
class TorchStatement:
    """One way in which a file has torch installed."""

    origin: str
    specifier: str = ""
    cuda: CudaStatement | None = None
    marker: str | None = None
    extra: str | None = None
    """The extra or the group that must be asked for."""
    is_fallback: bool = False
    """It holds only where no other for the same extra does."""


@dataclass
class StackChoice:
    torch: str | None = None
    """The release that the project's own tool would install."""
    oldest: str | None = None
    """The oldest that its files allow."""
    cuda: CudaStatement | None = None
    python: str | None = None
    """A version specifier."""
    origins: dict[str, str] = field(default_factory=dict)
    """Of `torch` and `python`."""
    notes: list[str] = field(default_factory=list)
    """What was assumed, and where two files disagree."""
    why_open: str | None = None
    """Why the files name torch and settle no release."""
    is_ambiguous: bool = False
    """They offer several builds, and nothing says which is meant."""
