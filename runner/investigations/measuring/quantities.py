"""Comparing one number a trial: the time of its work, its peak of memory, or a metric."""

import math
import statistics
from itertools import compress

from runner.diagnosis.failures import failure_of
from runner.execution.variant import Variant
from runner.investigations.measuring.comparers import Compared
from runner.investigations.measuring.samples import NoValue, Samples
from runner.model.failure import Failure
from runner.model.trial import Observation
from runner.model.units import format_quantity
from runner.model.workload import Workload
from runner.search.differ import MIN_CHANGE, Answer, decide, estimate, is_nearer_second
from runner.stacks.matrix.patterns import last_number

FIELDS = {"slow": "seconds", "memory": "megabytes", "gpu-memory": "gpu_megabytes"}
_UNITS = {"slow": "s", "memory": "MB", "gpu-memory": "MB"}
# Below these, the clock's and the allocator's own steps would pass for a change.
_FLOORS = {"slow": 0.02, "memory": 50.0, "gpu-memory": 10.0, "metric": 1e-12}
_METRIC_MOVES, _PAIRS_FOR_A_METRIC = 0.01, 10
_RISK_TO_GO_ON = 0.3
_BUSY = 0.25  # the share of its time that a trial waits for a core
_QUIET_PAIRS = 3  # in a row
_STRICTER_WHEN_BUSY = 50  # waits come in bursts, which the test's normal noise does not allow for
_SUMMARIES = {"slow": "slower", "memory": "more memory", "gpu-memory": "more GPU memory"}
_LACKS = {
    "metric": "It printed nothing that --metric matches. Check the pattern against its output.",
    "gpu-memory": "torch took no memory on a GPU. For the machine's own, give --symptom memory.",
}


def value_of(seen: Observation, workload: Workload) -> float | None:
    if workload.metric:
        return last_number(workload.metric, seen.log)
    return getattr(seen.usage, FIELDS[workload.symptom], None)


def _log(value: float, workload: Workload) -> float:
    """A metric may be negative, so this keeps the order on both sides of 0."""
    floor = _FLOORS[workload.symptom]
    if workload.metric:
        return math.asinh(value / floor)
    return math.log(max(value, floor))


def _forget_past_load(found: Compared) -> None:
    """Once the machine is quiet, times from under load would only blur the levels of the sides."""
    last = found.waits[-_QUIET_PAIRS:]
    if len(last) == _QUIET_PAIRS and max(last) <= _BUSY:
        quiet = [wait <= _BUSY for wait in found.waits]
        for each in (*found.values, found.waits):
            each[:] = compress(each, quiet)


class Quantities:
    """Trials of the two sides take turns, so that a machine which slows down slows both."""

    def __init__(self, samples: Samples, risk: float) -> None:
        self._samples, self._risk = samples, risk

    def _measure(self, variant: Variant, seed: int) -> tuple[float, float]:
        """Its value, and the share of its time that it waited for a core."""
        seen, workload = self._samples.get(variant, seed).observation, variant.workload
        if (value := value_of(seen, workload)) is None:
            usual = "Its Python did not run to its end, so there is nothing to measure."
            raise NoValue(variant, _LACKS.get(workload.symptom, usual))
        if seen.usage and workload.symptom == "slow":
            return value, seen.usage.waited / max(seen.usage.seconds, _FLOORS["slow"])
        return value, 0.0

    def _logs(self, found: Compared) -> list[list[float]]:
        return [[_log(value, found.first.workload) for value in side] for side in found.values]

    def compare(self, found: Compared, least: float = 0.0) -> None:
        while not found.answer:
            self._add_pair(found, least)

    def may_differ(self, found: Compared) -> bool:
        while not found.answer:
            self._add_pair(found, 0.0)
            if self._decide(found, 0.0, _RISK_TO_GO_ON) == "different":
                return True
        return found.answer == "different"

    def _add_pair(self, found: Compared, least: float) -> None:
        seed, sides = self._samples.new_seed(), [found.first, found.second]
        order = (0, 1) if len(found.values[0]) % 2 else (1, 0)
        measured = {side: self._measure(sides[side], seed) for side in order}
        for side, (value, _) in measured.items():
            found.values[side].append(value)
        found.waits.append(max(wait for _, wait in measured.values()))
        _forget_past_load(found)
        found.unit = _UNITS.get(found.second.workload.symptom, "")
        found.change = estimate(self._differences(found), self._risk)
        pairs = list(zip(*found.values, strict=True))
        is_positive = min(map(min, pairs)) > 0
        found.ratio = (
            estimate([math.log(b / a) for a, b in pairs], self._risk) if is_positive else None
        )
        found.caveat = "busy" if statistics.median(found.waits) > _BUSY else None
        found.answer = self._decide(found, least, self._risk)

    def _differences(self, found: Compared) -> list[float]:
        return [b - a for a, b in zip(*self._logs(found), strict=True)]

    def _decide(self, found: Compared, least: float, risk: float) -> Answer | None:
        workload, differences = found.second.workload, self._differences(found)
        usual = workload.min_change or MIN_CHANGE
        # A metric that repeats exactly has moved well before it has moved by a tenth.
        smallest = workload.min_change or (_METRIC_MOVES if workload.metric else MIN_CHANGE)
        least, most = max(least, math.log1p(smallest)), max(2 * least, math.log1p(2 * usual))
        answer = decide(differences, least, most, risk)
        if answer == "same" and found.caveat == "busy":
            return "unknown"  # threads that wait for each other's turn can hide any difference
        if answer == "different" and found.caveat == "busy":
            answer = decide(differences, least, most, risk / _STRICTER_WHEN_BUSY)
        if workload.metric and len(differences) >= _PAIRS_FOR_A_METRIC and answer != "different":
            return "same" if decide(differences, most / 2, most, risk) == "same" else answer
        return answer

    def is_like_second(self, variant: Variant, found: Compared) -> bool:
        def draw() -> float:
            value, _ = self._measure(variant, self._samples.new_seed())
            return _log(value, variant.workload)

        first, second = self._logs(found)
        return is_nearer_second(draw, first, second)

    def accounts_for(self, step: Compared, whole: Compared) -> bool:
        assert step.change
        assert whole.change
        least = math.log1p(whole.second.workload.min_change or MIN_CHANGE)
        sides = self._differences(step), self._differences(whole)
        error = math.sqrt(sum(statistics.variance(each) / len(each) for each in sides))
        # Much noise is no reason to think that nothing is left.
        return abs(whole.change.mean - step.change.mean) < least + min(error, least)

    def failure_in(self, found: Compared, seen: Observation, seed: int) -> Failure | None:
        workload = found.second.workload
        reference, own = (format_quantity(statistics.median(v), found.unit) for v in found.values)
        what = "The metric is" if workload.metric else "Its work takes"
        failure = failure_of(
            "wrong_result" if workload.metric else "costs_more",
            f"{what} {own}, against {reference}, in the medians of {len(found.values[0])} pairs",
            summary=_SUMMARIES.get(workload.symptom, "another metric"),
            advice="It ends without an error. `bisect` finds where that begins.",
        )
        return failure.model_copy(update={"signature": f"symptom: {workload.symptom}"})
