"""A trial: what to run, what was seen, and what that means."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from runner.model.base import Record, shared
from runner.model.failure import Failure
from runner.model.findings import Findings
from runner.model.gpu import Device, Gpu
from runner.model.readings import Series, Usage
from runner.model.stack import Loaded, StackFacts

Outcome = Literal["pass", "fail", "unrelated", "skipped", "error"]
"""`unrelated` is a failure other than the one `match` names."""
COUNTED = ("pass", "fail", "unrelated")
"""The outcomes that say something of the stack."""


class TrialSpec(Record):
    argv: tuple[str, ...]
    """`python` means the stack's own."""
    seed: int = 0
    deadline: float
    env: dict[str, str | None] = Field(default_factory=dict)
    """None takes a variable away."""
    packages: dict[str, str | None] | None = None
    """By name, the folder on the host of each package that is swapped in, or None to hide it.

    Once it is given, even empty, neither a set-up nor another Python may bring other versions.
    """
    files: dict[str, bytes] = Field(default_factory=dict)
    """Written into the trial's working folder."""
    replaced: tuple[str, ...] = ()
    """Those of `files` that take the place of the project's own."""
    workspace: str | None = None
    """The digest of the project that it runs in. With none, that folder is new and empty."""
    is_setup: bool = False
    fork_from: str | None = None
    """The framework that is imported beforehand, if the command allows that."""
    looks_for_hang: bool = False
    """At the deadline, find out whether the trial is still working."""
    not_sent: tuple[str, ...] = ()
    """Files of the user's that the trial may look for, and does not have."""
    reads_numbers: bool = False
    keep: str | None = None
    """A regular expression for lines to keep when a long log is cut."""


class GpuMemory(Record):
    """Use of the whole card in MiB, other processes included."""

    before: int
    peak: int
    total: int
    after: int | None = None
    """Only of a trial that did not end well."""


class CaseResult(Record):
    """One test of a suite, or a file of tests that could not be imported."""

    id: str
    outcome: str
    """`passed`, `failed`, `skipped` or `unfinished`; a plug-in may add others."""
    seconds: float = 0.0
    error: str = ""
    place: str | None = None


class Observation(Record):
    """What the agent in the stack saw of one process."""

    forked: bool = False
    exit_code: int | None = None
    signal: str | None = None
    timed_out: bool = False
    hung: bool | None = None
    """Whether it had stopped working by its deadline. None if that was not looked into."""
    oom_killed: bool = False
    gpu_lost: bool = False
    disk_full: bool = False
    python_raised: bool = False
    """A Python of the command died of an exception; an early `python -c` only of a CUDA error."""
    python_began: bool | None = None
    other_python: str | None = None
    """A Python that the command started, and that does not have the trial's swapped packages."""
    imported: tuple[str, ...] = ()
    """The top-level modules that it asked for. Only of a trial that was told to note them."""
    python_killed: bool = False
    """A signal ended a Python that a shell had started in the foreground."""
    not_run: str | None = None
    """Why Python has run nothing of a file that it was given."""
    python_exits: tuple[int, ...] = ()
    """The statuses other than 0 of the Pythons that a shell started."""
    hidden_exit: int | None = None
    """A status that the shell did not pass on: from before a pipe, or of the last Python."""
    wanted: tuple[str, ...] = ()
    """The files that it looked for, which the user has and which were not sent."""
    wrote_read_only: str | None = None
    """A file that it changed in the copy of a read-only mount."""
    other_cards: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Each value that it gave CUDA_VISIBLE_DEVICES, with the GPUs which that offers."""
    random_states: tuple[str, ...] = ()
    """Digests of its generators at the end. Trials that share one have drawn the same numbers."""
    is_match_unknown: bool = False
    """A part of the log was cut in which `match` could not be looked for."""
    start_error: str | None = None
    duration: float = 0.0
    silent_for: float = 0.0
    """The seconds from its last output to its end."""
    log: str = ""
    loaded: tuple[Loaded, ...] = ()
    used_gpu: bool | None = None
    switched: bool | None = None
    """Whether the trial's workarounds took effect, and stayed in effect."""
    switches: dict[str, bool | str] = Field(default_factory=dict)
    """The same for each by its name, or its error. One that found nothing to act on is missing."""
    findings: Findings | None = None
    """Only of a trial that was traced."""
    usage: Usage | None = None
    """None if no Python of the command came to its end."""
    printed: tuple[Series, ...] = ()
    """Only of a trial whose numbers are compared."""
    tests: tuple[CaseResult, ...] = ()
    cell: int | None = None
    """The cell of a notebook in which it ended, if that was not the end of the last."""
    probes: dict[int, str] = Field(default_factory=dict)
    """Those of a script that is being shrunk which it reached, each with code for its value."""
    confined: bool = False
    """It could change no file but its own."""
    gpu_memory: GpuMemory | None = None
    xids: tuple[int, ...] = ()


class TrialResult(Record):
    id: str
    run_id: str
    finished: datetime
    reuse_key: str
    """Equal for trials that repeat the same experiment with other seeds."""
    stack: StackFacts
    """As measured."""
    workload: str
    seed: int
    engine: str
    device: Device
    gpu: Gpu | None
    outcome: Outcome
    failure: Failure | None
    observation: Observation
    host: str = ""
    image: str = ""
    """Docker's ID of what it ran in, or a digest of the local stack."""
    workload_kind: str = ""
    workload_digest: str = ""
    """Changes with the workload's content and settings, and not with the stack."""
    builtin: str | None = None
    """With its arguments, if that is all there is to the workload."""
    conditions: str = ""
    """A digest of what the trial found around it: inherited variables and writable mounts."""
    workaround: str | None = None
    """The names of its workarounds, joined by +."""
    method: str | None = None
    """How it was watched or changed, as by `locate`, `shrink` or a search over packages."""
    disturbance: str | None = None
    """What the machine did that keeps it from counting."""
    not_finite: str | None = None
    """The first line in which it printed NaN or infinity as a result."""
    last_values: tuple[tuple[str, float], ...] = ()
    """Of a pass: the last few results that it printed, with their labels."""

    @property
    def is_as_written(self) -> bool:
        """Whether it ran the user's workload unchanged, and so is evidence about the stack."""
        return not (self.workaround or self.method)


@dataclass(frozen=True, slots=True)
class TrialSummary:
    """A trial without its log, which stays in the store."""

    id: str
    seed: int
    outcome: Outcome
    failure: Failure | None
    duration: float
    used_gpu: bool | None
    xids: tuple[int, ...]
    timed_out: bool = False
    random_states: tuple[str, ...] = ()
    not_finite: str | None = None
    last_values: tuple[tuple[str, float], ...] = ()
    usage: Usage | None = None
    tests: tuple[CaseResult, ...] = ()
    cell: int | None = None

    @classmethod
    def of(cls, result: TrialResult) -> "TrialSummary":
        seen = result.observation
        return cls(
            result.id,
            result.seed,
            result.outcome,
            shared(result.failure),
            seen.duration,
            seen.used_gpu,
            seen.xids,
            seen.timed_out,
            seen.random_states,
            shared(result.not_finite),
            shared(result.last_values),
            seen.usage if result.outcome == "pass" else None,
            seen.tests,
            seen.cell,
        )


def distinct_draws(states_of_trials: Sequence[Sequence[str]]) -> int:
    """How many of these trials drew their own numbers. A script that sets its seed has one draw."""
    times = Counter(state for states in states_of_trials for state in states)
    return len(states_of_trials) + 1 - max(times.values(), default=1)
