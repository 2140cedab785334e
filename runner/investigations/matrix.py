"""Run each workload in a stack a set number of times. Every stack gets the same seeds."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from runner.diagnosis.stack_prediction import predict_for
from runner.execution.trials import TrialNotCounted, Trials, VariantInfo
from runner.execution.variant import Variant
from runner.investigations.cells import Cell, Run
from runner.model.errors import CudamatrixError
from runner.model.stack import Stack
from runner.model.trial import TrialResult, TrialSummary
from runner.workloads.bundle import WorkloadBundle, is_written_for

OnBegun = Callable[[Run, Cell], None]
"""Is told of each cell before its first trial."""


def new_run(trials: Trials, bundles: Sequence[WorkloadBundle]) -> Run:
    digests = {bundle.workload.name: bundle.digest for bundle in bundles}
    info = trials.run
    return Run(info.id, info.engine, info.gpu, [], info.host, workload_digests=digests)


def add_cells(run: Run, stack: Stack, bundles: Sequence[WorkloadBundle]) -> list[Cell]:
    cells = [Cell(stack, bundle.workload) for bundle in bundles]
    run.cells += cells
    if run.gpu:
        run.predictions[stack.id] = predict_for(stack, run.gpu.card)
    for cell in cells if stack.framework else ():
        _skip_if_foreign(cell, stack.framework)
    return cells


def fill_cells(
    run: Run,
    stack: Stack,
    bundles: Sequence[WorkloadBundle],
    trials: Trials,
    on_begun: OnBegun = lambda run, cell: None,
) -> None:
    """Gives each of the stack's pending cells its trials, or the reason why it has fewer."""
    cells, by_name = run.pending(stack), {bundle.workload.name: bundle for bundle in bundles}
    for cell in cells:
        variant = Variant(stack, by_name[cell.workload.name], on_cpu=run.gpu is None)
        info = trials.describe(variant)
        _note_info(run, cell, info)
        if info.key and cell.reason is None:
            on_begun(run, replace(cell, reuse_key=info.key))
        _run_trials(run, cell, variant, trials)
        cell.warnings += [
            f"Trial {trial.id[:8]} is not counted, and ran again. {trial.disturbance}"
            for trial in trials.repeated(variant)
        ]
    measured = next((cell.measured for cell in cells if cell.measured), None)
    for cell in run.cells:
        if cell.stack.id == stack.id and cell.status == "skipped":
            cell.measured = measured


def _note_info(run: Run, cell: Cell, info: VariantInfo) -> None:
    stack = cell.stack
    cell.engine, cell.measured, cell.packages = info.engine, info.facts, info.packages
    if info.facts:
        _skip_if_foreign(cell, info.facts.framework)
    if info.predicted:
        run.predictions[stack.id] = info.predicted
    if info.probe:
        workload = cell.workload.model_copy(update={"name": info.probe.workload, "trials": 1})
        run.probes[stack.id] = probe = Cell(stack, workload.model_copy(update={"survive": None}))
        _add_trial(probe, info.probe)
        if probe.timed_out:
            cell.stop("skipped", "Its probe stalled.", "stalled")


def _skip_if_foreign(cell: Cell, framework: str | None) -> None:
    if not is_written_for(cell.workload, framework):
        other = framework or "a stack with neither torch nor MXNet"
        cell.stop("skipped", f"Not written for {other}.", "foreign")


def _run_trials(run: Run, cell: Cell, variant: Variant, trials: Trials) -> None:
    wanted = cell.workload.trials
    while cell.reason is None and (done := len(cell.results)) < wanted:
        try:
            label = f"trial {done + 1} of {wanted}"
            _add_trial(cell, trials.get(variant, trials.run.first_seed + done, label))
        except TrialNotCounted as problem:
            _add_trial(cell, problem.trial)
        except CudamatrixError as problem:
            if not trials.problem(variant):
                raise
            cell.stop_for(problem)
        if not done and wanted > 1 and _has_failed_as_predicted(run, cell):
            reason = "It was predicted to fail, and did, so one trial is enough."
            cell.stop("skipped", reason, "as-predicted")
    if cell.reason is None and not cell.trials:
        cell.stop(
            "error",
            f"Every trial failed, but none with the error that `{cell.workload.criterion}` names.",
        )


def _add_trial(cell: Cell, trial: TrialResult) -> None:
    cell.results.append(TrialSummary.of(trial))
    cell.measured, cell.reuse_key = trial.stack, trial.reuse_key
    if trial.failure and trial.outcome == "skipped":
        cell.stop("skipped", f"It is {trial.failure.summary}.")
    elif trial.outcome == "error":
        cell.stop("error", str(TrialNotCounted(trial)), "host" if trial.disturbance else None)


def _has_failed_as_predicted(run: Run, cell: Cell) -> bool:
    probe = run.probes.get(cell.stack.id)
    if not (probe and probe.status == "fail" and cell.failures):
        return False
    failure = cell.results[0].failure
    return failure is not None and failure.cause == run.predictions[cell.stack.id].prediction.cause


def tally(cells: Sequence[Cell], run: Run) -> str:
    """For the line that is shown when a stack's cells are done."""
    trials, failures = sum(cell.trials for cell in cells), sum(cell.failures for cell in cells)
    if not trials:
        return "stalled" if cells[0].is_stalled else cells[0].status
    return f"{failures} of {trials} trials failed on the {run.device.upper()}"
