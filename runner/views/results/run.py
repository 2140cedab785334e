"""What a run found: its table, each failure, what did not run, and the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from runner.investigations.cells import Cell, Run
from runner.model.trial import TrialSummary
from runner.model.units import count, format_duration
from runner.views.document import (
    GAP,
    Block,
    Code,
    Command,
    Document,
    ErrorLine,
    Paragraph,
    Section,
    Styled,
    Text,
)
from runner.views.next_commands import RunCommands
from runner.views.results.run_conclusions import machine_faults, run_conclusions
from runner.views.results.run_predictions import (
    beside_results,
    for_other_cards,
)
from runner.views.results.run_table import cell_name, run_table
from runner.views.results.tests import sections_of_tests
from runner.views.wording import (
    device_heading,
    device_warnings,
    problem_sections,
)


def run_document(runs: Sequence[Run], commands: RunCommands) -> Document:
    """There is a table for each device, and one answer."""
    is_alone = len(runs) == 1 and not runs[0].partition
    for run in runs:
        yield from for_other_cards(run, commands.check())
        yield from run_details(run, commands, names_place=not is_alone)
    whole = runs[0] if is_alone else _pooled(runs)
    yield from run_conclusions(whole, commands)
    yield from machine_faults(runs, lambda run: run.place, commands)
    if caveats := list(_caveats(whole)):
        yield from (GAP, *caveats)


def _pooled(runs: Sequence[Run]) -> Run:
    """Returns one run, in which each stack's label says where it ran."""

    def placed(cell: Cell, run: Run) -> Cell:
        request = cell.stack.request.model_copy(
            update={"name": f"{cell.stack.label} on {run.place}"}
        )
        return replace(cell, stack=cell.stack.model_copy(update={"request": request}))

    return replace(
        runs[0],
        cells=[placed(cell, run) for run in runs for cell in run.cells],
        probes={key + run.place: placed(p, run) for run in runs for key, p in run.probes.items()},
    )


def run_details(run: Run, commands: RunCommands, names_place: bool = False) -> Iterator[Block]:
    if run.is_placed:
        if run.gpu or names_place:  # the last line says that it ran on the CPU
            yield from device_heading(run.gpu, run.place if names_place else None)
        yield from run_table(run)
        yield from sections_of_tests(run.cells)
    elif any(problems_of(run)):
        yield Section(Styled(f"Not run on {run.place}", "strong warning"))
    for probe in run.stalled:
        trial, subject = probe.results[0], ["The probe of ", Code(probe.stack.label)]
        yield failure_section(subject, trial, "stopped", Command("log", commands.log(trial.id)))
    for cell in run.cells:
        for trial, times in cell.distinct_failures() + cell.distinct_failures("unrelated"):
            replay = Command("replay", commands.replay(run, cell, trial.seed))
            log = Command("log", commands.log(trial.id))
            follow = (replay, log) if trial.outcome == "fail" else (log,)
            yield cell_failure(cell, trial, times, *follow)
    yield from problem_sections(problems_of(run))
    yield from beside_results(run)


def cell_failure(cell: Cell, trial: TrialSummary, times: int, *more: Block) -> Section:
    """`trial` is the first of `times` that failed alike."""
    if trial.outcome == "unrelated":
        subject = [cell_name(cell), f", not the `{cell.workload.criterion}`"]
        return failure_section(subject, trial, f"{times} not counted, the first", *more)
    how_often = f"{times} of {count(cell.trials, 'trial')}, the first"
    return failure_section(cell_name(cell), trial, how_often, *more)


def failure_section(subject: Text, trial: TrialSummary, how_often: str, *more: Block) -> Section:
    assert trial.failure
    when = f"{how_often} after {format_duration(trial.duration)}"
    xids = "".join(f", Xid {xid}" for xid in trial.xids)
    heading: Text = [Styled(subject, "strong"), f": {trial.failure.summary} ({when}{xids})"]
    return Section(heading, [ErrorLine(trial.failure.line), Paragraph(trial.failure.advice), *more])


def problems_of(run: Run) -> Iterator[tuple[str, str, str]]:
    something_ran = run.interrupted or run.has_results
    for cell in run.cells:
        name = f"{cell.stack.label}: {cell.workload.name}"
        # That a built-in workload has no MXNet version needs no words, while something else ran.
        is_routine = cell.stopped_as == "skipped" and not cell.results and something_ran
        is_routine |= cell.code == "as-predicted"
        if cell.reason and not is_routine and cell.stack not in run.left_out:
            row = (other for other in run.cells if other.stack.id == cell.stack.id)
            whole_stack = all(o.reason == cell.reason or o.status == "skipped" for o in row)
            yield cell.stack.label if whole_stack else name, cell.stopped_as, cell.reason
        for warning in cell.warnings:
            yield name, "warning", warning
        if xids := sorted({xid for trial in cell.with_outcome("pass") for xid in trial.xids}):
            numbers = ", ".join(map(str, xids))
            yield name, "warning", f"The driver reported Xid {numbers} during a trial that passed."


def _caveats(run: Run) -> Iterator[Block]:
    if run.interrupted:
        yield Paragraph("Interrupted: only the trials that had ended are counted.", "warning")
    if run.left_out:
        yield Paragraph(
            f"With no GPU, {count(len(run.left_out), 'stack')} were rendered but not run. "
            "`make matrix ALL=1` runs the rest."
        )
    if any(cell.trials for cell in run.cells):
        yield from device_warnings(run.gpu)
