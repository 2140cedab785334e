"""Predictions, which are always marked as such."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from runner.diagnosis.compatibility import suits
from runner.model.gpu import Card
from runner.model.prediction import Verdict
from runner.model.stack import Build
from runner.views.console import indented, printable
from runner.views.results.stacks import describe, plain_table
from runner.workflows.check import Forecast

NOT_A_RUN = "These are predictions, for Linux builds. Nothing was run on a GPU."
_STYLES = {"runs": "green", "caveat": "yellow", "unknown": "dim", "fails": "bold red"}
_HEADINGS: dict[Verdict, str] = {
    "fails": "Should fail",
    "caveat": "Should run, with a caveat",
    "unknown": "Unknown",
    "runs": "Should run",
}
K = TypeVar("K", bound=Hashable)


def verdict_text(verdict: Verdict) -> Text:
    return Text(verdict, _STYLES[verdict])


def flags_for(build: Build) -> str:
    return f"--{build.framework} {build.version} --cuda {build.cuda}"


def alternative_of(forecast: Forecast) -> str | None:
    build = forecast.alternative
    if build is None:
        return None
    is_same_wheel = (build.version, build.cuda) == (
        forecast.contents.version,
        forecast.contents.cuda,
    )
    cudnn = f" --cudnn {build.cudnn}" if is_same_wheel and build.cudnn_package else ""
    return flags_for(build) + cudnn + ("" if suits(build, forecast.card) else " (with a caveat)")


def _grouped(
    forecasts: Iterable[Forecast], key: Callable[[Forecast], K]
) -> dict[K, list[Forecast]]:
    groups: dict[K, list[Forecast]] = {}
    for forecast in forecasts:
        groups.setdefault(key(forecast), []).append(forecast)
    return groups


def show_forecasts(console: Console, forecasts: Sequence[Forecast]) -> None:
    for card, on_card in _grouped(forecasts, lambda f: f.card).items():
        console.print(Text(f"On the {printable(str(card))}", "bold underline"))
        by_verdict = _grouped(on_card, lambda f: f.prediction.verdict)
        for verdict, heading in _HEADINGS.items():
            alike = _grouped(by_verdict.get(verdict, ()), _explanation)
            for explanation, group in alike.items():
                console.print(Text(f"\n{heading}", _STYLES[verdict]))
                console.print(printable("\n".join(map(_line, group))), soft_wrap=True)
                indented(console, printable(explanation), by=4)
        console.print()
    console.print(Text(NOT_A_RUN, "bold yellow"))


def _line(forecast: Forecast) -> str:
    line = f"  {forecast.stack.label}"
    if forecast.is_from_files:
        line += f" (read from its files: {describe(forecast.facts)})"
    if alternative := alternative_of(forecast):
        line += f"  nearest that should run: {alternative}"
    return line


def _explanation(forecast: Forecast) -> str:
    prediction = forecast.prediction
    lines = [prediction.reason, *(f"Note: {note.reason}" for note in prediction.notes)]
    if prediction.verdict == "fails" and not forecast.alternative:
        lines.append("No other build is known to run there.")
    if prediction.verdict != "unknown":
        sources = dict.fromkeys(g.source for g in (*prediction.grounds, *prediction.notes))
        lines += [f"Source: {'; '.join(sources)}"] if sources else []
    return "\n".join(lines)


def show_grid(console: Console, forecasts: Sequence[Forecast]) -> None:
    """Stack by card. Cards on which every stack fares alike share a column."""
    columns: dict[tuple[Verdict, ...], list[Card]] = {}
    for card, on_card in _grouped(forecasts, lambda f: f.card).items():
        columns.setdefault(tuple(f.prediction.verdict for f in on_card), []).append(card)
    table = plain_table(
        "stack", *("\n".join(map(_short_name, cards)) for cards in columns.values())
    )
    for row, label in enumerate(_grouped(forecasts, lambda f: f.stack.label)):
        table.add_row(printable(label), *(verdict_text(column[row]) for column in columns))
    console.print(table)


def _short_name(card: Card) -> str:
    name = printable(card.name).removeprefix("GeForce ").removeprefix("Tesla ")
    return f"{name}, {card.driver}" if card.driver else name
