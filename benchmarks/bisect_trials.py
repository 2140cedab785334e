"""Simulated bisects: trials beside git-bayesect's, seconds of waiting, and wrong blame."""

import argparse
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
from git_bayesect import Bisector
from numpy.typing import NDArray

import runner
from runner.diagnosis.failures import failure_of
from runner.model.trial import TrialSummary
from runner.search.change import MOST_TRIALS, Goal
from runner.search.fault_searches import FaultSearches
from runner.search.rates import CONFIDENCE

Cell = tuple[int, float, float]
"""Versions, and how often the good and the bad side fail."""
Blamed = set[tuple[int, bool | None]]
"""The first version after each change, and whether it is a fix, if the tool says."""
Trial = Callable[[int], bool]
Search = Callable[[int, Trial], Blamed]

PLAIN = [(n, 0.0, bad) for n in (8, 32) for bad in (1.0, 0.5, 0.3, 0.1)]
CHANGES = [
    (good, bad) for good in (0.0, 0.02, 0.1, 0.2) for bad in (0.1, 0.3, 0.6, 1.0) if good < bad
]
RATES = [*CHANGES, (0.05, 0.2), (0.15, 0.75), *((rate, rate) for rate in (0.1, 0.2, 0.5))]
GRID = [(n, good, bad) for good, bad in RATES for n in (4, 12, 32)]
MOST_WRONG, LEAST_RIGHT, MOST_OF_THEIRS, MOST_IF_CERTAIN = 0.05, 0.95, 0.75, 16
THEIR_PATIENCE = 3000
BUILD_SECONDS, TRIAL_SECONDS = 60, 2
WAITING = [(n, 0.0, bad) for n in (8, 32) for bad in (1.0, 0.5, 0.2)]

_ERROR = failure_of("launch_failure", "RuntimeError: CUDA error: unspecified launch failure")
_PASSED = TrialSummary("", 0, "pass", None, 1, True, ())
_FAILED = TrialSummary("", 0, "fail", _ERROR, 1, True, ())


@dataclass
class Clock:
    """A clock counts seconds and builds. As in the scheduler, one build runs at a time."""

    build_cost: float = BUILD_SECONDS / TRIAL_SECONDS
    """What the search is told."""
    prefetches: bool = True
    now: float = 0
    builds: int = 0
    ready_at: dict[int, float] = field(default_factory=dict)

    @property
    def built(self) -> set[int]:
        return {version for version, moment in self.ready_at.items() if moment <= self.now}

    def run_trial(self, version: int, likely_next: int | None) -> None:
        if version not in self.ready_at:
            self.ready_at = dict.fromkeys(self.built, self.now)  # a wrong guess is cancelled
            self._begin_build(version)
        self.now = max(self.now, self.ready_at[version])
        if likely_next is not None and self.built == self.ready_at.keys():
            self._begin_build(likely_next)
        self.now += TRIAL_SECONDS

    def _begin_build(self, version: int) -> None:
        self.ready_at[version] = self.now + BUILD_SECONDS
        self.builds += 1


def find_change(versions: int, trial: Trial, confidence: float = CONFIDENCE) -> Blamed:
    found = runner.find_change(range(versions), trial, confidence=confidence)
    return set() if found.after is None else {(found.after, found.verdict == "fix")}


def bisect(versions: int, trial: Trial, clock: Clock | None = None) -> Blamed:
    """The command's own search, without `--match`. Every change that it reports counts."""
    clock = clock or Clock(prefetches=False)
    trials: list[list[TrialSummary]] = [[] for _ in range(versions)]
    for spent in range(MOST_TRIALS + 1):
        own, built = FaultSearches(trials, (), Goal(), is_matched=False), clock.built
        index = own.next_index(built, clock.build_cost)
        if index is None or spent == MOST_TRIALS:
            break
        likely = own.likely_build(index, built, clock.build_cost) if clock.prefetches else None
        clock.run_trial(index, likely)
        trials[index].append(_FAILED if trial(index) else _PASSED)
    answers = (answer for search in own.by_fault for answer in search.answers)
    return {(a.after, a.verdict == "fix") for a in answers if a.after is not None}


def bayesect(versions: int, trial: Trial) -> Blamed:
    bisector = Bisector(np.ones(versions))  # index 0 is the newest
    with np.errstate(all="ignore"):
        for _ in range(THEIR_PATIENCE):
            index = bisector.select()
            bisector.record(index, trial(versions - 1 - index))
            if bisector.distribution.max() >= 0.95:
                first = versions - 1 - int(bisector.distribution.argmax())
                return {(first, None)} if first else set()  # the oldest stands for "no change"
    return set()


@dataclass(frozen=True)
class Score:
    searches: int
    trials: float
    wrong: float
    risk: float
    """The mean of `chance_of_wrong`. It measures the same as `wrong`, with far less noise."""
    right: float

    def __str__(self) -> str:
        shares = " ".join(f"{share:6.1%}" for share in (self.wrong, self.risk, self.right))
        return f"{self.searches:8} {self.trials:7.1f} {shares}"


def chance_of_wrong(blamed: Blamed, cell: Cell, counts: NDArray[np.int_]) -> float:
    """As judged by one who knows both rates and each version's passes and failures."""
    versions, good, bad = cell
    if len(blamed) != 1 or good == bad:
        return float(bool(blamed))
    changes = [(first, is_fix) for first in range(1, versions) for is_fix in (False, True)]
    rates = np.array([np.where((np.arange(versions) >= n) != fix, bad, good) for n, fix in changes])
    rates = rates.clip(1e-12, 1 - 1e-12)
    logs = np.log1p(-rates) @ counts[0] + np.log(rates) @ counts[1]
    is_wrong = [not blamed <= {change, (change[0], None)} for change in changes]
    return float(np.average(is_wrong, weights=np.exp(logs - logs.max())))


def once(search: Search, cell: Cell, number: int) -> tuple[int, bool, float, bool]:
    """One search's part in a `Score`."""
    versions, good, bad = cell
    chance, counts = random.Random(f"{cell} {number}"), np.zeros((2, versions), dtype=int)
    first, is_fix = chance.randrange(1, versions), number % 2 == 1

    def trial(version: int) -> bool:
        fails = chance.random() < (bad if (version >= first) != is_fix else good)
        counts[int(fails), version] += 1
        return fails

    blamed = search(versions, trial)
    truth: Blamed = set() if good == bad else {(first, is_fix), (first, None)}
    is_wrong = not blamed <= truth
    is_right = not is_wrong and bool(blamed) == bool(truth)
    return int(counts.sum()), is_wrong, chance_of_wrong(blamed, cell, counts), is_right


def score(search: Search, searches: int, budget: float, cell: Cell) -> Score:
    results: list[tuple[int, bool, float, bool]] = []
    if cell[1] == cell[2]:
        budget *= 3  # with no change to find, the risk is a plain count, and so is noisier
    while len(results) < searches and budget > 0:
        results.append(once(search, cell, len(results)))
        budget -= results[-1][0]
    return Score(len(results), *map(statistics.fmean, zip(*results, strict=True)))


def table(
    name: str, search: Search, cells: Sequence[Cell], flags: argparse.Namespace
) -> dict[Cell, Score]:
    print(f"\n{name}\nversions good  bad searches  trials  wrong   risk  right")
    scores = {}
    with ProcessPoolExecutor(flags.jobs) as pool:
        found = pool.map(partial(score, search, flags.searches, flags.budget), cells)
        for cell, own in zip(cells, found, strict=True):
            print(f"{cell[0]:8} {cell[1]:4} {cell[2]:4} {own}", flush=True)
            scores[cell] = own
    return scores


def show_waiting(searches: int) -> None:
    ways: dict[str, Callable[[], Clock]] = {
        "builds ignored": partial(Clock, build_cost=0, prefetches=False),
        "builds weighed": partial(Clock, prefetches=False),
        "and prefetched": Clock,
    }
    print(f"\nwaiting\nversions good  bad {'':14} seconds  trials  builds   risk")
    for cell, name in product(WAITING, ways):
        rows = []
        for number in range(searches):
            clock = ways[name]()
            trials, _, risk, _ = once(partial(bisect, clock=clock), cell, number)
            rows.append((clock.now, trials, clock.builds, risk))
        figures = "{:7.0f} {:7.1f} {:7.1f} {:6.1%}".format(*np.mean(rows, axis=0))
        print(f"{cell[0]:8} {cell[1]:4} {cell[2]:4} {name} {figures}", flush=True)


def targets(flags: argparse.Namespace) -> Iterator[tuple[str, float, bool]]:
    """Each with its figure, and whether it is met."""
    library = partial(find_change, confidence=flags.confidence)
    if "trials" in flags.parts:
        ours = table("find_change", library, PLAIN, flags)
        theirs = table("git-bayesect", bayesect, PLAIN, flags)
        right = statistics.fmean(own.right for own in ours.values())
        yield f"right, at least {LEAST_RIGHT}", right, right >= LEAST_RIGHT
        ratio = statistics.geometric_mean(ours[c].trials / theirs[c].trials for c in PLAIN)
        yield f"trials over theirs, at most {MOST_OF_THEIRS}", ratio, ratio <= MOST_OF_THEIRS
        (certain,) = table("bisect", bisect, PLAIN[:1], flags).values()
        is_met = certain.trials <= MOST_IF_CERTAIN
        yield f"trials of a certain failure, at most {MOST_IF_CERTAIN}", certain.trials, is_met
    searches: dict[str, Search] = {"find_change": library, "bisect": bisect}
    grid = [(int(flags.cell[0]), flags.cell[1], flags.cell[2])] if flags.cell else GRID
    for name, search in searches.items():
        if name in flags.parts:
            wrong = max(own.risk for own in table(name, search, grid, flags).values())
            yield f"{name}: worst cell, under {MOST_WRONG}", wrong, wrong < MOST_WRONG


def main() -> int:
    parts = ["trials", "waiting", "find_change", "bisect"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searches", nargs="?", type=int, default=1000, help="for each cell")
    parser.add_argument("--budget", type=int, default=np.inf, help="trials after which a cell ends")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--confidence", type=float, default=CONFIDENCE, help="for find_change")
    parser.add_argument("--cell", nargs=3, type=float, help="versions, good and bad rate: no grid")
    flags = parser.parse_args()
    if "waiting" in flags.parts:
        show_waiting(flags.searches)
    found = list(targets(flags))
    for name, figure, is_met in found:
        print(f"{name}: {figure:.3f}{'' if is_met else ' MISSED'}")
    return not all(is_met for _, _, is_met in found)


if __name__ == "__main__":
    sys.exit(main())
