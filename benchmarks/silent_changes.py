"""Simulates bisects for NaN, numbers, time and memory over 8 releases. Usage: [SEARCHES]"""

import math
import random
import sys
from collections.abc import Callable, Iterator
from statistics import mean
from typing import Any, NamedTuple

from benchmarks.measuring import Target, conclude
from runner.guest.printed import Reader
from runner.investigations.bisect import bisect
from runner.investigations.measuring.along_axis import measure_along
from runner.search.change import Goal
from runner.stacks.axes import Axis
from tests.support.fake_trials import FakeTrials, bundle, passed, torch

RELEASES = [f"1.{minor}.0" for minor in range(1, 9)]
TEN_A_SIDE = 20 * math.ceil(math.log2(len(RELEASES) - 1))

Seen = Callable[[random.Random, float, int], dict[str, Any]]
"""What a trial shows, given chance, its release's factor of change, and its seed."""


def _usage(**values: float) -> dict[str, Any]:
    return {"usage": {"seconds": 1.0, "megabytes": 100.0} | values}


def _losses(chance: random.Random, factor: float, seed: int) -> dict[str, Any]:
    """A seed fixes most of the curve, and threads add 3% of noise."""
    by_seed, reader = random.Random(seed), Reader()
    for step in range(1, 11):
        loss = factor * by_seed.uniform(0.8, 1.2) * chance.lognormvariate(0, 0.03) / step
        reader.add(f"step {step} loss {loss:.4f} ({chance.random():.2f} s)\n".encode())
    return {"printed": reader.finish()}


SYMPTOMS: dict[str, Seen] = {
    "nan": lambda c, factor, _: {"log": "loss nan" if c.random() < 0.3 * factor else "loss 1"},
    "numbers": _losses,
    "slow": lambda c, factor, _: _usage(seconds=factor * c.lognormvariate(0, 0.1)),
    "memory": lambda c, factor, _: _usage(megabytes=900 * factor * c.lognormvariate(0, 0.1)),
    "gpu-memory": lambda c, factor, _: _usage(gpu_megabytes=900 * factor * c.gauss(1, 0.02)),
    "metric": lambda c, factor, _: {"log": f"accuracy {factor * c.gauss(0.7, 0.02):.3f}"},
}


class Simulated(NamedTuple):
    steps: list[int]
    """The index of the first release after each change that was found."""
    trials: int


def simulate(seed: int, symptom: str, factors: list[float]) -> Simulated:
    chance, stacks = random.Random(seed), list(map(torch, RELEASES))

    def behave(variant: Any, _: float) -> Any:
        factor = factors[stacks.index(variant.stack)]
        return passed(**SYMPTOMS[symptom](chance, factor, trials.seed))

    trials, axis = FakeTrials(behave, seed=1000 * seed), Axis("torch", RELEASES, stacks)
    workload = bundle(symptom=symptom, metric=r"accuracy (\S+)" if symptom == "metric" else None)
    unused: Any = None
    if symptom == "nan":
        changes = bisect(axis, [workload], Goal(), unused, trials, lambda _: None).changes
        return Simulated([each.answer.after or 0 for each in changes], len(trials.new))
    found = measure_along(axis, workload, Goal().confidence, unused, trials, lambda _: None)
    return Simulated(sorted(each.after for each in found.steps), len(trials.new))


def step_at(index: int, factor: float) -> list[float]:
    return [factor if each >= index else 1.0 for each in range(len(RELEASES))]


def measure(searches: int) -> Iterator[Target]:
    for symptom in SYMPTOMS:
        found = [simulate(n, symptom, step_at(0, 1)) for n in range(searches)]
        print(f"{symptom}, no change: {mean(each.trials for each in found):.0f} trials")
        yield Target(
            f"{symptom}, % called a change", 100 * mean(bool(e.steps) for e in found), most=5
        )
    places = [1 + n % (len(RELEASES) - 1) for n in range(searches)]
    found = [simulate(n, "slow", step_at(place, 1.2)) for n, place in enumerate(places)]
    right = mean(each.steps == [place] for each, place in zip(found, places, strict=True))
    yield Target("20% slower, % found", 100 * right, least=95)
    yield Target("20% slower, trials", mean(each.trials for each in found), most=TEN_A_SIDE)


if __name__ == "__main__":
    sys.exit(conclude(measure(int(sys.argv[1]) if sys.argv[1:] else 1000)))
