"""What an investigation may ask for. `Scheduler` answers, and in tests a fake does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from runner.diagnosis.stack_prediction import StackPrediction
from runner.execution.variant import Variant
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError, HostProblem
from runner.model.gpu import Device, Gpu
from runner.model.installation import Installation
from runner.model.lock import Lock
from runner.model.stack import Stack, StackFacts
from runner.model.trial import TrialResult

SEEDS = 2**32  # what NumPy and PYTHONHASHSEED accept


@dataclass(frozen=True)
class RunInfo:
    """Says which run a scheduler's trials belong to, and where they take place."""

    id: str
    first_seed: int
    """A resumed run has the one that it began with, so it asks for the same trials again."""
    engine: str
    host: str
    gpu: Gpu | None

    @property
    def device(self) -> Device:
        return "gpu" if self.gpu else "cpu"


@dataclass
class VariantInfo:
    """What is known of a variant before its trials. A problem leaves the later fields empty."""

    engine: str | None = None
    inherited: Mapping[str, str] = field(default_factory=dict)
    """The user's variables that its trials get."""
    facts: StackFacts | None = None
    """As measured in the stack."""
    packages: Mapping[str, str] = field(default_factory=dict)
    """The stack's own, with their versions."""
    predicted: StackPrediction | None = None
    probe: TrialResult | None = None
    """The one short trial that comes first where a failure or a stall is predicted."""
    key: str | None = None


class BudgetSpent(Exception):
    """The command may run no more trials. Its text says which limit was reached."""


class TrialNotCounted(HostProblem):
    """A trial ended with neither a pass nor a failure of its stack."""

    def __init__(self, trial: TrialResult) -> None:
        assert trial.failure
        super().__init__(f"{trial.failure.line.rstrip('.')}. {trial.failure.advice}")
        self.trial, self.failure = trial, trial.failure


class Trials(Protocol):
    """A source of trials on one device. It builds, probes, retries and stores them by itself.

    It remembers what stood in the way of a variant, and does not try that variant again. Any method
    that may build or run something can raise `BudgetSpent`, `KeyboardInterrupt`, or an error whose
    scope is the whole command.
    """

    @property
    def run(self) -> RunInfo: ...

    def get(self, variant: Variant, seed: int, label: str = "") -> TrialResult:
        """Returns this run's trial of the variant with that seed, and runs it only if need be.

        The trial passed, failed, or failed otherwise than `match` says. For all else this raises
        the variant's problem. `label` names the trial in the progress line.
        """

    def stored(self, variant: Variant) -> Sequence[TrialResult]:
        """Returns the trials of all runs that have the variant's key, each seed once."""

    def log_of(self, trial: TrialResult) -> str:
        """Returns its output, which a trial from `stored` comes without."""

    def describe(self, variant: Variant) -> VariantInfo:
        """Builds, measures and probes the variant's stack, as far as that is possible."""

    def environment(self, variant: Variant) -> Environment:
        """Returns what the variant's stack itself holds, or raises the stack's problem."""

    def installation(self, variant: Variant) -> Installation:
        """Looks for faults among the files that the variant has, or raises its problem."""

    def problem(self, variant: Variant) -> CudamatrixError | None:
        """Returns why the variant can neither pass nor fail, if that is known already."""

    def repeated(self, variant: Variant) -> Sequence[TrialResult]:
        """Returns the trials that the machine disturbed, and that were therefore run again."""

    def saved_inputs(self, variant: Variant) -> Mapping[int, bytes]:
        """Returns a file for each tensor that a traced trial has just saved, by its index."""

    def is_built(self, stack: Stack) -> bool: ...

    def lock_of(self, stack: Stack) -> Lock | None:
        """Returns the stack's lock, if it has one and has been used."""

    def build_cost(self) -> float:
        """Returns how many trials take as long as one build."""

    def prefetch(self, stack: Stack) -> None:
        """Begins to build a stack that will probably be needed next."""
