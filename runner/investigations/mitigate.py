"""Find the narrowest workaround, or set of them, that stops a failure."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.diagnosis.blame import is_fault_of_a_kernel, may_be_about_values
from runner.diagnosis.location import Location
from runner.diagnosis.outcome import not_finite_failure
from runner.diagnosis.workarounds import Workaround, groups_to_try, known_workarounds
from runner.execution.variant import Variant
from runner.guest.watcher import TRACE_VARIABLE
from runner.investigations import workaround_variants
from runner.investigations.locate import trace_once
from runner.investigations.reproduction import Reproducer, Reproduction
from runner.model.errors import BadInput, CudamatrixError
from runner.model.events import BoardRow, Event
from runner.model.failure import Failure
from runner.model.findings import Frame
from runner.model.trial import Observation, TrialResult
from runner.model.units import abridged
from runner.search.belief import Tally
from runner.search.cures import Ending, Experiment, Names, Verdict

_STEPS = re.compile(r"(?m)^(\d+) steps in ([\d.]+) s$")


@dataclass
class Mitigation:
    """What `mitigate` found for one workload in one stack. The baseline has no names."""

    reproduction: Reproduction
    workarounds: dict[str, Workaround]
    experiment: Experiment = field(init=False)
    other_failures: dict[frozenset[str], Failure] = field(default_factory=dict)
    paces: dict[frozenset[str], list[float]] = field(default_factory=lambda: defaultdict(list))
    """Of the passes: the seconds that a trial took, or a step where the clock ends a trial."""
    set_back: set[str] = field(default_factory=set)
    """The workarounds that the workload undoes."""
    first_answer_after: int | None = None
    """The number of trials after which a cure was first promising."""

    @property
    def verdict(self) -> Verdict:
        return "not-reproduced" if self.reproduction.is_cleared else self.experiment.verdict

    def seconds(self, names: Sequence[str]) -> float | None:
        paces = self.paces[frozenset(names)]
        return statistics.median(paces) if paces else None

    def slowdown(self, names: Sequence[str]) -> float | None:
        """None where one of the two never passed, or a pass takes a set time."""
        own, usual = self.seconds(names), self.seconds(())
        return own / usual if own and usual else None


def mitigate(
    reproducer: Reproducer,
    own: Sequence[Workaround] = (),
    location: Location | None = None,
    *,
    confirms: bool = True,
    first: Names = (),
) -> Mitigation:
    """Without `confirms` it ends at a promising cure. If stopped, it returns what is known.

    `first` is a set to try before all others.
    """
    result = Mitigation(reproducer.found, {w.name: w for w in (*own, *known_workarounds())})
    tester = _Tester(result, reproducer)
    with reproducer.until_stopped():
        if not reproducer.found.stopped and reproducer.reproduce():
            tester.search(location or trace_once(reproducer), confirms, first)
    reproducer.emit(Event("board", ""))
    return result


class _Tester:
    """Runs the trial that the experiment asks for, and says whether it counts and how it ended."""

    def __init__(self, result: Mitigation, reproducer: Reproducer) -> None:
        self._result, self._reproducer, self._found = result, reproducer, reproducer.found
        self._on_gpu = self._found.run.gpu is not None
        self._in_effect: set[str] = set()
        self._checked: set[Names] = set()
        self._place: Frame | None = None
        """Of the operator that fails."""
        result.experiment = self._experiment = Experiment(self._try, self._found.goal)

    def search(self, location: Location | None, confirms: bool, first: Names) -> None:
        def on_promising() -> bool:
            result, cure = self._result, self._experiment.candidate
            result.first_answer_after = result.first_answer_after or self._found.trials
            if cure and confirms:
                lines = " and ".join(result.workarounds[name].line for name in cure.names)
                self._reproducer.emit(Event("done", f"Promising, and now being confirmed: {lines}"))
            return confirms

        failure, usable = self._found.failure, self._usable(location)
        assert failure
        # The call in which an error surfaces may have nothing to do with it.
        traced = location.traced if location else None
        if (
            location
            and traced
            and traced.call
            and not (traced.kernel or location.lacks_forward_line)
        ):
            self._place = location.frame
        evidence = [failure.cause, traced.error if traced else failure.line]
        evidence += [location.operator, location.kernel] if location else []
        evidence += ["inductor"] if traced and traced.stage is not None else []
        groups = groups_to_try(usable, "\n".join(filter(None, evidence)))
        groups = [list(first), *groups] if first else groups
        self._experiment.search(groups, self._found.tally, on_promising)
        for each in usable if self._experiment.verdict == "no-cure" else ():
            if each.name not in self._in_effect:
                self._experiment.left_out.setdefault(each.name, each.lacks)

    def _usable(self, location: Location | None) -> list[Workaround]:
        baseline, failure = self._found.baseline, self._found.failure
        inherited = self._reproducer.trials.describe(baseline).inherited
        # Without a GPU, no CUDA is at work whose version could matter.
        stack = self._found.stack.model_copy(update={} if self._on_gpu else {"cuda": None})
        # Whether a bad address crashes depends on what else lies in memory, which any switch moves.
        is_bad_address = (
            failure and is_fault_of_a_kernel(failure) and failure.cause != "device_assert"
        )
        traced = location.traced if location and self._on_gpu else None
        is_of_one_operator = traced and (is_bad_address or traced.is_wrong) and traced.stage is None
        faulty = traced and (traced.kernel or (traced.call and traced.call.operator))
        faulty = faulty if is_of_one_operator else None
        for each in self._result.workarounds.values():
            self._result.workarounds[each.name] = each.as_in(stack)
            reason = each.why_not(stack, {**inherited, **baseline.workload.env})
            if faulty and not (reason or each.can_change(faulty)):
                reason = "It does not change the faulty operator, so it could only hide the fault."
            if each.hides == "bad samples" and failure and may_be_about_values(failure):
                reason = "It changes which samples a run reaches, so it could only miss a bad one."
            if reason:
                self._experiment.left_out[each.name] = reason
        left_out = self._experiment.left_out
        return [each for each in self._result.workarounds.values() if each.name not in left_out]

    def _try(self, names: Names) -> Ending | None:
        rival = self._experiment.candidate
        self._show(names or (rival.names if rival else ()))
        if not names:
            # It gets the candidate's deadline, or a later deadline alone would pass for a cure.
            baseline = self._found.baseline
            later = replace(baseline, timeout=self._with(rival.names).timeout) if rival else None
            return self._note(names, self._reproducer.draw_baseline(later))
        if rival and rival.names == names and (wrong := self._wrong_numbers_with(names)):
            self._result.other_failures[frozenset(names)] = wrong
            return "other"
        try:
            trial = self._reproducer.draw(self._with(names))
        except CudamatrixError as problem:
            if problem.scope == "command" or problem.status != "unavailable":
                raise
            return "other"  # such as a variable with which torch cannot be imported
        return self._note(names, trial) if self._has_taken_effect(names, trial) else None

    def _wrong_numbers_with(self, names: Names) -> Failure | None:
        """A kernel that no longer crashes may still compute wrongly, so one trial checks that."""
        failure = self._found.failure
        if names in self._checked or not (failure and is_fault_of_a_kernel(failure)):
            return None
        self._checked.add(names)
        variant = self._with(names)
        if self._place:  # checking all of a model takes minutes
            only_at = json.dumps({"only_at": [Path(self._place.file).name, self._place.line]})
            variant = replace(variant, env={**variant.env, TRACE_VARIABLE: only_at})
        trial = self._reproducer.draw_checked(variant)
        return trial.failure if trial and trial.outcome == "fail" else None

    def _with(self, names: Names) -> Variant:
        workarounds = [self._result.workarounds[name] for name in names]
        slowdown = self._result.slowdown(names)
        return workaround_variants.applied(
            workarounds, self._found.baseline, self._on_gpu, slowdown
        )

    def _has_taken_effect(self, names: Names, trial: TrialResult) -> bool:
        """Leaves out those that have not. False if the script undid one that may have acted."""
        states, workload = trial.observation.switches, self._found.baseline.workload
        left_out = self._experiment.left_out
        for each in (self._result.workarounds[name] for name in names):
            is_outside = each.env or workaround_variants.builtin_arguments(
                each, workload, self._on_gpu
            )
            state = states.get(each.name, True if is_outside else None)
            if isinstance(state, str) and each.is_own:
                raise BadInput(f"--switch {each.line!r} raises {state.rstrip('.')}. Correct it.")
            if state is True:
                self._in_effect.add(each.name)
            elif state is False:
                left_out[each.name] = "The workload sets it back."
                self._result.set_back.add(each.name)
            elif state or not (trial.failure or each.name in self._in_effect):
                left_out[each.name] = each.lacks  # after a failure it may just have come too late
        return bool(trial.failure) or False not in states.values()

    def _note(self, names: Names, trial: TrialResult) -> Ending:
        key = frozenset(names) - set(self._experiment.left_out)
        if names and trial.not_finite and not trial.failure:  # it only hides the crash
            self._result.other_failures[key] = not_finite_failure(trial.not_finite)
            return "other"
        if trial.failure is None:
            seconds = workaround_variants.training_seconds(
                self._found.baseline.workload, self._on_gpu
            )
            if not self._found.baseline.workload.checks_operators:  # which takes most of the time
                self._result.paces[key] += filter(None, [_pace(trial.observation, seconds > 0)])
            return "pass"
        if trial.outcome == "fail" and self._reproducer.is_the_failure(trial.failure):
            return "fail"
        self._result.other_failures[key] = trial.failure
        return "other"

    def _show(self, names: Names) -> None:
        tallies = [("no workaround", self._found.tally)]
        if names:
            arm = self._experiment.arms.get(frozenset(names))
            tallies.append((abridged(names, 2), arm.total if arm else Tally()))
        rows = tuple(BoardRow(name, tally.failures, tally.trials) for name, tally in tallies)
        self._reproducer.emit(Event("board", self._found.baseline.workload.name, rows=rows))


def _pace(seen: Observation, is_by_the_clock: bool) -> float | None:
    if is_by_the_clock:
        steps = _STEPS.search(seen.log)
        return float(steps[2]) / int(steps[1]) if steps else None
    return None if seen.timed_out else seen.duration
