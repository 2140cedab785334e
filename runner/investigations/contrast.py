"""What differs between the stacks of a run that do not end alike."""

from collections.abc import Iterable
from dataclasses import dataclass

from runner.investigations.cells import Cell
from runner.investigations.component import Difference
from runner.model.versions import agree
from runner.stacks.builds.catalogue import framework_of

_MOST_COMPARED = 20  # of each side


@dataclass(frozen=True)
class Contrast:
    """A stack with a fault, the nearest one without it, and the changes from that to this."""

    failing: Cell
    other: Cell
    changed: list[Difference]


def nearest(failing: Iterable[Cell], others: Iterable[Cell]) -> Contrast | None:
    """The pair that differs least, which leaves the fewest suspects."""
    some = list(others)[:_MOST_COMPARED]
    pairs = [
        Contrast(cell, other, _changes(other, cell))
        for cell in list(failing)[:_MOST_COMPARED]
        for other in some
        if other.stack.id != cell.stack.id
    ]
    pairs = [
        each for each in pairs if each.changed or (each.failing.packages and each.other.packages)
    ]
    return min(pairs, key=lambda pair: len(pair.changed), default=None)


def _changes(old: Cell, new: Cell) -> list[Difference]:
    first, second = (cell.measured or cell.stack.facts for cell in (old, new))
    found = [Difference(second.framework or "release", first.version, second.version)]
    found += [
        Difference(n, getattr(first, n), getattr(second, n)) for n in ("cuda", "cudnn", "python")
    ]
    found = [
        d
        for d in found
        if bool(d.before) != bool(d.after) or not agree(d.before or "", d.after or "")
    ]
    named = {each.name for each in found}
    for name in (
        sorted(old.packages.keys() | new.packages.keys()) if old.packages and new.packages else ()
    ):
        is_told = (framework_of(name) or "") in named or (
            name.startswith("nvidia-") and "cuda" in named
        )
        if old.packages.get(name) != new.packages.get(name) and not is_told:
            found.append(Difference(name, old.packages.get(name), new.packages.get(name)))
    return found
