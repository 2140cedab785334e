"""Whether any set of workarounds cures a random failure.

Groups are screened with a few trials each, and the first that seems to cure is cut down to the
workarounds that it needs. Those are then put to new trials beside a new baseline, since the best
of many looks good by luck alone.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from runner.search.belief import Tally
from runner.search.change import Goal
from runner.search.minimize import minimize, shortest_prefix
from runner.search.rates import chance_of_so_few, rate_ruled_out, trials_to_rule_out

Names = tuple[str, ...]
"""A set of workarounds. The baseline has none."""
Ending = Literal["pass", "fail", "other"]
"""`other` is a failure that the baseline does not have."""
Status = Literal["cured", "promising", "unconfirmed", "rarer", "fails", "not-applicable", "untried"]
Verdict = Literal["cured", "promising", "no-cure", "not-reproduced", "inconclusive"]

_LUCK_IN_SCREENING = 0.05  # the chance, at first, that a set which does nothing seems to cure
_FAILURES_FOR_A_RATE = 2
_ZETA_3 = 1.2021  # the sum of 1 / n**3


@dataclass
class Arm:
    """The trials of one set of workarounds. A failure of any kind counts against it."""

    names: Names
    screened: Tally = field(default_factory=Tally)
    confirmed: Tally = field(default_factory=Tally)
    failed_otherwise: bool = False

    @property
    def total(self) -> Tally:
        return self.screened + self.confirmed


class _StoppedFailing(Exception):
    """The failure has become rarer than is worth finding."""


class Experiment:
    """An experiment asks `trial` for the ending of each trial, which is None if it says nothing.

    Any exception from `trial`, such as the end of a budget, leaves what is known so far to be read.
    """

    def __init__(self, trial: Callable[[Names], Ending | None], goal: Goal, seed: int = 0) -> None:
        self.baseline = Arm(())
        self.arms: dict[frozenset[str], Arm] = {}
        self.left_out: dict[str, str] = {}
        """Why each has no effect. `trial` may add to it."""
        self.candidate: Arm | None = None
        """The set that is being confirmed, or that was."""
        self.beside_candidate = Tally()
        """The baseline's trials that took turns with the candidate's."""
        self._trial, self._goal, self._order = trial, goal, random.Random(seed)
        self._verdict: Verdict | None = None
        self._attempts, self._luck, self._seen = 0, _LUCK_IN_SCREENING, Tally()

    def search(
        self, groups: Sequence[Sequence[str]], seen: Tally, on_promising: Callable[[], bool]
    ) -> None:
        """`seen` has the baseline's trials so far. `on_promising` returns whether to go on."""
        self._seen = seen
        try:
            while names := next(filter(None, map(self._cure_within, groups)), None):
                self.candidate, self.beside_candidate = self._arm(names), Tally()
                self._attempts += 1
                if self._is_confirmed(self.candidate, on_promising):
                    return
                self.candidate = None
                self._luck *= _LUCK_IN_SCREENING**0.5
        except _StoppedFailing:
            return
        self._verdict = "no-cure"

    def _cure_within(self, group: Sequence[str]) -> Names | None:
        usable = self._usable(group)
        while usable and self._screen(usable) == "other":
            *_, culprit = shortest_prefix(usable, lambda part: self._screen(part) == "other")
            if self._screen([culprit]) == "pass":  # it only does harm beside another
                return (culprit,)
            usable = self._usable(name for name in usable if name != culprit)
        while self._screen(usable, thoroughness=2) == "pass":
            needed = self._usable(minimize(self._usable(usable), self._seems_to_cure))
            if self._screen(needed, thoroughness=2) == "pass":
                return needed
            self._luck *= _LUCK_IN_SCREENING**0.5  # one of the passes on the way was luck
        return None

    def _seems_to_cure(self, names: Sequence[str]) -> bool:
        return self._screen(names) == "pass"

    def _usable(self, names: Iterable[str]) -> Names:
        """Without those that have no effect, or that bring another error by themselves."""
        alone = {name: self.arms.get(frozenset([name])) for name in names}
        harmful = {name for name, arm in alone.items() if arm and arm.failed_otherwise}
        return tuple(name for name in alone if name not in self.left_out and name not in harmful)

    def _screen(self, names: Sequence[str], thoroughness: int = 1) -> Ending:
        while names := tuple(name for name in names if name not in self.left_out):
            arm = self.arms.get(frozenset(names), Arm(names))
            if arm.failed_otherwise:
                return "other"
            if any(set(names) <= set(other.names) for other in self._failed_as_usual()):
                break  # a part does not cure what the whole does not
            usual = self._usual()
            rate = min(usual.failures / usual.trials, 1 - _LUCK_IN_SCREENING)
            if arm.total.passes < thoroughness * math.log(self._luck) / math.log1p(-rate) - 1e-9:
                self._add(names, is_confirming=False)
            elif usual.failures < _FAILURES_FOR_A_RATE:
                self._check_that_it_still_fails(usual)
                self._add((), is_confirming=False)
            else:
                return "pass"
        return "fail"

    def _failed_as_usual(self) -> list[Arm]:
        return [a for a in self.arms.values() if a.total.failures and not a.failed_otherwise]

    def _usual(self) -> Tally:
        """The trials that show the usual failure rate. Sets that do not cure are among them."""
        usual = self._seen + self.baseline.total
        return sum((arm.total for arm in self._failed_as_usual()), usual)

    def _check_that_it_still_fails(self, usual: Tally) -> None:
        if usual.passes >= self._goal.passes_to_clear * (usual.failures + 2):
            raise _StoppedFailing

    def _is_confirmed(self, arm: Arm, on_promising: Callable[[], bool]) -> bool:
        # If the two were alike, each failure would be as likely to fall on the one as on the other.
        wanted = math.ceil(-math.log2(self._doubt))
        passes, was_promising = trials_to_rule_out(self._goal.rarest, 1 - self._doubt), False
        while not arm.total.failures and self._usable(arm.names) == arm.names:
            self._check_that_it_still_fails(usual := self.beside_candidate)
            if self.verdict == "promising" and not was_promising:
                was_promising = True
                if not on_promising():
                    return True
            if usual.failures >= wanted and arm.confirmed.passes >= passes:
                self._verdict = "cured"
                return True
            turns = [arm.names] if usual.failures >= wanted else [arm.names, ()]
            for names in self._order.sample(turns, len(turns)):
                self._add(names, is_confirming=True)
        return False

    @property
    def _doubt(self) -> float:
        """The attempt's share of the allowed doubt. All shares together stay within that."""
        return (1 - self._goal.confidence) / _ZETA_3 / self._attempts**3

    def _arm(self, names: Names) -> Arm:
        return self.arms.setdefault(frozenset(names), Arm(names)) if names else self.baseline

    def _add(self, names: Names, *, is_confirming: bool) -> None:
        effective = tuple(name for name in names if name not in self.left_out)
        ending = self._trial(effective) if effective or not names else None
        effective = tuple(name for name in names if name not in self.left_out)
        if ending and (effective or not names):
            arm, tally = self._arm(effective), _tally(ending != "pass")
            arm.failed_otherwise |= ending == "other"
            if is_confirming and effective == names:
                arm.confirmed += tally
                self.beside_candidate += Tally() if names else tally
            else:
                arm.screened += tally

    @property
    def verdict(self) -> Verdict:
        own, usual = self.candidate and self.candidate.confirmed, self.beside_candidate
        if self._verdict or not own or own.failures:
            return self._verdict or "inconclusive"
        luck = chance_of_so_few(0, own.trials, usual.failures, usual.trials)
        return "promising" if luck <= 1 - self._goal.confidence + 1e-9 else "inconclusive"

    @property
    def cure(self) -> Arm | None:
        return self.candidate if self.verdict in ("cured", "promising") else None

    def status(self, arm: Arm) -> Status:
        own, usual = arm.total, self._seen + self.baseline.total
        if arm is self.cure:
            return "cured" if self.verdict == "cured" else "promising"
        if not own.failures:
            return "unconfirmed" if own.trials else "untried"
        luck = chance_of_so_few(own.failures, own.trials, usual.failures, usual.trials)
        return "rarer" if luck <= (1 - self._goal.confidence) / len(self.arms) else "fails"

    @property
    def rate_ruled_out(self) -> float | None:
        """Under the cure, by its new trials alone."""
        return rate_ruled_out(self.cure.confirmed.passes, 1 - self._doubt) if self.cure else None


def _tally(failed: bool) -> Tally:
    return Tally(int(failed), int(not failed))
