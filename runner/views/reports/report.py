"""Stored results as one document: all the conclusions first, and then the evidence for them."""

from collections.abc import Iterator
from dataclasses import replace

from runner import __version__
from runner.commands.old_searches import names_of
from runner.commands.report import Report
from runner.investigations.comparing import differing_workloads
from runner.model.stored import StoredResult, TestedStack
from runner.model.units import abridged, count
from runner.views.document import Block, Code, Conclusion, Document, Listing, Paragraph, Section
from runner.views.renderers import html, markdown
from runner.views.reports import junit
from runner.views.reports.hosts import device, place_of
from runner.views.reports.issue import folded_script, is_cut, reproduction_listings
from runner.views.reports.matrix import matrix_section
from runner.views.results.bisect import bisect_document
from runner.views.results.culprits import culprits_document
from runner.views.results.location import locate_document
from runner.views.results.measured import measured_document
from runner.views.results.mitigation import mitigation_document
from runner.views.results.replay import shrink_document
from runner.views.results.reproduction import traceback_text
from runner.views.results.run_conclusions import machine_faults, run_conclusions
from runner.views.results.tests import sections_of_tests
from runner.views.results.working_range import range_document
from runner.views.wording import describe, listed

# By kind of stored search: its section's title, and the function that the terminal uses too.
_SEARCHES = {
    "bisect": ("Bisect of ", bisect_document),
    "culprits": ("Two environments for ", culprits_document),
    "measured": ("Bisect of ", measured_document),
    "locate": ("Location in ", locate_document),
    "mitigate": ("Workarounds for ", mitigation_document),
    "range": ("The working range of ", range_document),
    "shrink": ("Small script for ", shrink_document),
}
_MOST_FAILURES = 2
_MOST_RECIPES = 3  # an issue on GitHub takes 65,536 characters


def report_text(report: Report, form: str) -> str:
    if form == "junit":
        return junit.render(report)
    if form == "markdown":
        return markdown.render(
            report_document(report),
            [each.name for each in report.hosts] + [each.host for each in report.searches],
        )
    subtitle = f"Results up to {report.finished:%Y-%m-%d %H:%M} UTC · version {__version__}"
    title = f"cudamatrix report, {report.finished:%Y-%m-%d}"
    return html.render(report_document(report), title, subtitle)


def report_document(report: Report) -> Document:
    if not any([host.gpu for host in report.hosts] + [each.gpu for each in report.searches]):
        yield Paragraph("All of this ran on the CPU. It is no GPU result.", "strong warning")
    searches = [_search(answer) for answer in report.searches]
    conclusions = [each for own, _ in searches for each in own] + [*_of_cells(report)]
    yield from sorted(conclusions, key=lambda each: each.tone == "neutral")
    if report.hosts:
        yield matrix_section(report)
    for host in report.hosts:
        where = f", on {place_of(report, host)}" * (len(report.hosts) > 1)
        for section in sections_of_tests(host.run.cells, is_whole=True):
            yield replace(section, heading=[section.heading, where])
    yield from (evidence for _, evidence in searches if evidence.body)
    yield from _reproductions(report)
    if recipes := list(_recipes(report)):
        yield Section("Dockerfiles", recipes)


def _of_cells(report: Report) -> Iterator[Conclusion]:
    runs = [host.run for host in report.hosts]
    places = {id(host.run): place_of(report, host) for host in report.hosts}
    for name in differing_workloads(runs):
        text = "Its files, data or settings differ, so the hosts' results need not be comparable."
        heading = [Code(name), " is not the same on every host"]
        yield Conclusion("warning", heading, [Paragraph(text)])
    yield from machine_faults(runs, lambda run: places[id(run)])
    for run in runs:
        yield from (_moved(each, places[id(run)]) for each in run_conclusions(run))
    if report.outdated:
        why = Paragraph("The workload or the stack has changed since.")
        yield Conclusion("neutral", f"{count(report.outdated, 'earlier cell')} left out", [why])


def _search(answer: StoredResult) -> tuple[list[Conclusion], Section]:
    title, document_of = _SEARCHES[answer.kind]
    place = f"{device(answer.gpu)}, at {answer.finished:%Y-%m-%d %H:%M} UTC"
    conclusions, evidence = [], []
    for block in document_of(answer.document, answer.gpu):
        if isinstance(block, Conclusion):
            conclusions.append(_moved(block, place))
        elif block not in evidence:  # the terminal has the CPU warning both first and last
            evidence.append(block)
    return conclusions, Section([title, listed(names_of(answer))], evidence)


def _moved(conclusion: Conclusion, place: str) -> Conclusion:
    """Adds what the reader needs once the conclusion stands apart from its evidence."""
    body = [*conclusion.context, *conclusion.body, Paragraph(f"On {place}.", "dim")]
    return replace(conclusion, body=body)


def _reproductions(report: Report) -> Iterator[Block]:
    """What a maintainer asks for first, for each of the first few failures."""
    for failing in report.failing[:_MOST_FAILURES]:
        text, traceback = failing.text, traceback_text(failing.trace) or failing.error
        where = ["In ", describe(failing.stack), f", on {device(failing.gpu)}."]
        body = [Paragraph(where), *reproduction_listings(text, traceback), *folded_script(text)]
        if is_cut(traceback):
            body.append(
                Section("The whole traceback", [Listing(traceback, "text")], is_folded=True)
            )
        yield Section(["To reproduce the failure of ", Code(text.name)], body)


def _recipes(report: Report) -> Iterator[Block]:
    """Those of the stacks at a boundary and of those that fail; with neither, of any."""
    by_id = {stack.id: stack for stack in report.tested.values()}
    by_id |= {e.cell.stack.id: report.tested[e.image] for _, e in report.entries if e.image}
    results = [answer.document for answer in report.searches]
    changes = [change for found in results for change in found.get("changes", ())]
    ids = [change[side]["id"] for change in changes for side in ("after", "before")]
    ids += [found["stack"]["id"] for found in results if "stack" in found]
    ids += [entry.cell.stack.id for _, entry in report.entries if entry.cell.failures]
    ids = ids or [entry.cell.stack.id for _, entry in report.entries]
    stacks = [
        by_id[name] for name in dict.fromkeys(ids) if name in by_id and by_id[name].dockerfile
    ]
    yield from map(_recipe, stacks[:_MOST_RECIPES])
    if more := [stack.id for stack in stacks[_MOST_RECIPES:]]:
        yield Paragraph(f"The Dockerfiles of {abridged(more)} differ only in their packages.")


def _recipe(stack: TestedStack) -> Section:
    assert stack.lock
    assert stack.dockerfile
    pins = (f"{p.name}=={p.version}" for layer in stack.lock.layers for p in layer.pip)
    how = [Code("cudamatrix render"), " writes it, and the two files that it copies. They install:"]
    body: list[Block] = [
        Listing(stack.dockerfile, "dockerfile"),
        Paragraph(how),
        Listing("\n".join(pins), "text"),
    ]
    return Section(f"Dockerfile of {stack.lock.stack}", body, is_folded=True)
