"""What a run says of its predictions."""

from collections.abc import Iterator, Sequence

from runner.diagnosis.stack_prediction import Forecast
from runner.investigations.cells import Cell, Run
from runner.views.document import GAP, Block, Code, Command, Paragraph, Section, Styled
from runner.views.results.predictions import alternative_of, predictions_table


def for_other_cards(run: Run, check_command: str) -> Iterator[Block]:
    if run.forecasts_elsewhere:
        body: list[Block] = [GAP, predictions_table(run.forecasts_elsewhere)]
        heading = Styled("Predicted, not run: each stack on the matrix's cards", "strong")
        yield GAP
        yield Section(heading, [*body, Command("the reasons", check_command)])


def beside_results(run: Run) -> Iterator[Block]:
    for stack_id, forecast in run.forecasts.items():
        cells = [cell for cell in run.cells if cell.stack.id == stack_id]
        surprises, verdict = list(filter(run.disagrees, cells)), forecast.prediction.verdict
        if surprises or verdict not in ("runs", "unknown"):
            body = [Paragraph(" ".join(_what_follows(forecast, cells, run.probes.get(stack_id))))]
            if surprises:
                body.append(Paragraph(_disagreement(forecast, surprises), "strong warning"))
            subject = Styled(["Predicted for ", Code(forecast.stack.label)], "strong")
            yield Section([subject, f": {verdict}"], body)


def _what_follows(forecast: Forecast, cells: Sequence[Cell], probe: Cell | None) -> Iterator[str]:
    yield forecast.prediction.reason
    if alternative := alternative_of(forecast):
        yield f"The nearest that should run: {alternative}."
    if probe and probe.timed_out:
        yield "To wait for it, give --probe off and a long --timeout."
    elif any(cell.code == "as-predicted" for cell in cells):
        yield "A workload that failed as predicted got one trial; --probe off runs them all."


def _disagreement(forecast: Forecast, cells: Sequence[Cell]) -> str:
    names = ", ".join(cell.workload.name for cell in cells)
    if forecast.prediction.verdict == "fails":
        return (
            f"The run disagrees: {names} passed on the GPU. Trust the run for what it did; "
            "other operations may still fail."
        )
    return (
        f"The run disagrees: {names} failed, and no known incompatibility explains it. "
        "Trust the run."
    )
