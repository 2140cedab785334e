"""Render, build, and run every workload in every stack."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from runner.building.queue import BuildQueue, BuiltStack
from runner.building.render import Renderer
from runner.building.threads import side_by_side
from runner.commands.stored_results import Replay, keep_begun
from runner.context import Context
from runner.diagnosis.stack_prediction import forecast
from runner.engines.choice import EngineChoice, choose_engines
from runner.execution.run_state import RunState, take_up, variables_for
from runner.execution.worker import PROBE_SECONDS, Worker
from runner.investigations.cells import Cell, Run
from runner.investigations.matrix import Filler, skip_if_foreign, tally
from runner.model.events import Event, Stop
from runner.model.gpu import Card, Gpu
from runner.model.stack import Stack
from runner.model.trial import TrialResult
from runner.model.versions import is_within
from runner.model.workload import Workload
from runner.store.results import open_store
from runner.workloads.bundle import WorkloadBundle

_LEFT_OUT = "Left out, since there is no GPU."


@dataclass(frozen=True)
class RunRequest:
    stacks: Sequence[Stack]
    workloads: Sequence[Workload]
    gpus: Sequence[Gpu]
    """Each runs every cell. With none, the CPU does."""
    engine: EngineChoice = "auto"
    seed: int | None = None
    """Of each cell's first trial. Every stack gets the same seeds."""
    is_fresh: bool = False
    """Even if the same request was left unfinished."""
    replay: Replay | None = None
    """With it, a report can show the run before it has ended."""
    relock: bool = False
    cpu_sample: Sequence[str] = ()
    """The releases to run, of PyPI's torch builds, when there is no GPU."""
    probe: float | None = PROBE_SECONDS
    """The deadline of the probe. With None, a stack that is predicted to fail runs like any."""
    other_cards: Sequence[Card] = ()
    """To predict for, when there is no GPU."""


def run_matrix(request: RunRequest, context: Context) -> list[Run]:
    """One for each GPU."""
    with open_run(request, context) as runner:
        for run in runner.runs:
            _lay_out(run, request)
        rendered = runner.builds.render(request.stacks)
        wanted = [stack for stack in request.stacks if runner.runs[0].pending(stack)]
        wanted = runner.builds.plan(wanted, rendered, may_evict=True)
        runner.builds.expect(wanted)
        for stack in wanted:
            if any(run.pending(stack) for run in runner.runs):
                runner.run_stack(stack)
            for run in runner.runs:
                run.stop_what_lacks_everywhere()
    return runner.runs


@contextmanager
def open_run(request: RunRequest, context: Context) -> Iterator["StackRunner"]:
    """Ctrl-C ends the block, and leaves the runs with what they have."""
    bundles = {workload.name: WorkloadBundle(workload) for workload in request.workloads}
    gpus: Sequence[Gpu | None] = request.gpus or [None]
    with open_store(context.project) as store:
        engines = choose_engines(
            request.engine, request.stacks, gpus[0], context.settings, context.sources, context.emit
        )
        main = engines.main
        plan = [
            [main.name, main.host, [gpu.uuid for gpu in request.gpus]],
            [stack.id for stack in request.stacks],
            variables_for(request.stacks, engines),
            [[name, each.digest, each.workload.trials] for name, each in bundles.items()],
        ]
        sitting = take_up(plan, request.seed, request.is_fresh, store, context.emit)
        runs = [Run(sitting.run_id, main.name, gpu, [], main.host) for gpu in gpus]
        for run in runs:
            run.workload_digests = {name: bundle.digest for name, bundle in bundles.items()}
        with closing(
            BuildQueue(context, engines, Renderer(context, relock=request.relock))
        ) as builds:
            try:
                yield StackRunner(runs, request, bundles, builds, sitting, context)
                # Only once for the machine's faults, or one that lasts would keep it open for good.
                if sitting.is_resumed or not any(c.is_cut_short for r in runs for c in r.cells):
                    sitting.finish()
            except KeyboardInterrupt:
                for run in runs:
                    run.interrupt()


def _lay_out(run: Run, request: RunRequest) -> None:
    for stack in request.stacks:
        add_cells(run, stack, request.workloads)
    if run.gpu:
        return
    run.forecasts_elsewhere = [forecast(s, c) for c in request.other_cards for s in request.stacks]
    if request.cpu_sample:
        sample = [s for s in request.stacks if _is_sampled(s, request.cpu_sample)]
        run.left_out = [s for s in request.stacks if s not in (sample or request.stacks[:2])]
    left_out = {stack.id for stack in run.left_out}
    for cell in run.cells:
        if cell.stack.id in left_out:
            cell.stop("skipped", _LEFT_OUT)


def add_cells(run: Run, stack: Stack, workloads: Sequence[Workload]) -> list[Cell]:
    cells = [Cell(stack, workload) for workload in workloads]
    run.cells += cells
    if run.gpu:
        run.forecasts[stack.id] = forecast(stack, run.gpu.card)
    for cell in cells if stack.framework else ():
        skip_if_foreign(cell, stack.framework)
    return cells


def _is_sampled(stack: Stack, releases: Sequence[str]) -> bool:
    is_default_build = stack.framework == "torch" and stack.source == "pypi"
    return is_default_build and any(is_within(stack.version or "", release) for release in releases)


@dataclass(frozen=True)
class StackRunner:
    runs: list[Run]
    request: RunRequest
    bundles: dict[str, WorkloadBundle]
    builds: BuildQueue
    sitting: RunState
    context: Context

    @property
    def run(self) -> Run:
        """Where there is only one."""
        (run,) = self.runs
        return run

    def take(self, stack: Stack) -> list[Cell]:
        """Add a stack to the run, and run it."""
        cells = add_cells(self.run, stack, self.request.workloads)
        if self.run.pending(stack):
            self.run_stack(stack)
        return cells

    def aside(self, gpu: Gpu | None, workloads: Sequence[Workload]) -> "StackRunner":
        """For a question whose trials do not belong in this run's table."""
        return replace(
            self,
            runs=[Run(self.run.id, self.run.engine, gpu, [], self.run.host)],
            request=replace(self.request, workloads=workloads, probe=None, replay=None),
            bundles={w.name: WorkloadBundle(w) for w in workloads if w.builtin} | self.bundles,
        )

    def run_stack(self, stack: Stack) -> None:
        pending = [run.pending(stack) for run in self.runs]
        try:
            built = self.builds.get(stack)
        except Exception as error:
            for cell in (cell for cells in pending for cell in cells):
                cell.stop_for(self.context.as_problem(error))
        else:
            side_by_side([partial(self._run_on, run, built) for run in self.runs])
            self.builds.release(built)
        for run, cells in zip(self.runs, pending, strict=True):
            self.context.emit(Event("done", tally(cells, run), stack.id + self._suffix(run)))

    def _run_on(self, run: Run, built: BuiltStack, stop: Stop) -> None:
        def emit(event: Event) -> None:
            stop.check()
            self.context.emit(replace(event, subject=event.subject + self._suffix(run)))

        def recall(reuse_key: str) -> Iterator[TrialResult]:
            return store.of_cell(reuse_key, run.id) if self.sitting.is_resumed else iter(())

        def on_begun(cell: Cell) -> None:
            if self.request.replay:
                keep_begun(run, cell, self.request.replay, store.add)

        context, store = replace(self.context, emit=emit), self.sitting.store
        filler = Filler(
            run, self.bundles, self.sitting.seed, self.request.probe, context, recall, on_begun
        )
        filler.fill(built, Worker(built, run.gpu, store, run.id, context, self.builds.prefetcher))

    def _suffix(self, run: Run) -> str:
        return f" on GPU {run.gpu.index}" if run.gpu and len(self.runs) > 1 else ""
