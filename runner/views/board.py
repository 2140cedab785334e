"""A search as it stands: each candidate's trials, and the belief so far."""

from collections.abc import Sequence

from rich.text import Text

from runner.model.events import BoardRow, Event
from runner.views.console import printable

_BAR = 20


def board(event: Event, height: int) -> Text:
    rows = event.rows if len(event.rows) < height else list(filter(_is_worth_a_line, event.rows))
    return Text.assemble((printable(event.text), "bold"), "\n", row_lines(rows[:height]))


def row_lines(rows: Sequence[BoardRow]) -> Text:
    width = max((len(row.label) for row in rows), default=0)
    lines = []
    for row in rows:
        style = "red" if row.failures else "green" if row.trials else "dim"
        line = Text.assemble(f"  {printable(row.label):{width}}  ", (f"{_count(row):16}", style))
        if row.chance is not None and row.chance >= 0.005:
            bar = "█" * round(row.chance * _BAR)
            line.append(f"{percent_below(row.chance):>4} changes here {bar}", "cyan")
        line.rstrip()
        lines.append(line)
    return Text("\n").join(lines)


def board_line(event: Event) -> str:
    """For a log."""
    tried = "; ".join(f"{row.label} {_count(row)}" for row in event.rows if row.trials)
    likeliest = max(event.rows, key=lambda row: row.chance or 0)
    belief = (
        f". {percent_below(likeliest.chance)} that it changes at {likeliest.label}"
        if likeliest.chance
        else ""
    )
    return printable(f"{event.text}. {tried}{belief}")


def percent_below(chance: float) -> str:
    """Rounded down, so that it never claims certainty."""
    return f"{min(99, int(chance * 100))}%"


def _count(row: BoardRow) -> str:
    if row.is_untestable:
        return "untestable"
    return f"{row.failures}/{row.trials} failed" if row.trials else "not run"


def _is_worth_a_line(row: BoardRow) -> bool:
    return bool(row.trials or row.is_untestable or (row.chance or 0) >= 0.05)
