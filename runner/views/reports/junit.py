"""JUnit XML: a suite for each host and stack, and a case for each workload and each test.

A case is red where --strict would be: for an unexpected result.
A known failure is skipped, as pytest's is.
"""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from runner.commands.report import Entry, Report
from runner.investigations.cells import Cell, Run
from runner.investigations.expectations import how_unexpected
from runner.model.errors import BadInput
from runner.views.console import printable_in_file
from runner.views.reports.hosts import place_of
from runner.views.results.run_table import cell_words
from runner.views.results.tests import tests_in
from runner.views.wording import describe

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    if not report.hosts:
        raise BadInput("JUnit holds the cells of a `run`, and none is stored. Write .html or .md.")
    root = Element("testsuites", name="cudamatrix")
    for host in report.hosts:
        run, suites = host.run, dict[str, Element]()
        for (stack_id, _), entry in host.entries.items():
            if stack_id not in suites:
                name = f"{entry.cell.stack.label} on {place_of(report, host)}"
                stamp = f"{report.finished:%Y-%m-%dT%H:%M:%S}"
                suites[stack_id] = _add(
                    root, "testsuite", name=name, hostname=host.name, timestamp=stamp
                )
            _add_case(suites[stack_id], entry, run, place_of(report, host))
            _add_tests(suites[stack_id], entry.cell, run)
    for element in (root, *root):
        for count, tag in _COUNTS.items():
            element.set(count, str(len(element.findall(f".//{tag}"))))
        seconds = sum(float(case.attrib["time"]) for case in element.iter("testcase"))
        element.set("time", f"{seconds:.3f}")
    if report.outdated:
        root.insert(0, ElementTree.Comment(f" Outdated cells left out: {report.outdated} "))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str) -> Element:
    element = SubElement(
        parent, tag, {key: printable_in_file(value) for key, value in attributes.items()}
    )
    element.text = printable_in_file(text) if text else None
    return element


def _add_tests(suite: Element, cell: Cell, run: Run) -> None:
    is_known = not how_unexpected(cell, run)
    for test, tally in tests_in(cell).items():
        group = f"{run.device}.{cell.stack.label}.{cell.workload.name}"
        case = _add(suite, "testcase", name=test, classname=group, time=f"{tally.seconds:.3f}")
        if tally.failures and not is_known:
            where = f"{tally.failures} of {tally.failures + tally.passes}, at {tally.place or test}"
            _add(case, "failure", where, type=tally.status, message=tally.error or "")
        elif tally.status != "pass":
            said = f"Expected: {tally.error}" if tally.failures else tally.status
            _add(case, "skipped", message=said)


def _add_case(suite: Element, entry: Entry, run: Run, where: str) -> None:
    cell, surprise = entry.cell, how_unexpected(entry.cell, run)
    seconds = f"{sum(trial.duration for trial in cell.results):.3f}"
    group = f"{run.device}.{cell.stack.label}"
    case = _add(suite, "testcase", name=cell.workload.name, classname=group, time=seconds)
    said = ": ".join(filter(None, [*cell_words(cell, run), cell.reason]))
    failure = next((e.trial.failure for e in entry.examples if e.trial.failure), None)
    logs = "\n".join(f"{e.replay}\n{e.log}" for e in entry.examples if e.trial.failure)
    if surprise and cell.status in ("unavailable", "error"):
        _add(case, "error", logs, type=cell.status, message=said)
    elif surprise:
        message = f"{said}. {failure.line}" if failure else f"{said}. It {surprise}."
        _add(case, "failure", logs, type=failure.cause if failure else "news", message=message)
    elif cell.status != "pass":
        _add(
            case, "skipped", logs, message=said if cell.status == "skipped" else f"Expected: {said}"
        )
    measured = describe(cell.measured) if cell.measured else "not measured"
    _add(case, "system-out", f"{said}\n{measured}\nOn {where}.")
