"""What a bisect found. It is read from the JSON, so a stored bisect reads as a new one does."""

from collections.abc import Iterator, Sequence

from runner.model.gpu import Gpu
from runner.model.units import count, format_duration
from runner.views.board import percent_below
from runner.views.document import (
    GAP,
    Block,
    Code,
    Command,
    Conclusion,
    Document,
    ErrorLine,
    Paragraph,
    Plot,
    Point,
    Private,
    Section,
    Styled,
    Text,
)
from runner.views.json_output import Json, bound_in, facts_in
from runner.views.results.hints import hint_conclusion
from runner.views.wording import (
    OWN_SEED,
    change_text,
    component_name,
    describe,
    device_heading,
    device_warnings,
    grouped,
    listed,
    percent_above,
    problem_sections,
    remedy_blocks,
)


def bisect_document(found: Json, gpu: Gpu | None) -> Document:
    failing = [search for search in found["searches"] if search["signature"] is not None]
    faults = {(search["workload"], search["fault"]): search for search in failing}
    yield from device_heading(gpu)
    for search in faults.values() if failing else found["searches"][: found["trials"] > 0]:
        yield _trials(found, search)
    untested = found["untested"]
    yield from problem_sections((_at(found, s["value"]), "untested", s["reason"]) for s in untested)
    changes = iter(found["changes"])
    for search in failing:
        name: Text = Code(found.get("test") or search["workload"])
        if sum(workload == search["workload"] for workload, _ in faults) > 1:
            name = [name, " (", Code(search["signature"][:70]), ")"]
        if search["verdict"] in ("regression", "fix"):
            yield _change(found, search, next(changes), name)
        else:
            yield _no_change(found, search, name, gpu)
    yield from map(hint_conclusion, found["hints"])
    yield from _never_failed(found, [s for s in found["searches"] if s["signature"] is None])
    reused = f", and {found['reused_trials']} stored ones" if found["reused_trials"] else ""
    yield GAP
    yield Paragraph(f"{count(found['trials'] - found['reused_trials'], 'new trial')}{reused}.")
    if found["stopped"]:
        yield Paragraph(f"{found['stopped']} The same command resumes from here.", "warning")
    yield from device_warnings(gpu, found["has_idle_passes"])


def _at(found: Json, value: str) -> str:
    return f"{component_name(found['axis'])} {value}"


def _confidence(search: Json) -> str:
    return f" ({percent_below(search['confidence'])} confidence)"


def _trials(found: Json, search: Json) -> Section:
    columns = (search[key] for key in ("failures", "trials", "belief", "untestable"))
    points = [
        Point(stack["value"], describe(facts_in(stack)), *figures)
        for stack, *figures in zip(found["candidates"], *columns, strict=True)
    ]
    body: list[Block] = [ErrorLine(search["error"])] if search["error"] else []
    body += [Command("log", search["log"])] if search["log"] else []
    summary = f": {search['summary']}" if search["summary"] else ""
    heading: Text = [Styled(Code(search["workload"]), "strong"), summary]
    return Section(heading, [*body, Plot(component_name(found["axis"]), points)])


def _change(found: Json, search: Json, change: Json, name: Text) -> Conclusion:
    verb = "starts" if change["verdict"] == "regression" else "stops"
    span = f"between {_at(found, change['before']['value'])} and {change['after']['value']}"
    heading = [f"{change['verdict'].capitalize()}: ", name, f" {verb} failing {span}"]
    lines = [*_boundary(found, search, change), *blame_lines(change, bool(found["stopped"]))]
    body: list[Block] = [Paragraph(line) for line in lines]
    body += [Command("to undo it", line) for line in change["fix"]]
    body += remedy_blocks(search)
    body += [Command("workarounds", change["mitigate"])] if change["mitigate"] else []
    return Conclusion("bad", [heading, _confidence(search)], body, [ErrorLine(search["error"])])


def _boundary(found: Json, search: Json, change: Json) -> Iterator[Text]:
    values = [stack["value"] for stack in found["candidates"]]
    places = {side: values.index(change[side]["value"]) for side in ("before", "after")}
    for side, place in places.items():
        tally = f"{search['failures'][place]} of {search['trials'][place]} failed"
        yield f"{side.capitalize() + ':':8}{describe(facts_in(change[side]))}: {tally}"
    if between := values[places["before"] + 1 : places["after"]]:
        yield f"It may also lie in {', '.join(between)}, which could not be tested."
    if end := change["second_fault"]:
        yield (
            f"{_at(found, end['value'])} passed {count(end['passes'], 'trial')}, so a second fault "
            f"that shows under {percent_above(end['rate_ruled_out'])} of the time could have been "
            "missed."
        )


def blame_lines(change: Json, was_cut_short: bool) -> Iterator[Text]:
    changed = (change_text(**each) for each in change["changed"])
    yield f"What changed: {', '.join(changed) or 'nothing that was measured'}."
    failing_side = "before" if change["verdict"] == "fix" else "after"
    for hybrid in change["separated_by"]:
        if side := hybrid["behaves_as"]:
            how = " fails" if side == failing_side else " passes"
            yield [Code(hybrid["id"]), f" is as {side}" if "values" in change else how]
        else:
            why = Private(f": {hybrid['reason']}") if hybrid.get("reason") else ""
            yield [Code(hybrid["id"]), " could not tell", why]
    names = [component_name(suspect) for suspect in change["suspects"]]
    if len(names) == 1:
        yield f"The change that matters is that of {names[0]}."
    elif not names:
        yield "No one of these changes accounts for it alone."
    elif was_cut_short:
        yield f"The search stopped before it could tell {_all_of(names)} apart."
    else:
        yield f"No build that ran separates {_all_of(names)}."


def _all_of(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _no_change(found: Json, search: Json, name: Text, gpu: Gpu | None) -> Conclusion:
    error = [ErrorLine(search["error"])]
    if search["verdict"] != "fails-everywhere":
        left = Paragraph(_what_is_left(found, search))
        return Conclusion("warning", ["Inconclusive: ", name], [left], error)
    heading = ["Fails everywhere: ", name, " fails alike in all that ran", _confidence(search)]
    blamed = "the driver, the card or the code" if gpu else "the code"
    advice = Paragraph(f"So suspect {blamed}, or widen the range.")
    return Conclusion("bad", heading, [advice, *remedy_blocks(search)], error)


def _what_is_left(found: Json, search: Json) -> str:
    if len(left := search["remaining"]) < 2:
        return "Fewer than two of them could be tested."
    span = f"{_at(found, left[0])} and {left[-1]}"
    if found["stopped"] or search["fails_otherwise"] is None:
        return f"If it changes, that is between {span}."
    if search["fails_otherwise"]:
        return f"Where it is not hidden by another failure, it shows no one change between {span}."
    return (
        f"It failed {sum(search['failures'])} of {sum(search['trials'])} times, too seldom to "
        f"place between {span}. Lower --rarest to search on."
    )


def _never_failed(found: Json, searches: Sequence[Json]) -> Iterator[Block]:
    """Workloads of which the same can be said share a conclusion."""
    groups = grouped(searches, lambda each: (each["verdict"], _what_is_ruled_out(found, each)))
    for (verdict, text), group in groups.items():
        word = "Not reproduced" if verdict == "not-reproduced" else "Inconclusive"
        if seconds := sum(search["seconds_survived"] for search in group):
            text += f" The passes took {format_duration(seconds)} in all."
        if any(search["fails_otherwise"] for search in group):
            text += " Trials did fail, but in another way than was asked for."
        names = listed([search["workload"] for search in group])
        yield Conclusion("neutral", [f"{word}: ", names], [Paragraph(text)])


def _what_is_ruled_out(found: Json, search: Json) -> str:
    bound, has_own_seed = bound_in(search)
    if bound is None and search["verdict"] == "not-reproduced":
        return "The failure rate that this rules out was not stored."
    if bound is None and len(search["remaining"]) < 2:
        return "Fewer than two could be tested."
    if bound is None:
        return "No failure yet, in too few trials."
    ends = " and ".join(_at(found, value) for value in search["ruled_out_in"])
    scope = f" {OWN_SEED}" if has_own_seed else ""
    return (
        f"In {ends}, a trial fails under {percent_above(bound)} of the time. A rarer or later "
        f"fault could have been missed, and so could one that only those in between have.{scope}"
    )
