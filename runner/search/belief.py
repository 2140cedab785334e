"""The posterior of a search: where a failure starts or stops, and which trial would tell most.

A hypothesis is either a change at one boundary, in one direction, from a background rate on the
good side to a higher rate on the bad side, or one rate throughout. The rates are summed out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The prior. benchmarks/bisect_trials.py checks how often it leads to a wrong answer.
# A random fault is as likely to have any of these rates. A lower `rarest` extends them.
_BAD_RATES = (1.0, 0.9, 0.75, 0.6, 0.45, 0.32, 0.22, 0.15, 0.1)
# Half of the random faults show on the good side too, at these shares of the bad side's rate.
_BACKGROUND_WEIGHTS = {0.0: 1.0, 0.1: 0.4, 0.25: 0.3, 0.45: 0.2, 0.65: 0.1}
_CERTAIN_WEIGHT = 4  # "never, and then always" is the commonest change
_CERTAIN_EVERYWHERE = 0.05  # of the chance that nothing changes
_IF_EXPECTED = 100  # multiplies both, for a kind of error that hardly ever comes at random

# Two rates that are this close in both ratio and difference take a thousand trials to tell apart.
_ALIKE_SHARE, _ALIKE_GAP = 0.6, 0.11
_EPSILON = 1e-9  # keeps logarithms finite


@dataclass(frozen=True)
class Tally:
    """A tally counts the failures and the passes of one candidate."""

    failures: int = 0
    passes: int = 0

    @property
    def trials(self) -> int:
        return self.failures + self.passes

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.failures + other.failures, self.passes + other.passes)


class _Prior:
    """A prior holds each pair of rates for a change and each rate for none, with their weights.

    A change and no change are equally likely.
    """

    def __init__(self, rarest: float, expects_certain: bool) -> None:
        rates = list(_BAD_RATES)
        while rates[-1] > rarest:
            rates.append(rates[-1] / 1.5)
        self.bad = np.repeat(rates, len(_BACKGROUND_WEIGHTS))
        self.good = np.outer(rates, list(_BACKGROUND_WEIGHTS)).ravel()
        weights = np.tile(list(_BACKGROUND_WEIGHTS.values()), len(rates))
        weights[0] = _CERTAIN_WEIGHT
        self.pair_logs = np.log(weights / weights.sum())
        self.is_alike = (self.good >= _ALIKE_SHARE * self.bad) & (
            self.bad - self.good <= _ALIKE_GAP
        )

        # With coarser steps, a true rate that lies between two of them would pass for a change.
        lowest = rates[-1] / 5
        self.flat = np.geomspace(1, lowest, math.ceil(-12 * math.log(lowest)))
        weights = self.flat**0.25  # at high rates, luck looks most like a change
        weights *= (1 - _CERTAIN_EVERYWHERE) / weights.sum()
        weights[0] += _CERTAIN_EVERYWHERE
        self.flat_logs = np.log(weights)

        if expects_certain:
            self.pair_logs[0] += math.log(_IF_EXPECTED)
            self.flat_logs[0] += math.log(_IF_EXPECTED)
        self.bad_fit, self.good_fit, self.flat_fit = map(_logs, (self.bad, self.good, self.flat))


_prior = lru_cache(_Prior)


def _logs(rates: Floats) -> Floats:
    """Returns the log-likelihood of a failure in one row, and that of a pass in another."""
    return np.log(np.maximum([rates, 1 - rates], _EPSILON))


class Belief:
    """A belief is the posterior after some trials. The candidates are given oldest first."""

    def __init__(
        self, tallies: Sequence[Tally], rarest: float, expects_certain: bool = False
    ) -> None:
        prior = _prior(rarest, expects_certain)
        counts = np.array([(tally.failures, tally.passes) for tally in tallies], float).cumsum(0)
        older, total = counts[:-1], counts[-1]
        on_bad_side = np.concatenate([total - older, older])
        changes = on_bad_side @ prior.bad_fit + (total - on_bad_side) @ prior.good_fit
        changes += prior.pair_logs - math.log(len(changes))
        flats = total @ prior.flat_fit + prior.flat_logs
        peak = max(changes.max(), flats.max())
        changes, flats = np.exp(changes - peak), np.exp(flats - peak)
        whole = changes.sum() + flats.sum()
        changes, flats = changes / whole, flats / whole

        self.changes: Floats = changes.sum(axis=1)
        """The chance of each regression, from the oldest boundary on, and then of each fix."""
        self.flat = float(flats.sum())
        """The chance that all candidates fail at one rate."""
        self.alike = self.flat + float(changes.sum(axis=0) @ prior.is_alike)
        """The chance that they fail at one rate, or at two that are very close."""
        # For each hypothesis, the chance that it holds and that a trial on that side fails.
        self._bad_fails, self._good_fails = changes @ prior.bad, changes @ prior.good
        self._flat_fails = float(flats @ prior.flat)

    @property
    def by_boundary(self) -> Floats:
        regressions, fixes = self.changes.reshape(2, -1)
        return np.asarray(regressions + fixes)

    @property
    def bad_rate(self) -> float:
        return float(self._bad_fails.sum() + self._flat_fails)

    def chances_of_failure(self) -> Floats:
        return _by_candidate(self._bad_fails, self._good_fails) + self._flat_fails

    def gains(self) -> Floats:
        """Returns, for each candidate, what one more trial is expected to tell of the answer.

        That is the mutual information of the trial's outcome and the hypothesis. What the trial
        tells only of the rates does not count.
        """
        fails = self.chances_of_failure()
        given_hypothesis = _by_candidate(
            _entropy(self._bad_fails, self.changes), _entropy(self._good_fails, self.changes)
        )
        return _entropy(fails, 1.0) - given_hypothesis - _entropy(self._flat_fails, self.flat)


def _by_candidate(if_bad: Floats, if_good: Floats) -> Floats:
    """Sums over the changes, taking from each the value for the side that the candidate is on."""
    regressions, fixes = (if_bad - if_good).reshape(2, -1)
    oldest = if_good.sum() + fixes.sum()
    return np.concatenate([[oldest], regressions - fixes]).cumsum()


def _entropy(part: Floats | float, whole: Floats | float) -> Floats:
    """Returns the entropy of an event that has `part` of the chance `whole`, times `whole`."""
    return x_log_x(whole) - x_log_x(part) - x_log_x(whole - part)


def x_log_x(values: Floats | float) -> Floats:
    return np.asarray(values * np.log(np.maximum(values, 1e-300)))
