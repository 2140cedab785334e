"""What a stack holds, as far as that decides whether it can run, and what is expected of it."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.utils import canonicalize_name

from runner.model.failure import Cause
from runner.model.stack import Build, Stack

Verdict = Literal["runs", "caveat", "unknown", "fails"]
_LOWER_BOUND = re.compile(r"([\w.-]+) *(?:==|>=|~=) *(\d+(?:\.\d+)*)")


@dataclass(frozen=True)
class Kernels:
    """Capabilities such as 7.5, or 9.0a for code that is tied to one."""

    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([*self.sass, *(f"{capability}+PTX" for capability in self.ptx)])


@dataclass(frozen=True)
class Contents:
    framework: str | None = None
    version: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    kernels: Kernels | None = None
    """The framework's own; None where they are not known."""
    is_cpu_only: bool = False
    extensions: dict[str, Kernels] = field(default_factory=dict)
    compat_driver: str | None = None
    """The version of the driver library in an image's cuda-compat package."""
    packages: dict[str, str] = field(default_factory=dict)
    """The versions of those that are installed, or the lowest that the stack's pins allow."""

    @classmethod
    def of(cls, build: Build, cudnn: str | None = None) -> "Contents":
        kernels = Kernels(build.sass, build.ptx) if build.sass else None
        return cls(build.framework, build.version, build.cuda, cudnn or build.cudnn, kernels)

    @classmethod
    def listed_for(cls, stack: Stack) -> "Contents":
        """What the catalogue says, without a look inside."""
        if stack.build is None:
            return cls()
        pins = map(_LOWER_BOUND.match, (*stack.request.constraints, *stack.request.pip))
        packages = {str(canonicalize_name(pin[1])): pin[2] for pin in pins if pin}
        return replace(cls.of(stack.build, stack.cudnn), packages=packages)


@dataclass(frozen=True)
class Ground:
    """One rule, as it applies to one build on one GPU."""

    rule: str
    reason: str
    source: str
    cause: Cause | None = None
    error: str | None = None
    """A regular expression for the output that is typical of this fault."""


@dataclass(frozen=True)
class Prediction:
    verdict: Verdict
    reason: str
    cause: Cause | None = None
    grounds: tuple[Ground, ...] = ()
    notes: tuple[Ground, ...] = ()
    """Defects on this pairing that most programs never meet."""
    rnn_notes: tuple[Ground, ...] = ()
    compiles_ptx: bool = False
    """The driver may have to compile the framework's kernels before anything runs."""
