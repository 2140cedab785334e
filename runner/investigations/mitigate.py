"""Try the known workarounds on a failing stack."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from runner.context import Context
from runner.diagnosis.faults import commonest
from runner.execution.scheduler import BudgetSpent, Lab, Setting, open_lab
from runner.guest.switches import VARIABLES
from runner.investigations import workarounds
from runner.investigations.workarounds import WORKAROUNDS, Workaround
from runner.model.errors import StackUnavailable
from runner.model.events import BoardRow, Event
from runner.model.failure import Failure
from runner.model.stack import Stack, StackFacts
from runner.model.trial import Observation, TrialResult
from runner.model.versions import numbers
from runner.model.workload import Workload
from runner.search.api import Untestable
from runner.search.change import Goal
from runner.search.cures import Experiment
from runner.workloads.bundle import WorkloadBundle, is_written_for

_STEPS = re.compile(r"(?m)^(\d+) steps in ([\d.]+) s$")
_DIED_TOO_EARLY = 3  # trials that failed before the switch had anything to act on
_MOST_UNRELATED = 10


@dataclass
class Mitigation:
    stack: StackFacts
    setting: Setting
    goal: Goal
    engine: str
    host: str
    workload: Workload
    experiment: Experiment = field(init=False)
    failures: dict[str | None, list[Failure]] = field(default_factory=lambda: defaultdict(list))
    paces: dict[str | None, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Of the passes: the seconds that a trial took, or a step where the clock ends a trial."""
    trials: int = 0
    run_id: str = ""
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
    stack: Stack, workloads: Sequence[Workload], goal: Goal, setting: Setting, context: Context
) -> Mitigation:
    fitting = [w for w in workloads if not stack.framework or is_written_for(w, stack.framework)]
    bundles = list(map(WorkloadBundle, fitting or workloads))
    with open_lab([stack], bundles, setting, context) as lab:
        result = Mitigation(stack.facts, setting, goal, lab.engine, lab.host, bundles[0].workload)
        trials = _Trials(result, stack, bundles[0], lab, context)
        try:
            result.experiment.run(partial(trials.try_each, bundles))
            lab.finish()
        except (BudgetSpent, KeyboardInterrupt) as stop:
            result.interrupted = isinstance(stop, KeyboardInterrupt)
            result.stopped = str(stop) or "It was interrupted."
        result.stack, result.trials = lab.facts(stack), lab.new_trials + lab.reused_trials
        result.has_idle_passes, result.run_id = lab.has_idle_passes, lab.run_id
        result.has_own_seed = result.workload.name in lab.with_own_seed
    return result


class _Trials:
    def __init__(
        self, result: Mitigation, stack: Stack, bundle: WorkloadBundle, lab: Lab, context: Context
    ) -> None:
        self._result, self._stack, self._bundle = result, stack, bundle
        self._lab, self._emit = lab, context.emit
        self._workarounds = {workaround.name: workaround for workaround in WORKAROUNDS}
        self._in_vain: dict[str | None, int] = defaultdict(int)
        result.experiment = Experiment(list(self._workarounds), self._try, result.goal, self._cost)

    def try_each(self, left: list[WorkloadBundle]) -> bool:
        """Each workload in turn, until one fails. The experiment is then on that one."""
        for bundle in list(left):
            self._bundle, self._result.workload = bundle, bundle.workload
            try:
                failed = self._until_it_counts()
            except StackUnavailable as problem:
                left.remove(bundle)
                if not left:
                    raise
                self._emit(Event("warning", f"Left out. {problem}", bundle.workload.name))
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
        workaround, bundle = self._workarounds[name], self._with(name)
        self._refuse_if_pointless(workaround)
        try:
            trial = self._lab.fresh_trial(self._stack, bundle)
        except StackUnavailable as error:
            raise Untestable(str(error)) from error
        switched = trial.observation.switched
        is_by_arguments = "CUDAMATRIX_SWITCH" not in bundle.workload.env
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

    def _with(self, name: str) -> WorkloadBundle:
        on_gpu, slowdown = self._lab.setting.gpu is not None, self._result.slowdown(name)
        return workarounds.applied(self._workarounds[name], self._bundle, on_gpu, slowdown)

    def _try_baseline(self) -> bool | None:
        bundle, rival = self._bundle, self._result.experiment.confirming
        if rival and rival.name:  # or a later deadline alone would pass for a cure
            bundle = bundle.varied(timeout=self._with(rival.name).workload.timeout)
        trial = self._lab.fresh_trial(self._stack, bundle)
        if trial.failure and trial.failure.summary.startswith("lacks "):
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
        cuda = self._lab.facts(self._stack).cuda
        if workarounds.is_there_already(
            workaround, self._bundle, partial(self._lab.inherits, self._stack)
        ):
            raise Untestable("The workload has it already.")
        is_unread = self._lab.setting.gpu and cuda and numbers(cuda) < (10, 2)
        if workaround.name == "cublas-workspace" and is_unread:
            raise Untestable("cuBLAS reads it only from CUDA 10.2 on.")

    def _note(self, name: str | None, trial: TrialResult) -> bool:
        seconds = workarounds.training_seconds(self._bundle, self._lab.setting.gpu is not None)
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
        self._emit(Event("board", self._bundle.workload.name, rows=tuple(rows)))


def _pace(seen: Observation, is_by_the_clock: bool) -> float | None:
    if is_by_the_clock:
        steps = _STEPS.search(seen.log)
        return float(steps[2]) / int(steps[1]) if steps else None
    return None if seen.timed_out else seen.duration
