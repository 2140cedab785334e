"""Getting stacks ready to open: ahead of time where the disk allows, else in turn."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from runner.building.installs import RESERVE, Installs
from runner.building.measure import read_environment
from runner.building.render import Rendered, Renderer
from runner.building.retries import despite_faults
from runner.building.threads import Prefetcher
from runner.context import Context
from runner.engines.base import Engine, Installed
from runner.engines.choice import Engines
from runner.model.errors import CudamatrixError, PassingFault, StackUnavailable
from runner.model.events import Emit, Event, Progress, Stop
from runner.model.lock import Lock
from runner.model.stack import Stack
from runner.model.stored import TestedStack
from runner.model.units import count, format_size
from runner.model.workload import Sandbox
from runner.recipes.recipe import Recipe


@dataclass(frozen=True)
class BuiltStack:
    """A stack that its engine can open."""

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


class BuildQueue:
    """Locks and builds each stack once, within the disk, whichever scheduler asks for it.

    It removes a stack only to make room, and only one that it made and that has been released.
    """

    def __init__(self, context: Context, engines: Engines, renderer: Renderer) -> None:
        self._context, self._engines, self._renderer = context, engines, renderer
        self._recipes: dict[str, Rendered] = {}
        self._evictable: dict[str, BuiltStack] = {}
        self._installs, self._rendering = Installs(context.sources), threading.Lock()
        self._largest_build, self._is_planned = 0, False
        self.prefetcher = Prefetcher(context.settings.builds)

    def close(self) -> None:
        self.prefetcher.cancel()

    def render(self, stacks: Sequence[Stack]) -> dict[str, Rendered]:
        return self._renderer.render_all(stacks)

    def plan(
        self, stacks: Sequence[Stack], rendered: dict[str, Rendered], *, may_evict: bool
    ) -> list[Stack]:
        """Say how much disk the stacks need. Returns them in the order to take them in."""
        self._recipes = {stack.id: self._with_hashes(rendered[stack.id]) for stack in stacks}
        engine, self._is_planned = self._engines.main, True
        recipes = [r for r in self._recipes.values() if isinstance(r, Recipe) and r.stack.build]
        missing = [recipe for recipe in recipes if not engine.find(recipe)]
        if not missing:
            if recipes:
                self._context.emit(Event("notice", "Disk: nothing more is needed; all is built."))
            return list(stacks)
        self._largest_build = max(map(engine.room_to_build, missing))
        steps = {step for recipe in missing for step in recipe.steps}
        needed, free = sum(step.installed_size for step in steps), engine.free_space()
        download = format_size(sum(step.download_size for step in steps))
        line = f"Disk: {count(len(missing), 'stack')} to build, about {format_size(needed)} "
        line += f"({download} to download); "
        line += "how much is free is unknown." if free is None else f"{format_size(free)} is free."
        is_short = free is not None and needed + RESERVE > free
        if is_short:
            self.prefetcher.drain()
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

    def find(self, stack: Stack) -> BuiltStack | None:
        """The stack, if it takes no locking and no building."""
        lock = (
            self._renderer.kept_lock(stack) if stack.build or stack.request.adds_packages else None
        )
        engine = self._engines.of(stack)
        if lock and (installed := engine.find(Recipe(stack, lock))):
            self._evictable.pop(stack.id, None)
            return BuiltStack(stack, engine, installed, lock)
        return None

    def expect(
        self, stacks: Sequence[Stack], then: Callable[[BuiltStack], object] = lambda built: None
    ) -> None:
        """Get these ready in the background, in this order."""
        self.prefetcher.expect(
            {stack.id: partial(self._get_early, stack, then) for stack in stacks}
        )

    def get(self, stack: Stack, emit: Emit | None = None) -> BuiltStack:
        """`emit` gets the build's progress, and may end it by raising."""
        self._context.emit(Event("progress", ""))
        with suppress(PassingFault):
            self.prefetcher.wait_for(stack.id)
        self._evictable.pop(stack.id, None)
        progress = Progress(emit or self._context.emit, stack.id)
        return despite_faults(
            partial(self._get, stack, progress), self._engines.of(stack), progress
        )

    def _get(self, stack: Stack, progress: Progress) -> BuiltStack:
        found = self._look_for(stack, progress)
        if isinstance(found, BuiltStack):
            return found
        engine = self._engines.of(stack)
        if not self._is_planned and (size := sum(step.download_size for step in found.steps)):
            progress.emit(Event("notice", f"Up to {format_size(size)} to download.", stack.id))
        while (installed := self._installs.run(engine, found, progress)) is None:
            self._make_room(engine, found)
        return BuiltStack(stack, engine, installed, found.lock)

    def release(self, built: BuiltStack) -> None:
        """This run has finished with the stack, which may now make way for another."""
        if built.installed.ours:
            self._evictable[built.stack.id] = built

    def _get_early(self, stack: Stack, then: Callable[[BuiltStack], object], stop: Stop) -> None:
        progress = Progress(self._context.emit, stack.id, stop=stop)
        found = self._look_for(stack, progress)
        if isinstance(found, Recipe):
            engine = self._engines.of(stack)
            # A stack that is needed sooner must still fit.
            spare = max(self._largest_build, engine.room_to_build(found))
            if (installed := self._installs.run(engine, found, progress, spare)) is None:
                return
            found = BuiltStack(stack, engine, installed, found.lock)
        then(found)

    def _look_for(self, stack: Stack, progress: Progress) -> BuiltStack | Recipe:
        """The stack, or else how to build it."""
        with self._rendering:  # in turn, so that each lock can share the Python of the last
            if stack.id not in self._recipes:
                self._recipes[stack.id] = self._with_hashes(self._renderer.render(stack))
        recipe = self._recipes[stack.id]
        if isinstance(recipe, CudamatrixError):
            raise recipe
        engine = self._engines.of(stack)
        if recipe is None:
            installed = engine.adopt(stack, progress)
            if not stack.request.adds_packages:
                return BuiltStack(stack, engine, installed, None)
            with engine.open(installed, None, Sandbox(root=True)) as session:
                held = read_environment(session, stack)
            recipe = self._renderer.render_additions(stack, str(held.python), held.versions)
            self._recipes[stack.id] = recipe
        found = engine.find(recipe)
        return BuiltStack(stack, engine, found, recipe.lock) if found else recipe

    def _make_room(self, engine: Engine, recipe: Recipe) -> None:
        self.prefetcher.drain()
        needed = engine.room_to_build(recipe) + RESERVE
        while (free := engine.free_space()) is not None and free < needed:
            victim = next((r for r in self._evictable.values() if r.engine is engine), None)
            if victim is None:
                raise StackUnavailable(
                    f"Building it takes about {format_size(needed)} of disk, and "
                    f"{format_size(free)} is free. Make room, for example with `clean`."
                )
            engine.remove(self._evictable.pop(victim.stack.id).installed)
            self._context.emit(Event("done", "removed, to make room", victim.stack.id))
