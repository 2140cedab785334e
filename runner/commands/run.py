"""`run`: build every stack, and run every workload in it on each GPU."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from runner.building.queue import BuiltStack
from runner.building.threads import side_by_side
from runner.commands.stored_results import Replay, keep_begun
from runner.context import Context
from runner.diagnosis.stack_prediction import predict_for
from runner.execution.runs import OpenRun, RunOptions, open_run
from runner.execution.scheduler import Scheduler
from runner.execution.trials import Trials
from runner.execution.variant import Variant
from runner.investigations.cells import Run
from runner.investigations.matrix import OnBegun, add_cells, fill_cells, new_run, tally
from runner.investigations.measuring.against import with_reference
from runner.investigations.oldest import OldestResult, find_oldest
from runner.model.errors import CudamatrixError
from runner.model.events import Event
from runner.model.gpu import Card
from runner.model.stack import Stack
from runner.model.versions import is_within
from runner.model.workload import Workload
from runner.workloads.bundle import WorkloadBundle, may_run_in


@dataclass(frozen=True)
class RunRequest:
    stacks: Sequence[Stack]
    workloads: Sequence[Workload]
    options: RunOptions = field(default_factory=RunOptions)
    replay: Replay | None = None
    """With it, a report can show the run before it has ended."""
    cpu_sample: Sequence[str] = ()
    """The releases to run, of PyPI's torch builds, when there is no GPU."""
    other_cards: Sequence[Card] = ()
    """To predict for, when there is no GPU."""


def run_matrix(request: RunRequest, context: Context) -> list[Run]:
    """Returns a run for each GPU. After Ctrl-C they hold the trials that had ended."""
    stacks, bundles = request.stacks, list(map(WorkloadBundle, request.workloads))
    with open_run("run", stacks, bundles, request.options, context) as opened:
        runs = [_lay_out(new_run(each, bundles), bundles, request) for each in opened.schedulers]
        fill = partial(fill_cells, bundles=bundles, on_begun=_keeping(request, opened))
        try:
            wanted = [stack for stack in stacks if runs[0].pending(stack)]
            wanted = opened.builds.plan(wanted, opened.builds.render(stacks), may_evict=True)
            against = request.options.against
            opened.builds.expect(() if against else wanted)  # a build would disturb the timing
            sources = [with_reference(each, against) for each in opened.schedulers]
            for stack in wanted:
                _provide(stack, bundles, opened, context)
                _fill_on_each_gpu(stack, runs, sources, fill, opened, context)
        except KeyboardInterrupt:
            for run in runs:
                run.interrupt()
        _finish_if_complete(runs, opened)
    return runs


def run_oldest(request: RunRequest, context: Context, *, climbs: bool) -> OldestResult:
    workloads = [each for each in request.workloads if not each.builtin] or request.workloads
    bundles = list(map(WorkloadBundle, workloads))
    with open_run("oldest", request.stacks, bundles, request.options, context) as opened:
        (scheduler,), on_begun = opened.schedulers, _keeping(request, opened)
        found = find_oldest(
            request.stacks, bundles, scheduler, context.emit, on_begun, climbs=climbs
        )
        _finish_if_complete([found.run], opened)
    return found


def _keeping(request: RunRequest, opened: OpenRun) -> OnBegun:
    if request.replay is None:
        return lambda run, cell: None
    return partial(keep_begun, replay=request.replay, keep=opened.store.add)


def _finish_if_complete(runs: Sequence[Run], opened: OpenRun) -> None:
    """A fault of the machine is worth one more try. One that lasts must not keep the run open."""
    has_host_fault = any(cell.code == "host" for run in runs for cell in run.cells)
    if not runs[0].interrupted and (opened.is_resumed or not has_host_fault):
        opened.finish()


def _lay_out(run: Run, bundles: Sequence[WorkloadBundle], request: RunRequest) -> Run:
    for stack in request.stacks:
        add_cells(run, stack, bundles)
    if run.gpu:
        return run
    run.predictions_elsewhere = [
        predict_for(s, c) for c in request.other_cards for s in request.stacks
    ]
    if request.cpu_sample:
        sample = [s for s in request.stacks if _is_sampled(s, request.cpu_sample)]
        run.left_out = [s for s in request.stacks if s not in (sample or request.stacks[:2])]
    left_out = {stack.id for stack in run.left_out}
    for cell in run.cells:
        if cell.stack.id in left_out:
            cell.stop("skipped", "Left out, since there is no GPU.")
    return run


def _is_sampled(stack: Stack, releases: Sequence[str]) -> bool:
    is_default_build = stack.framework == "torch" and stack.source == "pypi"
    return is_default_build and any(is_within(stack.version or "", release) for release in releases)


def _provide(
    stack: Stack, bundles: Sequence[WorkloadBundle], opened: OpenRun, context: Context
) -> None:
    """Builds it once for all GPUs, and in this thread, which Ctrl-C reaches."""
    variants = [Variant(stack, b) for b in bundles if may_run_in(b.workload, stack)]
    if all(each.problem(variant) for each in opened.schedulers for variant in variants):
        return
    built: BuiltStack | CudamatrixError
    try:
        built = opened.builds.get(stack)
    except Exception as error:
        built = context.as_problem(error)
    for scheduler in opened.schedulers:
        scheduler.provide(stack, built)


def _fill_on_each_gpu(
    stack: Stack,
    runs: Sequence[Run],
    sources: Sequence[Trials],
    fill: Callable[..., None],
    opened: OpenRun,
    context: Context,
) -> None:
    def fill_one(run: Run, trials: Trials, scheduler: Scheduler) -> None:
        with closing(scheduler):
            fill(run, stack, trials=trials)

    pending, pairs = (
        [run.pending(stack) for run in runs],
        zip(runs, sources, opened.schedulers, strict=True),
    )
    side_by_side([partial(fill_one, *pair) for pair in pairs], opened.stop)
    for run, cells in zip(runs, pending, strict=True):
        where = f" on GPU {run.gpu.index}" if run.gpu and len(runs) > 1 else ""
        context.emit(Event("done", tally(cells, run), stack.id + where))
