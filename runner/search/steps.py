"""Finding each place along a row of candidates at which a measured value steps."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from runner.search.api import Untestable
from runner.search.differ import Answer

MOST_STEPS = 4


class Gauge(Protocol):
    """Compares candidates by their index, and remembers its answers.

    A method raises `Untestable`, with the index, for a candidate that gives no value.
    """

    def compare(self, low: int, high: int) -> Answer: ...

    def may_differ(self, low: int, high: int) -> bool:
        """It may begin a comparison and leave it unfinished, since each step is checked."""

    def is_like_high(self, middle: int, low: int, high: int) -> bool:
        """Of two that differ. It may be quick, since its result is checked."""

    def accounts_for(self, step: tuple[int, int], whole: tuple[int, int]) -> bool:
        """Whether what is left of the whole difference is too little to be another step."""


def find_steps(candidates: Sequence[int], gauge: Gauge) -> Iterator[tuple[int, int]]:
    """Yields neighbours that differ, but for any between them that could not be tested.

    Ends that are the same are not looked between, so two steps that cancel out are missed.
    """
    left, found = list(candidates), 0
    pending = [(left[0], left[-1])]
    while pending and found < MOST_STEPS:
        low, high = pending[-1]
        inside = [index for index in left if low <= index <= high]
        try:
            step = _narrowed(inside, gauge) if len(inside) > 1 else None
            is_real = step and gauge.compare(*step) == "different"
            is_all = not step or _is_all(step if is_real else None, (inside[0], inside[-1]), gauge)
        except Untestable as error:
            left.remove(error.args[0])
            continue
        pending.pop()
        if step and is_real:
            found += 1
            yield step
        if step and not is_all:
            pending += [(step[1], high), (low, step[0])]


def _is_all(step: tuple[int, int] | None, ends: tuple[int, int], gauge: Gauge) -> bool:
    return gauge.accounts_for(step, ends) if step else gauge.compare(*ends) != "different"


def _narrowed(indices: list[int], gauge: Gauge) -> tuple[int, int] | None:
    ends = indices[0], indices[-1]
    if not gauge.may_differ(*ends):
        return None
    while len(indices) > 2:
        middle = len(indices) // 2
        is_high = gauge.is_like_high(indices[middle], *ends)
        indices = indices[: middle + 1] if is_high else indices[middle:]
    return indices[0], indices[1]
