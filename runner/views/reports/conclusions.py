"""What a report's cells come to.

They may be hundreds, from many runs. So this names each fault once, where a run's own answer
lists every stack of every workload.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from runner.commands.report import Report
from runner.diagnosis.faults import commonest, name_faults, rank
from runner.investigations.cells import Cell, Run
from runner.investigations.comparing import differing_workloads
from runner.investigations.expectations import news
from runner.model.failure import Failure
from runner.model.units import count
from runner.views.document import Block, Code, Conclusion, ErrorLine, Paragraph
from runner.views.reports.hosts import place_of
from runner.views.results.run import (
    MAY_BE_LUCK,
    evidence,
    machine_faults,
    may_be_luck,
    no_verdict,
    stalled,
    what_passes_show,
)
from runner.views.wording import listed

_MOST_STACKS, _MOST_WORKLOADS, _MOST_FAULTS = 3, 6, 5
_Fault = Sequence[tuple[Cell, Failure]]


def conclusions_of_cells(report: Report) -> Iterator[Conclusion]:
    runs = [host.run for host in report.hosts]
    places = {id(host.run): place_of(report, host) for host in report.hosts}
    for name in differing_workloads(runs):
        text = "Its files, data or settings differ, so the hosts' results need not be comparable."
        heading = [Code(name), " is not the same on every host"]
        yield Conclusion("warning", heading, [Paragraph(text)])
    yield from machine_faults(runs, lambda run: places[id(run)])
    for run in runs:
        where = Paragraph(f"On {places[id(run)]}.")
        yield from (replace(each, body=[*each.body, where]) for each in _of_run(run))
    if report.outdated:
        why = Paragraph("The workload or the stack has changed since.")
        yield Conclusion("neutral", f"{count(report.outdated, 'earlier cell')} left out", [why])


def _of_run(run: Run) -> Iterator[Conclusion]:
    faults = _faults(run)
    for fault in faults[:_MOST_FAULTS]:
        yield _of_fault(fault, run)
    if others := faults[_MOST_FAULTS:]:
        stacks = _failing(_labels(cell for fault in others for cell, _ in fault))
        yield Conclusion("bad", count(len(others), "more fault"), [stacks])
    if hung := _labels(cell for cell in run.cells if cell.is_stalled):
        yield stalled(hung)
    failing = {cell.workload.name for cell in run.cells if cell.failures}
    passed = [c for c in run.cells if c.workload.name not in failing and run.is_evidence(c)]
    if passed:
        names = listed(list(dict.fromkeys(cell.workload.name for cell in passed)), _MOST_WORKLOADS)
        body = what_passes_show(f"{count(len(_labels(passed)), 'stack')} passed,", passed, run)
        yield Conclusion("neutral", ["Not reproduced: ", names], list(body))
    if untested := _labels(cell for cell in run.cells if cell.status in ("unavailable", "error")):
        text = [listed(untested, _MOST_STACKS), ". That is no failure of a stack."]
        heading = f"{count(len(untested), 'stack')} could not be tested in full"
        yield Conclusion("neutral", heading, [Paragraph(text)])
    elif not (failing or passed or hung):
        yield no_verdict(run)


def _faults(run: Run) -> list[_Fault]:
    """The unexpected come first, then those of the GPU, and then the most widespread."""
    found = [
        (cell, trial.failure)
        for cell in run.cells
        for trial, _ in cell.distinct_failures()
        if trial.failure
    ]
    faults: dict[str | None, list[tuple[Cell, Failure]]] = {}
    for pair, (name,) in zip(found, name_faults([[f] for _, f in found]), strict=True):
        faults.setdefault(name, []).append(pair)

    def importance(fault: _Fault) -> tuple[bool, int, int]:
        return not any(news(cell, run) for cell, _ in fault), rank(fault[0][1]), -len(fault)

    return sorted(faults.values(), key=importance)


def _of_fault(fault: _Fault, run: Run) -> Conclusion:
    names = list(dict.fromkeys(cell.workload.name for cell, _ in fault))
    rows: dict[str, list[Cell]] = {}
    for cell in run.cells:
        if cell.workload.name in names and cell.status != "skipped":
            rows.setdefault(cell.stack.id, []).append(cell)
    tried = [row for row in rows.values() if any(cell.trials for cell in row)]
    passed = [min(row, key=lambda c: c.trials) for row in tried if all(map(run.is_evidence, row))]
    stacks, failure = _labels(cell for cell, _ in fault), commonest([f for _, f in fault])
    body: list[Block] = [ErrorLine(failure.line), _failing(stacks)]
    if passed:
        best = max(reversed(passed), key=lambda cell: cell.trials)
        more = f" and {len(passed) - 1} more" if len(passed) > 1 else ""
        body.append(Paragraph(["Passing: ", Code(best.stack.label), f" ({evidence(best)}){more}."]))
        if sum(may_be_luck(cell, best.trials) for cell, _ in fault) >= len(fault) / 2:
            body.append(Paragraph(MAY_BE_LUCK))
    elif len(stacks) > 1:
        body.append(Paragraph("No stack passed, so suspect what they share."))
    verb = "fails" if len(names) == 1 else "fail"
    rest = f" {verb} on {len(stacks)} of {count(len(tried), 'stack')}: {failure.summary}"
    return Conclusion("bad", [listed(names, _MOST_WORKLOADS), rest], body)


def _labels(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.stack.label for cell in cells))


def _failing(stacks: Sequence[str]) -> Paragraph:
    return Paragraph(["Failing: ", listed(stacks, _MOST_STACKS), "."])
