"""A run as a table of stack by workload."""

import math
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from runner.model.gpu import Gpu
from runner.model.units import format_duration
from runner.model.versions import agree
from runner.search.rates import rate_ruled_out
from runner.views.results.predictions import verdict_text
from runner.views.results.stacks import describe, plain_table
from runner.workflows.cells import Cell, Run

CPU_WARNING = "This ran on the CPU. It is no GPU result."
OWN_SEED = (
    "The script sets its own seed, so its trials repeat one draw of random numbers. That bound "
    "holds for this seed alone. To try others, seed it with CUDAMATRIX_SEED."
)
_STYLES = {"pass": "green", "flaky": "bold yellow", "fail": "bold red", "error": "yellow"}
_WIDEST_CELL = 20
_GAP = 2


def percent_above(rate: float) -> str:
    """Rounded up, so that a bound never claims more than is known."""
    return f"{math.ceil(rate * 100)}%" if rate > 0.01 else f"{math.ceil(rate * 10_000) / 100:g}%"


def show_device(console: Console, gpu: Gpu | None, place: str | None = None) -> None:
    console.print()
    if gpu:
        console.print(Text(f"On {place}: {gpu}" if place else f"On {gpu}", "bold"))
    else:
        console.print(Text(f"On {place}. {CPU_WARNING}" if place else CPU_WARNING, "bold yellow"))


def show_table(console: Console, run: Run) -> None:
    rows: dict[str, list[Cell]] = {}
    for cell in run.cells:
        if cell.stack not in run.left_out:
            rows.setdefault(cell.stack.id, []).append(cell)
    labels = [_label(cells) for cells in rows.values()]
    texts = [[_text(cell, run) for cell in cells] for cells in rows.values()]
    names = [cell.workload.name for cell in next(iter(rows.values()))]
    if run.forecasts:
        names.insert(0, "predicted")
        for row, stack_id in zip(texts, rows, strict=True):
            row.insert(0, _predicted(stack_id, run))
    widths = [
        min(_WIDEST_CELL, max(len(name), *(_width(row[column]) for row in texts)))
        for column, name in enumerate(names)
    ]

    for columns in _fitting(widths, console.width - max(map(_width, labels))):
        table = plain_table("stack", *(names[column] for column in columns))
        for table_column, column in zip(table.columns[1:], columns, strict=True):
            table_column.width = widths[column]
        for label, row in zip(labels, texts, strict=True):
            table.add_row(label, *(row[column] for column in columns))
        console.print()
        console.print(table)
    if any(cell.trials for cell in run.cells):
        legend = (
            f"n/m: failures of trials. Under a pass: the {run.device.upper()} time survived, and "
            "the chance of failure that a trial can still have (95% confidence)."
        )
        console.print()
        console.print(Text(legend, "dim"))


def _label(cells: Sequence[Cell]) -> Text:
    stack, label = cells[0].stack, Text(cells[0].stack.label)
    measured = next((cell.measured for cell in cells if cell.measured), None)
    if measured:
        id_tells_all = stack.build and (stack.cuda or not measured.cuda) and not stack.request.name
        same_cudnn = not measured.cudnn or (stack.cudnn and agree(stack.cudnn, measured.cudnn))
        if not (id_tells_all and same_cudnn):
            label.append("\n" + describe(measured).partition(", Python")[0], "dim")
    return label


def _predicted(stack_id: str, run: Run) -> Text:
    text = verdict_text(run.forecasts[stack_id].prediction.verdict)
    if any(probe.stack.id == stack_id for probe in run.stalled):
        return text.append("\nand stalled")
    if any(run.disagrees(cell) for cell in run.cells if cell.stack.id == stack_id):
        return text.append("\ndisagrees", "bold yellow")
    return text


def cell_words(cell: Cell, run: Run) -> tuple[str, str]:
    """Its status, and what goes under that."""
    if cell.status not in ("pass", "flaky", "fail"):
        return "stalled" if cell.is_stalled else cell.status, ""
    word = "pass" if cell.status == "pass" else cell.status.upper()
    head = f"{word} {cell.failures}/{cell.trials}"
    if cell.example and cell.example.failure:
        return head, cell.example.failure.summary
    if cell.not_counted:
        return head, f"{cell.not_counted} failed otherwise"
    if not run.is_evidence(cell):
        return head, "GPU not used"
    bound = percent_above(rate_ruled_out(cell.trials))
    scope = " for its own seed" * cell.has_own_seed
    return head, f"{format_duration(cell.seconds_survived)}, <{bound}{scope}"


def _text(cell: Cell, run: Run) -> Text:
    head, note = cell_words(cell, run)
    text = Text.assemble((head, _STYLES.get(cell.status, "dim")))
    is_sound = run.is_evidence(cell) and not cell.not_counted
    style = "" if cell.failures else "dim" if is_sound else "yellow"
    return text.append(f"\n{note}", style) if note else text


def _width(text: Text) -> int:
    return max(line.cell_len for line in text.split("\n"))


def _fitting(widths: Sequence[int], room: int) -> Iterator[list[int]]:
    """The columns in groups, each of which fits beside the stacks' names."""
    group: list[int] = []
    for column, width in enumerate(widths):
        if group and sum(widths[c] + _GAP for c in group) + width + _GAP > room:
            yield group
            group = []
        group.append(column)
    yield group
