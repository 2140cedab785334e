"""Whether a candidate has a failure that may be random, judged by as few trials as will do.

One failure shows that a candidate has it. Passes count for as much as the failure is frequent, and
that is learnt from the candidates that have it.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, Literal, TypeVar

from runner.search.belief import Tally
from runner.search.change import Goal

Outcome = Literal["fail", "pass", "other"]
"""`other` is no evidence: it could not be installed, or it failed in another way."""
K = TypeVar("K", bound=Hashable)

# A wrong pass during the search costs only time, since the answer is confirmed afterwards.
_SEARCH_RISK, _SEARCH_RISK_IF_RANDOM = 0.015, 0.005
_SHARE_OF_RISK = 0.15  # for one confirmation, since a search may take several
_CERTAIN, _SURELY_CERTAIN = 0.5, 0.95  # the chance, before any trial, that it fails every time
_SURPRISE = 100
_LEAST_TRIALS = 2


class Evidence(Generic[K]):
    """Holds every candidate's outcomes, and draws more when a question needs them."""

    def __init__(
        self,
        draw: Callable[[K], Outcome],
        goal: Goal,
        stored: Callable[[K], Iterable[Outcome]] = lambda key: (),
    ) -> None:
        self._draw, self._stored, self.goal = draw, stored, goal
        self.outcomes: dict[K, Counter[Outcome]] = {}

    def _counts(self, key: K) -> Counter[Outcome]:
        if key not in self.outcomes:
            self.outcomes[key] = Counter(self._stored(key))
        return self.outcomes[key]

    def tally(self, key: K) -> Tally:
        return Tally(self._counts(key)["fail"], self._counts(key)["pass"])

    def add(self, key: K) -> Outcome:
        """Draws one more trial."""
        counts = self._counts(key)
        counts[outcome := self._draw(key)] += 1
        return outcome

    def _is_other(self, key: K) -> bool:
        """One stray error proves nothing, nor does one that is rarer than the passes."""
        counts = self._counts(key)
        return counts["other"] >= max(_LEAST_TRIALS, counts["pass"] + counts["fail"] + 1)

    def _chance_of_missing(self, passes: int, failing: Tally) -> float:
        """That a candidate passes so often, though it fails at the rate that `failing` shows."""
        # Each is the inverse of the chance of some outcomes, over a rate that may be anything.
        seen, both = (
            (trials + 1) * math.comb(trials, failing.failures)
            for trials in (failing.trials, failing.trials + passes)
        )
        certain = _SURELY_CERTAIN if self.goal.expects_certain else _CERTAIN
        if failing.passes or not passes:
            return seen / both
        return (1 - certain) / (1 - certain + certain * seen) * (seen / both)

    def _pooled(self) -> Tally:
        return sum((self.tally(key) for key, own in self.outcomes.items() if own["fail"]), Tally())

    def judge(self, key: K) -> Outcome:
        """Before any candidate has failed, a pass takes as many trials as rule out `rarest`."""
        while not (outcome := self._known(key)):
            self.add(key)
        return outcome

    def advance(self, key: K) -> Outcome | None:
        """As `judge`, but it draws one trial at most, and returns None if that was too few."""
        if not self._known(key):
            self.add(key)
        return self._known(key)

    def _known(self, key: K) -> Outcome | None:
        own, pooled = self.tally(key), self._pooled()
        if own.failures or self._is_other(key):
            return "fail" if own.failures else "other"
        if pooled.failures:
            risk = _SEARCH_RISK_IF_RANDOM if pooled.passes else _SEARCH_RISK
            least = 1 if self.goal.expects_certain else _LEAST_TRIALS
            is_clear = own.passes >= least and self._chance_of_missing(own.passes, pooled) <= risk
        else:
            is_clear = own.passes >= self.goal.passes_to_clear
        return "pass" if is_clear else None

    def learn_rate(self, key: K) -> None:
        """Of a candidate that has failed. Every later pass then takes fewer trials."""
        while self.tally(key).failures < _LEAST_TRIALS + 1 and not self._is_other(key):
            if self.tally(key).passes >= _LEAST_TRIALS * self.goal.passes_to_clear:
                return
            self.add(key)

    def risk(self, failing: K, passing: K) -> float:
        """The chance of these passes, if the two candidates were alike."""
        passes = self.tally(passing).passes
        rates = self.tally(failing), self._pooled()
        return max(self._chance_of_missing(passes, each) for each in rates)

    def confirm(self, failing: K, passing: K, *, is_surprising: bool = False) -> bool:
        """Runs both until they surely differ. If it returns False, `passing` does not pass."""
        allowed = (1 - self.goal.confidence) * _SHARE_OF_RISK / (_SURPRISE if is_surprising else 1)
        while not (self.tally(passing).failures or self._is_other(passing)):
            bad, good = self.tally(failing), self.tally(passing)
            if good.trials >= _LEAST_TRIALS and self.risk(failing, passing) <= allowed:
                return True
            is_behind = bad.trials < good.trials and not self._is_other(failing)
            self.add(failing if is_behind else passing)
        return False
