"""The search for one failure's change, as a function of the trials so far.

It keeps no state, so stored trials, a resumed search and a live view need nothing of their own.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Literal

import numpy as np

from runner.diagnosis.faults import ALWAYS
from runner.search.belief import Belief, Floats, Tally, x_log_x
from runner.search.rates import CONFIDENCE, rate_ruled_out, trials_to_rule_out

Verdict = Literal["regression", "fix", "not-reproduced", "fails-everywhere", "inconclusive"]
RAREST = 0.1
MOST_TRIALS = 2000
_REVERSAL_EVIDENCE = math.log(2000)  # high, since it is looked for after every trial
_TRIALS_AHEAD = 6
# A good side that has failed is harder to search than the prior's average, so the odds against
# its change count this many times.
_DOUBT = 5
_FAILURES_TO_SETTLE = 3  # about what a stack needs to show on which side it is


@dataclass(frozen=True)
class Goal:
    """A goal says how sure a search must be, and of how rare a failure."""

    confidence: float = CONFIDENCE
    rarest: float = RAREST
    """The lowest failure rate that is worth finding."""
    expects_certain: bool = False
    """The error is of a kind that hardly ever comes at random, so fewer trials convince."""

    @property
    def passes_to_clear(self) -> int:
        """So many passes of one candidate, with no failure, rule out `rarest` there."""
        return trials_to_rule_out(self.rarest, self.confidence)


@dataclass(frozen=True)
class ChangePoint:
    """A change point is a search's verdict. It gives candidates by their index.

    `before` and `after` are set for a regression or a fix, and only then. Every candidate between
    the two was untestable.
    """

    verdict: Verdict
    confidence: float
    before: int | None = None
    after: int | None = None
    remaining: tuple[int, ...] = ()
    """The candidates among which a change may still lie."""
    rate_ruled_out: float | None = None

    @property
    def is_change(self) -> bool:
        return self.verdict in ("regression", "fix")

    @property
    def bad_end(self) -> int | None:
        return self.before if self.verdict == "fix" else self.after

    def is_bad(self, index: int) -> bool:
        """Returns whether the candidate is on the failing side of this change."""
        if self.bad_end is None:
            return False
        return index <= self.bad_end if self.verdict == "fix" else index >= self.bad_end

    @property
    def left_open(self) -> range:
        """The change lies among these, untestable ones included. A pinned change has none."""
        if self.before is not None and self.after is not None and self.after - self.before > 1:
            return range(self.before, self.after + 1)
        return range(self.remaining[0], self.remaining[-1] + 1) if self.remaining else range(0)


@dataclass(frozen=True)
class Interval:
    """An interval holds testable candidates, over which the failure changes at most once.

    `tallies` has one entry for each of `indices`. Public methods take and return indices of the
    whole range, and private ones positions within the interval.
    """

    indices: Sequence[int]
    tallies: Sequence[Tally]
    goal: Goal = field(default_factory=Goal)
    is_second_look: bool = False
    """It is the good side of another change. That nothing changes here is never reported."""

    @cached_property
    def belief(self) -> Belief:
        return Belief(self.tallies, self.goal.rarest, self.goal.expects_certain)

    @cached_property
    def _has_failed(self) -> bool:
        return any(tally.failures for tally in self.tallies)

    @cached_property
    def _likeliest(self) -> tuple[int, int, bool]:
        """The likeliest change has this good and this bad candidate, and may be a fix."""
        is_fix, older = divmod(int(self.belief.changes.argmax()), len(self.indices) - 1)
        return (older + 1, older, True) if is_fix else (older, older + 1, False)

    @cached_property
    def _doubt(self) -> int:
        good, _, is_fix = self._likeliest
        good_side = self.tallies[good:] if is_fix else self.tallies[: good + 1]
        return _DOUBT if any(tally.failures for tally in good_side) else 1

    def _doubted(self, chance: float) -> float:
        return chance / (chance + self._doubt * (1 - chance))

    @cached_property
    def _change_confidence(self) -> float:
        return self._doubted(min(float(self.belief.changes.max()), 1.0))

    @property
    def _is_found(self) -> bool:
        # A second look is a second chance to be wrong, so it gets only a tenth of the risk.
        risk = (1 - self.goal.confidence) / (10 if self.is_second_look else 1)
        return self._change_confidence >= 1 - risk

    @cached_property
    def answer(self) -> ChangePoint | None:
        """This is None while more trials can settle it."""
        if len(self.indices) < 2:
            return self.so_far()
        if not self._has_failed:
            passes = min(self.tallies[0].passes, self.tallies[-1].passes)
            if passes < self.goal.passes_to_clear:
                return None
            # The ends need not share the risk: this is wrong only if one that can fail did not.
            bound = rate_ruled_out(passes, self.goal.confidence)
            return ChangePoint("not-reproduced", self.goal.confidence, rate_ruled_out=bound)
        if self._missing_evidence() is not None:
            return None
        if self._is_found:
            return self._likeliest_change
        return (self._fails_everywhere or self.so_far()) if self._is_flat else None

    @property
    def best_guess(self) -> ChangePoint | None:
        """This is a change, or a failure everywhere, if one is likelier than not."""
        if len(self.indices) < 2 or not self._has_failed:
            return None
        guesses = self._likeliest_change, self._fails_everywhere
        return next((guess for guess in guesses if guess and guess.confidence > 0.5), None)

    @property
    def _likeliest_change(self) -> ChangePoint:
        good, bad, is_fix = self._likeliest
        before, after = sorted((self.indices[good], self.indices[bad]))
        return ChangePoint(
            "fix" if is_fix else "regression", self._change_confidence, before, after
        )

    @property
    def _fails_everywhere(self) -> ChangePoint | None:
        if self.tallies[0].failures and self.tallies[-1].failures:
            return ChangePoint("fails-everywhere", min(self.belief.alike, 1.0))
        return None

    @property
    def _is_flat(self) -> bool:
        # This is stricter than for a change, since two close rates easily pass for one.
        return self.belief.alike >= 1 - (1 - self.goal.confidence) / (
            1 if self.is_second_look else 3
        )

    def _missing_evidence(self) -> int | None:
        """A verdict rests on what was seen, never on inference alone. This is what it lacks."""
        tallies = self.tallies
        if self._is_found:
            good, bad, _ = self._likeliest
            return bad if not tallies[bad].failures else None if tallies[good].passes else good
        if not self._is_flat:
            return None
        enough, last = 2 * self.goal.passes_to_clear, len(tallies) - 1
        unfailed = (n for n in (0, last, len(tallies) // 2) if not tallies[n].failures)
        wanted = [n for n in unfailed if tallies[n].passes < enough]
        return next(iter(wanted + [n for n in (0, last) if tallies[n].trials < ALWAYS]), None)

    def _passing_between_certain_failures(self) -> int | None:
        """No single change explains such a candidate. A few more passes split the range there."""
        certain = [n for n, t in enumerate(self.tallies) if t.failures >= ALWAYS and not t.passes]
        between = range(certain[0], certain[-1]) if certain else ()
        tallies = self.tallies
        return next((n for n in between if tallies[n].passes and not tallies[n].failures), None)

    @property
    def _looks_certain(self) -> bool:
        """If the failure is certain, more trials of the built candidates would save no build."""
        failing = sum((tally for tally in self.tallies if tally.failures), Tally())
        return failing.failures > 1 and not failing.passes

    def so_far(self) -> ChangePoint:
        """Returns "inconclusive", with the shortest run of candidates that holds any change."""
        if len(self.indices) < 2 or not self._has_failed:
            return ChangePoint("inconclusive", 0.0, remaining=tuple(self.indices))
        chances = self.belief.by_boundary / max(self.belief.changes.sum(), 1e-300)
        sums = [0.0, *accumulate(chances)]
        runs = (
            (first, first + length)
            for length in range(1, len(sums))
            for first in range(len(sums) - length)
            if self._doubted(sums[first + length] - sums[first]) >= self.goal.confidence
        )
        first, last = next(runs, (0, len(chances)))
        remaining = tuple(self.indices[first : last + 1])
        return ChangePoint("inconclusive", self._change_confidence, remaining=remaining)

    def likely_build(self, index: int, built: Collection[int], build_cost: float) -> int | None:
        """Returns the next build, if each trial from `index` on has its likelier outcome."""
        interval = self
        for _ in range(_TRIALS_AHEAD):
            position, tallies = self.indices.index(index), list(interval.tallies)
            fails = interval.belief.chances_of_failure()[position] > 0.5
            tallies[position] += Tally(int(fails), int(not fails))
            if (interval := replace(interval, tallies=tallies)).answer:
                return None
            if (index := interval.next_index(built, build_cost)) not in built:
                return index
        return None

    def next_index(self, built: Collection[int] = (), build_cost: float = 0.0) -> int:
        """Returns the candidate to try. One that is not `built` costs `build_cost` trials more."""
        if not self._has_failed:
            newest_first = self.tallies[-1].trials <= self.tallies[0].trials
            return self.indices[-1 if newest_first else 0]
        if (missing := self._missing_evidence()) is not None:
            return self.indices[missing]
        if (gap := self._passing_between_certain_failures()) is not None:
            return self.indices[gap]
        gains = self.belief.gains()
        if build_cost and not self._looks_certain:
            # A build is paid for once, and serves all the trials that its stack will get.
            share = build_cost * self.belief.bad_rate / _FAILURES_TO_SETTLE
            gains = gains / np.array([1 if index in built else 1 + share for index in self.indices])
        return self.indices[int(gains.argmax())]


def intervals(tallies: Sequence[Tally], untestable: Collection[int], goal: Goal) -> list[Interval]:
    """Returns one interval, unless the trials show that the failure comes and goes again."""
    indices = [index for index in range(len(tallies)) if index not in untestable]
    return [
        Interval(part, [tallies[index] for index in part], goal)
        for part in _parts(indices, tallies)
    ]


def _parts(indices: Sequence[int], tallies: Sequence[Tally]) -> Iterator[Sequence[int]]:
    tried = [index for index in indices if tallies[index].trials]
    reversal = _reversal([tallies[index] for index in tried])
    if reversal is None:
        yield indices
    else:
        cut = indices.index(tried[reversal])
        yield from _parts(indices[: cut + 1], tallies)
        yield from _parts(indices[cut:], tallies)


def _reversal(tallies: Sequence[Tally]) -> int | None:
    """Returns a candidate that fails clearly more, or clearly less, than one on each side of it."""
    if len(tallies) < 3:
        return None
    counts = np.array([(tally.failures, tally.passes, tally.trials) for tally in tallies], float)
    apart, rates = _fit(counts), counts[:, 0] / counts[:, 2]
    differ = apart[:, None] + apart - _fit(counts[:, None] + counts) > _REVERSAL_EVIDENCE
    for middle in np.flatnonzero(differ.sum(axis=1) > 1):
        signs = (np.sign(rates - rates[middle]) * differ[middle]).tolist()
        if {-1, 1} & set(signs[:middle]) & set(signs[middle:]):
            return int(middle)
    return None


def _fit(counts: Floats) -> Floats:
    """Returns the log-likelihood of failures, passes and trials, at the rate that suits them."""
    return np.asarray(x_log_x(counts) @ (1.0, 1.0, -1.0))
