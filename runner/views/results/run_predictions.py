"""What a run says of its predictions."""

from collections.abc import Iterator, Sequence

from runner.diagnosis.stack_prediction import StackPrediction
from runner.investigations.cells import Cell, Run
from runner.views.document import GAP, Block, Code, Command, Paragraph, Section, Styled
from runner.views.results.predictions import alternative_of, predictions_table


def for_other_cards(run: Run, check_command: str) -> Iterator[Block]:
    if run.predictions_elsewhere:
        body: list[Block] = [GAP, predictions_table(run.predictions_elsewhere)]
        heading = Styled("Predicted, not run: each stack on the matrix's cards", "strong")
        yield GAP
        yield Section(heading, [*body, Command("the reasons", check_command)])


def beside_results(run: Run) -> Iterator[Block]:
    for stack_id, predicted in run.predictions.items():
        cells = [cell for cell in run.cells if cell.stack.id == stack_id]
        surprises, verdict = list(filter(run.disagrees, cells)), predicted.prediction.verdict
        if surprises or verdict not in ("runs", "unknown"):
            body = [Paragraph(" ".join(_what_follows(predicted, cells, run.probes.get(stack_id))))]
            if surprises:
                body.append(Paragraph(_disagreement(predicted, surprises), "strong warning"))
            subject = Styled(["Predicted for ", Code(predicted.stack.label)], "strong")
            yield Section([subject, f": {verdict}"], body)


def _what_follows(
    predicted: StackPrediction, cells: Sequence[Cell], probe: Cell | None
) -> Iterator[str]:
    yield predicted.prediction.reason
    if alternative := alternative_of(predicted):
        yield f"The nearest that should run: {alternative}."
    if probe and probe.timed_out:
        yield "To wait for it, give --probe off and a long --timeout."
    elif any(cell.code == "as-predicted" for cell in cells):
        yield "A workload that failed as predicted got one trial; --probe off runs them all."


def _disagreement(predicted: StackPrediction, cells: Sequence[Cell]) -> str:
    names = ", ".join(cell.workload.name for cell in cells)
    if predicted.prediction.verdict == "fails":
        return (
            f"The run disagrees: {names} passed on the GPU. Trust the run for what it did; "
            "other operations may still fail."
        )
    return (
        f"The run disagrees: {names} failed, and no known incompatibility explains it. "
        "Trust the run."
    )
