"""What a bisect for numbers, time or memory found, and what other trials hint at of those."""

from collections.abc import Iterator

from runner.investigations.measuring.against import why_undecided
from runner.model.gpu import Gpu
from runner.model.units import count, format_quantity
from runner.views.document import (
    GAP,
    Block,
    Code,
    Command,
    Conclusion,
    Curve,
    Document,
    Paragraph,
    Section,
    Spread,
    Text,
    ValuePlot,
)
from runner.views.json_output import Json
from runner.views.results.bisect import blame_lines
from runner.views.results.reproduction import subject_of
from runner.views.wording import component_name, device_heading, device_warnings, problem_sections

_WHAT = {
    "slow": "the time of its work",
    "memory": "the memory of its work",
    "gpu-memory": "its peak of GPU memory",
    "metric": "its metric",
    "numbers": "its numbers",
}
_VERBS = {
    "slow": ("gets {} times slower", "gets {} times faster"),
    "memory": ("takes {} times the memory", "takes {} times less memory"),
    "gpu-memory": ("takes {} times the GPU memory", "takes {} times less GPU memory"),
}
_BUSY = "This machine was busy, so trials waited for a core. The two sides took turns."


def measured_document(found: Json, gpu: Gpu | None) -> Document:
    yield from device_heading(gpu)
    yield from _evidence(found)
    untested = (
        (_at(found, each["value"]), "untested", each["reason"]) for each in found["untested"]
    )
    yield from problem_sections(untested)
    yield from (_change(found, change) for change in found["changes"])
    if not found["changes"]:
        yield _no_change(found)
    yield GAP
    yield Paragraph(f"{count(found['trials'], 'new trial')}.")
    if found["stopped"]:
        yield Paragraph(f"{found['stopped']} Such trials are not reused.", "warning")
    yield from device_warnings(gpu, found["has_idle_passes"])


def _at(found: Json, value: str) -> str:
    return f"{component_name(found['axis'])} {value}"


def _evidence(found: Json) -> Iterator[Block]:
    measured = [each for each in found["candidates"] if each["values"]]
    unit = next((each["values"]["unit"] for each in found["comparisons"]), None) or ""
    if measured:
        spreads = [
            Spread(_at(found, each["value"]), each["values"]["median"], *each["values"]["interval"])
            for each in measured
        ]
        title = f"{_WHAT[found['symptom']].capitalize()}: the median, and the range of its trials"
        yield Section(title, [ValuePlot(unit, spreads)])
    for change in (each for each in found["changes"] if each["values"]["curves"]):
        values = change["values"]
        names = [_at(found, change[side]["value"]) for side in ("before", "after")]
        curves = [Curve(*each) for each in zip(names, values["curves"], strict=True)]
        if len(curves[0].values) > 1:
            heading = ["The values of ", Code(values["label"] or "its numbers"), ", as printed"]
            yield Section(heading, [ValuePlot("", curves=curves)])


def _change(found: Json, change: Json) -> Conclusion:
    values, symptom = change["values"], found["symptom"]
    span = f" between {_at(found, change['before']['value'])} and {change['after']['value']}"
    what = "prints other numbers" if symptom == "numbers" else f"changes in {_WHAT[symptom]}"
    if symptom in _VERBS and (ratio := values["ratio"]):
        what = _VERBS[symptom][ratio < 1].format(f"{max(ratio, 1 / ratio):.3g}")
    heading: Text = [
        f"{change['verdict'].capitalize()}: ",
        subject_of(found, is_first=False),
        f" {what}{span}",
    ]
    lines = [
        _figures(values),
        *_between(found, change),
        *blame_lines(change, bool(found["stopped"])),
    ]
    lines += [_BUSY] * (change["caveat"] == "busy")
    lines += ["Neither side is known to be right."] * (change["verdict"] == "changed")
    body: list[Block] = [Paragraph(line) for line in lines]
    purpose = "to go back" if change["verdict"] == "changed" else "for the better one"
    return Conclusion("bad", heading, body + [Command(purpose, line) for line in change["fix"]])


def _figures(values: Json) -> Text:
    before, after = (
        format_quantity(values[side]["median"], values["unit"] or "")
        for side in ("before", "after")
    )
    if values["label"] is not None:
        where = [
            "They part at value ",
            str(values["place"]),
            " of ",
            Code(values["label"] or "all"),
        ]
        return [where, f": {before} before, and {after} after."]
    text = f"Before: {before}. After: {after}. Those are medians of {values['before']['trials']}."
    if interval := values["ratio_interval"]:
        text += f" The ratio of after to before lies from {interval[0]:.3g} to {interval[1]:.3g}."
    return text


def _between(found: Json, change: Json) -> list[Text]:
    values = [each["value"] for each in found["candidates"]]
    first, last = (values.index(change[side]["value"]) for side in ("before", "after"))
    between = ", ".join(values[first + 1 : last])
    return [f"It may also lie in {between}, which could not be tested."] if between else []


def _no_change(found: Json) -> Conclusion:
    name, what = subject_of(found, is_first=False), _WHAT[found["symptom"]]
    if not found["comparisons"]:
        return Conclusion(
            "warning", ["Inconclusive: ", name], [Paragraph("Too few could be tested.")]
        )
    ends = found["comparisons"][0]
    span = f"{_at(found, ends['before'])} and {ends['after']}"
    caveat = [Paragraph(why_undecided(ends["caveat"]))] * bool(ends["caveat"])
    if ends["answer"] == "same":
        lines: list[Text] = [f"There is no change in {what} between {span}."]
        lines += [_figures(ends["values"])] if ends["values"]["ratio"] else []
        lines += [
            "The releases in between were not run, so two changes that cancel out would be missed."
        ]
        other = caveat if ends["caveat"] != "busy" else []
        return Conclusion("neutral", ["Not reproduced: ", name], [*map(Paragraph, lines), *other])
    body = caveat or [Paragraph(why_undecided(None))] * (ends["answer"] == "unknown")
    if ends["answer"] == "different":
        where = (
            "no two neighbours were shown to"
            if not found["stopped"]
            else "it is not yet known where"
        )
        body = [Paragraph([f"{span} differ, but {where}. ", _figures(ends["values"])])]
    return Conclusion("warning", ["Inconclusive: ", name], body)
