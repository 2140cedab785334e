"""The short outputs: list, render, build and doctor."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.model.stack import Stack, StackFacts
from runner.model.units import abridged
from runner.views.console import printable
from runner.views.json_output import Json

if TYPE_CHECKING:
    from runner.workflows.build import Built
    from runner.workflows.host import Finding

_SOURCES = {"pypi": "PyPI", "pytorch": "PyTorch index"}
_SEVERITY_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def plain_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, heading in enumerate(headings):
        table.add_column(heading, no_wrap=index == 0, overflow="fold")
    return table


def describe(facts: StackFacts) -> str:
    parts = {facts.framework: facts.version, "CUDA": facts.cuda, "cuDNN": facts.cudnn}
    parts["Python"] = facts.python
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value)


def show_stacks(console: Console, stacks: Sequence[Stack]) -> None:
    table = plain_table("stack", "from", "note")
    for stack in stacks:
        request = stack.request
        added = (*request.pip, *request.links, *request.system)
        packages = f"with {abridged(added)}" if added else None
        notes = (request.name, request.image, request.env, packages, request.note, stack.problem)
        table.add_row(
            stack.id,
            _SOURCES.get(stack.source, stack.source),
            printable("; ".join(filter(None, notes))),
        )
    console.print(table)


def show_problems(console: Console, problems: Iterable[tuple[str, str, str]]) -> None:
    """Each is what it concerns, its status and the reason. Those with one reason stand together."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for subject, status, reason in problems:
        grouped.setdefault((status, reason), []).append(subject)
    for (status, reason), subjects in grouped.items():
        console.print()
        console.print(
            Text.assemble((status.capitalize(), "bold yellow"), ": ", printable(reason)),
            soft_wrap=True,
        )
        for subject in dict.fromkeys(subjects):
            console.print(f"  {subject}", soft_wrap=True)


def show_rendered(console: Console, rows: Sequence[Json]) -> None:
    for row in rows:
        if row["folder"]:
            console.print(row["folder"], soft_wrap=True)
    show_problems(
        console, ((row["id"], row["status"], row["reason"]) for row in rows if row["reason"])
    )


def show_built(console: Console, results: Sequence["Built"]) -> None:
    for built in results:
        if built.measured:
            console.print(Text(built.stack.label, "bold"), soft_wrap=True)
            console.print(
                f"  measured: {describe(built.measured)}\n  {built.location}", soft_wrap=True
            )
    show_problems(
        console, ((b.stack.label, b.problem.status, str(b.problem)) for b in results if b.problem)
    )


def show_findings(console: Console, findings: Sequence["Finding"]) -> None:
    table = plain_table("check", "result", "")
    for finding in findings:
        severity = Text(finding.severity, _SEVERITY_STYLES[finding.severity])
        table.add_row(finding.topic, severity, printable(finding.message))
    console.print(table)
