"""Locking stacks and writing their folders under dockerfiles/."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from runner.building.expanded_locks import restore_variables
from runner.context import Context
from runner.model.base import digest
from runner.model.errors import BadInput, CudamatrixError, HostProblem, StackUnavailable
from runner.model.events import Event
from runner.model.files import keep_out_of_git, write_atomically
from runner.model.lock import Layer, Lock
from runner.model.stack import Stack
from runner.recipes.folder import refuse_links, remove_recipe, write_recipe
from runner.recipes.recipe import LOCK_FILE, Recipe, read_lock
from runner.stacks.locking import toolchain
from runner.stacks.locking.conda_lock import gives_only_python
from runner.stacks.locking.locker import Locker, inputs_of

Rendered = Recipe | CudamatrixError | None
"""None for a stack that is used as it is, or whose lock must wait for its image."""


class Renderer:
    def __init__(self, context: Context, *, relock: bool = False) -> None:
        self._context, self._relock = context, relock
        self._locker = Locker(context.sources, context.emit)
        self._root = context.recipes
        self._fresh: dict[str, Lock] = {}

    def folder(self, stack: Stack) -> Path:
        return self._root / stack.id

    def render_all(self, stacks: Sequence[Stack]) -> dict[str, Rendered]:
        rendered: dict[str, Rendered] = {}
        for stack in stacks:
            try:
                rendered[stack.id] = self.render(stack)
            except (BadInput, HostProblem):
                raise  # the same for every stack
            except Exception as error:
                rendered[stack.id] = self._context.as_problem(error)
        return rendered

    def render(self, stack: Stack) -> Recipe | None:
        if stack.problem:
            raise StackUnavailable(stack.problem)
        if not (stack.build or stack.request.adds_packages):
            return None
        refuse_links(self._context.project, self.folder(stack))
        if stack.request.has_variables:
            self._replace_expanded_locks(stack)
        lock = self.kept_lock(stack)
        if stack.build and lock is None:
            self._context.emit(Event("progress", "Resolving its packages", stack.id))
            lock = self._take(stack, self._locker.lock(stack, self._python_to_share(stack)))
        if lock and toolchain.needs_compiler(stack) and not lock.layer("compiler"):
            lock = self._fresh[stack.id] = lock.with_layers(self._compiler(stack))
        return self._write(stack, lock) if lock else None

    def add_hashes(self, recipe: Recipe) -> Recipe:
        self._context.emit(Event("progress", "Asking PyTorch's index", recipe.stack.id))
        return self._write(recipe.stack, self._locker.add_hashes(recipe.stack, recipe.lock))

    def render_additions(self, stack: Stack, python: str, installed: Mapping[str, str]) -> Recipe:
        self._context.emit(Event("progress", "Resolving its packages", stack.id))
        lock = self._locker.lock_additions(stack, python, installed)
        return self._write(stack, self._take(stack, lock))

    def _take(self, stack: Stack, new: Lock) -> Lock:
        """A renewed token leads to the same files, and then moves no pin."""
        old = None if self._relock else self._stored_lock(stack)
        self._fresh[stack.id] = old if old and old.linked == new.linked else new
        return self._fresh[stack.id]

    def _write(self, stack: Stack, lock: Lock) -> Recipe:
        refuse_links(self._context.project, self.folder(stack))
        above = self._root.parent
        if above != self._context.project and not os.path.lexists(above / ".gitignore"):
            keep_out_of_git(above)
        recipe = Recipe(stack, lock)
        write_recipe(recipe, self.folder(stack))
        if values := self._digest_of_values(stack):
            write_atomically(self._last_values(stack), values)
        return recipe

    def kept_lock(self, stack: Stack) -> Lock | None:
        if stack.id in self._fresh or self._relock:
            return self._fresh.get(stack.id)
        # A variable may name a version or a branch, so a new value is a reason to look again.
        if values := self._digest_of_values(stack):
            with suppress(OSError):
                if self._last_values(stack).read_text() != values:
                    return None
        return self._stored_lock(stack)

    def _stored_lock(self, stack: Stack) -> Lock | None:
        lock = read_lock(self.folder(stack))
        return lock if lock and lock.inputs == inputs_of(stack) else None

    def _digest_of_values(self, stack: Stack) -> str | None:
        """None if it has no variables, or none that the user's files fill in."""
        with suppress(StackUnavailable):
            if stack.request.has_variables:
                return digest(list(map(self._context.sources.addresses.fill, stack.request.links)))
        return None

    def _last_values(self, stack: Stack) -> Path:
        return self._context.sources.cache / "variables" / digest(str(self.folder(stack)))[:16]

    def _replace_expanded_locks(self, stack: Stack) -> None:
        for path in restore_variables(self._root, self._context.sources.addresses):
            text = f"{path} held the value of a variable, and is replaced. If that was a secret, "
            text += "renew it: git's history, and stacks that were built before, still hold it."
            self._context.emit(Event("warning", text))
        # The value went into the id too, so the stack's pins lie in another folder.
        for path in sorted(self._root.glob(f"{stack.id.rpartition('-')[0]}-*/{LOCK_FILE}")):
            with suppress(StackUnavailable):
                old = read_lock(path.parent)
                if old and path.parent.name != stack.id and old.inputs == inputs_of(stack):
                    if not (self.folder(stack) / LOCK_FILE).exists():
                        self._write(stack, old.model_copy(update={"stack": stack.id}))
                    former = stack.model_copy(update={"id": old.stack})
                    remove_recipe(Recipe(former, old), path.parent)

    def _python_to_share(self, stack: Stack) -> Layer | None:
        """A neighbour's very same Python saves a layer, and keeps one more thing still."""
        neighbours = self._neighbours(f"torch*-py{stack.python}*")
        for lock in neighbours if gives_only_python(stack) else ():
            kind = [lock.inputs.get(key) for key in ("framework", "python")]
            if kind == ["torch", stack.python] and lock.inputs.get("source") != "conda-forge":
                return lock.layers[0]
        return None

    def _compiler(self, stack: Stack) -> Layer:
        """A neighbour's, for the same reasons."""
        for lock in self._neighbours("torch*"):
            if shared := lock.layer("compiler"):
                return shared
        self._context.emit(Event("progress", "Resolving its compiler", stack.id))
        return toolchain.compiler_layer(self._context.sources)

    def _neighbours(self, pattern: str) -> Iterator[Lock]:
        yield from list(self._fresh.values())
        for path in () if self._relock else sorted(self._root.glob(f"{pattern}/{LOCK_FILE}")):
            with suppress(StackUnavailable):
                yield from filter(None, [read_lock(path.parent)])
