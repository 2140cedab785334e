"""Predictions, which are always marked as such."""

from collections.abc import Sequence

from runner.diagnosis.compatibility import suits
from runner.diagnosis.stack_prediction import StackPrediction
from runner.model.gpu import Card
from runner.model.prediction import Verdict
from runner.views.document import GAP, Document, Paragraph, Section, Styled, Table, Text
from runner.views.json_output import Json, stack_json
from runner.views.wording import describe, grouped

_NOT_A_RUN = "These are predictions, for Linux builds. Nothing was run on a GPU."
_HEADINGS: dict[Verdict, Styled] = {
    "fails": Styled("Should fail", "strong bad"),
    "caveat": Styled("Should run, with a caveat", "warning"),
    "unknown": Styled("Unknown", "dim"),
    "runs": Styled("Should run", "good"),
}


def prediction_json(predicted: StackPrediction) -> Json:
    prediction, card, nearest = predicted.prediction, predicted.card, predicted.alternative
    return {
        "stack": stack_json(predicted.stack) | predicted.facts.model_dump(),
        "gpu": {"name": card.name, "capability": card.capability, "driver": card.driver},
        "verdict": prediction.verdict,
        "cause": prediction.cause,
        "reason": prediction.reason,
        "rules": [{"name": g.rule, "source": g.source} for g in prediction.grounds],
        "notes": [note.reason for note in (*prediction.notes, *prediction.rnn_notes)],
        "nearest": nearest
        and nearest.model_dump(include={"framework", "version", "cuda", "cudnn"}),
        "from_files": predicted.is_from_files,
    }


def styled_verdict(verdict: Verdict) -> Styled:
    return Styled(verdict, _HEADINGS[verdict].style)


def alternative_of(predicted: StackPrediction) -> str | None:
    build = predicted.alternative
    if build is None:
        return None
    is_same_wheel = (build.version, build.cuda) == (
        predicted.contents.version,
        predicted.contents.cuda,
    )
    cudnn = f" --cudnn {build.cudnn}" if is_same_wheel and build.cudnn_package else ""
    caveat = "" if suits(build, predicted.card) else " (with a caveat)"
    return f"--{build.framework} {build.version} --cuda {build.cuda}{cudnn}{caveat}"


def predictions_document(predictions: Sequence[StackPrediction]) -> Document:
    for card, on_card in grouped(predictions, lambda f: f.card).items():
        yield Paragraph(f"On the {card}", "strong")
        by_verdict = grouped(on_card, lambda f: f.prediction.verdict)
        for verdict, heading in _HEADINGS.items():
            for explanation, group in grouped(by_verdict.get(verdict, ()), _explanation).items():
                stacks = Section("\n".join(map(_line, group)), [Paragraph(explanation)], "whole")
                yield Section(heading, [stacks])
        yield GAP
    yield Paragraph(_NOT_A_RUN, "strong warning")


def _line(predicted: StackPrediction) -> str:
    line = predicted.stack.label
    if predicted.is_from_files:
        line += f" (read from its files: {describe(predicted.facts)})"
    if alternative := alternative_of(predicted):
        line += f"  nearest that should run: {alternative}"
    return line


def _explanation(predicted: StackPrediction) -> str:
    prediction = predicted.prediction
    lines = [prediction.reason, *(f"Note: {note.reason}" for note in prediction.notes)]
    if prediction.verdict == "fails" and not predicted.alternative:
        lines.append("No other build is known to run there.")
    if prediction.verdict != "unknown":
        sources = dict.fromkeys(g.source for g in (*prediction.grounds, *prediction.notes))
        lines += [f"Source: {'; '.join(sources)}"] if sources else []
    return "\n".join(lines)


def predictions_table(predictions: Sequence[StackPrediction]) -> Table:
    """Stack by card. Cards on which every stack fares alike share a column."""
    columns: dict[tuple[Verdict, ...], list[Card]] = {}
    for card, on_card in grouped(predictions, lambda f: f.card).items():
        columns.setdefault(tuple(f.prediction.verdict for f in on_card), []).append(card)
    rows: list[list[Text]] = [
        [label, *(styled_verdict(column[row]) for column in columns)]
        for row, label in enumerate(grouped(predictions, lambda f: f.stack.label))
    ]
    headings = ("\n".join(map(_short_name, cards)) for cards in columns.values())
    return Table(["stack", *headings], rows)


def _short_name(card: Card) -> str:
    name = card.name.removeprefix("GeForce ").removeprefix("Tesla ")
    return f"{name}, {card.driver}" if card.driver else name
