"""What trials that were run for crashes plainly show of the other symptoms. It proves nothing."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.diagnosis.numbers import TOLERANCE, allowance
from runner.model.trial import TrialSummary

_LEAST_TRIALS, _TIMES_THE_SPREAD = 2, 3
# By symptom: its field and unit, and the least ratio and difference that are plain.
_PLAIN = {"slow": ("seconds", "s", 2, 0.5), "memory": ("megabytes", "MB", 1.5, 200)}


@dataclass(frozen=True)
class Hint:
    symptom: str
    values: tuple[float, float]
    """Each side's median. For NaN, the share of its trials that printed one."""
    unit: str = ""
    label: str = ""


def hints_between(one: Sequence[TrialSummary], other: Sequence[TrialSummary]) -> list[Hint]:
    sides = [[trial for trial in side if trial.outcome == "pass"] for side in (one, other)]
    if not all(sides):
        return []
    first, second = (statistics.fmean(bool(t.not_finite) for t in side) for side in sides)
    if bool(first) != bool(second):
        return [Hint("nan", (first, second))]
    return [*_of_numbers(sides), *_of_usage(sides)] if min(map(len, sides)) >= _LEAST_TRIALS else []


def _of_usage(sides: Sequence[Sequence[TrialSummary]]) -> Iterator[Hint]:
    for symptom, (name, unit, ratio, difference) in _PLAIN.items():
        values = [[getattr(t.usage, name) for t in side if t.usage] for side in sides]
        if min(map(len, values)) >= _LEAST_TRIALS:
            low, high = sorted(values, key=statistics.median)
            # The least of each, since a busy machine and a first trial only ever add.
            if min(high) > max(ratio * min(low), min(low) + difference, statistics.median(low)):
                yield Hint(symptom, _medians(values), unit)


def _of_numbers(sides: Sequence[Sequence[TrialSummary]]) -> Iterator[Hint]:
    draws = [{trial.usage and trial.usage.draws for trial in side} for side in sides]
    if max(map(len, draws)) == 1 and draws[0] != draws[1]:
        return  # each repeats one draw of random numbers, and not the same one
    lasts = [[dict(trial.last_values) for trial in side] for side in sides]
    for label in reversed(lasts[0][0]):
        if all(label in each for side in lasts for each in side):
            values = [[each[label] for each in side] for side in lasts]
            low, high = sorted(values, key=statistics.median)
            spread = sum(max(side) - min(side) for side in values)
            usual = allowance(max(low), min(high), 0, 0, TOLERANCE) + _TIMES_THE_SPREAD * spread
            if min(high) - max(low) > 2 * usual:
                yield Hint("numbers", _medians(values), label=label)
                return


def _medians(values: Sequence[Sequence[float]]) -> tuple[float, float]:
    return statistics.median(values[0]), statistics.median(values[1])
