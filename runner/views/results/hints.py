"""Saying that two stacks differ plainly in something that nobody asked about."""

from collections.abc import Iterator
from itertools import pairwise

from runner.investigations.cells import Run
from runner.investigations.measuring.hints import Hint, hints_between
from runner.model.units import format_quantity
from runner.views.document import Block, Code, Command, Conclusion, Paragraph, Text
from runner.views.json_output import Json
from runner.views.next_commands import RunCommands
from runner.views.wording import grouped

_HEADINGS = {
    "nan": " does not crash, but it prints NaN in one and not in the other",
    "numbers": " does not crash, but it prints other numbers",
    "slow": " does not crash, but its speed differs",
    "memory": " does not crash, but its use of memory differs",
}


def hint_json(hint: Hint, workload: str, names: tuple[str, str], command: str | None) -> Json:
    return {
        "workload": workload,
        "symptom": hint.symptom,
        "label": hint.label or None,
        "unit": hint.unit or None,
        "sides": list(names),
        "values": list(hint.values),
        "command": command,
    }


def hint_conclusion(hint: Json) -> Conclusion:
    is_nan = hint["symptom"] == "nan"
    first, second = (
        f"{value:.0%} of trials" if is_nan else format_quantity(value, hint["unit"] or "")
        for value in hint["values"]
    )
    subject: Text = ["The last ", Code(hint["label"]), " is "] if hint["label"] else "It is "
    text = [
        subject,
        f"{first} in ",
        Code(hint["sides"][0]),
        f", and {second} in ",
        Code(hint["sides"][1]),
    ]
    body: list[Block] = [Paragraph([text, ". That was not tested for."])]
    body += [Command("to find where", hint["command"])] if hint["command"] else []
    return Conclusion("warning", [Code(hint["workload"]), _HEADINGS[hint["symptom"]]], body)


def run_hints(run: Run, commands: RunCommands | None) -> Iterator[Json]:
    """For each workload and symptom, the first two neighbours that differ."""
    passing = (c for c in run.cells if c.status == "pass" and c.workload.symptom == "crash")
    for name, cells in grouped(passing, lambda cell: cell.workload.name).items():
        found: dict[str, Json] = {}
        for one, other in pairwise(cells if not cells[0].workload.builtin else ()):
            for hint in hints_between(one.results, other.results):
                is_reversed = hint.symptom != "numbers" and hint.values[0] > hint.values[1]
                good, bad = (other, one) if is_reversed else (one, other)
                command = commands.between(good, bad, hint.symptom) if commands else None
                names = one.stack.label, other.stack.label
                found.setdefault(hint.symptom, hint_json(hint, name, names, command))
        yield from found.values()
