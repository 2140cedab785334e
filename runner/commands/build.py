"""Build stacks without running workloads, and open a shell in one."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from runner.building.measure import measure
from runner.building.queue import BuildQueue, BuiltStack
from runner.building.render import Renderer
from runner.context import Context
from runner.engines.base import Engine
from runner.engines.choice import EngineChoice, choose_engines
from runner.model.base import digest
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.events import Event
from runner.model.files import write_atomically
from runner.model.gpu import Gpu
from runner.model.stack import Stack, StackFacts
from runner.model.workload import Sandbox
from runner.recipes.recipe import Recipe

MEASURED_FOLDER = "measured"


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
    results = []
    with _open_queue(stacks, engine, gpu, context, relock) as (name, builds):
        builds.expect(stacks, then=partial(_measured, context=context))
        for stack in stacks:
            try:
                built = builds.get(stack)
                results.append(Built(stack, _measured(built, context), built.installed.location))
            except Exception as error:
                results.append(Built(stack, problem=context.as_problem(error)))
    return name, results


def _measured(built: BuiltStack, context: Context) -> StackFacts:
    """Kept, since it takes an import. A run measures afresh, in every trial."""
    key = digest([built.installed.identity, built.stack.id])
    kept = context.settings.cache / MEASURED_FOLDER / f"{key}.json"
    with suppress(OSError, ValueError):
        return StackFacts.model_validate_json(kept.read_bytes())
    context.emit(Event("progress", "Measuring the stack", built.stack.id))
    with built.engine.open(built.installed, None, Sandbox()) as session:
        facts = measure(session, built.stack, built.lock, {}).facts
    write_atomically(kept, facts.model_dump_json())
    return facts


def build_for_shell(
    stack: Stack, engine: EngineChoice, gpu: Gpu | None, context: Context
) -> BuiltStack:
    with _open_queue([stack], engine, gpu, context, relock=False) as (_, builds):
        return builds.get(stack)


@contextmanager
def _open_queue(
    stacks: Sequence[Stack], choice: EngineChoice, gpu: Gpu | None, context: Context, relock: bool
) -> Iterator[tuple[str, BuildQueue]]:
    renderer = Renderer(context, relock=relock)

    def is_all_built(engine: Engine) -> bool:
        with suppress(StackUnavailable):
            locks = ((stack, renderer.kept_lock(stack)) for stack in stacks if stack.build)
            return all(lock and engine.find(Recipe(stack, lock)) for stack, lock in locks)
        return False

    engines = choose_engines(
        choice, stacks, gpu, context.settings, context.sources, context.emit, is_all_built
    )
    with closing(BuildQueue(context, engines, renderer)) as builds:
        builds.plan(stacks, builds.render(stacks), may_evict=False)
        yield engines.main.name, builds
