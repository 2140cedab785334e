"""Try the known workarounds on a failing stack."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from runner.diagnosis.faults import commonest
from runner.execution.trials import BudgetSpent, RunInfo, Trials
from runner.execution.variant import Variant
from runner.guest.switches import VARIABLES
from runner.investigations import workarounds
from runner.investigations.sampler import Sampler
from runner.investigations.workarounds import WORKAROUNDS, Workaround
from runner.model.errors import StackUnavailable
from runner.model.events import BoardRow, Emit, Event
from runner.model.failure import Failure
from runner.model.stack import Stack, StackFacts
from runner.model.trial import Observation, TrialResult
from runner.model.versions import numbers
from runner.model.workload import Workload
from runner.search.api import Untestable
from runner.search.change import Goal
from runner.search.cures import Experiment
from runner.workloads.bundle import WorkloadBundle

_STEPS = re.compile(r"(?m)^(\d+) steps in ([\d.]+) s$")
_DIED_TOO_EARLY = 3  # trials that failed before the switch had anything to act on
_MOST_UNRELATED = 10


@dataclass
class Mitigation:
    """What `mitigate` found for one workload in one stack. None names the baseline."""

    stack: StackFacts
    run: RunInfo
    goal: Goal
    workload: Workload
    experiment: Experiment = field(init=False)
    failures: dict[str | None, list[Failure]] = field(default_factory=lambda: defaultdict(list))
    paces: dict[str | None, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Of the passes: the seconds that a trial took, or a step where the clock ends a trial."""
    trials: int = 0
    stopped: str | None = None
    interrupted: bool = False
    has_idle_passes: bool = False
    has_own_seed: bool = False

    def slowdown(self, name: str | None) -> float | None:
        """None where one of the two never passed, or a pass takes a set time."""
        own, usual = self.paces[name], self.paces[None]
        return statistics.median(own) / statistics.median(usual) if own and usual else None

    def seconds(self, name: str | None) -> float | None:
        return statistics.median(self.paces[name]) if self.paces[name] else None

    def failure(self, name: str | None) -> Failure | None:
        return commonest(self.failures[name]) if self.failures[name] else None


def mitigate(
    stack: Stack, bundles: Sequence[WorkloadBundle], goal: Goal, trials: Trials, emit: Emit
) -> Mitigation:
    """Works on the first workload that fails. If it is stopped, the result holds what is known."""
    result, sampler = (
        Mitigation(stack.facts, trials.run, goal, bundles[0].workload),
        Sampler(trials),
    )
    baselines = [Variant(stack, bundle) for bundle in bundles]
    tester = _Tester(result, baselines[0], trials, sampler, emit)
    try:
        result.experiment.run(partial(tester.try_each, baselines))
    except (BudgetSpent, KeyboardInterrupt) as stop:
        result.interrupted = isinstance(stop, KeyboardInterrupt)
        result.stopped = str(stop) or "It was interrupted."
    result.stack, result.trials = sampler.facts(stack), sampler.drawn
    result.has_idle_passes = sampler.has_idle_passes
    result.has_own_seed = result.workload.name in sampler.with_own_seed
    return result


class _Tester:
    """Runs the trial that the experiment asks for, and says whether it counts and has failed."""

    def __init__(
        self, result: Mitigation, baseline: Variant, trials: Trials, sampler: Sampler, emit: Emit
    ) -> None:
        self._result, self._baseline, self._on_gpu = result, baseline, trials.run.gpu is not None
        self._trials, self._sampler, self._emit = trials, sampler, emit
        self._workarounds = {workaround.name: workaround for workaround in WORKAROUNDS}
        self._in_vain: dict[str | None, int] = defaultdict(int)
        result.experiment = Experiment(list(self._workarounds), self._try, result.goal, self._cost)

    def try_each(self, left: list[Variant]) -> bool:
        """Each workload in turn, until one fails. The experiment is then on that one."""
        for baseline in list(left):
            self._baseline, self._result.workload = baseline, baseline.workload
            try:
                failed = self._until_it_counts()
            except StackUnavailable as problem:
                left.remove(baseline)
                if not left:
                    raise
                self._emit(Event("warning", f"Left out. {problem}", baseline.workload.name))
                continue
            self._result.paces.clear()
            if failed:
                return True
        return False

    def _until_it_counts(self) -> bool:
        self._in_vain[None] = 0
        while (failed := self._try(None)) is None:
            pass
        return failed

    def _cost(self, name: str) -> float:
        return self._result.seconds(name) or self._workarounds[name].slower

    def _try(self, name: str | None) -> bool | None:
        self._show()
        if name is None:
            return self._try_baseline()
        workaround, variant = self._workarounds[name], self._with(name)
        self._refuse_if_pointless(workaround)
        try:
            trial = self._sampler.draw(variant)
        except StackUnavailable as error:
            raise Untestable(str(error)) from error
        switched = trial.observation.switched
        is_by_arguments = "CUDAMATRIX_SWITCH" not in variant.env
        if switched is False:
            raise Untestable("The workload sets it back.")
        if not (switched or is_by_arguments or name in VARIABLES):
            self._in_vain[name] += 1
            has_acted = self._result.paces[name] or self._result.failures[name]
            if not has_acted and (not trial.failure or self._in_vain[name] >= _DIED_TOO_EARLY):
                raise Untestable(workaround.lacks)
            if not has_acted:
                return None
        return self._note(name, trial)

    def _with(self, name: str) -> Variant:
        slowdown = self._result.slowdown(name)
        return workarounds.applied(self._workarounds[name], self._baseline, self._on_gpu, slowdown)

    def _try_baseline(self) -> bool | None:
        variant, rival = self._baseline, self._result.experiment.confirming
        if rival and rival.name:  # or a later deadline alone would pass for a cure
            variant = replace(variant, timeout=self._with(rival.name).timeout)
        trial = self._sampler.draw(variant)
        if trial.failure and trial.failure.missing_module:
            raise StackUnavailable(f"{trial.failure.line}. {trial.failure.advice}")
        if trial.outcome != "unrelated":
            self._in_vain[None] = 0
            return self._note(None, trial)
        self._in_vain[None] += 1
        if trial.failure and self._in_vain[None] >= _MOST_UNRELATED:
            raise StackUnavailable(
                f"Every trial fails, but not as `match` says: {trial.failure.line}"
            )
        return None

    def _refuse_if_pointless(self, workaround: Workaround) -> None:
        cuda = self._sampler.facts(self._baseline.stack).cuda
        variables = {
            **self._trials.describe(self._baseline).inherited,
            **self._baseline.workload.env,
        }
        if workarounds.is_there_already(workaround, variables):
            raise Untestable("The workload has it already.")
        is_unread = self._on_gpu and cuda and numbers(cuda) < (10, 2)
        if workaround.name == "cublas-workspace" and is_unread:
            raise Untestable("cuBLAS reads it only from CUDA 10.2 on.")

    def _note(self, name: str | None, trial: TrialResult) -> bool:
        seconds = workarounds.training_seconds(self._baseline.workload, self._on_gpu)
        if trial.failure:
            self._result.failures[name].append(trial.failure)
        elif pace := _pace(trial.observation, seconds > 0):
            self._result.paces[name].append(pace)
        return trial.failure is not None

    def _show(self) -> None:
        experiment = self._result.experiment
        tallies = [
            (
                "baseline",
                experiment.baseline.total
                if experiment.baseline.total.trials
                else experiment.until_reproduced,
                False,
            )
        ]
        tallies += [(arm.name or "", arm.total, bool(arm.why_not)) for arm in experiment.arms]
        rows = (BoardRow(name, t.failures, t.trials, None, is_out) for name, t, is_out in tallies)
        self._emit(Event("board", self._baseline.workload.name, rows=tuple(rows)))


def _pace(seen: Observation, is_by_the_clock: bool) -> float | None:
    if is_by_the_clock:
        steps = _STEPS.search(seen.log)
        return float(steps[2]) / int(steps[1]) if steps else None
    return None if seen.timed_out else seen.duration
