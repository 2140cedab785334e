"""Find where each failure starts or stops along an axis, and what is to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from runner.execution.trials import BudgetSpent, RunInfo, Trials
from runner.execution.variant import Variant
from runner.investigations.component import Blame, Hybrid, Resolve, first_blame, narrow
from runner.investigations.sampler import Sampler
from runner.model.errors import CudamatrixError
from runner.model.events import BoardRow, Emit, Event
from runner.model.failure import Failure
from runner.model.lock import Lock
from runner.model.stack import Stack, StackFacts
from runner.model.trial import TrialSummary
from runner.model.workload import Workload
from runner.search.change import Answer, Goal, Stretch, Verdict
from runner.search.hunt import Hunt, Search
from runner.stacks.axes import Axis
from runner.workloads.bundle import WorkloadBundle

_BEST_NEWS_FIRST = ("regression", "inconclusive", "fails-everywhere", "not-reproduced")
# An answer so far is reported from this confidence on, and again when that has moved by a step.
_FIRST_REPORTED, _REPORTED_STEP = 0.7, 0.15


@dataclass
class Outcome:
    """One answer, for one fault of one workload."""

    workload: Workload
    search: Search
    answer: Answer
    blame: Blame | None = None

    @property
    def failure(self) -> Failure | None:
        return self.search.example(self.answer)

    @property
    def cleared(self) -> list[int]:
        """The candidates in which the answer's rate is ruled out."""
        places = self.search.stretches[0].places
        return [places[0], places[-1]] if self.answer.rate_ruled_out else []


@dataclass
class Bisection:
    """What `bisect` found along one axis. It always has at least one outcome."""

    axis: Axis
    goal: Goal
    run: RunInfo
    facts: dict[str, StackFacts] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    """The changes first, the one that matters most leading."""
    untested: dict[int, str] = field(default_factory=dict)
    new_trials: int = 0
    reused_ids: list[str] = field(default_factory=list)
    """Of the trials of other runs that count here."""
    stopped: str | None = None
    """Why it ended before it had run out of questions."""
    interrupted: bool = False
    has_idle_passes: bool = False
    """Some passes never used the GPU."""
    with_own_seed: set[str] = field(default_factory=set)
    """The workloads that set their own seed, so that a bound holds only for that seed."""

    @property
    def reused_trials(self) -> int:
        return len(self.reused_ids)

    @property
    def verdict(self) -> Verdict:
        return self.outcomes[0].answer.verdict

    @property
    def changes(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.answer.is_change]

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
    """Counts the stored trials too. If it is stopped, the result holds what is known."""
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
        if not result.outcomes:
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
        """By the variant's id."""
        self._reported: dict[str, Answer] = {}
        """The last answer so far of each workload."""

    def _hunt(self, variants: Sequence[Variant]) -> Hunt:
        counted = [self._counted.get(variant.id, ()) for variant in variants]
        broken = {n for n, variant in enumerate(variants) if self._trials.problem(variant)}
        is_matched = variants[0].workload.match is not None
        return Hunt(counted, broken, self._result.goal, is_matched)

    def _contents_of(self, stack: Stack) -> tuple[StackFacts, Lock | None]:
        return self._sampler.facts(stack), self._trials.lock_of(stack)

    def count_stored(self) -> None:
        """Only of the stacks that are built, since a trial's key depends on its build."""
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
        hunts = {name: self._hunt(variants) for name, variants in self._candidates.items()}
        while turns:
            name = next((name for name in turns if hunts[name].is_on_a_trail), turns[0])
            variants = self._candidates[name]
            hunt = hunts[name] = self._hunt(variants)
            self._show(name, hunt)
            self._report(name, hunt.searches[0].best_guess)
            turns.remove(name)
            built = {n for n, stack in enumerate(self._stacks) if self._trials.is_built(stack)}
            cost = self._trials.build_cost()
            if (place := hunt.next_place(built, cost)) is not None:
                likely = hunt.likely_build(place, built, cost)
                self._advance(variants[place], None if likely is None else self._stacks[likely])
                hunts[name] = self._hunt(variants)
                turns.append(name)

    def _show(self, workload: str, hunt: Hunt) -> None:
        search = next((search for search in hunt.searches if search.unsettled), hunt.searches[0])
        chances, name = search.chances(), self._axis.name
        rows = [
            BoardRow(
                f"{name} {self._axis.values[place]}",
                tally.failures,
                tally.trials,
                chances.get(place),
                search.is_untestable(place),
            )
            for place, tally in enumerate(search.tallies)
        ]
        failure = search.example()
        title = f"{workload}: {failure.summary if failure else 'no failure yet'}"
        self._emit(Event("board", title, rows=tuple(rows)))

    def _report(self, workload: str, guess: Answer | None) -> None:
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
            for search in self._hunt(variants).searches:
                result.outcomes += [Outcome(workload, search, answer) for answer in search.answers]
        result.outcomes.sort(key=_importance)
        first = result.outcomes[0]
        for place, variant in enumerate(self._candidates[first.workload.name]):
            if problem := self._trials.problem(variant):
                result.untested[place] = str(problem)
            elif failure := first.search.masked.get(place):
                result.untested[place] = f"It always fails otherwise: {failure.line}"
        for change in result.changes:
            change.blame = first_blame(self._axis, *self._ends(change), self._contents_of)

    def _ends(self, change: Outcome) -> tuple[Stack, Stack]:
        assert change.answer.before is not None
        assert change.answer.after is not None
        return self._stacks[change.answer.before], self._stacks[change.answer.after]

    def assign_blame(self, resolve: Resolve) -> None:
        self._emit(Event("board", ""))
        for change in self._result.changes:
            assert change.blame
            test = partial(self._test_hybrid, change)
            narrow(change.blame, *self._ends(change), self._contents_of, resolve, test)

    def _test_hybrid(self, change: Outcome, hybrid: Stack) -> Hybrid:
        """A search of its own, over the two ends with the hybrid between them."""
        before, after = self._ends(change)
        bundle = self._candidates[change.workload.name][0].bundle
        three = [Variant(stack, bundle) for stack in (before, hybrid, after)]
        while True:
            search = self._hunt(three).search_for(change.failure)
            if search.masked or search.broken:
                problem = self._trials.problem(three[1])
                return Hybrid(hybrid, None, str(problem or "It fails otherwise."))
            stretch = Stretch(range(3), search.tallies, search.goal)
            if (answer := stretch.answer) and answer.verdict == change.answer.verdict:
                return Hybrid(hybrid, "after" if answer.after == 1 else "before")
            if answer:
                return Hybrid(hybrid, None, "It behaves as neither.")
            place = stretch.next_place() if self._counted.get(three[1].id) else 1
            self._advance(three[place])


def _sentence(guess: Answer, axis: Axis) -> str:
    where = f"is the same with every {axis.name} version"
    if guess.before is not None and guess.after is not None:
        verb = "ends" if guess.verdict == "fix" else "begins"
        older, newer = axis.values[guess.before], axis.values[guess.after]
        where = f"{verb} between {axis.name} {older} and {newer}"
    return f"So far: the failure most likely {where} ({int(guess.confidence * 100)}%)."


def _importance(outcome: Outcome) -> tuple[int, int]:
    verdict = "regression" if outcome.answer.is_change else outcome.answer.verdict
    return _BEST_NEWS_FIRST.index(verdict), outcome.search.rank
