"""Simulates searches among 80 differences, and counts their environments and wrong answers."""

import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean

from benchmarks.measuring import Target, conclude
from runner.search.change import Goal
from runner.search.culprits import CulpritSearch
from runner.search.evidence import Evidence, Outcome

DIFFERENCES = 80
RATES = (1.0, 0.9, 0.7, 0.5, 0.3)
MOST_ENVIRONMENTS = {1: 16, 2: 32}


@dataclass(frozen=True)
class Simulated:
    truth: frozenset[int]
    blamed: frozenset[int]
    environments: int
    trials: int


def simulate(seed: int, culprits: int, rate: float, *, misleads: bool = False) -> Simulated:
    """With `misleads`, the traceback points to three innocent packages."""
    chance = random.Random(seed)
    drawn = chance.sample(range(DIFFERENCES), culprits + 3)
    truth, innocent = frozenset(drawn[:culprits]), drawn[culprits:]

    def draw(mixture: frozenset[int]) -> Outcome:
        return "fail" if truth <= mixture and chance.random() < rate else "pass"

    evidence, blamed = Evidence(draw, Goal()), set[int]()
    everything = frozenset(range(DIFFERENCES))
    if evidence.judge(everything) == "fail":
        evidence.learn_rate(everything)
        evidence.judge(frozenset())
        search = CulpritSearch(range(DIFFERENCES), evidence, {}, lambda _: innocent * misleads)
        for cause in search.causes():
            blamed.update(each for proof in cause.proofs for each in proof.culprits)
    trials = sum(counts.total() for counts in evidence.outcomes.values())
    return Simulated(truth, frozenset(blamed), len(evidence.outcomes), trials)


def measure(searches: int) -> Iterator[Target]:
    for culprits, most in MOST_ENVIRONMENTS.items():
        for rate in RATES:
            found = [simulate(n, culprits, rate, misleads=bool(n % 2)) for n in range(searches)]
            wrong = mean(bool(each.blamed) and each.blamed != each.truth for each in found)
            sizes = [each.environments for each in found]
            name = f"{culprits} of {DIFFERENCES}, failing {rate:.0%}"
            print(
                f"{name}: {mean(sizes):.1f} environments, "
                f"{mean(size <= most for size in sizes):.1%} within {most}, "
                f"{mean(each.trials for each in found):.0f} trials, "
                f"{sum(not each.blamed for each in found)} without an answer"
            )
            # A lucky pass costs a second search, so no number holds for every random failure.
            if rate == 1:
                yield Target(f"{name}, most environments", max(sizes), most=most)
            yield Target(f"{name}, % with wrong blame", 100 * wrong, most=5)


if __name__ == "__main__":
    sys.exit(conclude(measure(int(sys.argv[1]) if sys.argv[1:] else 1000)))
