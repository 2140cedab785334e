"""Whether two sides are the same, differ, or need more trials. Each test holds at every look."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from runner.search.rates import chance_of_luck

Answer = Literal["same", "different", "unknown"]
MIN_CHANGE = 0.1
MOST_PAIRS, MOST_ROUNDS = 60, 8
_PRECISION = 0.25  # of the prior over the effect, in standard deviations: large ones are expected
_MOST_TO_CLASSIFY, _ODDS_TO_CLASSIFY = 12, 200
_TIMES_THE_NOISE = 3


@dataclass(frozen=True)
class Estimate:
    mean: float
    radius: float
    """Infinite while there are too few values."""


def estimate(values: Sequence[float], risk: float) -> Estimate:
    """Lai's confidence sequence for a normal mean of unknown variance.

    The chance that it ever misses the true mean, however often it is looked at, is at most `risk`.
    """
    n, mean = len(values), statistics.fmean(values)
    factor = (math.sqrt((n + _PRECISION) / _PRECISION) / risk) ** (2 / n)
    needed = (n + _PRECISION) * (1 - 1 / factor)
    variance = sum((value - mean) ** 2 for value in values) / n
    return Estimate(mean, math.sqrt(needed * variance / (n - needed)) if n > needed else math.inf)


def decide(differences: Sequence[float], least: float, most: float, risk: float) -> Answer | None:
    """None while more pairs can tell.

    They differ once 0 is ruled out and the mean is `least` or more. They are the same once it is
    less, and `most` is ruled out.
    """
    if not differences:
        return None
    found = estimate(differences, risk)
    size = abs(found.mean)
    if size >= least and size > found.radius:
        return "different"
    if size < least and size + found.radius < most:
        return "same"
    return "unknown" if len(differences) >= MOST_PAIRS else None


def is_nearer_second(
    draw: Callable[[], float], first: Sequence[float], second: Sequence[float]
) -> bool:
    """Wald's test of whether new values lie around the second side's mean or the first's."""
    low, high = statistics.fmean(first), statistics.fmean(second)
    variance = (statistics.variance(first) + statistics.variance(second)) / 2
    variance, odds = max(variance, ((high - low) / 5) ** 2), 0.0
    for number in range(1, _MOST_TO_CLASSIFY + 1):
        odds += (high - low) * (draw() - (low + high) / 2) / variance
        if number > 1 and abs(odds) >= math.log(_ODDS_TO_CLASSIFY):
            break
    return odds > 0


@dataclass(frozen=True)
class Round:
    """The gaps in one series among four trials, two of each side. Up to 1 is rounding."""

    within: tuple[float, float]
    across: tuple[tuple[float, float], tuple[float, float]]
    """From each side's first trial to the other side's two."""


def beyond_noise(rounds: Sequence[Round], side: int) -> float:
    return 1 + _TIMES_THE_NOISE * max(each.within[side] for each in rounds)


def strays(rounds: Sequence[Round]) -> tuple[int, int]:
    """The steadier side, and how many trials of the other are far from it."""
    side = min((0, 1), key=lambda each: beyond_noise(rounds, each))
    limit = beyond_noise(rounds, side)
    return side, sum(gap > limit for each in rounds for gap in each.across[side])


def decide_series(rounds: Sequence[Round], risk: float) -> Answer | None:
    """One side's trials may stray only now and then, as with a race."""
    far = strays(rounds)[1]
    if far and chance_of_luck(far, 2 * len(rounds), len(rounds)) <= risk / 4:
        return "different"
    if len(rounds) >= MOST_ROUNDS:
        return "unknown" if far > 1 else "same"
    return "same" if not far and len(rounds) > 1 else None
