"""A document in the terminal."""

from collections.abc import Iterator, Sequence

import rich.table
import rich.text
from rich import box
from rich.console import Console

from runner.model.events import BoardRow
from runner.views.board import row_lines
from runner.views.console import masked, printable, printable_in_file
from runner.views.document import (
    GAP,
    Block,
    Command,
    Conclusion,
    Document,
    ErrorLine,
    Fit,
    Listing,
    Paragraph,
    Plot,
    Section,
    Table,
    TableCell,
    Text,
    ValuePlot,
    spans,
)
from runner.views.renderers.value_plot import plot_lines

_STYLES = {"strong": "bold", "good": "green", "bad": "red", "warning": "yellow", "dim": "dim"}
_INDENT, _COLUMN_GAP, _WIDEST_CELL, _LONGEST_ERROR = 2, 2, 20, 400


def render(document: Document, console: Console) -> None:
    previous: Block = GAP
    for block in document:
        if isinstance(block, Section | Conclusion) and previous is not GAP:
            console.print()
        _print(console, block, 0)
        previous = block


def _print(console: Console, block: Block, indent: int) -> None:
    match block:
        case Paragraph(text, style, fit):
            _print_text(console, _rich(text, style), indent, fit)
        case Section(heading, _, fit):
            _print_text(console, _rich(heading), indent, fit)
        case Conclusion(tone, heading):
            _print_text(console, _rich(heading, f"strong {tone}"), indent, "wrap")
        case Table():
            _print_table(console, block)
        case ErrorLine(line):
            text = masked(console, printable(line))[:_LONGEST_ERROR]
            _print_text(console, _rich(text, "bad"), indent, "whole")
        case Command(purpose, line):
            command = _rich(f"{purpose}: ").append(printable(line), "cyan")
            _print_text(console, command, indent, "whole")
        case Listing(text):
            console.file.write(masked(console, printable_in_file(text)).removesuffix("\n") + "\n")
        case Plot() | ValuePlot():
            _print_plot(console, block, indent)
    for inner in block.body if isinstance(block, Section | Conclusion) else ():
        _print(console, inner, indent + _INDENT)


def _print_plot(console: Console, plot: Plot | ValuePlot, indent: int) -> None:
    if isinstance(plot, ValuePlot):
        _print_text(console, _rich("\n".join(plot_lines(plot))), indent, "whole")
        return
    rows = [
        BoardRow(f"{plot.axis} {p.value}", p.failures, p.trials, is_untestable=p.is_untestable)
        for p in plot.points
    ]
    console.print(row_lines(rows), soft_wrap=True)


def _rich(text: Text, style: str = "") -> rich.text.Text:
    joined = rich.text.Text()
    for part, words in spans(text, style):
        joined.append(printable(part), " ".join(_STYLES.get(word, "") for word in words.split()))
    return joined


def _print_text(console: Console, text: rich.text.Text, indent: int, fit: Fit) -> None:
    # A secret that has been wrapped or cut could no longer be found.
    if (safe := masked(console, text.plain)) != text.plain:
        text = rich.text.Text(safe)
    width = console.width - indent
    for line in text.wrap(console, width) if fit == "wrap" else text.split(allow_blank=True):
        line.rstrip()
        if fit == "cut":
            line.truncate(width, overflow="ellipsis")
        line.pad_left(indent if line else 0)
        console.print(line, soft_wrap=True)


def _print_table(console: Console, table: Table) -> None:
    """A matrix that is too wide becomes several tables, each with the first column."""
    headings, *rows = ([_cell(cell) for cell in row] for row in (table.headings, *table.rows))
    first, *others = (max(map(_width, column)) for column in zip(headings, *rows, strict=True))
    widths = {column: min(width, _WIDEST_CELL) for column, width in enumerate(others, 1)}
    groups = _fitting(widths, console.width - first) if table.is_matrix else [list(widths)]
    for number, columns in enumerate(groups):
        part = rich.table.Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        part.add_column(headings[0], no_wrap=True, overflow="fold")
        for column in columns:
            width = widths[column] if table.is_matrix else None
            part.add_column(headings[column], width=width, overflow="fold")
        for row in rows:
            part.add_row(*(row[column] for column in (0, *columns)))
        if number:
            console.print()
        console.print(part)


def _cell(cell: Text | TableCell) -> rich.text.Text:
    if isinstance(cell, TableCell):
        return _rich([cell.text, "\n", cell.note] if cell.note else cell.text)
    return _rich(cell)


def _width(text: rich.text.Text) -> int:
    return max(line.cell_len for line in text.split(allow_blank=True))


def _fitting(widths: dict[int, int], room: int) -> Iterator[Sequence[int]]:
    group: list[int] = []
    for column in widths:
        if group and sum(widths[each] + _COLUMN_GAP for each in (*group, column)) > room:
            yield group
            group = []
        group.append(column)
    yield group
