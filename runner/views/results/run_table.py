"""A run as a table of stack by workload."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from runner.investigations.cells import Cell, Run
from runner.model.units import count, format_duration
from runner.model.versions import agree
from runner.search.rates import rate_ruled_out
from runner.views.document import GAP, Block, Code, Paragraph, Style, Styled, Table, TableCell, Text
from runner.views.results.predictions import styled_verdict
from runner.views.wording import describe, grouped, percent_above

_STYLES: dict[str, Style] = {
    "pass": "good",
    "flaky": "strong warning",
    "fail": "strong bad",
    "error": "warning",
}


def run_table(run: Run) -> Iterator[Block]:
    shown = (cell for cell in run.cells if cell.stack not in run.left_out)
    by_stack = grouped(shown, lambda cell: cell.stack.id)
    names = [cell.workload.name for cell in next(iter(by_stack.values()))]
    rows = [
        [_label(cells), *_predicted(cells, run), *(_spelt_out(cell, run) for cell in cells)]
        for cells in by_stack.values()
    ]
    yield GAP
    yield Table(
        ["stack", *(["predicted"] if run.predictions else []), *names], rows, is_matrix=True
    )
    passing = [cell for cell in run.cells if run.is_evidence(cell)]
    if passing and any(cell.failures for cell in run.cells):  # or the conclusion says it
        fewest = min(passing, key=lambda cell: cell.trials)
        yield GAP
        yield Paragraph(
            f"A stack that passed {count(fewest.trials, 'trial')} may still fail now and then: in "
            f"up to {bound_of(fewest)} of its trials, at 95% confidence.",
            "dim",
        )


def _spelt_out(cell: Cell, run: Run) -> TableCell:
    """The terminal has no page to open, so its cells must read without a legend."""
    short, style = table_cell(cell, run), _STYLES.get(cell.status, "dim")
    if cell.status not in ("pass", "flaky", "fail"):
        return short
    if cell.failures:
        return replace(short, text=Styled(f"FAILED {cell.failures} of {cell.trials}", style))
    if cell.not_finite:
        text = f"NaN in {len(cell.not_finite)} of {cell.trials}"
        return replace(short, text=Styled(text, _STYLES["flaky"]))
    passed = replace(short, text=Styled(f"passed {cell.trials} of {cell.trials}", style))
    if cell.not_counted or not run.is_evidence(cell):
        return passed
    note = f"in {format_duration(cell.seconds_survived)}" + ", for its own seed" * cell.has_own_seed
    return replace(passed, note=Styled(note, "dim"))


def legend() -> Paragraph:
    return Paragraph(
        "n/m means that n of m trials failed. A passing cell shows its total run time, and the "
        "highest failure rate that its trials cannot rule out (95% confidence).",
        "dim",
    )


def _label(cells: Sequence[Cell]) -> TableCell:
    stack = cells[0].stack
    if measured := next((cell.measured for cell in cells if cell.measured), None):
        id_tells_all = stack.build and (stack.cuda or not measured.cuda) and not stack.request.name
        same_cudnn = not measured.cudnn or (stack.cudnn and agree(stack.cudnn, measured.cudnn))
        if not (id_tells_all and same_cudnn):
            versions = describe(measured.model_copy(update={"python": None}))
            return TableCell(stack.label, Styled(versions, "dim"))
    return TableCell(stack.label)


def _predicted(cells: Sequence[Cell], run: Run) -> list[TableCell]:
    if not run.predictions:
        return []
    stack_id = cells[0].stack.id
    verdict = styled_verdict(run.predictions[stack_id].prediction.verdict)
    if any(probe.stack.id == stack_id for probe in run.stalled):
        return [TableCell(verdict, Styled("and stalled", verdict.style))]
    disagrees = any(map(run.disagrees, cells))
    return [TableCell(verdict, Styled("disagrees", "strong warning") if disagrees else "")]


def cell_name(cell: Cell) -> Text:
    return [Code(cell.workload.name), " on ", Code(cell.stack.label)]


def cell_words(cell: Cell, run: Run) -> tuple[str, str]:
    """Returns the cell's status, and what goes under that."""
    if cell.status not in ("pass", "flaky", "fail"):
        return "stalled" if cell.is_stalled else cell.status, ""
    word = "pass" if cell.status == "pass" else cell.status.upper()
    head = f"{word} {cell.failures}/{cell.trials}"
    if cell.example and cell.example.failure:
        return head, cell.example.failure.summary
    if cell.not_finite:
        return f"NaN {len(cell.not_finite)}/{cell.trials}", "but no crash"
    if cell.not_counted:
        return head, f"{cell.not_counted} failed otherwise"
    if not run.is_evidence(cell):
        return head, "GPU not used"
    return head, f"{format_duration(cell.seconds_survived)}, <{bound_of(cell)}"


def bound_of(cell: Cell) -> str:
    return percent_above(rate_ruled_out(cell.trials)) + " for its own seed" * cell.has_own_seed


def table_cell(cell: Cell, run: Run) -> TableCell:
    head, note = cell_words(cell, run)
    is_sound = run.is_evidence(cell) and not cell.not_counted
    is_idle = cell.status == "pass" and not run.is_evidence(cell)
    status = "flaky" if cell.status == "pass" and cell.not_finite else cell.status
    return TableCell(
        Styled(head, _STYLES.get(status, "dim")),
        note and Styled(note, "" if cell.failures else "dim" if is_sound else "warning"),
        "idle" if is_idle else "fail" if cell.is_stalled else status,
        cell.failures / (cell.trials or 1),
    )
