"""Find each place along an axis at which a workload's numbers, time or memory change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from runner.execution.trials import BudgetSpent, RunInfo, Trials
from runner.execution.variant import Variant
from runner.investigations.component import Blame, Hybrid, Resolve, first_blame, narrow
from runner.investigations.measuring.against import comparer_for
from runner.investigations.measuring.comparers import Compared
from runner.investigations.measuring.samples import NoValue, Samples
from runner.model.events import Emit, Event
from runner.model.lock import Lock
from runner.model.stack import Stack, StackFacts
from runner.model.workload import Workload
from runner.search.api import Untestable
from runner.search.differ import Answer
from runner.search.steps import find_steps
from runner.stacks.axes import Axis
from runner.workloads.bundle import WorkloadBundle

T = TypeVar("T")


@dataclass
class Step:
    before: int
    after: int
    compared: Compared
    blame: Blame


@dataclass
class Measurement:
    """What `bisect` found of one workload's measured symptom."""

    axis: Axis
    workload: Workload
    run: RunInfo
    confidence: float
    samples: Samples
    compared: dict[tuple[int, int], Compared] = field(default_factory=dict)
    """By the places of the two sides, in the order in which they were begun."""
    steps: list[Step] = field(default_factory=list)
    """The largest first, or else the oldest."""
    untested: dict[int, str] = field(default_factory=dict)
    stopped: str | None = None
    interrupted: bool = False

    @property
    def ends(self) -> tuple[int, int] | None:
        tested = (pair for pair in self.compared if not self.untested.keys() & {*pair})
        return max(tested, key=lambda pair: pair[1] - pair[0], default=None)


def measure_along(
    axis: Axis,
    bundle: WorkloadBundle,
    confidence: float,
    resolve: Resolve,
    trials: Trials,
    emit: Emit,
) -> Measurement:
    """If it is stopped, the result holds what is known."""
    result = Measurement(axis, bundle.workload, trials.run, confidence, Samples(trials))
    gauge = _Gauge(result, bundle, emit)
    try:
        for before, after in find_steps(range(len(axis.stacks)), gauge):
            blame = first_blame(axis, axis.stacks[before], axis.stacks[after], gauge.contents_of)
            result.steps.append(Step(before, after, result.compared[before, after], blame))
            span = f"{axis.name} {axis.values[before]} and {axis.values[after]}"
            emit(Event("notice", f"It changes between {span}."))
        for step in result.steps:
            ends = axis.stacks[step.before], axis.stacks[step.after]
            narrow(step.blame, *ends, gauge.contents_of, resolve, gauge.tester_for(step))
    except (BudgetSpent, KeyboardInterrupt) as stop:
        result.interrupted = isinstance(stop, KeyboardInterrupt)
        result.stopped = str(stop) or "It was interrupted."
    result.steps.sort(
        key=lambda s: (-abs(s.compared.change.mean) if s.compared.change else 0, s.before)
    )
    return result


class _Gauge:
    def __init__(self, result: Measurement, bundle: WorkloadBundle, emit: Emit) -> None:
        self._result, self._bundle, self._emit = result, bundle, emit
        self._variants = [Variant(stack, bundle) for stack in result.axis.stacks]
        self._comparer = comparer_for(bundle.workload, result.samples, 1 - result.confidence)

    def contents_of(self, stack: Stack) -> tuple[StackFacts, Lock | None]:
        samples = self._result.samples
        return samples.sampler.facts(stack), samples.trials.lock_of(stack)

    def _unless_untestable(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except NoValue as problem:
            index = [each.id for each in self._variants].index(problem.variant.id)
            self._result.untested[index] = str(problem)
            raise Untestable(index) from problem

    def compare(self, low: int, high: int) -> Answer:
        found = self._compared(low, high)
        if not found.answer:
            self._unless_untestable(lambda: self._comparer.compare(found))
        return found.answer or "unknown"

    def may_differ(self, low: int, high: int) -> bool:
        found = self._compared(low, high)
        if found.answer:
            return found.answer == "different"
        return self._unless_untestable(lambda: self._comparer.may_differ(found))

    def _compared(self, low: int, high: int) -> Compared:
        axis, known = self._result.axis, self._result.compared
        if (low, high) not in known:
            sides = f"{axis.values[low]} with {axis.values[high]}"
            self._emit(Event("notice", f"Comparing {axis.name} {sides}."))
            known[low, high] = Compared(self._variants[low], self._variants[high])
        return known[low, high]

    def is_like_high(self, middle: int, low: int, high: int) -> bool:
        variant, found = self._variants[middle], self._result.compared[low, high]
        return self._unless_untestable(lambda: self._comparer.is_like_second(variant, found))

    def accounts_for(self, step: tuple[int, int], whole: tuple[int, int]) -> bool:
        known = self._result.compared
        return self._comparer.accounts_for(known[step], known[whole])

    def tester_for(self, step: Step) -> Callable[[Stack], Hybrid]:
        def test(hybrid: Stack) -> Hybrid:
            try:
                is_after = self._comparer.is_like_second(
                    Variant(hybrid, self._bundle), step.compared
                )
            except NoValue as problem:
                return Hybrid(hybrid, None, str(problem))
            return Hybrid(hybrid, "after" if is_after else "before")

        return test
