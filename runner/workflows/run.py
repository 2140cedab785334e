"""Render, build, and run every workload in every stack."""

import secrets
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from runner.engines.choice import EngineChoice, choose_engines
from runner.model.errors import BadInput
from runner.model.events import Event, Progress
from runner.model.gpu import Card, Gpu
from runner.model.stack import Stack
from runner.model.trial import TrialSummary
from runner.model.units import format_duration
from runner.model.versions import is_within
from runner.model.workload import Workload
from runner.store.results import ResultStore, StoreProblem, open_store
from runner.workflows.cells import FAILED_AS_PREDICTED, Cell, Run
from runner.workflows.check import forecast
from runner.workflows.context import Context
from runner.workflows.payload import Payload, is_written_for
from runner.workflows.render import Renderer
from runner.workflows.supply import Supply
from runner.workflows.trials import PROBE_SECONDS, Bench, probe_for

_LEFT_OUT = "Left out, since there is no GPU."
_STALLED = "Its probe stalled."


@dataclass(frozen=True)
class RunRequest:
    stacks: Sequence[Stack]
    workloads: Sequence[Workload]
    gpu: Gpu | None
    engine: EngineChoice = "auto"
    seed: int = field(default_factory=lambda: secrets.randbelow(10**9))
    """Of each cell's first trial. Every stack gets the same seeds."""
    relock: bool = False
    cpu_sample: Sequence[str] = ()
    """The releases to run, of PyPI's torch builds, when there is no GPU."""
    probe: float | None = PROBE_SECONDS
    """The deadline of the probe. With None, a stack that is predicted to fail runs like any."""
    other_cards: Sequence[Card] = ()
    """To predict for, when there is no GPU."""


def run_matrix(request: RunRequest, context: Context) -> Run:
    with open_run(request, context) as runner:
        run = runner.run
        _lay_out(run, request)
        rendered = runner.supply.render(request.stacks)
        wanted = [stack for stack in request.stacks if _pending(run, stack)]
        for stack in runner.supply.plan(wanted, rendered, may_evict=True):
            runner.run_stack(stack)
    return run


@contextmanager
def open_run(request: RunRequest, context: Context) -> Iterator["StackRunner"]:
    """Ctrl-C ends the block, and leaves the run with what it has."""
    payloads = {workload.name: Payload(workload) for workload in request.workloads}
    with open_store(context.project) as store:
        engines = choose_engines(
            request.engine,
            request.stacks,
            request.gpu,
            context.settings,
            context.sources,
            context.emit,
        )
        run = Run(str(uuid.uuid4()), engines.main.name, request.gpu, [])
        run.workload_digests = {name: payload.digest for name, payload in payloads.items()}
        supply = Supply(context, engines, Renderer(context, relock=request.relock))
        try:
            yield StackRunner(run, request, payloads, supply, store, context)
        except KeyboardInterrupt:
            run.interrupted = True
            for cell in run.cells:
                if cell.reason is None and len(cell.results) < cell.workload.trials:
                    cell.stop("skipped", "Interrupted.")


def _lay_out(run: Run, request: RunRequest) -> None:
    for stack in request.stacks:
        _add_cells(run, stack, request.workloads)
    if request.gpu:
        return
    run.forecasts_elsewhere = [forecast(s, c) for c in request.other_cards for s in request.stacks]
    if request.cpu_sample:
        sample = [s for s in request.stacks if _is_sampled(s, request.cpu_sample)]
        run.left_out = [s for s in request.stacks if s not in (sample or request.stacks[:2])]
    left_out = {stack.id for stack in run.left_out}
    for cell in run.cells:
        if cell.stack.id in left_out:
            cell.stop("skipped", _LEFT_OUT)


def _add_cells(run: Run, stack: Stack, workloads: Sequence[Workload]) -> list[Cell]:
    cells = [Cell(stack, workload) for workload in workloads]
    run.cells += cells
    if run.gpu:
        run.forecasts[stack.id] = forecast(stack, run.gpu.card)
    for cell in cells if stack.framework else ():
        _skip_if_foreign(cell, stack.framework)
    return cells


def _is_sampled(stack: Stack, releases: Sequence[str]) -> bool:
    is_default_build = stack.framework == "torch" and stack.source == "pypi"
    return is_default_build and any(is_within(stack.version or "", release) for release in releases)


def _skip_if_foreign(cell: Cell, framework: str | None) -> None:
    if not is_written_for(cell.workload, framework):
        cell.is_foreign = True
        cell.stop(
            "skipped", f"Not written for {framework or 'a stack with neither torch nor MXNet'}."
        )


def _pending(run: Run, stack: Stack) -> list[Cell]:
    return [cell for cell in run.cells if cell.stack is stack and cell.reason is None]


@dataclass(frozen=True)
class StackRunner:
    run: Run
    request: RunRequest
    payloads: dict[str, Payload]
    supply: Supply
    store: ResultStore
    context: Context

    def take(self, stack: Stack) -> list[Cell]:
        """Add a stack to the run, and run it."""
        cells = _add_cells(self.run, stack, self.request.workloads)
        if _pending(self.run, stack):
            self.run_stack(stack)
        return cells

    def aside(self, gpu: Gpu | None, workloads: Sequence[Workload]) -> "StackRunner":
        """For a question whose trials do not belong in this run's table."""
        return replace(
            self,
            run=Run(self.run.id, self.run.engine, gpu, []),
            request=replace(self.request, workloads=workloads, gpu=gpu, probe=None),
            payloads={w.name: Payload(w) for w in workloads if w.builtin} | self.payloads,
        )

    def run_stack(self, stack: Stack) -> None:
        cells = _pending(self.run, stack)
        try:
            ready = self.supply.get(stack)
        except Exception as error:
            for cell in cells:
                cell.stop_for(self.context.as_problem(error))
        else:
            with closing(
                Bench(ready, self.run.gpu, self.store, self.run.id, self.context)
            ) as bench:
                for cell in cells:
                    cell.engine = ready.engine.name
                    self._fill_guarded(cell, bench)
            self.supply.release(ready)
            measured = next((cell.measured for cell in cells if cell.measured), None)
            for cell in self.run.cells:
                if cell.stack is stack and cell.status == "skipped":
                    cell.measured = measured
        self.context.emit(Event("done", _tally(cells, self.run), stack.id))

    def _fill_guarded(self, cell: Cell, bench: Bench) -> None:
        try:
            self._fill(cell, bench)
        except (StoreProblem, BadInput):
            raise
        except Exception as error:
            cell.stop_for(self.context.as_problem(error))

    def _fill(self, cell: Cell, bench: Bench) -> None:
        Progress(self.context.emit, cell.stack.id).begin(f"Running {cell.workload.name}")
        cell.measured = bench.measure(cell.workload).facts
        _skip_if_foreign(cell, cell.measured.framework)
        probe = None if cell.reason else self._probe(cell, bench)
        if probe and probe.timed_out:
            cell.is_stalled = True
            cell.stop("skipped", _STALLED)
        is_doomed = probe is not None and probe.status == "fail"
        self._run_trials(cell, self.payloads[cell.workload.name], bench, is_doomed)

    def _probe(self, cell: Cell, bench: Bench) -> Cell | None:
        stack, predicted = cell.stack, bench.forecast(cell.workload)
        if predicted is None:
            return None
        self.run.forecasts[stack.id] = predicted
        is_suspect = predicted.prediction.verdict == "fails" or predicted.prediction.compiles_ptx
        if is_suspect and self.request.probe and stack.id not in self.run.probes:
            workload = probe_for(cell.workload, self.request.probe)
            self.run.probes[stack.id] = probe = Cell(stack, workload)
            self._run_trials(probe, Payload(workload), bench)
        return self.run.probes.get(stack.id)

    def _run_trials(
        self, cell: Cell, payload: Payload, bench: Bench, is_doomed: bool = False
    ) -> None:
        workload, progress = cell.workload, Progress(self.context.emit, cell.stack.id)
        progress.activity = f"Running {workload.name}"
        while cell.reason is None and (done := len(cell.results)) < workload.trials:
            bench.set_up(payload)
            which = f"trial {done + 1} of {workload.trials}"
            report = partial(_report_trial, progress, which, workload.survive, monotonic())
            report("")
            result = bench.run_trial(payload, self.request.seed + done, report)
            cell.results.append(TrialSummary.of(result))
            cell.measured, cell.reuse_key = result.stack, result.reuse_key
            if result.failure and result.outcome == "skipped":
                cell.stop("skipped", f"It is {result.failure.summary}.")
            elif result.failure and result.outcome == "error":
                cell.stop("error", f"{result.failure.line.rstrip('.')}. {result.failure.advice}")
            elif is_doomed and not done and workload.trials > 1 and self._is_as_predicted(cell):
                cell.stop("skipped", FAILED_AS_PREDICTED)
        if cell.reason is None and not cell.trials:
            cell.stop("error", "Every trial failed, but none with the error that `match` names.")

    def _is_as_predicted(self, cell: Cell) -> bool:
        prediction, failure = self.run.forecasts[cell.stack.id].prediction, cell.results[0].failure
        return bool(cell.failures and failure and failure.cause == prediction.cause)


def _report_trial(
    progress: Progress, trial: str, survive: float | None, started: float, last_line: str
) -> None:
    if survive:
        trial += f", {format_duration(monotonic() - started)} of {format_duration(survive)}"
    progress.detail(f"{trial}: {last_line}" if last_line else trial)


def _tally(cells: Sequence[Cell], run: Run) -> str:
    trials, failures = sum(cell.trials for cell in cells), sum(cell.failures for cell in cells)
    if not trials:
        return "stalled" if cells[0].reason == _STALLED else cells[0].status
    return f"{failures} of {trials} trials failed on the {run.device.upper()}"
