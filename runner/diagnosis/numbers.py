"""How far the numbers of two trials are apart, in units of what rounding would explain."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runner.guest.printed import Reader
from runner.model.readings import Series

TOLERANCE = 0.02
"""bfloat16 keeps a value to 0.4%, and a few such roundings add up."""
# Shares of the tolerance. A value near zero is mostly the rounding of larger ones.
_OF_THE_LARGEST, _ABSOLUTE = 0.05, 0.005
_LAST_LINES, _LAST_SERIES = 20, 8
_LEAST_GRADUAL, _ONE_SIDED = 8, 0.8


@dataclass(frozen=True)
class Gap:
    """Where one series of two trials is furthest apart, and where it first parts."""

    label: str
    size: float
    """Up to 1 is rounding."""
    place: int
    """Counts the values that were printed, from 1."""
    values: tuple[float, float]
    is_drift: bool
    """It grew slowly out of the last digits and to either side, as training amplifies rounding."""


def last_values(log: str) -> tuple[tuple[str, float], ...]:
    """Of a few series near its end."""
    reader = Reader()
    lines = log.splitlines()[-_LAST_LINES:]
    reader.add("\n".join(line[:300] for line in lines).encode(errors="replace"))
    return tuple((each["label"], each["last"]) for each in reader.finish()[-_LAST_SERIES:])


def allowance(one: float, other: float, largest: float, rounding: float, tolerance: float) -> float:
    size = max(abs(one), abs(other), _OF_THE_LARGEST * largest, _ABSOLUTE)
    return max(tolerance * size + 1.001 * rounding, 1e-300)


def gaps(one: Iterable[Series], other: Iterable[Series], tolerance: float) -> dict[str, Gap]:
    """Of the series that both have, as far as both go."""
    others = {each.label: each for each in other}
    found = (_gap(each, others[each.label], tolerance) for each in one if each.label in others)
    return {gap.label: gap for gap in found if gap}


def _gap(one: Series, other: Series, tolerance: float) -> Gap | None:
    stride = max(one.stride, other.stride)
    points = math.ceil(one.count / stride)
    if one.count != other.count:
        points = min(one.count, other.count) // stride
    pairs = [
        (number * stride + 1, a, b)
        for number in range(points)
        for a, b in zip(_point(one, number, stride), _point(other, number, stride), strict=True)
    ]
    finite = [min(abs(a), abs(b)) for _, a, b in pairs]
    largest, rounding = (
        max((x for x in finite if x < 1e300), default=0),
        max(one.rounding, other.rounding),
    )
    sizes = [abs(a - b) / allowance(a, b, largest, rounding, tolerance) for _, a, b in pairs]
    if not sizes:
        return None
    first = next((n for n, size in enumerate(sizes) if size > 1), sizes.index(max(sizes)))
    place, a, b = pairs[first]
    return Gap(one.label, max(sizes), place, (a, b), _is_drift(pairs, sizes, first))


def _point(series: Series, number: int, stride: int) -> tuple[float, ...]:
    size = stride // series.stride
    part = slice(number * size, (number + 1) * size)
    low, high = min(series.lows[part]), max((series.highs or series.lows)[part])
    return (low,) if stride == 1 else (low, high)


def _is_drift(
    pairs: Sequence[tuple[int, float, float]], sizes: Sequence[float], first: int
) -> bool:
    signs = [a < b for _, a, b in pairs if a != b]
    is_gradual = sum(0 < size <= 1 for size in sizes[:first]) >= _LEAST_GRADUAL and sizes[first] > 1
    return is_gradual and 1 - _ONE_SIDED < sum(signs) / len(signs) < _ONE_SIDED
