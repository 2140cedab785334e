"""A report's cells as rows of stacks, and its workarounds as rows of text."""

from collections.abc import Iterator
from dataclasses import dataclass

from runner.model.stack import Stack
from runner.model.versions import numbers
from runner.views.json_output import Json
from runner.views.results.mitigation import STATUS_WORDS, rate_text
from runner.views.results.stacks import describe
from runner.workflows.report import Entry, Host, Report


@dataclass(frozen=True)
class Row:
    stack: Stack
    measured: str
    entries: list[tuple[Host, Entry | None]]
    """For each workload, each host's."""


def workloads_of(report: Report) -> list[str]:
    return list(dict.fromkeys(entry.cell.workload.name for _, entry in report.entries))


def rows_of(report: Report) -> list[Row]:
    stacks = {entry.cell.stack.id: entry.cell.stack for _, entry in report.entries}
    measured: dict[str, list[str]] = {name: [] for name in stacks}
    for cell in (entry.cell for _, entry in report.entries):
        measured[cell.stack.id] += [describe(cell.measured)] if cell.measured else []
    columns = [(name, host) for name in workloads_of(report) for host in report.hosts]
    return [
        Row(
            stack,
            " or ".join(dict.fromkeys(measured[stack.id])),
            [(host, host.entries.get((stack.id, name))) for name, host in columns],
        )
        for stack in sorted(stacks.values(), key=_age)
    ]


def _age(stack: Stack) -> tuple[object, ...]:
    versions = (numbers(version or "") for version in (stack.version, stack.cuda, stack.cudnn))
    return stack.framework != "torch", stack.framework or "~", *versions


def host_letter(report: Report, host: Host) -> str:
    place = next(n for n, each in enumerate(report.hosts) if each is host)
    return chr(ord("A") + place % 26) + (str(place // 26) if place >= 26 else "")


WORKAROUND_HEADINGS = ("Workaround", "Failed", "Rate (95%)", "Slowdown", "Result")


def workaround_rows(found: Json) -> Iterator[tuple[str, ...]]:
    for each in [{"name": "none", **found["baseline"]}, *found["mitigations"]]:
        yield (
            each["name"],
            f"{each['failures']}/{each['trials']}" if each["trials"] else "",
            rate_text(each["failures"], each["trials"]),
            f"{each['slowdown']:.1f}x" if each.get("slowdown") else "",
            STATUS_WORDS[each["status"]][0] if "status" in each else "the baseline",
        )
