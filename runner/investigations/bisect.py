"""Find where each failure starts or stops along an axis, and what is to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from runner.execution.trials import BudgetSpent, RunInfo, Trials
from runner.execution.variant import Variant
from runner.investigations.component import Blame, Hybrid, Resolve, first_blame, narrow
from runner.investigations.measuring.hints import Hint, hints_between
from runner.investigations.sampler import Sampler
from runner.model.errors import CudamatrixError
from runner.model.events import BoardRow, Emit, Event
from runner.model.failure import Failure
from runner.model.lock import Lock
from runner.model.stack import Stack, StackFacts
from runner.model.trial import TrialSummary
from runner.model.workload import Workload
from runner.search.change import ChangePoint, Goal, Interval, Verdict
from runner.search.fault_searches import FaultSearch, FaultSearches
from runner.stacks.axes import Axis
from runner.workloads.bundle import WorkloadBundle

_VERDICT_ORDER = ("regression", "inconclusive", "fails-everywhere", "not-reproduced")
# An answer so far is reported from this confidence on, and again when that has moved by a step.
_FIRST_REPORTED, _REPORTED_STEP = 0.7, 0.15


@dataclass
class FaultResult:
    """A fault result is one answer for one fault of one workload. A change has its `blame`."""

    workload: Workload
    search: FaultSearch
    answer: ChangePoint
    blame: Blame | None = None

    @property
    def failure(self) -> Failure | None:
        return self.search.example(self.answer)

    @property
    def cleared(self) -> list[int]:
        """The candidates in which the answer's rate is ruled out."""
        indices = self.search.intervals[0].indices
        return [indices[0], indices[-1]] if self.answer.rate_ruled_out else []


@dataclass
class Bisection:
    """A bisection is what `bisect` found along one axis. `faults` is never empty."""

    axis: Axis
    goal: Goal
    run: RunInfo
    facts: dict[str, StackFacts] = field(default_factory=dict)
    faults: list[FaultResult] = field(default_factory=list)
    """The changes come first, led by the one that matters most."""
    untested: dict[int, str] = field(default_factory=dict)
    new_trials: int = 0
    reused_ids: list[str] = field(default_factory=list)
    """These trials of other runs count here."""
    stopped: str | None = None
    """This says why it ended early, if it did."""
    interrupted: bool = False
    has_idle_passes: bool = False
    """Some passes never used the GPU."""
    with_own_seed: set[str] = field(default_factory=set)
    """The workloads that set their own seed, so that a bound holds only for that seed."""
    hints: list[tuple[Workload, tuple[str, str], Hint]] = field(default_factory=list)
    """Of workloads that never crashed, with the names of the two ends."""

    @property
    def reused_trials(self) -> int:
        return len(self.reused_ids)

    @property
    def verdict(self) -> Verdict:
        return self.faults[0].answer.verdict

    @property
    def changes(self) -> list[FaultResult]:
        return [fault for fault in self.faults if fault.answer.is_change]

    def facts_of(self, stack: Stack) -> StackFacts:
        return self.facts.get(stack.id, stack.facts)


def bisect(
    axis: Axis,
    bundles: Sequence[WorkloadBundle],
    goal: Goal,
    resolve: Resolve,
    trials: Trials,
    emit: Emit,
) -> Bisection:
    """Searches the axis for each workload, and counts the stored trials too.

    It reports its board and its answer so far through `emit`. If it is stopped, the result holds
    what is known.
    """
    result, sampler = Bisection(axis, goal, trials.run), Sampler(trials)
    bisector = _Bisector(result, bundles, trials, sampler, emit)
    try:
        bisector.count_stored()
        bisector.search()
        bisector.conclude()
        bisector.assign_blame(resolve)
    except (BudgetSpent, KeyboardInterrupt) as stop:
        result.interrupted = isinstance(stop, KeyboardInterrupt)
        result.stopped = str(stop) or "It was interrupted."
        if not result.faults:
            bisector.conclude()
    result.facts, result.new_trials = sampler.measured, sampler.drawn
    result.has_idle_passes, result.with_own_seed = sampler.has_idle_passes, sampler.with_own_seed
    return result


class _Bisector:
    """Holds each variant's trials so far, and asks the searches which variant to try next."""

    def __init__(
        self,
        result: Bisection,
        bundles: Sequence[WorkloadBundle],
        trials: Trials,
        sampler: Sampler,
        emit: Emit,
    ) -> None:
        self._result, self._trials, self._sampler, self._emit = result, trials, sampler, emit
        self._axis, self._stacks = result.axis, result.axis.stacks
        self._candidates = {
            bundle.workload.name: [Variant(stack, bundle) for stack in self._stacks]
            for bundle in bundles
        }
        self._counted: dict[str, list[TrialSummary]] = {}
        """Each variant's trials are kept under its id."""
        self._reported: dict[str, ChangePoint] = {}
        """The last answer so far of each workload."""

    def _searches(self, variants: Sequence[Variant]) -> FaultSearches:
        counted = [self._counted.get(variant.id, ()) for variant in variants]
        broken = {n for n, variant in enumerate(variants) if self._trials.problem(variant)}
        is_matched = variants[0].workload.names_its_failure
        return FaultSearches(counted, broken, self._result.goal, is_matched)

    def _contents_of(self, stack: Stack) -> tuple[StackFacts, Lock | None]:
        return self._sampler.facts(stack), self._trials.lock_of(stack)

    def count_stored(self) -> None:
        """Counts only those of built stacks, since a trial's key depends on its build."""
        for variants in self._candidates.values():
            for variant in variants:
                if self._trials.is_built(variant.stack):
                    self._count_stored(variant)
        if reused := self._result.reused_trials:
            self._emit(Event("notice", f"Going on from {reused} stored trials."))

    def _count_stored(self, variant: Variant) -> bool:
        """Returns whether the variant had any that were not counted yet."""
        if variant.id in self._counted:
            return False
        stored = self._trials.stored(variant)
        self._counted[variant.id] = list(map(TrialSummary.of, stored))
        for trial in stored:
            self._sampler.note(variant.stack, trial)
            self._result.reused_ids.append(trial.id)
        return bool(stored)

    def _advance(self, variant: Variant, likely_next: Stack | None = None) -> None:
        """Learns more of the variant: by its stored trials, a new one, or its problem."""
        has_stored = self._count_stored(variant)  # which builds it, before any other build begins
        if likely_next:
            self._trials.prefetch(likely_next)
        if not has_stored:
            counted = self._counted[variant.id]
            try:
                trial = self._sampler.draw(variant, {trial.seed for trial in counted})
                counted.append(TrialSummary.of(trial))
            except CudamatrixError:
                if not self._trials.problem(variant):
                    raise

    def search(self) -> None:
        """The workloads take turns, but one that has shown a failure goes first."""
        turns = list(self._candidates)
        searches = {name: self._searches(variants) for name, variants in self._candidates.items()}
        while turns:
            name = next((name for name in turns if searches[name].has_unsettled_failure), turns[0])
            variants = self._candidates[name]
            own = searches[name] = self._searches(variants)
            self._show(name, own)
            self._report(name, own.by_fault[0].best_guess)
            turns.remove(name)
            built = {n for n, stack in enumerate(self._stacks) if self._trials.is_built(stack)}
            cost = self._trials.build_cost()
            if (index := own.next_index(built, cost)) is not None:
                likely = own.likely_build(index, built, cost)
                self._advance(variants[index], None if likely is None else self._stacks[likely])
                searches[name] = self._searches(variants)
                turns.append(name)

    def _show(self, workload: str, own: FaultSearches) -> None:
        search = next((search for search in own.by_fault if search.unsettled), own.by_fault[0])
        chances, name = search.chances(), self._axis.name
        rows = [
            BoardRow(
                f"{name} {self._axis.values[index]}",
                tally.failures,
                tally.trials,
                chances.get(index),
                search.is_untestable(index),
            )
            for index, tally in enumerate(search.tallies)
        ]
        failure = search.example()
        title = f"{workload}: {failure.summary if failure else 'no failure yet'}"
        self._emit(Event("board", title, rows=tuple(rows)))

    def _report(self, workload: str, guess: ChangePoint | None) -> None:
        """Emits the answer so far if it is new, and an empty one if the last no longer holds."""
        last = self._reported.get(workload)
        if guess and last and replace(guess, confidence=last.confidence) == last:
            if abs(guess.confidence - last.confidence) < _REPORTED_STEP:
                return
        elif guess is None or guess.confidence < _FIRST_REPORTED:
            if self._reported.pop(workload, None):
                self._emit(Event("answer-so-far", "", workload))
            return
        self._reported[workload] = guess
        self._emit(Event("answer-so-far", _sentence(guess, self._axis), workload))

    def conclude(self) -> None:
        result = self._result
        for variants in self._candidates.values():
            workload = variants[0].bundle.workload
            for search in self._searches(variants).by_fault:
                result.faults += [
                    FaultResult(workload, search, answer) for answer in search.answers
                ]
        result.faults.sort(key=_importance)
        self._add_hints()
        first = result.faults[0]
        for index, variant in enumerate(self._candidates[first.workload.name]):
            if problem := self._trials.problem(variant):
                result.untested[index] = str(problem)
            elif failure := first.search.masked.get(index):
                result.untested[index] = f"It always fails otherwise: {failure.line}"
        for change in result.changes:
            change.blame = first_blame(self._axis, *self._ends(change), self._contents_of)

    def _add_hints(self) -> None:
        for fault in self._result.faults:
            if fault.workload.symptom == "crash" and len(ends := fault.cleared) == 2:
                first, last = (f"{self._axis.name} {self._axis.values[end]}" for end in ends)
                found = hints_between(*(fault.search.trials[end] for end in ends))
                self._result.hints += [(fault.workload, (first, last), hint) for hint in found]

    def _ends(self, change: FaultResult) -> tuple[Stack, Stack]:
        assert change.answer.before is not None
        assert change.answer.after is not None
        return self._stacks[change.answer.before], self._stacks[change.answer.after]

    def assign_blame(self, resolve: Resolve) -> None:
        self._emit(Event("board", ""))
        for change in self._result.changes:
            assert change.blame
            test = partial(self._test_hybrid, change)
            narrow(change.blame, *self._ends(change), self._contents_of, resolve, test)

    def _test_hybrid(self, change: FaultResult, hybrid: Stack) -> Hybrid:
        """Runs a search of its own, over the two ends with the hybrid between them."""
        before, after = self._ends(change)
        bundle = self._candidates[change.workload.name][0].bundle
        three = [Variant(stack, bundle) for stack in (before, hybrid, after)]
        while True:
            search = self._searches(three).search_for(change.failure)
            if search.masked or search.broken:
                problem = self._trials.problem(three[1])
                return Hybrid(hybrid, None, str(problem or "It fails otherwise."))
            interval = Interval(range(3), search.tallies, search.goal)
            if (answer := interval.answer) and answer.verdict == change.answer.verdict:
                return Hybrid(hybrid, "after" if answer.after == 1 else "before")
            if answer:
                return Hybrid(hybrid, None, "It behaves as neither.")
            index = interval.next_index() if self._counted.get(three[1].id) else 1
            self._advance(three[index])


def _sentence(guess: ChangePoint, axis: Axis) -> str:
    where = f"is the same with every {axis.name} version"
    if guess.before is not None and guess.after is not None:
        verb = "ends" if guess.verdict == "fix" else "begins"
        older, newer = axis.values[guess.before], axis.values[guess.after]
        where = f"{verb} between {axis.name} {older} and {newer}"
    return f"So far: the failure most likely {where} ({int(guess.confidence * 100)}%)."


def _importance(fault: FaultResult) -> tuple[int, int]:
    verdict = "regression" if fault.answer.is_change else fault.answer.verdict
    return _VERDICT_ORDER.index(verdict), fault.search.rank
