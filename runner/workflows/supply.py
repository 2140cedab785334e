"""Getting stacks ready to open, within the disk that there is."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from runner.engines.base import Engine, Installed
from runner.engines.choice import Engines
from runner.model.answer import TestedStack
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.events import Event, Progress
from runner.model.lock import Lock
from runner.model.stack import Stack
from runner.model.units import count, format_duration, format_size
from runner.model.workload import Sandbox
from runner.recipes.recipe import Recipe
from runner.workflows.context import Context
from runner.workflows.probe import installed_packages
from runner.workflows.render import Rendered, Renderer

_RESERVE = 500_000_000  # never fill a disk to the last byte


@dataclass(frozen=True)
class Ready:
    stack: Stack
    engine: Engine
    installed: Installed
    lock: Lock | None

    @property
    def tested(self) -> TestedStack:
        return TestedStack(
            image=self.installed.identity,
            content=self.installed.content,
            id=self.stack.id,
            engine=self.engine.name,
            lock=self.lock,
            dockerfile=Recipe(self.stack, self.lock).files["Dockerfile"] if self.lock else None,
        )


class Supply:
    def __init__(self, context: Context, engines: Engines, renderer: Renderer) -> None:
        self._context, self._engines, self._renderer = context, engines, renderer
        self._recipes: dict[str, Rendered] = {}
        self._evictable: list[Ready] = []

    def render(self, stacks: Sequence[Stack]) -> dict[str, Rendered]:
        return self._renderer.render_all(stacks)

    def plan(
        self, stacks: Sequence[Stack], rendered: dict[str, Rendered], *, may_evict: bool
    ) -> list[Stack]:
        """Say how much disk the stacks need. Returns them in the order to take them in."""
        self._recipes = {stack.id: self._with_hashes(rendered[stack.id]) for stack in stacks}
        engine = self._engines.main
        recipes = [r for r in self._recipes.values() if isinstance(r, Recipe) and r.stack.build]
        missing = [recipe for recipe in recipes if not engine.find(recipe)]
        if not missing:
            if recipes:
                self._context.emit(Event("notice", "Disk: nothing more is needed; all is built."))
            return list(stacks)
        steps = {step for recipe in missing for step in recipe.steps}
        needed, free = sum(step.installed_size for step in steps), engine.free_space()
        download = format_size(sum(step.download_size for step in steps))
        line = f"Disk: {count(len(missing), 'stack')} to build, about {format_size(needed)} "
        line += f"({download} to download); "
        line += "how much is free is unknown." if free is None else f"{format_size(free)} is free."
        is_short = free is not None and needed + _RESERVE > free
        if is_short and may_evict:
            line += " Stacks will be built, run and removed in turn."
        self._context.emit(Event("warning" if is_short else "notice", line))
        # Those that are built go first, since each can then make room.
        to_build = {recipe.stack.id for recipe in missing}
        return sorted(stacks, key=lambda stack: is_short and stack.id in to_build)

    def _with_hashes(self, rendered: Rendered) -> Rendered:
        if not isinstance(rendered, Recipe) or rendered.lock.is_hashed:
            return rendered
        try:
            return self._renderer.add_hashes(rendered)
        except Exception as error:
            return self._context.as_problem(error)

    def find(self, stack: Stack) -> Ready | None:
        """The stack, if it takes no locking and no building."""
        lock = (
            self._renderer.kept_lock(stack) if stack.build or stack.request.adds_packages else None
        )
        engine = self._engines.of(stack)
        if lock and (installed := engine.find(Recipe(stack, lock))):
            self._keep(stack)
            return Ready(stack, engine, installed, lock)
        return None

    def get(self, stack: Stack) -> Ready:
        if stack.id not in self._recipes:
            self._recipes[stack.id] = self._with_hashes(self._renderer.render(stack))
        recipe = self._recipes[stack.id]
        if isinstance(recipe, CudamatrixError):
            raise recipe
        self._keep(stack)
        engine, progress = self._engines.of(stack), Progress(self._context.emit, stack.id)
        if recipe is None:
            installed = engine.adopt(stack, progress)
            if not stack.request.adds_packages:
                return Ready(stack, engine, installed, None)
            with engine.open(installed, None, Sandbox(root=True)) as session:
                recipe = self._renderer.render_additions(stack, *installed_packages(session))
        if found := engine.find(recipe):
            return Ready(stack, engine, found, recipe.lock)
        self._make_room(engine, recipe)
        started = monotonic()
        installed = engine.install(recipe, progress)
        self._context.emit(
            Event("done", f"built in {format_duration(monotonic() - started)}", stack.id)
        )
        return Ready(stack, engine, installed, recipe.lock)

    def release(self, ready: Ready) -> None:
        """This run has finished with the stack, which may now make way for another."""
        if ready.installed.ours:
            self._evictable.append(ready)

    def _keep(self, stack: Stack) -> None:
        self._evictable = [ready for ready in self._evictable if ready.stack.id != stack.id]

    def _make_room(self, engine: Engine, recipe: Recipe) -> None:
        needed = engine.room_to_build(recipe) + _RESERVE
        while (free := engine.free_space()) is not None and free < needed:
            victim = next((ready for ready in self._evictable if ready.engine is engine), None)
            if victim is None:
                raise StackUnavailable(
                    f"Building it takes about {format_size(needed)} of disk, and "
                    f"{format_size(free)} is free. Make room, for example with `clean`."
                )
            self._evictable.remove(victim)
            engine.remove(victim.installed)
            self._context.emit(Event("done", "removed, to make room", victim.stack.id))
