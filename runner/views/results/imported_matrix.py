"""The matrix file that `import` writes. A report's text gets in only as a comment, or quoted."""

import json
import textwrap
from collections.abc import Iterator

from runner.commands.triage import Entry, Triage
from runner.diagnosis.gpu_names import recognise
from runner.model.bug_report import ReportedStack

_WIDTH = 100
_MOST_POSTERS = 6


def matrix_text(triage: Triage, source: str) -> str:
    lines = [*_comment(f"The stacks of {source}, as `cudamatrix import` read it.")]
    lines += ["version: 1", "", "stacks:"]
    for entry in triage.entries:
        lines += [*_stack(entry), ""]
    for reason in triage.left_out:
        lines += [*_comment(f"Left out: {reason}", "  "), ""]
    for image in dict.fromkeys(filter(None, (s.get("image") for s in triage.report.stacks))):
        lines += ["  # The very image, if it can still be pulled:", f"  # - image: {image}", ""]
    lines += [
        "  - torch: auto",
        '    note: "The control: the newest build that suits this GPU"',
        "",
    ]
    lines += _gpus(triage)
    lines += [
        "# The nearest built-in workloads. The reporter's own `script:` would be better.",
        "workloads:",
        *(f"  - {name}" for name in triage.workloads),
    ]
    return "\n".join(lines) + "\n"


def _comment(text: str, indent: str = "") -> list[str]:
    plain = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(
        plain, _WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}#   "
    )


def _stack(entry: Entry) -> Iterator[str]:
    for stack in entry.reported[:_MOST_POSTERS]:
        yield from _comment(_claim(stack), "  ")
    if len(entry.reported) > _MOST_POSTERS:
        yield f"  # And {len(entry.reported) - _MOST_POSTERS} more."
    for assumption in entry.assumptions:
        yield from _comment(f"Assumed: {assumption}", "  ")
    yield f"  - {entry.build.framework}: {json.dumps(entry.build.version)}"
    yield f"    cuda: {json.dumps(entry.build.cuda)}"
    if entry.python:
        yield f"    python: {json.dumps(entry.python)}"
    outcomes = dict.fromkeys(stack.outcome for stack in entry.reported)
    said = " and ".join(f"to {outcome.rstrip('s')}" for outcome in outcomes if outcome)
    unsaid = "Named in the report" if outcomes else "Not in the report: added to test the diagnosis"
    yield f"    note: {json.dumps(f'Said {said}' if said else unsaid)}"


def _claim(stack: ReportedStack) -> str:
    where = f" ({stack.said['version'].line.place})" if "version" in stack.said else ""
    text = f"{stack.poster or 'The reporter'}{where}: {stack.outcome or 'named'}"
    text += f" on {stack.get('gpu')}" if "gpu" in stack.said else ""
    return f"{text}. {stack.error.text[:160]}" if stack.error else f"{text}."


def _gpus(triage: Triage) -> list[str]:
    lines = []
    for card in triage.cards:
        lines.append(
            f"  - name: {json.dumps(card.name if recognise(card.name) else card.capability)}"
        )
        lines += [f"    driver: {json.dumps(card.driver)}"] if card.driver else []
    heading = "# The report's cards. With no GPU in the machine, predictions are made for these."
    return [heading, "gpus:", *lines, ""] if lines else []
