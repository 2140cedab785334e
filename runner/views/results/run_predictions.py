"""What a run says of its predictions."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from runner.views.console import indented, printable, show_command
from runner.views.results.predictions import alternative_of, show_grid
from runner.workflows.cells import FAILED_AS_PREDICTED, Cell, Run
from runner.workflows.check import Forecast


def show_for_other_cards(console: Console, run: Run, check_command: str) -> None:
    if run.forecasts_elsewhere:
        console.print(Text("\nPredicted, not run: each stack on the matrix's cards\n", "bold"))
        show_grid(console, run.forecasts_elsewhere)
        show_command(console, "the reasons", check_command)


def show_beside_results(console: Console, run: Run) -> None:
    for stack_id, forecast in run.forecasts.items():
        cells = [cell for cell in run.cells if cell.stack.id == stack_id]
        probe = run.probes.get(stack_id)
        surprises = [cell for cell in cells if run.disagrees(cell)]
        if not surprises and forecast.prediction.verdict in ("runs", "unknown"):
            continue
        heading = f"Predicted for {printable(forecast.stack.label)}"
        console.print(Text.assemble("\n", (heading, "bold"), f": {forecast.prediction.verdict}"))
        indented(console, printable(" ".join(_what_follows(forecast, cells, probe))))
        if surprises:
            indented(console, _disagreement(forecast, surprises), style="bold yellow")


def _what_follows(forecast: Forecast, cells: Sequence[Cell], probe: Cell | None) -> Iterator[str]:
    yield forecast.prediction.reason
    if alternative := alternative_of(forecast):
        yield f"The nearest that should run: {alternative}."
    if probe and probe.timed_out:
        yield "To wait for it, give --probe off and a long --timeout."
    elif any(cell.reason == FAILED_AS_PREDICTED for cell in cells):
        yield "A workload that failed as predicted got one trial; --probe off runs them all."


def _disagreement(forecast: Forecast, cells: Sequence[Cell]) -> str:
    names = printable(", ".join(cell.workload.name for cell in cells))
    if forecast.prediction.verdict == "fails":
        return (
            f"The run disagrees: {names} passed on the GPU. Trust the run for what it did; "
            "other operations may still fail."
        )
    return (
        f"The run disagrees: {names} failed, and no known incompatibility explains it. "
        "Trust the run."
    )
