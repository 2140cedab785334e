"""A report's cells as one table, with a column for each workload and host."""

from collections.abc import Iterator
from dataclasses import replace

from runner.commands.report import Entry, Example, Host, Report
from runner.investigations.expectations import expected, how_unexpected
from runner.model.stack import Stack
from runner.model.units import count, format_duration
from runner.model.versions import numbers
from runner.views.document import (
    Block,
    Code,
    Command,
    Listing,
    Paragraph,
    Private,
    Section,
    Styled,
    Table,
    TableCell,
)
from runner.views.reports.hosts import kind_of, letter_of, place_of
from runner.views.results.run import cell_failure
from runner.views.results.run_table import cell_name, legend, table_cell
from runner.views.wording import describe, rate_range


def matrix_section(report: Report) -> Section:
    cells = [entry.cell for _, entry in report.entries]
    names = dict.fromkeys(cell.workload.name for cell in cells)
    columns = [(name, host) for name in names for host in report.hosts]
    rows = []
    for stack in sorted({cell.stack.id: cell.stack for cell in cells}.values(), key=_age):
        entries = [(host, host.entries.get((stack.id, name))) for name, host in columns]
        measured = (describe(e.cell.measured) for _, e in entries if e and e.cell.measured)
        label = TableCell(Code(stack.label), " or ".join(dict.fromkeys(measured)))
        rows.append([label, *(_tile(report, host, entry) for host, entry in entries)])
    headings = [TableCell(Code(name), _short_name(report, host)) for name, host in columns]
    hosts = [_host_line(report, host) for host in report.hosts]
    table = Table(["stack", *headings], rows, is_matrix=True)
    # Markdown has no cells that open, and leaves private text out.
    hint = Paragraph(Private("Choose a cell for its error, log and replay command."), "dim")
    return Section("Stacks and workloads", [*hosts, legend(), hint, table])


def _age(stack: Stack) -> tuple[object, ...]:
    versions = (numbers(version or "") for version in (stack.version, stack.cuda, stack.cudnn))
    return stack.framework != "torch", stack.framework or "~", *versions


def _host_line(report: Report, host: Host) -> Paragraph:
    letter = Styled(f"{letter_of(report, host)}: ", "strong") if len(report.hosts) > 1 else ""
    name = Private(f"{host.name}, GPU {host.gpu.index}: " if host.gpu else f"{host.name}: ")
    return Paragraph([letter, "On ", name, f"{host.gpu or kind_of(host)}."])


def _short_name(report: Report, host: Host) -> str:
    if len(report.hosts) == 1:
        return ""
    kind = host.gpu.name if host.gpu else "CPU" if host.is_placed else "no node"
    return f"{letter_of(report, host)}: {kind.removeprefix('NVIDIA ')}"


def _tile(report: Report, host: Host, entry: Entry | None) -> TableCell:
    if entry is None:
        return TableCell(Styled("not run", "dim"))
    details = Section(cell_name(entry.cell), list(_details(entry, host, place_of(report, host))))
    return replace(table_cell(entry.cell, host.run), details=details)


def _details(entry: Entry, host: Host, place: str) -> Iterator[Block]:
    cell = entry.cell
    engine = f", in the {cell.engine} engine" if cell.engine else ""
    loaded = f" It loaded {describe(cell.measured)}." if cell.measured else ""
    yield Paragraph(f"On {place}{engine}.{loaded}", "dim")
    if cell.trials:
        passes = f" The passes took {format_duration(cell.seconds_survived)}."
        yield Paragraph(
            f"{cell.failures} of {count(cell.trials, 'trial')} failed: a rate of "
            f"{rate_range(cell.failures, cell.trials)}, at 95% confidence."
            + (passes if cell.trials > cell.failures else "")
        )
    yield from map(Paragraph, filter(None, [cell.reason, *cell.warnings]))
    if expected(cell) != "pass":
        instead = f", and it {text}" if (text := how_unexpected(cell, host.run)) else ""
        yield Paragraph(f"The matrix expects {expected(cell)}{instead}.")
    for example in entry.examples:
        if example.trial.failure:
            yield cell_failure(cell, example.trial, example.times, *_example(example, host))
        else:
            yield from _example(example, host)


def _example(example: Example, host: Host) -> Iterator[Block]:
    if memory := example.memory:
        peak = f"GPU memory: {memory.peak} of {memory.total} MiB at most"
        share = memory.peak / memory.total if memory.total else None
        yield Paragraph(f"{peak}; {memory.before} MiB were in use before.", meter=share)
    elif host.gpu:
        yield Paragraph("The driver did not report the GPU's memory.")
    yield Command("replay", example.replay)
    more = [": its end. The command ", Code(f"log {example.trial.id[:8]}"), " shows more"]
    log = Listing(example.log or "It printed nothing.")
    yield Section(["Log", more if example.is_log_cut else ""], [log])
