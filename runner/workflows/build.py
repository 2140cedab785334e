"""Build stacks without running workloads, and open a shell in one."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.engines.choice import EngineChoice, choose_engines
from runner.model.errors import CudamatrixError
from runner.model.events import Event
from runner.model.gpu import Gpu
from runner.model.stack import Stack, StackFacts
from runner.model.workload import Sandbox
from runner.workflows.context import Context
from runner.workflows.probe import measure
from runner.workflows.render import Renderer
from runner.workflows.supply import Ready, Supply


@dataclass(frozen=True)
class Built:
    stack: Stack
    measured: StackFacts | None = None
    location: str | None = None
    problem: CudamatrixError | None = None


def build_stacks(
    stacks: Sequence[Stack],
    engine: EngineChoice,
    gpu: Gpu | None,
    context: Context,
    *,
    relock: bool,
) -> tuple[str, list[Built]]:
    """The engine's name, and each stack as measured. The GPU only decides the engine."""
    name, supply = _supply(stacks, engine, gpu, context, relock)
    results = []
    for stack in stacks:
        try:
            ready = supply.get(stack)
            context.emit(Event("progress", "Measuring the stack", stack.id))
            with ready.engine.open(ready.installed, None, Sandbox()) as session:
                measured = measure(session, stack, ready.lock, {})
            results.append(Built(stack, measured.facts, ready.installed.location))
        except Exception as error:
            results.append(Built(stack, problem=context.as_problem(error)))
    return name, results


def ready_for_shell(stack: Stack, engine: EngineChoice, gpu: Gpu | None, context: Context) -> Ready:
    return _supply([stack], engine, gpu, context, relock=False)[1].get(stack)


def _supply(
    stacks: Sequence[Stack], engine: EngineChoice, gpu: Gpu | None, context: Context, relock: bool
) -> tuple[str, Supply]:
    engines = choose_engines(engine, stacks, gpu, context.settings, context.sources, context.emit)
    supply = Supply(context, engines, Renderer(context, relock=relock))
    supply.plan(stacks, supply.render(stacks), may_evict=False)
    return engines.main.name, supply
