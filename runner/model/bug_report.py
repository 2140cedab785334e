"""What a bug report says, and where it says it."""

from dataclasses import dataclass, field
from typing import Literal

from runner.model.failure import Cause

Claim = Literal["fails", "works"]
FIELDS = ("framework", "version", "cuda", "cudnn", "python", "gpu", "driver")
"""Of a reported stack. `cuda` is only ever the one that the framework was built with."""
OTHER_FIELDS = ("capability", "toolkit", "driver_cuda", "image", "variant", "os")
NOT_BUILT = {"tensorflow": "TensorFlow", "jax": "JAX"}
"""The frameworks whose reports are read, though no stack can hold them."""


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    part: str | None = None
    """The comment or cell that `number` counts in, where the file is JSON."""

    @property
    def place(self) -> str:
        return f"{self.part}, line {self.number}" if self.part else f"line {self.number}"


@dataclass(frozen=True)
class StatedValue:
    value: str
    line: Line


@dataclass(frozen=True)
class ReportedError:
    cause: Cause
    text: str
    line: Line
    is_warning: bool = False


@dataclass(frozen=True)
class ReportedStack:
    poster: str | None
    outcome: Claim | None
    said: dict[str, StatedValue]
    error: ReportedError | None = None
    loose_cudas: tuple[StatedValue, ...] = ()
    """Named without saying whether they are the build's, the system's or the driver's."""
    other_gpus: tuple[StatedValue, ...] = ()
    lines: tuple[Line, ...] = field(default=(), repr=False, compare=False)
    """All that its poster wrote."""

    def get(self, name: str) -> str | None:
        return self.said[name].value if name in self.said else None


@dataclass(frozen=True)
class Snippet:
    code: str
    line: Line
    """Its first."""


@dataclass(frozen=True)
class Report:
    stacks: tuple[ReportedStack, ...]
    """The opener's first."""
    tells_of_failure: bool
    doubts: tuple[StatedValue, ...] = ()
    """Values that cannot be right, and so were left out."""
    snippet: Snippet | None = None
