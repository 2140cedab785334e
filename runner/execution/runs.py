"""Opening a run: its engines, its schedulers, and the trials that it had if it was interrupted."""

import os
import secrets
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from runner.building.queue import BuildQueue
from runner.building.render import Renderer
from runner.context import Context
from runner.engines.base import Engine
from runner.engines.choice import EngineChoice, Engines, choose_engines
from runner.engines.inherited import inherited_digest
from runner.execution.scheduler import Policy, Scheduler
from runner.execution.trials import RunInfo
from runner.model.base import digest
from runner.model.errors import StackUnavailable
from runner.model.events import Emit, Event, Stop
from runner.model.gpu import Gpu
from runner.model.owners import is_gone, this_process
from runner.model.stack import Stack
from runner.model.units import count
from runner.store.results import ResultStore, open_store
from runner.workloads.bundle import WorkloadBundle


@dataclass(frozen=True)
class RunOptions:
    """The flags that say where a command's trials run, and how many may."""

    gpus: Sequence[Gpu] = ()
    """With none, the CPU runs them."""
    engine: EngineChoice = "auto"
    seed: int | None = None
    relock: bool = False
    policy: Policy = field(default_factory=Policy)
    against: Stack | Literal["cpu"] | None = None
    """What numbers, time and memory are compared with."""


@dataclass(frozen=True)
class OpenRun:
    """A run that is under way. It has one scheduler for each device."""

    schedulers: Sequence[Scheduler]
    builds: BuildQueue
    store: ResultStore
    is_resumed: bool
    stop: Stop
    """Ends the trials that run in other threads."""

    def finish(self) -> None:
        """From now on the same command begins a new run, and does not resume this one."""
        self.store.forget_unfinished(self.schedulers[0].run.id)


@contextmanager
def open_run(
    command: str,
    stacks: Sequence[Stack],
    bundles: Sequence[WorkloadBundle],
    options: RunOptions,
    context: Context,
) -> Iterator[OpenRun]:
    """Resumes the run that the same command left unfinished, if there is one."""
    gpus: Sequence[Gpu | None] = options.gpus or [None]
    if isinstance(options.against, Stack) and options.against not in stacks:
        stacks = [*stacks, options.against]
    with open_store(context.project) as store, ExitStack() as closer:
        engines = choose_engines(
            options.engine, stacks, gpus[0], context.settings, context.sources, context.emit
        )
        engine = _engine_of(stacks, engines)
        # The local engine hands the user's variables on, so with others it is another experiment.
        is_local = engine.name == "local" or any(stack.request.env for stack in stacks)
        plan = [
            [command, engine.name, engine.host, [gpu.uuid for gpu in options.gpus], options.seed],
            [stack.id for stack in stacks],
            [[each.workload.name, each.digest, each.workload.trials] for each in bundles],
            inherited_digest(os.environ) if is_local else None,
        ]
        resumed = _resume(digest(plan), options.policy.is_fresh, store, context.emit)
        run_id, seed = resumed or _begin(digest(plan), options.seed, store)
        builds = BuildQueue(context, engines, Renderer(context, relock=options.relock))
        stop, schedulers = Stop(), []
        for gpu in gpus:
            run = RunInfo(run_id, seed, engine.name, engine.host, gpu)
            own = _for_one_of_several(gpu, stop, context) if gpu and len(gpus) > 1 else context
            scheduler = Scheduler(run, options.policy, builds, store, own)
            schedulers.append(closer.enter_context(closing(scheduler)))
        closer.enter_context(closing(builds))
        yield OpenRun(schedulers, builds, store, resumed is not None, stop)


def _engine_of(stacks: Sequence[Stack], engines: Engines) -> Engine:
    """The one that runs all of these stacks, or else the main one."""
    with suppress(StackUnavailable):
        if len({engines.of(stack).name for stack in stacks}) == 1:
            return engines.of(stacks[0])
    return engines.main


def _resume(plan: str, is_fresh: bool, store: ResultStore, emit: Emit) -> tuple[str, int] | None:
    for run_id, seed, owner in store.unfinished(plan):
        if is_gone(owner) and is_fresh:
            store.forget_unfinished(run_id)
        elif is_gone(owner) and store.hand_over(run_id, owner, this_process()):
            if trials := store.trials_of_run(run_id):
                text = f"Going on from {count(trials, 'trial')} of a run that did not finish."
                emit(Event("notice", f"{text} --fresh starts over."))
            return run_id, seed
    return None


def _begin(plan: str, seed: int | None, store: ResultStore) -> tuple[str, int]:
    run_id, seed = str(uuid.uuid4()), secrets.randbelow(10**9) if seed is None else seed
    store.add_unfinished(run_id, plan, seed, this_process())
    return run_id, seed


def _for_one_of_several(gpu: Gpu, stop: Stop, context: Context) -> Context:
    def emit(event: Event) -> None:
        stop.check()
        context.emit(replace(event, subject=f"{event.subject} on GPU {gpu.index}"))

    return replace(context, emit=emit)
