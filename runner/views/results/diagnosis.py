"""What `diagnose` prints after each step and at its end, and its page."""

from collections.abc import Iterator

from runner.model.gpu import Gpu
from runner.model.units import count, format_duration
from runner.views.document import (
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
    Styled,
    Text,
)
from runner.views.json_output import Json
from runner.views.results.culprits import culprit_conclusions, is_mended_later, without_culprit
from runner.views.results.culprits import headline as culprit_headline
from runner.views.results.diagnosis_json import comparison_in, steps_of
from runner.views.results.location import blame_sentence, headline, location_blocks
from runner.views.results.mitigation import cure_conclusion, tried
from runner.views.results.replay import fails_by_itself, replay_blocks
from runner.views.wording import device_warnings, remedy_blocks

_ROLES = {
    "rebuild": "A clean rebuild with torch {}",
    "newest": "torch {}, the newest for this Python,",
    "newer": "torch {}",
    "older": "torch {}",
}
_TO_DO = {
    "host": "checking the GPU",
    "bisect": "trying other packages",
    "shrink": "writing a small script",
    "mitigate": "looking for a switch",
    "releases": "trying other releases of torch",
}
_LONGEST_REASON = 200


def step_blocks(name: str, step: Json, verdict: str) -> Iterator[Block]:
    if name == "host":
        yield from _prediction(step)
    elif name == "locate":  # with no failure, the budget's end is no reason to doubt the bound
        yield from location_blocks(step if step["location"] else step | {"verdict": verdict})
    elif name == "bisect":
        yield from culprit_conclusions(step, None) if step["culprits"] else without_culprit(step)
    elif name == "releases":
        yield from _releases(step)
    elif name == "shrink":
        yield from replay_blocks(step)
    else:
        yield cure_conclusion(step)


def _prediction(step: Json) -> Iterator[Block]:
    if step["verdict"] in ("fails", "caveat"):
        how = "cannot run" if step["verdict"] == "fails" else "has a known problem"
        nearest = [Paragraph(f"The nearest that should run: {step['flags']}.")]
        body = [Paragraph(step["reason"]), *nearest * bool(step["flags"])]
        yield Conclusion("warning", f"Predicted, not yet run: this stack {how} on this GPU", body)


def _releases(step: Json) -> Iterator[Block]:
    lines = [Paragraph(release_sentence(each)) for each in step["other_releases"]]
    if step["culprits"]:
        yield from lines
        yield from culprit_conclusions(step, None)
        return
    reason = step["stopped"] or step["reason"]
    why = [Paragraph(Private(reason[:_LONGEST_REASON]))] if reason else []
    heading = (
        "No other build of torch was shown to cure it" if lines else "No other torch was tried"
    )
    yield Conclusion("warning", heading, [*lines, *why])


def release_sentence(release: Json) -> Text:
    subject, runs = _ROLES[release["role"]].format(release["version"]), release["trials"]
    if release["outcome"] == "other":
        return [f"{subject} gave no evidence: ", Private(str(release["reason"])[:_LONGEST_REASON])]
    if release["outcome"] == "pass":
        return f"{subject} passed {count(runs, 'run')}."
    return f"{subject} failed too, in {release['failures']} of {count(runs, 'run')}."


def summary_document(found: Json, gpu: Gpu | None, confirm: str) -> Document:
    """The steps have been printed. `confirm` is the command that tests the cure at length."""
    if found["page"]:
        body = [*_answer(found), *_cure(found, confirm), *_for_others(found)]
        body.append(Paragraph(["The page: ", Code(found["page"])], fit="whole"))
        yield Section(Styled("In short", "strong"), body)
    yield from _left_out(found)
    yield from device_warnings(gpu, found["has_idle_passes"])


def _answer(found: Json) -> Iterator[Block]:
    if found["culprits"]:
        yield Paragraph([culprit_headline(comparison_in(found)), "."])
    elif found["location"]:
        located = steps_of(found)["locate"]
        yield Paragraph([headline(located), ". ", blame_sentence(located)])
        if located["cause"] == "python_error":
            yield ErrorLine(located["error_at_location"])


def _cure(found: Json, confirm: str | None) -> Iterator[Block]:
    lines = found["fix"] or found["cure_lines"]
    further = "And then" if found["fix"] else "Together with"
    yield from (Command(further if n else "To go on now", line) for n, line in enumerate(lines))
    if found["fix"] and found["cure_lines"]:
        yield from (Command("Or, with the same torch", line) for line in found["cure_lines"])
    yield from remedy_blocks(found)
    if found["has_survivors"]:
        seconds = format_duration(found["survive"])
        yield Paragraph(f"A run counted as a pass once it had lasted {seconds} or more.")
    if found["cure_lines"] and confirm:
        yield Command("To test that switch at length", confirm)
    on_script = steps_of(found).get("mitigate-script")
    if on_script and not lines and found["stopped"]:
        purpose = "Cures the small script, and is not yet confirmed on yours"
        yield from (Command(purpose, line) for line in on_script["cure_lines"])


def _for_others(found: Json) -> Iterator[Block]:
    if found["blame"] == "input" or not found["report"]:
        return
    shrunk = steps_of(found).get("shrink") if found["reproduction"] else None
    size = shrunk["statements_after"] if shrunk and fails_by_itself(shrunk) else 0
    script = f", with a script of {count(size, 'statement')} that fails by itself" * bool(size)
    is_news = found["blame"] == "library" and not any(map(is_mended_later, found["culprits"]))
    purpose = "To report it: " if is_news else "To ask others about it: "
    yield Paragraph([purpose, Code(found["report"]), f"{script}. Read it first."])
    if found["rerun"]:
        yield Command("To build it anew, here or on another card", found["rerun"])
    if found["share"]:
        yield Command("After that, to share the good stack", found["share"])
    if why := found["recipes_left_out"]:
        yield Paragraph(["A Dockerfile is missing. ", Private(why[:_LONGEST_REASON])], "dim")


def _left_out(found: Json) -> Iterator[Block]:
    to_do = []
    for step in (s for s in found["steps"] if s["is_unfinished"] and s["name"] in _TO_DO):
        name, why = _TO_DO[step["name"]], step["left_out"]
        if why in (None, found["stopped"]):
            to_do.append(name)
        else:
            yield Paragraph([f"Left out: {name}. ", Private(why)], "warning")
    if found["stopped"] and found["page"]:
        rest = f" Still to do: {', '.join(to_do)}." * bool(to_do)
        yield Paragraph(found["stopped"] + rest, "warning")
    if found.get("continue"):
        yield Command("To go on from here", found["continue"])


def page_document(found: Json, gpu: Gpu | None) -> Document:
    steps = steps_of(found)
    yield from device_warnings(gpu, found["has_idle_passes"])
    yield Section("In short", [*_answer(found), *_cure(found, None), *_for_others(found)])
    yield from _left_out(found)
    answer, *evidence = location_blocks(steps["locate"])
    yield answer
    for name, step in steps.items():
        yield from step_blocks(name, step, found["verdict"]) if name != "locate" else ()
    yield from evidence
    if "mitigate" in steps:
        yield Section("The workarounds that were tried", list(tried(steps["mitigate"])))
    for title, text in (
        ("Traceback", steps["locate"]["traceback"]),
        ("Environment", found["environment"]),
    ):
        yield from [Section(title, [Listing(text, "text")], is_folded=True)] * bool(text)
