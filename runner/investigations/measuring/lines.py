"""The lines of the user's code that account for a change in numbers, time or memory."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.diagnosis.numbers import TOLERANCE, allowance
from runner.diagnosis.stack_traces import name_in_trial
from runner.execution.variant import Variant
from runner.investigations.measuring.against import AgainstReference
from runner.investigations.measuring.quantities import FIELDS
from runner.investigations.measuring.samples import NoValue
from runner.investigations.watching import Method, tracing
from runner.model.findings import Findings, Frame, LineValue

_LEAST_SHARE, _MOST_LINES, _REPEATS = 0.1, 5, 2
# Or what one line has freed would stay in the process, and hide what the next one takes.
_RETURNS_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "65536"}


@dataclass(frozen=True)
class LineChange:
    frame: Frame
    operator: str | None
    reference: float
    own: float
    variable: str | None = None
    """For numbers: the one that differs after that line. The two values are then its sums."""


def changed_lines(trials: AgainstReference, variant: Variant, seed: int) -> list[LineChange]:
    """The largest change first. For numbers it is the one line after which they first part."""
    workload = variant.workload
    if field := FIELDS.get(workload.symptom):
        method = tracing(lines="costs")
        if workload.symptom == "memory":
            method = replace(method, env={**method.env, **_RETURNS_MEMORY})
        sides = _traced(trials, variant, seed, method)
        return _costlier(*sides, field) if sides else []
    tolerance = TOLERANCE if workload.tolerance is None else workload.tolerance
    sides = _traced(trials, variant, seed, tracing(lines="values"))
    if not (line := sides and _first_to_part(*sides, tolerance)):
        return []
    with suppress(NoValue):  # a script may not bear having torch's functions replaced
        inside = [os.path.basename(line.frame.file), line.frame.line]
        sides = _traced(trials, variant, seed, tracing(lines="values", inside=inside))
        if operator := sides and _first_to_part(*sides, tolerance):
            return [replace(line, operator=operator.variable)]
    return [line]


def _traced(
    trials: AgainstReference, variant: Variant, seed: int, method: Method
) -> tuple[list[Findings], list[Findings]] | None:
    """Of the reference, and of the variant."""
    sides = []
    for side in (trials.reference(variant), variant):
        watched = replace(
            side, env={**side.env, **method.env}, method=method.name, in_new_process=True
        )
        seen = (trials.samples.get(watched, seed, n).observation for n in range(_REPEATS))
        sides.append([each.findings for each in seen if each.findings])
    return (sides[0], sides[1]) if min(map(len, sides)) == _REPEATS else None


def _place(frame: Frame) -> tuple[str, int]:
    return name_in_trial(frame.file), frame.line


def _costlier(
    reference: Sequence[Findings], own: Sequence[Findings], field: str
) -> list[LineChange]:
    found = _changes(reference, own, field)
    # In a leak, the new peaks are set by whichever line needs the most for a moment.
    kept = _changes(reference, own, f"kept_{field}") if field != "seconds" else []
    # What one line takes at each step and another frees would add up to more than the peak.
    fits = all(abs(each.own - each.reference) < 2 * _total(found) for each in kept)
    if fits and _total(kept) > _total(found) / 2:
        found = [replace(each, reference=0, own=each.own - each.reference) for each in kept]
    total = _total(found)
    sign = 1 if total > 0 else -1
    large = (
        each for each in found if sign * (each.own - each.reference) > _LEAST_SHARE * abs(total)
    )
    return sorted(large, key=lambda each: -abs(each.own - each.reference))[:_MOST_LINES]


def _total(changes: Sequence[LineChange]) -> float:
    return sum(each.own - each.reference for each in changes)


def _changes(
    reference: Sequence[Findings], own: Sequence[Findings], field: str
) -> list[LineChange]:
    def cost(side: Sequence[Findings], frame: Frame) -> float:
        """The least of its repeats, since a busy machine only ever adds."""
        lines = ({_place(each.frame): each for each in found.lines} for found in side)
        return float(min(getattr(each.get(_place(frame)), field, 0.0) for each in lines))

    return [
        LineChange(line.frame, line.operator, cost(reference, line.frame), cost(own, line.frame))
        for line in own[0].lines
    ]


def _first_to_part(
    reference: Sequence[Findings], own: Sequence[Findings], tolerance: float
) -> LineChange | None:
    """What differs between two runs of one side, as the clock does, is left out."""

    def key(value: LineValue) -> object:
        return _place(value.frame), value.name, value.number

    runs = [{key(value): value.sums for value in found.values} for found in (*reference, *own)]
    for value in own[0].values:
        sums = [run.get(key(value), ()) for run in runs]
        for a, again, b, b_again in zip(*sums, strict=False):
            noise = abs(a - again) + abs(b - b_again)
            if noise <= 1e-4 * abs(a - b) and abs(a - b) > allowance(a, b, 0, 0, tolerance):
                return LineChange(value.frame, None, a, b, value.name)
    return None
