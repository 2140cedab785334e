"""Predict whether stacks can run on a GPU, with no download."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from runner.diagnosis.compatibility import nearest_that_runs, predict
from runner.model.errors import CudamatrixError
from runner.model.gpu import Card
from runner.model.prediction import Contents, Prediction
from runner.model.stack import Build, Stack, StackFacts
from runner.recipes.recipe import LOCK_FILE
from runner.workflows.context import Context

if TYPE_CHECKING:
    from runner.engines.choice import EngineChoice

_NOT_THE_BUILDS_FAULT = {"extension-without-kernels", "error-804"}


@dataclass(frozen=True)
class Forecast:
    stack: Stack
    card: Card
    contents: Contents
    prediction: Prediction
    is_from_files: bool = False
    """Whether the installed stack was read, and not only the catalogue."""

    @property
    def facts(self) -> StackFacts:
        read = {
            key: getattr(self.contents, key) for key in ("framework", "version", "cuda", "cudnn")
        }
        return self.stack.facts.model_copy(update=read) if self.is_from_files else self.stack.facts

    @cached_property
    def alternative(self) -> Build | None:
        """The nearest build that should run, where this one has a fault of its own."""
        rules = {ground.rule for ground in self.prediction.grounds}
        if self.prediction.verdict not in ("fails", "caveat") or rules <= _NOT_THE_BUILDS_FAULT:
            return None
        return nearest_that_runs(self.contents, self.card)


def forecast(stack: Stack, card: Card, installed: Contents | None = None) -> Forecast:
    contents = installed or Contents.listed_for(stack)
    if contents.framework:
        return Forecast(stack, card, contents, predict(contents, card), installed is not None)
    why = "It holds neither torch nor MXNet." if installed else "It has not been looked into."
    return Forecast(stack, card, contents, Prediction("unknown", stack.problem or why))


def check(
    cards: Sequence[Card],
    stacks_for: Callable[[Card], Sequence[Stack]],
    engine: "EngineChoice",
    context: Context,
) -> list[Forecast]:
    """The stacks are asked for card by card, since `auto` differs."""
    pairs = [(stack, card) for card in cards for stack in stacks_for(card)]
    unlisted = {stack.id: stack for stack, _ in pairs if _is_worth_opening(stack, context)}
    found: dict[str, Contents | CudamatrixError] = {}
    if unlisted:
        from runner.workflows.installed import read_installed  # late: it loads the engines

        found = read_installed(list(unlisted.values()), engine, context)
    return [_with_what_was_found(stack, card, found.get(stack.id)) for stack, card in pairs]


def _is_worth_opening(stack: Stack, context: Context) -> bool:
    if stack.request.image or stack.request.env:
        return True
    lock = context.recipes / stack.id / LOCK_FILE
    return not stack.is_fully_listed and lock.exists()


def _with_what_was_found(
    stack: Stack, card: Card, found: Contents | CudamatrixError | None
) -> Forecast:
    if not isinstance(found, CudamatrixError):
        return forecast(stack, card, found)
    listed = forecast(stack, card)
    if listed.prediction.verdict != "unknown":
        return listed
    return replace(listed, prediction=Prediction("unknown", str(found)))
