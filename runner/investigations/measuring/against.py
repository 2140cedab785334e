"""Trials in which a difference from a reference is a failure, so that any search can follow it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from runner.execution.trials import RunInfo, Trials, VariantInfo
from runner.execution.variant import Variant
from runner.investigations.measuring.comparers import Compared, Comparer
from runner.investigations.measuring.printed_numbers import PrintedNumbers
from runner.investigations.measuring.quantities import Quantities
from runner.investigations.measuring.samples import NoValue, Samples
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.installation import Installation
from runner.model.lock import Lock
from runner.model.stack import Stack
from runner.model.trial import TrialResult
from runner.model.workload import Workload
from runner.search.rates import CONFIDENCE

Reference = Callable[[Variant], Variant]
_UNDECIDED = {
    "busy": "This machine is too busy to tell. Try again when it is idle.",
    "other-draws": "The two draw different random numbers from one seed, which is no fault.",
    "drift": "The two part slowly, as training does when it amplifies rounding.",
    None: "Its trials vary too much to tell.",
}


def comparer_for(workload: Workload, samples: Samples, risk: float) -> Comparer:
    return (PrintedNumbers if workload.symptom == "numbers" else Quantities)(samples, risk)


def why_undecided(caveat: str | None) -> str:
    return _UNDECIDED[caveat]


class AgainstReference:
    """Compares each variant with its reference first, and lets its trials fail if they differ.

    With `follows_first`, the first variant that differs is the fault. A later one has it only if it
    is at least half as far from the reference, in the same direction.
    """

    def __init__(
        self,
        trials: Trials,
        reference: Reference,
        confidence: float,
        *,
        follows_first: bool = False,
    ) -> None:
        self._trials, self.reference, self._follows_first = trials, reference, follows_first
        self.samples, self._risk = Samples(trials), (1 - confidence) / 2
        self._comparers: dict[str, Comparer] = {}
        self._first: dict[str, Compared] = {}
        """By workload, as are the comparers."""
        self.compared: dict[str, Compared] = {}
        """By variant, as are the problems."""
        self._problems: dict[str, CudamatrixError] = {}

    @property
    def run(self) -> RunInfo:
        return self._trials.run

    def get(self, variant: Variant, seed: int, label: str = "") -> TrialResult:
        if not variant.workload.needs_reference:
            return self._trials.get(variant, seed, label)
        if problem := self.problem(variant):
            raise problem
        try:
            return self._trials.get(self._judged(variant, seed), seed, label)
        except CudamatrixError as problem:
            if isinstance(problem, NoValue) and problem.variant.id != variant.id:
                problem.args = (f"Its reference gives no value. {problem}",)
            if problem.scope != "command":
                self._problems[variant.id] = problem
            raise

    def _judged(self, variant: Variant, seed: int) -> Variant:
        workload, reference = variant.workload, self.reference(variant)
        own = replace(
            variant, series=self.run.id, in_new_process=variant.in_new_process or workload.is_timed
        )
        if reference.id == variant.id:
            return own
        if workload.name not in self._comparers:
            self._comparers[workload.name] = comparer_for(workload, self.samples, self._risk)
        comparer, first = self._comparers[workload.name], self._first.get(workload.name)
        if variant.id not in self.compared:
            self.compared[variant.id] = found = Compared(reference, variant)
            comparer.compare(found, abs(first.change.mean) / 2 if first and first.change else 0)
        found = self.compared[variant.id]
        if found.answer == "unknown":
            raise StackUnavailable(why_undecided(found.caveat))
        if found.answer == "different" and self._follows_first and found.is_worse is not False:
            first = self._first.setdefault(workload.name, found)
        is_opposite = (
            first and first.change and found.change and first.change.mean * found.change.mean < 0
        )
        if found.answer == "same" or is_opposite or (not first and found.is_worse is False):
            return own
        if workload.symptom == "numbers":  # one trial cannot be begun from within another
            self.samples.get(reference, seed)
        return replace(own, check=partial(comparer.failure_in, found))

    def stored(self, variant: Variant) -> Sequence[TrialResult]:
        return () if variant.workload.needs_reference else self._trials.stored(variant)

    def problem(self, variant: Variant) -> CudamatrixError | None:
        return self._problems.get(variant.id) or self._trials.problem(variant)

    def prefetch(self, stack: Stack) -> None:
        """A build would disturb the trials beside it."""

    def log_of(self, trial: TrialResult) -> str:
        return self._trials.log_of(trial)

    def describe(self, variant: Variant) -> VariantInfo:
        return self._trials.describe(variant)

    def environment(self, variant: Variant) -> Environment:
        return self._trials.environment(variant)

    def installation(self, variant: Variant) -> Installation:
        return self._trials.installation(variant)

    def repeated(self, variant: Variant) -> Sequence[TrialResult]:
        return self._trials.repeated(variant)

    def saved_inputs(self, variant: Variant) -> Mapping[int, bytes]:
        return self._trials.saved_inputs(variant)

    def is_built(self, stack: Stack) -> bool:
        return self._trials.is_built(stack)

    def lock_of(self, stack: Stack) -> Lock | None:
        return self._trials.lock_of(stack)

    def build_cost(self) -> float:
        return self._trials.build_cost()


def with_reference(
    trials: Trials,
    against: Stack | Literal["cpu"] | None,
    confidence: float = CONFIDENCE,
    *,
    follows_first: bool = False,
) -> Trials:
    """The reference is the workload as it was written: in that stack, or on the CPU in its own."""

    def reference(variant: Variant) -> Variant:
        stack = against if isinstance(against, Stack) else variant.stack
        is_users = variant.is_users_environment and not stack.build
        on_cpu = variant.on_cpu or against == "cpu"
        return Variant(stack, variant.bundle, on_cpu=on_cpu, is_users_environment=is_users)

    if against is None:
        return trials
    return AgainstReference(trials, reference, confidence, follows_first=follows_first)
