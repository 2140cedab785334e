"""Running one workload in many environments, and judging each against one failure."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import Generic, TypeVar

from runner.diagnosis.faults import is_missing_api, is_same_fault
from runner.execution.variant import Variant
from runner.guest.watcher import IMPORTS_VARIABLE
from runner.investigations.environments.bases import Bases
from runner.investigations.sampler import Sampler
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError
from runner.model.events import BoardRow, Emit, Event
from runner.model.failure import Failure
from runner.model.trial import TrialResult, TrialSummary
from runner.search.belief import Tally
from runner.search.change import Goal
from runner.search.evidence import Evidence, Outcome
from runner.workloads.bundle import WorkloadBundle

T = TypeVar("T", bound=Hashable)
_ROWS, _LABEL_WIDTH = 2, 58  # with its count, a row fits 80 columns


@dataclass
class Tried:
    """One environment that the search has asked about."""

    environment: Environment
    label: str
    variant: Variant | None = None
    problem: CudamatrixError | None = None
    trials: list[TrialSummary] = field(default_factory=list)
    failed: TrialResult | None = None
    """Its first trial that had the failure, or else the first that had another."""

    @property
    def reason(self) -> str | None:
        failure = self.failed.failure if self.failed else None
        return str(self.problem) if self.problem else failure.line if failure else None


class EnvironmentJudge:
    """The failure in question is the first that it sees, so the bad environment comes first."""

    def __init__(self, bases: Bases, bundle: WorkloadBundle, goal: Goal, emit: Emit) -> None:
        self.bases, self.bundle, self.emit = bases, bundle, emit
        self.sampler = Sampler(bases.trials)
        self.failure: Failure | None = None
        self.tried: dict[str, Tried] = {}
        self.reused_ids: list[str] = []
        self.name: Callable[[Environment], str] = lambda environment: str(environment.stack)
        self._evidence = Evidence(self._draw, goal, self._stored)

    def _key(self, environment: Environment) -> str:
        if (key := environment.id) not in self.tried:
            tried = Tried(environment, self.name(environment))
            try:
                tried.variant = self.bases.variant(environment, self.bundle)
            except CudamatrixError as problem:
                tried.problem = _unless_fatal(problem)
            self.tried[key] = tried
        return key

    def of(self, environment: Environment) -> Tried:
        return self.tried[self._key(environment)]

    def judge(self, key: Environment) -> Outcome:
        return self._evidence.judge(self._key(key))

    def try_once(self, environment: Environment) -> Outcome | None:
        """None while it takes more trials to tell."""
        return self._evidence.advance(self._key(environment))

    def draw_passes(self, environment: Environment, passes: int) -> None:
        """Until it has so many, or does anything else."""
        key = self._key(environment)
        while self._evidence.tally(key).passes < passes and self._evidence.add(key) == "pass":
            pass

    def learn_rate(self, environment: Environment) -> None:
        self._evidence.learn_rate(self._key(environment))

    def confirm(
        self, failing: Environment, passing: Environment, *, is_surprising: bool = False
    ) -> bool:
        keys = self._key(failing), self._key(passing)
        return self._evidence.confirm(*keys, is_surprising=is_surprising)

    def risk(self, failing: Environment, passing: Environment) -> float:
        return self._evidence.risk(failing.id, passing.id)

    def tally(self, environment: Environment) -> Tally:
        """So far. Looking for stored trials would open its stack, which a stop forbids."""
        is_known = environment.id in self._evidence.outcomes
        return self._evidence.tally(environment.id) if is_known else Tally()

    def imported_in(self, environment: Environment) -> list[str]:
        """The packages that one more trial there imports."""
        variant = self.of(environment).variant
        assert variant
        env = {**variant.env, IMPORTS_VARIABLE: "1"}
        noting = replace(variant, env=env, method="imports", in_new_process=True)
        modules = set(self.sampler.draw(noting).observation.imported)
        return [name for name, each in environment.packages.items() if modules & {*each.modules}]

    def _stored(self, key: str) -> Iterator[Outcome]:
        tried = self.tried[key]
        for trial in self.bases.trials.stored(tried.variant) if tried.variant else ():
            assert tried.variant
            self.sampler.note(tried.variant.stack, trial)
            self.reused_ids.append(trial.id)
            yield self._outcome(tried, trial)

    def _draw(self, key: str) -> Outcome:
        tried = self.tried[key]
        if tried.variant and not tried.problem:
            self._show(key)
            try:
                return self._outcome(
                    tried, self.sampler.draw(tried.variant, {each.seed for each in tried.trials})
                )
            except CudamatrixError as problem:
                tried.problem = _unless_fatal(problem)
        return "other"

    def _outcome(self, tried: Tried, trial: TrialResult) -> Outcome:
        tried.trials.append(TrialSummary.of(trial))
        if trial.failure is None:
            return "pass"
        if self.failure is None and trial.outcome == "fail":
            self.failure = trial.failure
            goal = replace(self._evidence.goal, expects_certain=is_missing_api(trial.failure))
            self._evidence.goal = goal
        is_it = trial.outcome == "fail" and self._is_the_failure(trial.failure)
        if tried.failed is None or (is_it and not self._has_the_failure(tried.failed)):
            tried.failed = trial
        return "fail" if is_it else "other"

    def _has_the_failure(self, trial: TrialResult) -> bool:
        return trial.outcome == "fail" and bool(
            trial.failure and self._is_the_failure(trial.failure)
        )

    def _is_the_failure(self, failure: Failure) -> bool:
        assert self.failure
        return self.bundle.workload.names_its_failure or is_same_fault(failure, self.failure)

    def _show(self, current: str) -> None:
        keys = [*[key for key in self._evidence.outcomes if key != current][1 - _ROWS :], current]
        rows = []
        for key in keys:
            tally = self._evidence.tally(key)
            is_other = not tally.trials and key != current
            label = shorten(self.tried[key].label, _LABEL_WIDTH, placeholder=" ...")
            rows.append(BoardRow(label, tally.failures, tally.trials, None, is_other))
        title = f"Environment {len(self.tried)}"
        self.emit(Event("board", title, rows=tuple(rows)))


def _unless_fatal(problem: CudamatrixError) -> CudamatrixError:
    if problem.scope == "command":
        raise problem
    return problem


class Along(Generic[T]):
    """Judges candidates that each stand for an environment, which is made only when needed."""

    def __init__(self, judge: EnvironmentJudge, make: Callable[[T], Environment]) -> None:
        self._judge, self._make = judge, make
        self._made: dict[T, Environment] = {}
        self.problems: dict[T, CudamatrixError] = {}

    def __getitem__(self, key: T) -> Environment:
        if key not in self._made:
            self._made[key] = self._judge.bases.placed(self._make(key))
        return self._made[key]

    def judge(self, key: T) -> Outcome:
        if key not in self.problems:
            try:
                environment = self[key]
            except CudamatrixError as problem:
                self.problems[key] = problem
            else:
                return self._judge.judge(environment)
        return "other"

    def confirm(self, failing: T, passing: T, *, is_surprising: bool = False) -> bool:
        return self._judge.confirm(self[failing], self[passing], is_surprising=is_surprising)
