"""What runs in a stack, and what it may do there."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from runner.model.base import Record, digest

DEFAULT_TRIALS = 3
Isolation = Literal["fork", "process", "container"]
Symptom = Literal["crash", "nan", "numbers", "slow", "memory", "gpu-memory", "metric"]


class Mount(Record):
    source: Path
    target: str
    """Absolute, or from the trial's working folder, or from its home with ~/."""
    writable: bool = False
    copy_at: Path | None = None
    """A copy of the source, which the engine mounts in its place."""

    @property
    def mounted(self) -> Path:
        return self.copy_at or self.source

    @property
    def is_absolute(self) -> bool:
        return self.target.startswith("/")


class Sandbox(Record):
    """What a trial may do. Of these, the local engine heeds only the last two."""

    network: bool = False
    root: bool = False
    capabilities: tuple[str, ...] = ()
    shm_size: int | None = None
    mounts: tuple[Mount, ...] = ()
    original: Path | None = None
    """A folder that trials get a copy of, and must not change."""


class Workload(Record):
    """Exactly one of `builtin`, `script` and `command` is set."""

    name: str
    builtin: str | None = None
    script: Path | None = None
    command: str | tuple[str, ...] | None = None
    """Text for a shell, or the arguments of a program."""
    folder: Path
    """Where the user's relative paths start."""
    project: Path | None = None
    not_copied: tuple[Path, ...] = ()
    """Our own files, which may lie in the project."""
    setup: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    trials: int = DEFAULT_TRIALS
    timeout: float | None = None
    survive: float | None = None
    match: str | None = None
    test: str | None = None
    """The one test of its suite that is run."""
    symptom: Symptom = "crash"
    metric: str | None = None
    """A regular expression whose group is a number."""
    tolerance: float | None = None
    min_change: float | None = None
    checks_operators: bool = False
    """Its numbers are judged by a reference for each operator, and not by what it prints."""
    isolation: Isolation = "fork"
    sandbox: Sandbox = Sandbox()

    @property
    def names_its_failure(self) -> bool:
        """Then every other failure counts neither way."""
        return self.match is not None or self.symptom != "crash"

    @property
    def criterion(self) -> str:
        """The key that names it."""
        return "match" if self.symptom == "crash" else "symptom"

    @property
    def needs_reference(self) -> bool:
        """Whether its trials mean nothing without those of another stack or device."""
        return self.symptom not in ("crash", "nan") and not self.checks_operators

    def with_operators_checked(self) -> "Workload":
        changes = {"symptom": "numbers", "checks_operators": True, "isolation": "process"}
        return self.model_copy(update=changes)

    @property
    def is_timed(self) -> bool:
        """A fork's time and memory are not those of a new process."""
        return self.symptom in ("slow", "memory", "gpu-memory")

    @property
    def kind(self) -> str:
        """The same across edits. It tells apart commands that share the default name."""
        return digest([self.name, self.builtin, self.command, self.script and self.script.name])[
            :12
        ]
