"""What a search between two environments found. It is read from the JSON, as a stored one is."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from runner.model.gpu import Gpu
from runner.model.units import abridged, count
from runner.views.board import percent_below
from runner.views.document import (
    GAP,
    Block,
    Code,
    Command,
    Conclusion,
    Document,
    ErrorLine,
    Listing,
    Paragraph,
    Private,
    Section,
    Style,
    Text,
    Tone,
)
from runner.views.json_output import Json, bound_in
from runner.views.results.hints import hint_conclusion
from runner.views.results.reproduction import subject_of
from runner.views.wording import (
    OWN_SEED,
    component_name,
    device_heading,
    device_warnings,
    grouped,
    percent_above,
    remedy_blocks,
)

_VERBS = {
    "numbers": "is given other numbers",
    "metric": "has its metric moved",
    "slow": "is slowed down",
    **dict.fromkeys(["memory", "gpu-memory"], "is made to take more memory"),
}
_LONGEST = 160
_SWAPPED_IN = re.compile(r"/\S*/overlays/\w+/lib/python[\d.]+/site-packages/")


def culprits_document(found: Json, gpu: Gpu | None) -> Document:
    yield from device_heading(gpu)
    if found["environments"]:
        yield environments_section(found)
    yield from map(hint_conclusion, found["hints"])
    for conclusion in culprit_conclusions(found, gpu):
        yield replace(conclusion, body=[*conclusion.body, *remedy_blocks(found)])
    reused = f", and {found['reused_trials']} stored ones" if found["reused_trials"] else ""
    trials = count(found["trials"] - found["reused_trials"], "new trial")
    yield GAP
    yield Paragraph(f"{count(len(found['environments']), 'environment')}; {trials}{reused}.")
    if found["stopped"]:
        yield Paragraph(f"{found['stopped']} The same command resumes from here.", "warning")
    yield from device_warnings(gpu, found["has_idle_passes"])


def environments_section(found: Json) -> Section:
    rows: list[Block] = []
    for each in found["environments"]:
        result = (
            f"{each['failures']} of {each['trials']} failed" if each["trials"] else "no evidence"
        )
        other = Private(f" ({each['other_error'][:_LONGEST]})") if each["other_error"] else ""
        style: Style = "bad" if each["failures"] else "" if each["trials"] else "dim"
        rows.append(Paragraph([f"{result:16}", Code(each["name"]), other], style, "cut"))
    return Section("The environments that were tried", rows, is_folded=True)


def culprit_conclusions(found: Json, gpu: Gpu | None) -> Iterator[Conclusion]:
    error: list[Block] = [ErrorLine(_SWAPPED_IN.sub("", found["error"]))] if found["error"] else []
    limits = [*_suspicions(found), *_not_varied(found), *map(Paragraph, found["assumed"])]
    if found["culprits"]:
        confidence = f", with {percent_below(found['confidence'])} confidence"
        body = [*error, *fix_blocks(found), *_evidence(found), *limits]
        body += [Command("log", found["log"])] if found["log"] else []
        yield Conclusion("bad", [headline(found), confidence], body)
    else:
        tone, heading, text = _no_culprit(found, gpu)
        yield Conclusion(tone, heading, [*error, *map(Paragraph, filter(None, text)), *limits])


def without_culprit(found: Json) -> Iterator[Block]:
    """For `diagnose`, whose other steps may yet explain the failure."""
    yield Paragraph(
        ["No package or variable was shown to be at fault. ", Private(found["reason"] or "")]
    )
    yield from _suspicions(found)


def headline(found: Json) -> Text:
    workload = subject_of(found)
    if any(fault["proved"] for fault in found["installation"]):
        return [workload, " fails through a fault of its installation"]
    causes = []
    for culprits in grouped(found["culprits"], lambda each: each["cause"]).values():
        names = [_change(each) for each in culprits]
        causes.append(
            f"{', '.join(names[:-1])} together with {names[-1]}" if names[1:] else names[0]
        )
    return [
        workload,
        f" {_VERBS.get(found['symptom'], 'is broken')} by ",
        ", and also by ".join(causes),
    ]


def _name(difference: Json) -> str:
    return component_name(difference["name"])


def is_mended_later(culprit: Json) -> bool:
    """Then `first_bad` is the first on the way down from the good release."""
    bad, good = culprit["first_bad"], culprit["last_good"]
    return bool(bad and good and Version(good) > Version(bad))


def _change(culprit: Json) -> str:
    name, good, bad = _name(culprit), culprit["good"], culprit["bad"]
    if bad is None:
        return f"the lack of {name}"
    if culprit["kind"] == "variable":
        return f"{name}={bad}"
    if good == bad:
        return f"another build of {name} {bad}"
    if is_mended_later(culprit):
        return f"{name} {bad} (mended in {culprit['last_good']})"
    if culprit["first_bad"] not in (None, bad):
        return f"{name} {bad} (since {culprit['first_bad']})"
    return f"{name} {bad}" + " being installed" * (good is None)


def fix_blocks(found: Json) -> Iterator[Block]:
    if found["hidden_error"]:
        text = "With only that undone, it fails in another way, so it takes more: "
        yield Paragraph([text, Private(found["hidden_error"][:_LONGEST])])
    if found["fix"]:
        heading = f"To fix {found['after']['value']}, run this in it. So changed, it passed "
        heading += f"{count(found['fix_passed'], 'trial')}."
        yield Section(heading, [Listing("\n".join(found["fix"]), "sh")])
    elif not found["stopped"]:
        yield Paragraph("No change to the bad environment that was tried has passed.", "warning")


def _evidence(found: Json) -> Iterator[Block]:
    proved = [fault["text"] for fault in found["installation"] if fault["proved"]]
    yield from (Paragraph(text, fit="whole") for text in proved)
    for culprit in found["culprits"]:
        yield Paragraph(" ".join(filter(None, [_tallies(culprit), _releases(culprit)])))
    if found["broke_on"]:
        yield Paragraph(f"A fresh install has had this since {found['broke_on']}.")
    if any(culprit["inseparable"] for culprit in found["culprits"]):
        yield Paragraph("No environment that ran could tell these apart.")
    elif len(found["culprits"]) > len({culprit["cause"] for culprit in found["culprits"]}):
        yield Paragraph("It takes them together, so undoing one is enough.")
    if companions := [_name(each) for each in found["companions"]]:
        yield Paragraph(
            f"To run at all with that, the good end also needs its {abridged(companions)}."
        )
    if others := max(0, len(found["differences"]) - len(found["culprits"]) - len(companions)):
        yield Paragraph(f"{count(others, 'other difference')} can be left out, and it still fails.")


def _tallies(culprit: Json) -> str:
    good, bad, with_it, without = (culprit[k] for k in ("good", "bad", "with_it", "without_it"))
    sides = ("as installed", "reinstalled") if good == bad else map(_side, (bad, good))
    first, second = sides
    along = f", with {abridged(culprit['moves_with'], 3)}" if culprit["moves_with"] else ""
    return (
        f"{_name(culprit)}{along}: {with_it['failures']} of {with_it['trials']} failed {first}, "
        f"and {without['failures']} of {without['trials']} {second}."
    )


def _side(value: str | None) -> str:
    return f"with {value}" if value else "without it"


def _releases(culprit: Json) -> str:
    if culprit["own_build"]:
        return (
            "One of those was built or edited by hand, and its published release behaves otherwise."
        )
    if not culprit["first_bad"]:
        return ""
    day = f", of {culprit['released']}" if culprit["released"] else ""
    which = "last" if is_mended_later(culprit) else "first"
    text = f"The {which} bad release is {culprit['first_bad']}{day}, "
    text += f"and {culprit['last_good']} passes."
    if untested := culprit["untested"]:
        text += f" It may also be one of {abridged(untested)}, which could not be tested."
    return text


def _no_culprit(found: Json, gpu: Gpu | None) -> tuple[Tone, Text, list[Text]]:
    workload, (good, bad) = (
        subject_of(found, is_first=False),
        (found[k]["value"] for k in ("before", "after")),
    )
    reason = found["reason"] and Private(found["reason"])
    if found["verdict"] == "fails-everywhere":
        blamed = "the driver, the card, the data or the code" if gpu else "the data or the code"
        text = f"So suspect {blamed}, or something that {good} does not record."
        tallies = (
            f"{end['failures']} of {end['trials']} failed in {end['value']}"
            for end in found["candidates"]
        )
        return "bad", ["Fails in both: ", workload], [f"{', and '.join(tallies)}.", text]
    if found["verdict"] == "not-reproduced":
        bound, has_own_seed = bound_in(found)
        text = f"In {bad}, a trial fails under {percent_above(bound or 1)} of the time."
        text += " A rarer or later fault could have been missed."
        return "neutral", ["Not reproduced: ", workload], [text, OWN_SEED * has_own_seed, reason]
    return "warning", ["Inconclusive: ", workload], [reason]


def _suspicions(found: Json) -> Iterator[Block]:
    for fault in (each for each in found["installation"] if not each["proved"]):
        yield Paragraph(["Also seen, but not shown to be the cause: ", Private(fault["text"])])


def _not_varied(found: Json) -> Iterator[Block]:
    lines = [
        Paragraph(
            [
                f"{each['name']}, {each['good'] or 'none'} against {each['bad'] or 'none'}. ",
                Private(each["reason"][:_LONGEST]),
            ]
        )
        for each in found["not_varied"]
    ]
    yield from [Section("These differences could not be varied", lines)] * bool(lines)
