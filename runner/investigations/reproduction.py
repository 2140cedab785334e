"""Reproducing one failure in one stack, which `locate`, `shrink` and `mitigate` all begin with."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from runner.diagnosis.faults import may_surface_late, name_faults
from runner.diagnosis.not_finite import stops_for_nan
from runner.diagnosis.outcome import not_finite_failure
from runner.execution.trials import BudgetSpent, RunInfo, Trials
from runner.execution.variant import Variant
from runner.investigations.sampler import Sampler
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.events import Emit, Event
from runner.model.failure import Failure
from runner.model.findings import Findings
from runner.model.stack import Stack, StackFacts
from runner.model.trial import TrialResult
from runner.model.versions import numbers
from runner.search.belief import Tally
from runner.search.change import Goal
from runner.search.rates import rate_ruled_out
from runner.workloads.bundle import WorkloadBundle

_MOST_UNRELATED = 10
_PASSES_BEFORE_CHECKS, _SECONDS_TO_CHECK = 3, 120.0
LONG_SECONDS = 20.0
_FIRST_LIMIT, _NEXT_LIMIT = 60.0, 4  # seconds, and the factor to each later one
_TIMES_THE_FAILURE = 3


@dataclass
class Reproduction:
    """What the workload did as the user wrote it, and how the command's trials ended."""

    run: RunInfo
    goal: Goal
    baseline: Variant
    """Of the workload that failed, or else of the last that was tried."""
    stack: StackFacts
    until_failure: Tally = field(default_factory=Tally)
    """Rounds of all the workloads, up to the first failure."""
    failed: list[TrialResult] = field(default_factory=list)
    passes: int = 0
    trials: int = 0
    """Of every kind."""
    stopped: str | None = None
    interrupted: bool = False
    has_idle_passes: bool = False
    has_survivors: bool = False
    has_own_seed: bool = False
    checks: Findings | None = None
    """Of the last trial whose operators were checked."""
    longest_unfinished: float | None = None
    """The seconds after which a run that had not failed was ended, while looking for a failure."""

    @property
    def failure(self) -> Failure | None:
        return self.failed[0].failure if self.failed else None

    @property
    def tally(self) -> Tally:
        return Tally(len(self.failed), self.passes)

    @property
    def is_cleared(self) -> bool:
        return not self.failed and self.until_failure.passes >= self.goal.passes_to_clear

    @property
    def rate_ruled_out(self) -> float | None:
        passes = 0 if self.failed else self.until_failure.passes
        return rate_ruled_out(passes, self.goal.confidence) if passes else None


def can_check_operators(torch_version: str | None) -> bool:
    return numbers(torch_version or "2") >= (1, 13)


def _checked(variant: Variant) -> Variant:
    workload = variant.bundle.workload.with_operators_checked()
    workload = workload.model_copy(update={"survive": _SECONDS_TO_CHECK, "timeout": None})
    bundle = variant.bundle.with_settings(workload)
    return replace(variant, bundle=bundle, timeout=None, survive=None)


class Reproducer:
    """A reproducer draws the trials of one command in one stack, and keeps `found` up to date."""

    def __init__(
        self,
        stack: Stack,
        bundles: Sequence[WorkloadBundle],
        goal: Goal,
        trials: Trials,
        emit: Emit,
    ) -> None:
        self.trials, self.emit = trials, emit
        self._left = [
            Variant(stack, each, is_users_environment=not stack.build) for each in bundles
        ]
        self._sampler = Sampler(trials)
        self.follows_nan = False
        """Takes NaN for the symptom of a workload that prints one, or that stops for one."""
        self.checks_operators = False
        """Checks those of a workload that keeps passing, and takes a wrong one for its symptom."""
        self.found = Reproduction(trials.run, goal, self._left[0], stack.facts)

    def limit_runs(self) -> None:
        """For training that may never end. A workload with a limit of its own keeps that.

        Runs get longer until one fails. Then it is a pass to last several times as long as that.
        """
        for place, variant in enumerate(self._left):
            own = variant.workload
            if not (own.builtin or own.timeout or own.survive or own.needs_reference):
                self._left[place] = replace(variant, survive=_FIRST_LIMIT)

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        """Ends the work quietly when the budget does or at Ctrl-C, so that its result stays."""
        found, sampler = self.found, self._sampler
        try:
            yield
        except (BudgetSpent, KeyboardInterrupt) as stop:
            found.interrupted = isinstance(stop, KeyboardInterrupt)
            found.stopped = str(stop) or "It was interrupted."
        found.has_idle_passes, found.has_survivors = sampler.has_idle_passes, sampler.has_survivors
        found.has_own_seed = found.baseline.workload.name in sampler.with_own_seed

    def reproduce(self) -> bool:
        """Runs each workload in turn until one fails, or until `--rarest` is ruled out."""
        found = self.found
        while not (found.failed or found.is_cleared):
            has_failed = any(map(self._fails, list(self._left)))
            found.until_failure += Tally(int(has_failed), int(not has_failed))
            if has_failed and found.baseline.survive:
                first = found.failed[0].observation
                seconds = max(math.ceil(_TIMES_THE_FAILURE * first.duration), LONG_SECONDS)
                found.baseline = replace(
                    found.baseline, survive=found.baseline.survive if first.timed_out else seconds
                )
        return bool(found.failed)

    def _fails(self, baseline: Variant) -> bool:
        self.found.baseline, self.found.passes = baseline, self.found.until_failure.passes
        try:
            trial = self.draw_baseline()
            if self._was_ended_too_soon(baseline, trial):
                return self._fails_if_longer(baseline, trial)
            if not baseline.workload.names_its_failure and (why := self._why_follow_nan(trial)):
                self.emit(Event("notice", why))
                self._follow_nan(baseline, trial)
                return True
            if trial.failure or baseline.workload.names_its_failure:
                return trial.failure is not None
            return self._has_wrong_operator(baseline, trial)
        except StackUnavailable as problem:
            self._left = [v for v in self._left if v.workload.name != baseline.workload.name]
            if not self._left:
                raise
            self.emit(Event("warning", f"Left out. {problem}", baseline.workload.name))
            return False

    def _why_follow_nan(self, trial: TrialResult) -> str | None:
        if not self.follows_nan:
            return None
        if not trial.failure:
            return trial.not_finite and "It ends without an error, but prints NaN or infinity."
        # Where NaN cannot be traced, the line that raises is the best that can be said.
        can_gain = can_check_operators(self.found.stack.version) or not trial.failure.place
        if can_gain and stops_for_nan(trial.failure, trial.observation.log):
            return "It stops because of NaN or infinity, so the source of that is sought."
        return None

    def _follow_nan(self, baseline: Variant, trial: TrialResult) -> None:
        """That trial is the first failure. NaN may be rare, and new trials could all miss it."""
        found, line = self.found, trial.not_finite or (trial.failure and trial.failure.line)
        failed = {"outcome": "fail", "failure": not_finite_failure(str(line))}
        found.failed, found.passes = [trial.model_copy(update=failed)], found.until_failure.passes
        workload = baseline.bundle.workload.model_copy(update={"symptom": "nan"})
        found.baseline = replace(baseline, bundle=baseline.bundle.with_settings(workload))

    def _was_ended_too_soon(self, baseline: Variant, trial: TrialResult) -> bool:
        """What looks like a hang after a minute may be a wait, as for a download."""
        if not (baseline.survive and trial.observation.timed_out):
            return False
        if trial.failure:
            return trial.failure.cause == "timeout" and baseline.survive == _FIRST_LIMIT
        return not (self.follows_nan and trial.not_finite)

    def _fails_if_longer(self, baseline: Variant, unfinished: TrialResult) -> bool:
        found, seconds = self.found, baseline.survive
        assert seconds
        found.failed, found.passes = [], found.until_failure.passes
        found.longest_unfinished = seconds
        if seconds > _FIRST_LIMIT and self._has_wrong_operator(baseline, unfinished):
            return True
        longer = replace(baseline, survive=seconds * _NEXT_LIMIT)
        self._left[self._left.index(baseline)] = longer
        return self._fails(longer)

    def _has_wrong_operator(self, baseline: Variant, passed: TrialResult) -> bool:
        """A crash that comes at random gets a few trials first, unless those are long."""
        is_long = passed.observation.duration > LONG_SECONDS
        due = min(_PASSES_BEFORE_CHECKS, self.found.goal.passes_to_clear)
        if not self.checks_operators or (self.found.passes < due and not is_long):
            return False
        self.checks_operators = False
        if (trial := self.draw_checked(baseline)) and trial.outcome == "fail":
            bundle = baseline.bundle.with_settings(_checked(baseline).bundle.workload)
            self.found.baseline = replace(baseline, bundle=bundle, survive=None)
            self.found.until_failure = Tally()
            self.found.failed, self.found.passes = [trial], 0
        return bool(self.found.failed)

    def draw_checked(self, variant: Variant) -> TrialResult | None:
        """With its operators checked. None where they cannot be."""
        stack = self.found.stack
        if not (stack.framework == "torch" and can_check_operators(stack.version)):
            return None
        try:
            return self.draw(_checked(variant))
        except CudamatrixError as problem:
            if problem.scope == "command":
                raise
            return None

    def draw_baseline(self, variant: Variant | None = None) -> TrialResult:
        """Returns a trial that has passed or failed as `match` says. `variant` has other limits."""
        for _ in range(_MOST_UNRELATED):
            trial = self.draw(variant or self.found.baseline)
            if (failure := trial.failure) and failure.missing_module:
                raise StackUnavailable(f"{failure.line}. {failure.advice}")
            if trial.outcome != "unrelated":
                self.found.failed += [trial] if failure else []
                self.found.passes += failure is None
                return trial
        assert failure
        criterion = self.found.baseline.workload.criterion
        raise StackUnavailable(f"Every trial fails, but not as `{criterion}` says: {failure.line}")

    def draw(self, variant: Variant, seed: int | None = None) -> TrialResult:
        """With a new seed, unless one is given. Raises the variant's problem if it has one."""
        trial = self._sampler.draw(variant) if seed is None else self.trials.get(variant, seed)
        self.found.trials += 1
        if variant.workload.checks_operators and trial.outcome == "pass":
            self.found.checks = trial.observation.findings
        self.found.stack = self._sampler.facts(variant.stack)
        return trial

    def is_the_failure(self, failure: Failure) -> bool:
        """Whether this is the fault that was reproduced, in whatever words it surfaces."""
        usual = {trial.failure for trial in self.found.failed if trial.failure}
        if may_surface_late(failure) and any(map(may_surface_late, usual)):
            return True
        (name,), names = name_faults([[failure], list(usual)])
        return name in names
