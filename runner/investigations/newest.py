"""Find how far the user's code can be upgraded, from a release that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from runner.investigations.cells import Cell, Run
from runner.model.stack import Stack


@dataclass
class Upgrade:
    newest: Stack
    """The newest that runs it, as far as is known."""
    first_break: Cell | None = None
    """The failure of the next release that could be tested."""
    later_breaks: list[Cell] = field(default_factory=list)
    """Newer releases that were seen to fail."""
    is_finished: bool = False


def climb(
    found: Upgrade, newer: Sequence[Stack], run: Run, run_workloads: Callable[[Stack], list[Cell]]
) -> None:
    """Tries the newest, and then halves. So it can miss a release that fails between two passes."""
    left = list(newer)
    while left:
        place = len(left) // 2 if found.first_break else len(left) - 1
        cells = [cell for cell in run_workloads(left[place]) if not cell.is_foreign]
        stalled = [probe for probe in run.stalled if probe.stack.id == left[place].id]
        if failed := next((cell for cell in (*cells, *stalled) if cell.failures), None):
            found.later_breaks[:0] = filter(None, [found.first_break])
            found.first_break, left = failed, left[:place]
        elif cells and all(map(run.is_evidence, cells)):
            found.newest, left = left[place], left[place + 1 :]
        else:
            del left[place]
    found.is_finished = True
