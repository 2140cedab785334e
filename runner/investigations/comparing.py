"""What runs on several devices say together: an odd card, or a comparison that is not fair."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.investigations.cells import Cell, Run
from runner.search.rates import CONFIDENCE, chance_of_so_many


@dataclass(frozen=True)
class OddCard:
    """The counts are of the cells that the others ran too."""

    run: Run
    others: int
    failures: int
    trials: int
    other_failures: int
    other_trials: int


def odd_cards(runs: Sequence[Run]) -> Iterator[OddCard]:
    """Equal cards have the same model and the same driver."""
    cells = [dict(_comparable(run)) for run in runs]
    for run, own in zip(runs, cells, strict=True):
        pairs = zip(runs, cells, strict=True)
        others = [theirs for other, theirs in pairs if other is not run and own.keys() & theirs]
        strata = []
        for key, cell in own.items():
            if same := [theirs[key] for theirs in others if key in theirs]:
                elsewhere = sum(c.failures for c in same), sum(c.trials for c in same)
                strata.append((cell.failures, cell.trials, *elsewhere))
        # Each card is a chance to be wrong.
        if strata and chance_of_so_many(strata) * len(runs) <= 1 - CONFIDENCE:
            yield OddCard(run, len(others), *map(sum, zip(*strata, strict=True)))


def _comparable(run: Run) -> Iterator[tuple[object, Cell]]:
    for cell in run.cells:
        if run.gpu and (cell.failures or run.is_evidence(cell)):
            workload = run.workload_digests.get(cell.workload.name)
            yield (run.gpu.card, cell.stack.id, cell.measured, cell.workload.name, workload), cell


def confounded(runs: Sequence[Run]) -> dict[str, Run]:
    """By workload: where it failed, if stacks passed only on devices that never ran that one."""
    found = {}
    for name in dict.fromkeys(cell.workload.name for run in runs for cell in run.cells):
        own = [[c for c in run.cells if c.workload.name == name and c.trials] for run in runs]
        failing = {cell.stack.id for cells in own for cell in cells if cell.failures}
        with_passes = [cells for cells in own if any(not cell.failures for cell in cells)]
        is_fair = any(cell.stack.id in failing for cells in with_passes for cell in cells)
        if failing and with_passes and not is_fair:
            pairs = zip(runs, own, strict=True)
            found[name] = next(run for run, cells in pairs if any(c.failures for c in cells))
    return found


def differing_workloads(runs: Sequence[Run]) -> list[str]:
    """Those with one name and several contents."""
    pairs = {pair: None for run in runs for pair in run.workload_digests.items()}
    return [name for name, times in Counter(name for name, _ in pairs).items() if times > 1]
