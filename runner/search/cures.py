"""Whether any workaround cures a random failure.

All are first tried in turn with the baseline. One that never failed is then put to new trials,
beside a new baseline, since the best of eight looks good by luck alone.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from runner.search.api import Untestable
from runner.search.belief import Tally
from runner.search.change import Goal
from runner.search.rates import chance_of_so_few, rate_ruled_out, trials_to_rule_out

Status = Literal["cured", "unconfirmed", "rarer", "fails", "not-applicable", "untried"]
Verdict = Literal["cured", "no-cure", "not-reproduced", "inconclusive"]
_BASELINE_FAILURES = 4  # after which a workaround that does nothing has very likely failed too


@dataclass
class Arm:
    name: str | None
    """None for the baseline."""
    screened: Tally = field(default_factory=Tally)
    confirmed: Tally = field(default_factory=Tally)
    why_not: str | None = None

    @property
    def total(self) -> Tally:
        return self.screened + self.confirmed


class Experiment:
    """`trial` returns whether it failed, or None if it says nothing; or it raises `Untestable`.

    Any other exception, such as the end of a budget, leaves what is known so far to be read.
    """

    def __init__(
        self,
        names: Sequence[str],
        trial: Callable[[str | None], bool | None],
        goal: Goal,
        slowdown: Callable[[str], float] = lambda name: 1.0,
        seed: int = 0,
    ) -> None:
        self.baseline, self.arms = Arm(None), [Arm(name) for name in names]
        self.cure: Arm | None = None
        self.verdict: Verdict = "inconclusive"
        self.until_reproduced = Tally()
        self.confirming: Arm | None = None
        self._trial, self._goal, self._slowdown = trial, goal, slowdown
        self._order, self._doubt = random.Random(seed), 1 - goal.confidence

    def run(self, reproduce: Callable[[], bool] | None = None) -> None:
        """`reproduce` stands for the baseline's trial until that has failed once."""
        while not self.until_reproduced.failures:
            if self.until_reproduced.passes >= self._goal.passes_to_clear:
                self.verdict = "not-reproduced"
                return
            self.until_reproduced += _tally(reproduce() if reproduce else self._trial(None))
        while self.baseline.screened.failures < _BASELINE_FAILURES:
            if self._has_dried_up(self.baseline.screened):
                return
            for arm in self._shuffled([self.baseline, *self.arms]):
                arm.screened += self._try(arm)
        hopeful = [arm for arm in self.arms if self.status(arm) == "unconfirmed"]
        self._doubt /= len(hopeful) or 1
        hopeful.sort(key=lambda arm: self._slowdown(arm.name or ""))
        for arm in hopeful:
            self.confirming = arm
            if self._is_confirmed(arm):
                self.cure, self.verdict = arm, "cured"
            if not (arm.confirmed.failures or arm.why_not):
                return
        self.verdict = "no-cure"

    def _has_dried_up(self, baseline: Tally) -> bool:
        """Whether the failure has become rarer than is worth finding."""
        return baseline.passes >= self._goal.passes_to_clear * (baseline.failures + 2)

    def _is_confirmed(self, arm: Arm) -> bool:
        # If the two were alike, each failure would be as likely to fall on the one as on the other.
        wanted, baseline = math.ceil(-math.log2(self._doubt)), Tally()
        passes = trials_to_rule_out(self._goal.rarest, 1 - self._doubt)
        while not (arm.confirmed.failures or arm.why_not or self._has_dried_up(baseline)):
            is_compared = baseline.failures >= wanted
            if is_compared and arm.confirmed.passes >= passes:
                return True
            for each in self._shuffled([arm] if is_compared else [arm, self.baseline]):
                each.confirmed += (tally := self._try(each))
                baseline += tally if each is self.baseline else Tally()
        return False

    def _shuffled(self, arms: Sequence[Arm]) -> list[Arm]:
        live = [arm for arm in arms if not arm.why_not]
        return self._order.sample(live, len(live))

    def _try(self, arm: Arm) -> Tally:
        try:
            failed = self._trial(arm.name)
        except Untestable as reason:
            if arm is self.baseline:
                raise
            arm.why_not, failed = str(reason) or "It did not take effect.", None
        return _tally(failed)

    def status(self, arm: Arm) -> Status:
        if arm is self.cure:
            return "cured"
        if arm.why_not or not arm.total.trials:
            return "not-applicable" if arm.why_not else "untried"
        if not arm.total.failures:
            return "unconfirmed"
        own, usual = arm.total, self.baseline.total
        luck = chance_of_so_few(own.failures, own.trials, usual.failures, usual.trials)
        return "rarer" if luck <= (1 - self._goal.confidence) / len(self.arms) else "fails"

    @property
    def rate_ruled_out(self) -> float | None:
        """Under the cure, by its new trials alone; or, if nothing failed, with no workaround."""
        if self.cure:
            return rate_ruled_out(self.cure.confirmed.passes, 1 - self._doubt)
        if self.verdict == "not-reproduced":
            return rate_ruled_out(self.until_reproduced.passes, self._goal.confidence)
        return None


def _tally(failed: bool | None) -> Tally:
    return Tally() if failed is None else Tally(int(failed), int(not failed))
