"""Installs that run side by side, within the disk, and without fetching a shared layer twice."""

import threading
import time
from dataclasses import dataclass
from itertools import takewhile

from runner.engines.base import BuildLog, Engine, Installed
from runner.model.events import Event, Progress
from runner.model.units import format_duration
from runner.recipes.recipe import Recipe
from runner.stacks.indexes.sources import Sources

RESERVE = 500_000_000  # never fill a disk to the last byte
_POLL = 0.05


@dataclass(eq=False)
class Install:
    engine: Engine
    recipe: Recipe
    log: BuildLog

    def holds_up(self, later: "Install") -> bool:
        """Whether it has yet to finish something that the two share, if only the installer."""
        pairs = zip(self.recipe.steps, later.recipe.steps, strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        return self.engine is later.engine and self.log.steps_begun <= shared


class Installs:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._lock = sources, threading.Lock()
        self._under_way: list[Install] = []

    def run(
        self, engine: Engine, recipe: Recipe, progress: Progress, spare: int = 0
    ) -> Installed | None:
        """None if it would not leave `spare` bytes free."""
        install = Install(engine, recipe, BuildLog(self._sources, progress))
        with self._lock:
            earlier, free = list(self._under_way), engine.free_space()
            needed = sum(each.engine.room_to_build(each.recipe) for each in (*earlier, install))
            if free is not None and free < needed + spare + RESERVE:
                return None
            self._under_way.append(install)
        try:
            while any(each in self._under_way and each.holds_up(install) for each in earlier):
                progress.stop.check()
                time.sleep(_POLL)
            started = time.monotonic()
            installed = engine.install(recipe, install.log)
        finally:
            self._under_way.remove(install)
        took = format_duration(time.monotonic() - started)
        progress.emit(Event("done", f"built in {took}", recipe.stack.id))
        return installed
