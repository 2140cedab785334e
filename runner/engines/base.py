"""What an engine does."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from runner.engines.session import Session
from runner.model.errors import CudamatrixError, HostProblem, PassingFault, StackUnavailable
from runner.model.events import Progress
from runner.model.gpu import Gpu
from runner.model.stack import Stack
from runner.model.workload import Sandbox
from runner.recipes.plan import Step
from runner.recipes.recipe import Recipe
from runner.stacks.indexes.local_faults import local_fault
from runner.stacks.indexes.sources import Sources

_DISK_FULL = re.compile(r"(?i)no space left|quota exceeded")
_KILLED = re.compile(
    r"\b(137|143|241|247)\b|status -|context canceled|without an image|shutting down"
)


@dataclass(frozen=True)
class Installed:
    """A stack that is ready to open."""

    location: str
    """An image's name, or a Python's path."""
    identity: str
    """Changes when the content does."""
    ours: bool
    """Made by cudamatrix, which may therefore remove it."""
    content: str | None = None
    """Of an image: the same under any label."""


class Engine(Protocol):
    name: str
    host: str
    """The machine on which its trials run."""

    def find(self, recipe: Recipe) -> Installed | None: ...

    def install(self, recipe: Recipe, log: "BuildLog") -> Installed: ...

    def adopt(self, stack: Stack, progress: Progress) -> Installed:
        """An `image` or `env` stack as it is."""

    def inherited(self, installed: Installed) -> Mapping[str, str] | None:
        """The variables that trials get from the user. None if they get none, nor any files."""

    def can_adopt_at_once(self, stack: Stack) -> bool:
        """Whether that takes no download."""

    def open(
        self, installed: Installed, gpu: Gpu | None, sandbox: Sandbox
    ) -> AbstractContextManager[Session]: ...

    def shell(self, installed: Installed, gpu: Gpu | None, command: Sequence[str]) -> int:
        """Run `command` on the user's own terminal, and return its exit code."""

    def wait_until_up(self, progress: Progress) -> bool:
        """After a fault: whether it answers, now or soon."""

    def room_to_build(self, recipe: Recipe) -> int:
        """The most disk that a build holds at one time."""

    def free_space(self) -> int | None: ...

    def remove(self, installed: Installed) -> None: ...

    def clean(self) -> list[str]:
        """Remove all that cudamatrix made and is not using, and say what that was."""


class BuildLog:
    """Passes a build's output on without its credentials, and keeps the end for an error."""

    def __init__(self, sources: Sources, progress: Progress) -> None:
        self._sources, self.progress = sources, progress
        self._tail: deque[str] = deque(maxlen=12)
        self.steps_begun = 0

    def begin(self, step: Step | str) -> None:
        self._tail.clear()
        self.steps_begun += isinstance(step, Step)
        self.progress.begin(f"Installing {step.title if isinstance(step, Step) else step}")

    def start_over(self) -> None:
        self._tail.clear()
        self.steps_begun = 0

    def add(self, line: str) -> None:
        line = self._sources.redact(line).strip()
        if line and not line.startswith(("+ ", "WARNING: Running pip as", "━")):
            self._tail.append(line)
            self.progress.detail(line)

    def failure(self, fallback: str) -> CudamatrixError:
        lines = list(self._tail)
        first = next((n for n, line in enumerate(lines) if line.lower().startswith("error")), None)
        reason = " ".join(lines[first:] if first is not None else [*lines[-4:], fallback])
        reason = self._sources.redact(reason)[:1000]
        if _DISK_FULL.search(reason):
            return HostProblem(f"The disk filled up during the build. Make room. {reason}")
        if fault := local_fault(reason, self._sources.cache.parent):
            return fault
        if first is None and _KILLED.search(fallback):
            return PassingFault(f"The build was stopped from outside. {fallback}")
        return StackUnavailable(f"The build failed. {reason}")
