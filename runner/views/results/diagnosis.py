"""What `diagnose` found: its JSON, what it prints at its end, and its page."""

from collections.abc import Iterator
from pathlib import Path

from runner.investigations.diagnose import SCRIPT, Diagnosis
from runner.model.gpu import Gpu
from runner.model.stored import SearchKind
from runner.model.units import count
from runner.views.document import (
    Block,
    Code,
    Command,
    Document,
    Listing,
    Paragraph,
    Section,
    Styled,
)
from runner.views.json_output import Json
from runner.views.results.culprits import culprit_conclusions, without_culprit
from runner.views.results.culprits import headline as culprit_headline
from runner.views.results.culprits_json import comparison_json
from runner.views.results.location import blame_sentence, headline, location_blocks
from runner.views.results.location_json import locate_json
from runner.views.results.mitigation import cure_conclusion, mitigation_json, tried
from runner.views.results.replay import replay_blocks, shrink_json
from runner.views.results.reproduction import reproduction_json
from runner.views.wording import device_warnings

ISSUE, PAGE = "issue.md", "report.html"


def diagnosis_json(result: Diagnosis, folder: Path) -> Json:
    found, located = result.located.reproduction, locate_json(result.located)
    mitigated = mitigation_json(result.mitigated) if result.mitigated else None
    shrunk = shrink_json(result.shrunk, folder / SCRIPT) if result.shrunk else None
    compared = comparison_json(result.compared) if result.compared else None
    has_fix = bool(compared and compared["fix"])
    why_not = "The input is invalid." if located["blame"] == "input" else found.stopped
    why_not = "A fix was found without it." if has_fix and not found.stopped else why_not
    steps = {"locate": located, "bisect": compared, "mitigate": mitigated, "shrink": shrunk}
    for name, step in steps.items():
        if step and name != "bisect":  # which also counts the stored trials that it used
            step["trials"] = result.trials[name]
    return reproduction_json(found) | {
        "verdict": result.verdict,
        "symptom": found.baseline.workload.symptom if found.failed else None,
        "location": located["location"],
        "blame": located["blame"],
        "culprits": compared["culprits"] if compared else [],
        "fix": compared["fix"] if compared else [],
        "cure": mitigated and mitigated["cure"],
        "cure_lines": mitigated["cure_lines"] if mitigated else [],
        "stack": compared["fixed_stack"] if compared else None,
        "tested_stack": located["stack"],
        "reproduction": shrunk and shrunk["output"],
        "report": str(folder / ISSUE) if result.is_worth_reporting else None,
        "page": str(folder / PAGE) if found.failed else None,
        "environment": result.environment,
        "steps": [
            {
                "name": name,
                "found": step,
                "left_out": None if step else why_not if found.failed else "It did not fail.",
            }
            for name, step in steps.items()
        ],
    }


def steps_of(found: Json) -> dict[SearchKind, Json]:
    """By name, those that have run."""
    return {step["name"]: step["found"] for step in found["steps"] if step["found"]}


def step_blocks(name: str, step: Json, verdict: str) -> Iterator[Block]:
    if name == "locate":  # with no failure, the budget's end is no reason to doubt the bound
        yield from location_blocks(step if step["location"] else step | {"verdict": verdict})
    elif name == "bisect":
        yield from culprit_conclusions(step, None) if step["culprits"] else without_culprit(step)
    elif name == "mitigate":
        yield cure_conclusion(step)
    else:
        yield from replay_blocks(step)


def summary_document(found: Json, gpu: Gpu | None, confirm: str) -> Document:
    """The steps have been printed. `confirm` is the command that tests the cure at length."""
    steps = steps_of(found)
    if found["location"] or found["culprits"]:
        yield Section(Styled("In short", "strong"), list(_summary(found, steps, confirm)))
    yield from device_warnings(gpu, found["has_idle_passes"])


def _summary(found: Json, steps: dict[SearchKind, Json], confirm: str) -> Iterator[Block]:
    if found["culprits"]:
        yield Paragraph([culprit_headline(steps["bisect"]), "."])
        yield from (Command("To go on now", line) for line in found["fix"])
    else:
        yield Paragraph([headline(steps["locate"]), ". ", blame_sentence(steps["locate"])])
    if found["cure_lines"]:
        for number, line in enumerate(found["cure_lines"]):
            yield Command("Together with" if number else "To go on now", line)
        yield Command("To test that cure at length", confirm)
    if found["blame"] != "input" and found["report"]:
        is_alone = found["reproduction"] and steps["shrink"]["stands_alone"]
        size = steps["shrink"]["statements_after"] if is_alone else 0
        script = f", with a script of {count(size, 'statement')} that fails by itself" * bool(size)
        purpose = "To report it: " if found["blame"] == "library" else "To ask others about it: "
        yield Paragraph([purpose, Code(found["report"]), f"{script}. Read it first."])
    yield Paragraph(["The page: ", Code(found["page"])], fit="whole")
    if left := [step["name"] for step in found["steps"] if found["stopped"] and not step["found"]]:
        text = f"{found['stopped']} Run {' and '.join(f'`{name}`' for name in left)} for the rest."
        yield Paragraph(text, "warning")


def page_document(found: Json, gpu: Gpu | None) -> Document:
    steps = steps_of(found)
    yield from device_warnings(gpu, found["has_idle_passes"])
    answer, *evidence = location_blocks(steps["locate"])
    yield answer
    for name, step in list(steps.items())[1:]:
        yield from step_blocks(name, step, found["verdict"])
    yield from evidence
    if "mitigate" in steps:
        yield Section("The workarounds that were tried", list(tried(steps["mitigate"])))
    for title, text in (
        ("Traceback", steps["locate"]["traceback"]),
        ("Environment", found["environment"]),
    ):
        yield from [Section(title, [Listing(text, "text")], is_folded=True)] * bool(text)
