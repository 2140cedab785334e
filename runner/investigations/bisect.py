"""Find where each failure starts or stops along an axis, and what is to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from runner.context import Context
from runner.execution.scheduler import BudgetSpent, Lab, Setting, open_lab
from runner.investigations.component import Blame, Hybrid, Resolve, first_blame, narrow
from runner.model.events import BoardRow, Event
from runner.model.failure import Failure
from runner.model.stack import Stack, StackFacts
from runner.model.workload import Workload
from runner.search.change import Answer, Goal, Stretch, Verdict
from runner.search.hunt import Hunt, Search
from runner.stacks.axes import Axis
from runner.workloads.bundle import WorkloadBundle

_BEST_NEWS_FIRST = ("regression", "inconclusive", "fails-everywhere", "not-reproduced")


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
    axis: Axis
    goal: Goal
    setting: Setting
    engine: str
    host: str
    facts: dict[str, StackFacts] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    """The changes first, the one that matters most leading."""
    untested: dict[int, str] = field(default_factory=dict)
    new_trials: int = 0
    reused_trials: int = 0
    run_id: str = ""
    reused_ids: Sequence[str] = ()
    stopped: str | None = None
    """Why it ended before it had run out of questions."""
    interrupted: bool = False
    has_idle_passes: bool = False
    """Some passes never used the GPU."""
    with_own_seed: set[str] = field(default_factory=set)
    """The workloads that set their own seed, so that a bound holds only for that seed."""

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
    workloads: Sequence[Workload],
    goal: Goal,
    setting: Setting,
    resolve: Resolve,
    context: Context,
) -> Bisection:
    bundles = list(map(WorkloadBundle, workloads))
    with open_lab(axis.stacks, bundles, setting, context) as lab:
        lab.finish()  # it goes on from all stored trials, and not only from those of one run
        result = Bisection(axis, goal, setting, lab.engine, lab.host)
        bisector = _Bisector(result, bundles, lab, context)
        try:
            bisector.recall()
            bisector.search()
            bisector.conclude()
            bisector.assign_blame(resolve)
        except (BudgetSpent, KeyboardInterrupt) as stop:
            result.interrupted = isinstance(stop, KeyboardInterrupt)
            result.stopped = str(stop) or "It was interrupted."
            if not result.outcomes:
                bisector.conclude()
        result.facts, result.has_idle_passes = lab.measured, lab.has_idle_passes
        result.new_trials, result.reused_trials = lab.new_trials, lab.reused_trials
        result.with_own_seed = lab.with_own_seed
        result.run_id, result.reused_ids = lab.run_id, lab.reused_ids
    return result


class _Bisector:
    def __init__(
        self, result: Bisection, bundles: Sequence[WorkloadBundle], lab: Lab, context: Context
    ) -> None:
        self._result, self._lab, self._emit = result, lab, context.emit
        self._bundles = {bundle.workload.name: bundle for bundle in bundles}
        self._axis, self._stacks = result.axis, result.axis.stacks
        self._announced: set[str] = set()

    def _hunt(self, workload: Workload, stacks: Sequence[Stack]) -> Hunt:
        trials = [self._lab.trials(stack, workload) for stack in stacks]
        broken = {n for n, stack in enumerate(stacks) if self._lab.problem(stack, workload)}
        return Hunt(trials, broken, self._result.goal, is_matched=workload.match is not None)

    def recall(self) -> None:
        for stack in self._stacks:
            self._lab.recall(stack, list(self._bundles.values()))
        if reused := self._lab.reused_trials:
            self._emit(Event("notice", f"Going on from {reused} stored trials."))

    def search(self) -> None:
        """The workloads take turns, but one that has shown a failure goes first."""
        turns = list(self._bundles.values())
        hunts = {p.workload.name: self._hunt(p.workload, self._stacks) for p in turns}
        while turns:
            bundle = next((p for p in turns if hunts[p.workload.name].is_on_a_trail), turns[0])
            workload = bundle.workload
            hunt = hunts[workload.name] = self._hunt(workload, self._stacks)
            self._show(workload, hunt)
            turns.remove(bundle)
            built = {n for n, stack in enumerate(self._stacks) if self._lab.has_built(stack)}
            place = hunt.next_place(built, self._lab.build_cost)
            if place is not None:
                likely = hunt.likely_build(place, built, self._lab.build_cost)
                likely_next = None if likely is None else self._stacks[likely]
                self._lab.advance(self._stacks[place], bundle, likely_next)
                hunts[workload.name] = self._hunt(workload, self._stacks)
                turns.append(bundle)

    def _show(self, workload: Workload, hunt: Hunt) -> None:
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
        title = f"{workload.name}: {failure.summary if failure else 'no failure yet'}"
        self._emit(Event("board", title, rows=tuple(rows)))
        for answer in (a for each in hunt.searches for a in each.answers if a.after is not None):
            assert answer.after is not None
            text = f"Found so far: a {answer.verdict} at {name} {self._axis.values[answer.after]}."
            if text + workload.name not in self._announced:
                self._announced.add(text + workload.name)
                self._emit(Event("done", text, workload.name))

    def conclude(self) -> None:
        result = self._result
        for workload in (bundle.workload for bundle in self._bundles.values()):
            for search in self._hunt(workload, self._stacks).searches:
                result.outcomes += [Outcome(workload, search, answer) for answer in search.answers]
        result.outcomes.sort(key=_importance)
        first = result.outcomes[0]
        for place, stack in enumerate(self._stacks):
            if problem := self._lab.problem(stack, first.workload):
                result.untested[place] = str(problem)
            elif failure := first.search.masked.get(place):
                result.untested[place] = f"It always fails otherwise: {failure.line}"
        for change in result.changes:
            change.blame = first_blame(self._axis, *self._ends(change), self._lab)

    def _ends(self, change: Outcome) -> tuple[Stack, Stack]:
        assert change.answer.before is not None
        assert change.answer.after is not None
        return self._stacks[change.answer.before], self._stacks[change.answer.after]

    def assign_blame(self, resolve: Resolve) -> None:
        self._emit(Event("board", ""))
        for change in self._result.changes:
            assert change.blame
            test = partial(self._test_hybrid, change)
            narrow(change.blame, *self._ends(change), self._lab, resolve, test)

    def _test_hybrid(self, change: Outcome, hybrid: Stack) -> Hybrid:
        """A search of its own, over the two ends with the hybrid between them."""
        before, after = self._ends(change)
        three, workload = [before, hybrid, after], change.workload
        while True:
            search = self._hunt(workload, three).search_for(change.failure)
            if search.masked or search.broken:
                problem = self._lab.problem(hybrid, workload)
                return Hybrid(hybrid, None, str(problem or "It fails otherwise."))
            stretch = Stretch(range(3), search.tallies, self._result.goal)
            if (answer := stretch.answer) and answer.verdict == change.answer.verdict:
                return Hybrid(hybrid, "after" if answer.after == 1 else "before")
            if answer:
                return Hybrid(hybrid, None, "It behaves as neither.")
            place = stretch.next_place() if self._lab.trials(hybrid, workload) else 1
            self._lab.advance(three[place], self._bundles[workload.name])


def _importance(outcome: Outcome) -> tuple[int, int]:
    verdict = "regression" if outcome.answer.is_change else outcome.answer.verdict
    return _BEST_NEWS_FIRST.index(verdict), outcome.search.rank
