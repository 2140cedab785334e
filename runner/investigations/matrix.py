"""Filling one stack's cells with trials, on one device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

from runner.building.queue import BuiltStack
from runner.context import Context
from runner.execution.worker import Worker, probe_for
from runner.investigations.cells import FAILED_AS_PREDICTED, Cell, Run
from runner.model.errors import BadInput
from runner.model.events import Progress
from runner.model.trial import TrialResult, TrialSummary
from runner.model.units import format_duration
from runner.store.results import StoreProblem
from runner.workloads.bundle import WorkloadBundle, is_written_for

_STALLED = "Its probe stalled."


def skip_if_foreign(cell: Cell, framework: str | None) -> None:
    if not is_written_for(cell.workload, framework):
        cell.is_foreign = True
        cell.stop(
            "skipped", f"Not written for {framework or 'a stack with neither torch nor MXNet'}."
        )


def tally(cells: Sequence[Cell], run: Run) -> str:
    trials, failures = sum(cell.trials for cell in cells), sum(cell.failures for cell in cells)
    if not trials:
        return "stalled" if cells[0].is_stalled else cells[0].status
    return f"{failures} of {trials} trials failed on the {run.device.upper()}"


@dataclass(frozen=True)
class Filler:
    run: Run
    bundles: Mapping[str, WorkloadBundle]
    seed: int
    probe: float | None
    context: Context
    recall: Callable[[str], Iterator[TrialResult]] = lambda reuse_key: iter(())
    """The trials that this run had before it was interrupted, in order."""
    on_begun: Callable[[Cell], None] = lambda cell: None

    def fill(self, built: BuiltStack, bench: Worker) -> None:
        cells = self.run.pending(built.stack)
        with closing(bench):
            for cell in cells:
                cell.engine = built.engine.name
                self._fill_guarded(cell, bench)
                cell.warnings += bench.set_aside
                bench.set_aside.clear()
        measured = next((cell.measured for cell in cells if cell.measured), None)
        for cell in self.run.cells:
            if cell.stack.id == built.stack.id and cell.status == "skipped":
                cell.measured = measured

    def _fill_guarded(self, cell: Cell, bench: Worker) -> None:
        try:
            self._fill(cell, bench)
        except (StoreProblem, BadInput):
            raise
        except Exception as error:
            cell.stop_for(self.context.as_problem(error))

    def _fill(self, cell: Cell, bench: Worker) -> None:
        Progress(self.context.emit, cell.stack.id).begin(f"Running {cell.workload.name}")
        cell.measured = bench.measure(cell.workload).facts
        skip_if_foreign(cell, cell.measured.framework)
        probe = None if cell.reason else self._probe(cell, bench)
        if probe and probe.timed_out:
            cell.is_stalled = True
            cell.stop("skipped", _STALLED)
        is_doomed = probe is not None and probe.status == "fail"
        self._run_trials(cell, self.bundles[cell.workload.name], bench, is_doomed)

    def _probe(self, cell: Cell, bench: Worker) -> Cell | None:
        stack, predicted = cell.stack, bench.forecast(cell.workload)
        if predicted is None:
            return None
        self.run.forecasts[stack.id] = predicted
        is_suspect = predicted.prediction.verdict == "fails" or predicted.prediction.compiles_ptx
        if is_suspect and self.probe and stack.id not in self.run.probes:
            workload = probe_for(cell.workload, self.probe)
            self.run.probes[stack.id] = probe = Cell(stack, workload)
            self._run_trials(probe, WorkloadBundle(workload), bench)
        return self.run.probes.get(stack.id)

    def _run_trials(
        self, cell: Cell, bundle: WorkloadBundle, bench: Worker, is_doomed: bool = False
    ) -> None:
        workload, progress = cell.workload, Progress(self.context.emit, cell.stack.id)
        progress.activity = f"Running {workload.name}"
        earlier = self.recall(bench.reuse_key(bundle)) if cell.reason is None else ()
        recalled = (trial for trial in earlier if trial.workload == workload.name)
        while cell.reason is None and (done := len(cell.results)) < workload.trials:
            result = next(recalled, None) or self._new_trial(cell, bundle, bench, progress)
            cell.results.append(TrialSummary.of(result))
            cell.measured, cell.reuse_key = result.stack, result.reuse_key
            cell.is_cut_short = result.disturbance is not None
            if result.failure and result.outcome == "skipped":
                cell.stop("skipped", f"It is {result.failure.summary}.")
            elif result.failure and result.outcome == "error":
                cell.stop("error", f"{result.failure.line.rstrip('.')}. {result.failure.advice}")
            elif is_doomed and not done and workload.trials > 1 and self._is_as_predicted(cell):
                cell.stop("skipped", FAILED_AS_PREDICTED)
        if cell.reason is None and not cell.trials:
            cell.stop("error", "Every trial failed, but none with the error that `match` names.")

    def _new_trial(
        self, cell: Cell, bundle: WorkloadBundle, bench: Worker, progress: Progress
    ) -> TrialResult:
        workload, done = cell.workload, len(cell.results)
        if not done and cell is not self.run.probes.get(cell.stack.id):
            self.on_begun(replace(cell, reuse_key=bench.reuse_key(bundle)))
        bench.set_up(bundle)
        which = f"trial {done + 1} of {workload.trials}"
        report = partial(_report_trial, progress, which, workload.survive, monotonic())
        report("")
        return bench.run_trial(bundle, self.seed + done, report)

    def _is_as_predicted(self, cell: Cell) -> bool:
        prediction, failure = self.run.forecasts[cell.stack.id].prediction, cell.results[0].failure
        return bool(cell.failures and failure and failure.cause == prediction.cause)


def _report_trial(
    progress: Progress, trial: str, survive: float | None, started: float, last_line: str
) -> None:
    if survive:
        trial += f", {format_duration(monotonic() - started)} of {format_duration(survive)}"
    progress.detail(f"{trial}: {last_line}" if last_line else trial)
