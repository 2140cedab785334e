"""Predict whether stacks can run on a GPU, with no download."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from runner.context import Context
from runner.diagnosis.stack_prediction import StackPrediction, predict_for
from runner.model.errors import CudamatrixError
from runner.model.gpu import Card
from runner.model.prediction import Contents, Prediction
from runner.model.stack import Stack
from runner.recipes.recipe import LOCK_FILE

if TYPE_CHECKING:
    from runner.engines.choice import EngineChoice


def check(
    cards: Sequence[Card],
    stacks_for: Callable[[Card], Sequence[Stack]],
    engine: "EngineChoice",
    context: Context,
) -> list[StackPrediction]:
    """The stacks are asked for card by card, since `auto` differs."""
    pairs = [(stack, card) for card in cards for stack in stacks_for(card)]
    unlisted = {stack.id: stack for stack, _ in pairs if _is_worth_opening(stack, context)}
    found: dict[str, Contents | CudamatrixError] = {}
    if unlisted:
        from runner.commands.installed import read_installed  # late: it loads the engines

        found = read_installed(list(unlisted.values()), engine, context)
    return [_with_what_was_found(stack, card, found.get(stack.id)) for stack, card in pairs]


def _is_worth_opening(stack: Stack, context: Context) -> bool:
    if stack.request.image or stack.request.env:
        return True
    lock = context.recipes / stack.id / LOCK_FILE
    return not stack.is_fully_listed and lock.exists()


def _with_what_was_found(
    stack: Stack, card: Card, found: Contents | CudamatrixError | None
) -> StackPrediction:
    if not isinstance(found, CudamatrixError):
        return predict_for(stack, card, found)
    listed = predict_for(stack, card)
    if listed.prediction.verdict != "unknown":
        return listed
    return replace(listed, prediction=Prediction("unknown", str(found)))
