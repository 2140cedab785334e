"""Whether a cell ended as the matrix says that it will."""

from collections.abc import Sequence

from runner.guest.workloads.parameters import BUILTINS
from runner.investigations.cells import Cell, Run
from runner.model.errors import BadInput, suggest
from runner.model.stack import Stack


def check_names(stacks: Sequence[Stack], workloads: Sequence[str]) -> None:
    workloads = list(dict.fromkeys([*workloads, *BUILTINS]))
    for name in (name for stack in stacks for name in stack.request.expect if name):
        if name not in workloads:
            raise BadInput(f"`expect` names no workload with {name}. {suggest(name, workloads)}")


def expected(cell: Cell) -> str:
    by_workload = cell.stack.request.expect
    return by_workload.get(cell.workload.name) or by_workload.get("", "pass")


def how_unexpected(cell: Cell, run: Run) -> str | None:
    """How it differs from what is expected, if it does."""
    wanted = expected(cell)
    failures = [trial.failure for trial, _ in cell.distinct_failures() if trial.failure]
    causes = {failure.cause for failure in failures}
    causes |= {"timeout"} if cell.is_stalled else set()
    if cell.with_outcome("unrelated"):
        return f"failed otherwise than `{cell.workload.criterion}` says"
    if cell.status in ("unavailable", "error"):
        return None if wanted == cell.status else "could not be tested"
    if lacking := next((f for f in failures if f.missing_module), None):
        return f"could not be tested, since it lacks {lacking.missing_module}"
    if causes:
        is_known = wanted in ("fail", "flaky") or causes == {wanted}
        other = "" if wanted == "pass" else f", where {wanted} is expected"
        return None if is_known else f"fails with {', '.join(sorted(causes))}{other}"
    if cell.status == "skipped":
        return None
    if cell.not_finite:
        return None if wanted == "wrong_result" else "prints NaN or infinity"
    if not run.is_evidence(cell):
        return "never used the GPU"
    return None if wanted in ("pass", "flaky") else f"passes, where {wanted} is expected"
