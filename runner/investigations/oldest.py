"""Find the oldest stack that runs the user's code on this GPU, or else what stands in the way."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.compatibility import can_start
from runner.diagnosis.faults import name_faults
from runner.diagnosis.stack_prediction import StackPrediction, predict_for
from runner.execution.trials import Trials
from runner.investigations.cells import Cell, Run
from runner.investigations.matrix import OnBegun, add_cells, fill_cells, new_run, tally
from runner.investigations.newest import Upgrade, climb
from runner.model.events import Emit, Event
from runner.model.failure import Failure
from runner.model.gpu import Gpu
from runner.model.stack import Stack
from runner.model.workload import Workload
from runner.search.oldest import next_to_try
from runner.workloads.bundle import WorkloadBundle

_WANTS_A_GPU = re.compile(
    r"(?i)\b(cuda|gpus?)( is| are)? (device|not available|unavailable|required)|is_available"
    r"|\b(no|needs?|requires?|without)( an?)? (cuda|gpu)"
)


@dataclass
class CodeLimit:
    last: Stack | None
    """The last release that the code accepts; None if it accepts none that was tried."""
    evidence: Literal["passes", "reaches the GPU", "unchecked"]
    """What it did on the CPU."""
    refusal: Cell
    """The oldest release that the code was seen to refuse."""


@dataclass
class OldestResult:
    run: Run
    releases: Sequence[Stack]
    """One build of each release, oldest first."""
    ruled_out: list[StackPrediction] = field(default_factory=list)
    """Not run, since this GPU or driver cannot load them."""
    oldest: Stack | None = None
    first_for_gpu: Stack | None = None
    """The oldest that passed `smoke`, of those that the workloads failed in."""
    code_limit: CodeLimit | None = None
    is_finished: bool = False
    upgrade: Upgrade | None = None
    """Only where the newest is sought too."""

    @property
    def verdict(self) -> Literal["found", "none", "inconclusive"]:
        has_failures = any(cell.failures for cell in self.run.cells) or not self.run.cells
        if self.oldest:
            return "found"
        return "none" if self.is_finished and has_failures else "inconclusive"

    @property
    def untested(self) -> list[Stack]:
        """Older than the answer, yet neither ruled out nor run to a result."""
        known = {each.stack.id for each in self.ruled_out}
        known |= {cell.stack.id for cell in (*self.run.cells, *self.run.stalled) if cell.trials}
        older = self.releases[: self.releases.index(self.oldest)] if self.oldest else self.releases
        return [stack for stack in older if stack.id not in known]


def find_oldest(
    releases: Sequence[Stack],
    bundles: Sequence[WorkloadBundle],
    trials: Trials,
    emit: Emit,
    on_begun: OnBegun = lambda run, cell: None,
    *,
    climbs: bool = False,
) -> OldestResult:
    """`releases` are given oldest first. After Ctrl-C the result holds what is known."""
    found, gpu = OldestResult(new_run(trials, bundles), releases), trials.run.gpu
    if gpu:
        predictions = (predict_for(stack, gpu.card) for stack in releases)
        found.ruled_out = [each for each in predictions if _cannot_run(each, gpu)]

    def run_workloads(stack: Stack) -> list[Cell]:
        known = [cell for cell in found.run.cells if cell.stack is stack]
        cells = known or add_cells(found.run, stack, bundles)
        if pending := found.run.pending(stack):
            fill_cells(found.run, stack, bundles, trials, on_begun)
            emit(Event("done", tally(pending, found.run), stack.id))
        return cells

    def run_once(stack: Stack, bundle: WorkloadBundle, gpu: Gpu | None) -> Cell:
        """For a question whose trial does not belong in the run's table."""
        once = Cell(stack, bundle.workload.model_copy(update={"trials": 1}))
        run = replace(new_run(trials, [bundle]), gpu=gpu, cells=[once])
        fill_cells(run, stack, [bundle], trials)
        emit(Event("done", tally([once], run), stack.id))
        return once

    folder = bundles[0].workload.folder
    smoke = WorkloadBundle(Workload(name="smoke", builtin="smoke", folder=folder))
    try:
        _search(found, run_workloads, partial(run_once, bundle=smoke, gpu=gpu))
        if climbs and found.oldest:
            found.upgrade = Upgrade(found.oldest)
            ruled_out = {each.stack.id for each in found.ruled_out}
            newer = releases[releases.index(found.oldest) + 1 :]
            climb(
                found.upgrade, [s for s in newer if s.id not in ruled_out], found.run, run_workloads
            )
        if found.verdict == "none" and gpu and (refusal := _oldest_refusal(found)):
            emit(Event("notice", "None runs it. Now on the CPU, for the last that it takes."))
            bundle = next(each for each in bundles if each.workload is refusal.workload)
            found.code_limit = _code_limit(
                found, refusal, partial(run_once, bundle=bundle, gpu=None)
            )
    except KeyboardInterrupt:
        found.run.interrupt()
    found.run.cells.sort(key=lambda cell: releases.index(cell.stack))
    return found


def _cannot_run(expected: StackPrediction, gpu: Gpu) -> bool:
    build = expected.stack.build
    lacks_kernels = build is not None and bool(build.sass) and not can_start(build, gpu.card)
    return lacks_kernels or expected.prediction.verdict == "fails"


def _search(
    found: OldestResult,
    run_workloads: Callable[[Stack], list[Cell]],
    run_smoke: Callable[[Stack], Cell],
) -> None:
    ruled_out = {each.stack.id for each in found.ruled_out}
    places = [n for n, stack in enumerate(found.releases) if stack.id not in ruled_out]
    failures: dict[int, Failure | None] = {}
    while (place := next_to_try(places, _named(failures))) is not None:
        stack = found.releases[place]
        cells = [cell for cell in run_workloads(stack) if not cell.is_foreign]
        if any(_would_stop_any(cell, found.run) for cell in cells):
            return
        if failure := _failure_in(cells) or _failure_in(found.run.stalled[-1:], stack):
            failures[place] = failure
            _note_if_gpu_works(found, stack, run_smoke)
        elif cells and all(map(found.run.is_evidence, cells)):
            failures[place], found.oldest = None, stack
        else:
            places.remove(place)
    found.is_finished = True


def _named(failures: dict[int, Failure | None]) -> dict[int, str | None]:
    names = name_faults([[failure] for failure in failures.values()])
    return {place: name for place, (name,) in zip(failures, names, strict=True)}


def _failure_in(cells: Sequence[Cell], stack: Stack | None = None) -> Failure | None:
    examples = (cell.example for cell in cells if cell.failures and stack in (None, cell.stack))
    return next((example.failure for example in examples if example), None)


def _would_stop_any(cell: Cell, run: Run) -> bool:
    """Whether the cell shows something that no other release would cure."""
    failure = cell.example.failure if cell.example else None
    lacks_package = failure and failure.missing_module not in (None, "torch", "caffe2")
    is_idle = cell.status == "pass" and not run.is_evidence(cell)
    never_started = failure and not failure.has_started
    needs_gpu = failure and failure.cause == "no_gpu_runtime"
    return bool(cell.code == "lacks" or lacks_package or is_idle or never_started or needs_gpu)


def _note_if_gpu_works(
    found: OldestResult, stack: Stack, run_smoke: Callable[[Stack], Cell]
) -> None:
    first = found.first_for_gpu
    is_lower = first is None or found.releases.index(stack) < found.releases.index(first)
    if found.run.gpu and is_lower and stack.id not in {p.stack.id for p in found.run.stalled}:
        found.first_for_gpu = stack if run_smoke(stack).status == "pass" else first


def _oldest_refusal(found: OldestResult) -> Cell | None:
    refusals = filter(_is_refusal, found.run.cells)
    return min(refusals, key=lambda cell: found.releases.index(cell.stack), default=None)


def _code_limit(
    found: OldestResult, refusal: Cell, run_on_cpu: Callable[[Stack], Cell]
) -> CodeLimit:
    """Older releases cannot use this GPU, so it is sought on the CPU."""
    left = list(found.releases[: found.releases.index(refusal.stack)])
    if left and not _is_refusal(run_on_cpu(refusal.stack)):
        return CodeLimit(left[0], "unchecked", refusal)  # the error only comes with a GPU
    limit, pinned = CodeLimit(None, "unchecked", refusal), left[:1]
    while left:
        middle = len(left) // 2
        cell = run_on_cpu(left[middle])
        if _is_refusal(cell):
            limit.refusal, left = cell, left[:middle]
        elif cell.status == "pass" or _asked_for_the_gpu(cell):
            limit.last, left = cell.stack, left[middle + 1 :]
            limit.evidence = "passes" if cell.status == "pass" else "reaches the GPU"
        else:
            del left[middle]
    if limit.last is None and pinned and limit.refusal.stack != pinned[0]:
        limit.last = pinned[0]
    return limit


def _asked_for_the_gpu(cell: Cell) -> bool:
    failures = [trial.failure for trial in cell.results if trial.failure]
    return any(f.cause == "no_gpu_runtime" or _WANTS_A_GPU.search(f.line) for f in failures)


def _is_refusal(cell: Cell) -> bool:
    """Whether the code itself gave up, and not the GPU or one of its libraries."""
    failure = _failure_in([cell])
    is_own = failure and failure.cause in ("python_error", "unknown")
    return bool(
        failure and is_own and not cause_of_line(failure.line) and not _asked_for_the_gpu(cell)
    )
