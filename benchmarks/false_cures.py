"""How often `mitigate` names a cure that is none, and finds one that is. Usage: [EXPERIMENTS]"""

import random
import statistics
import sys
from typing import NamedTuple

from runner.diagnosis.workarounds import groups_to_try, known_workarounds
from runner.search.belief import Tally
from runner.search.change import Goal
from runner.search.cures import Ending, Experiment, Names

MOST_FALSE = 0.05
WORKAROUNDS = [each for each in known_workarounds() if not each.choice]


class Case(NamedTuple):
    """How often a trial fails with no workaround, with any, and with all of `size` chosen ones."""

    usual: float
    with_any: float
    with_chosen: float
    size: int = 1
    is_pointed_to: bool = False


CASES = [
    *(Case(rate, rate, rate) for rate in (1.0, 0.3, 0.1, 0.03)),
    Case(1.0, 0.1, 0.1),
    Case(1.0, 1.0, 0.1),
    Case(0.3, 0.3, 0.1),
    Case(1.0, 1.0, 0.0, is_pointed_to=True),
    *(Case(rate, rate, 0.0) for rate in (1.0, 0.3, 0.1)),
    *(Case(rate, rate, 0.0, size=2) for rate in (1.0, 0.3)),
]


def once(case: Case, seed: int) -> tuple[bool, bool, int, int]:
    """Whether it named a false cure, whether the true one, and its trials to each answer."""
    chance, trials, first_answer = random.Random(f"{case} {seed}"), [], []
    chosen = {each.name for each in chance.sample(WORKAROUNDS, case.size)}

    def rate(names: Names) -> float:
        return case.with_chosen if chosen <= set(names) else case.with_any if names else case.usual

    def trial(names: Names) -> Ending:
        trials.append(names)
        return "fail" if chance.random() < rate(names) else "pass"

    def on_promising() -> bool:
        first_answer.append(len(trials))
        return True

    experiment = Experiment(trial, Goal(), seed)
    passes = next((n for n in range(Goal().passes_to_clear) if trial(()) == "fail"), None)
    if passes is not None:
        trials.append(())  # the one that is traced
        groups = [list(chosen)] * case.is_pointed_to + groups_to_try(known_workarounds(), "")
        experiment.search(groups, Tally(1, passes), on_promising)
    cure = experiment.cure.names if experiment.cure and experiment.verdict == "cured" else None
    is_false, is_true = (
        bool(cure and rate(cure)),
        set(cure or ()) == chosen and not case.with_chosen,
    )
    return is_false, is_true, min([*first_answer, len(trials)]), len(trials)


def main() -> int:
    experiments = int(sys.argv[1]) if sys.argv[1:] else 1000
    print("none   any  chosen  size  pointed    false   found  first  trials")
    worst = 0.0
    for case in CASES:
        runs = (once(case, seed) for seed in range(experiments))
        false, found, first, trials = map(statistics.fmean, zip(*runs, strict=True))
        print("{:4} {:5} {:7} {:5} {!s:>8}".format(*case), end=" ")
        print(f"{false:8.1%} {found:7.1%} {first:6.0f} {trials:7.0f}")
        worst = max(worst, false)
    print(f"false, in the worst case: {worst:.1%} (at most {MOST_FALSE:.0%})")
    return worst > MOST_FALSE


if __name__ == "__main__":
    sys.exit(main())
