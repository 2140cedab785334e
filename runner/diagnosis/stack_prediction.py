"""What is predicted for one stack on one card."""

from dataclasses import dataclass
from functools import cached_property

from runner.diagnosis.compatibility import nearest_that_runs, predict
from runner.model.gpu import Card
from runner.model.prediction import Contents, Prediction
from runner.model.stack import Build, Stack, StackFacts

_NOT_THE_BUILDS_FAULT = {"extension-without-kernels", "error-804"}


@dataclass(frozen=True)
class StackPrediction:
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


def predict_for(stack: Stack, card: Card, installed: Contents | None = None) -> StackPrediction:
    contents = installed or Contents.listed_for(stack)
    if contents.framework:
        return StackPrediction(
            stack, card, contents, predict(contents, card), installed is not None
        )
    why = "It holds neither torch nor MXNet." if installed else "It has not been looked into."
    return StackPrediction(stack, card, contents, Prediction("unknown", stack.problem or why))
