"""The contract that every engine meets."""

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
from runner.model.settings import Settings
from runner.model.stack import Stack
from runner.model.workload import Sandbox
from runner.recipes.plan import Step
from runner.recipes.recipe import Recipe
from runner.stacks.indexes.local_faults import local_fault
from runner.stacks.indexes.sources import Sources

_DISK_FULL = re.compile(r"(?i)no space left|quota exceeded")


@dataclass(frozen=True)
class Installed:
    """A stack that is ready to open, in the engine that returned it."""

    location: str
    """This is an image's name or a Python's path, and is shown to the user."""
    identity: str
    """This changes whenever the content does. Stored trials are reused only while it holds."""
    ours: bool
    """This is true if cudamatrix built the stack, and may therefore remove it."""
    content: str | None = None
    """For an image, this digest stays the same when only its labels change."""


class Engine(Protocol):
    """An engine installs stacks, and starts the agent inside them.

    It never runs or judges a trial: `Session` does the first in the same way for every engine.
    Several threads call it at once, and other cudamatrix processes use the same storage.

    The type of an error says what stops. `StackUnavailable` concerns one stack, `HostProblem`
    concerns the machine, and `PassingFault` means that the same call may succeed later.
    """

    name: str
    """This is its key in `table.ENGINES`, and is stored with each trial."""
    host: str
    """This names the machine on which its trials run."""
    adopts: str
    """This is the kind of existing stack that it can run: `image` or `env`."""

    @classmethod
    def connect(cls, settings: Settings, sources: Sources) -> "Engine":
        """Returns an engine that answers, or raises `HostProblem`. It downloads nothing."""

    def describe(self, reason: str) -> str:
        """Tells the user which engine this is. `reason` is a phrase such as "as asked"."""

    def check_base(self, gpu: Gpu | None, progress: Progress) -> None:
        """Raises `HostProblem` if a new stack would have no base, or could not reach the GPU."""

    def find(self, recipe: Recipe) -> Installed | None:
        """Returns the stack if it is wholly installed. It is quick, and changes nothing."""

    def install(self, recipe: Recipe, log: "BuildLog") -> Installed:
        """Installs exactly the recipe's lock, or waits for another process that is doing so.

        It ends soon after `log.progress.stop` is set. `find` never sees a partial install.
        """

    def adopt(self, stack: Stack, progress: Progress) -> Installed:
        """Returns the user's own image or environment unchanged, fetching it if need be."""

    def can_adopt_at_once(self, stack: Stack) -> bool:
        """Says whether `adopt` would need no download."""

    def inherited(self, installed: Installed) -> Mapping[str, str] | None:
        """Returns the variables that trials get from the user, or None if trials are isolated."""

    def open(
        self, installed: Installed, gpu: Gpu | None, sandbox: Sandbox
    ) -> AbstractContextManager[Session]:
        """Runs `session.BOOTSTRAP` in the stack's Python, and yields a session on its streams.

        By then the mounts are in place and CUDA has been seen to offer `gpu`. Every process in the
        stack ends when the block does, and also if this process is killed.
        """

    def shell(self, installed: Installed, gpu: Gpu | None, command: Sequence[str]) -> int:
        """Runs `command` on the user's own terminal, and returns its exit code."""

    def wait_until_up(self, progress: Progress) -> bool:
        """After a `PassingFault`, waits a while for the engine, and says whether it answers."""

    def room_to_build(self, recipe: Recipe) -> int:
        """Estimates the most bytes of disk that the build holds at one time."""

    def free_space(self) -> int | None:
        """Returns the free bytes where stacks are kept, or None if that cannot be known."""

    def remove(self, installed: Installed) -> None:
        """Frees the disk of a stack that cudamatrix built, unless something is using it."""

    def clean(self) -> list[str]:
        """Removes all that cudamatrix made and is not using, and names each thing removed."""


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

    def failure(self, fallback: str, *, was_killed: bool = False) -> CudamatrixError:
        """The error to raise. `fallback` explains it where the output holds no error."""
        lines = list(self._tail)
        first = next((n for n, line in enumerate(lines) if line.lower().startswith("error")), None)
        reason = " ".join(lines[first:] if first is not None else [*lines[-4:], fallback])
        reason = self._sources.redact(reason)[:1000]
        if _DISK_FULL.search(reason):
            return HostProblem(f"The disk filled up during the build. Make room. {reason}")
        if fault := local_fault(reason, self._sources.cache.parent):
            return fault
        if first is None and was_killed:
            return PassingFault(f"The build was stopped from outside. {fallback}")
        return StackUnavailable(f"The build failed. {reason}")
