"""What `import` says of a report."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from runner.diagnosis.reports.findings import Finding
from runner.model.report import FIELDS, OTHER_FIELDS, Line, ReportedStack, Said
from runner.views.console import indented, printable, show_command
from runner.views.json_output import Json
from runner.workflows.triage import Triage

Steps = Sequence[tuple[str, str]]
"""What each next command is for, and the command."""

_LABELS = {
    "version": "release",
    "cuda": "built with CUDA",
    "cudnn": "cuDNN",
    "python": "Python",
    "gpu": "GPU",
    "driver": "driver",
    "capability": "capability",
    "toolkit": "system's toolkit",
    "driver_cuda": "driver's CUDA limit",
    "image": "image",
}
_STYLES = {"fails": "red", "works": "green", None: "dim"}
_ASK = "`python -m torch.utils.collect_env` prints"
_EXCERPT = 90
_ROOM_BEFORE = 25


def show_triage(console: Console, triage: Triage, steps: Steps, written: str | None) -> None:
    subject = triage.subject
    if subject is None:
        console.print(f"This names no stack, GPU or error. Ask for the error, and for what {_ASK}.")
        return
    _show_subject(console, subject)
    _show_others(console, [stack for stack in triage.report.stacks if stack is not subject])
    for doubt in dict.fromkeys(triage.report.doubts):
        console.print(printable(f"Left out: {doubt.value} ({doubt.line.place})."), style="yellow")
    _show_findings(console, triage, subject)
    if written:
        console.print(Text(printable(f"\nWrote {written}"), "bold"))
        for entry in triage.entries:
            indented(console, " ".join([f"{entry.build}.", *entry.assumptions]))
        for reason in triage.left_out:
            indented(console, reason)
    console.print(Text("\nNext", "bold"))
    for purpose, command in steps:
        show_command(console, purpose, command)
    console.print(Text("\nThis is read from the text, by rules. Nothing was run.", "bold yellow"))


def _show_subject(console: Console, stack: ReportedStack) -> None:
    outcome = f"said to {stack.outcome.rstrip('s')}" if stack.outcome else "outcome not stated"
    who = printable(stack.poster or "The reporter")
    console.print(Text.assemble((who, "bold"), ": ", (outcome, _STYLES[stack.outcome])))
    rows = list(_rows(stack))
    label_width, value_width = (max(len(row[n]) for row in rows) for n in (0, 1))
    for label, value, source in rows:
        line = Text(f"  {label:{label_width}}  ")
        line.append(f"{value:{value_width}}  " if source else value, "bold" if source else "dim")
        console.print(line.append(source, "dim"), no_wrap=True, overflow="ellipsis")
    if stack.error:
        indented(console, printable(f"{stack.error.text} ({stack.error.line.place})"), style="red")


def _rows(stack: ReportedStack) -> Iterator[tuple[str, str, str]]:
    for name, label in _LABELS.items():
        label = (stack.get("framework") or label) if name == "version" else label
        if said := stack.said.get(name):
            yield label, printable(said.value), _source(said)
        elif name in FIELDS:
            yield label, "not stated", ""
    known = {stack.get(name) for name in ("cuda", "toolkit", "driver_cuda")}
    for said in (said for said in stack.loose_cudas if said.value not in known):
        yield "CUDA, unclear whose", said.value, _source(said)
    for said in stack.other_gpus:
        yield "another GPU", printable(said.value), _source(said)


def _source(said: Said) -> str:
    return _quoted(said.line, [said.value])


def _quoted(line: Line, values: Sequence[str]) -> str:
    """The part of the line that has one of the values."""
    text = " ".join(printable(line.text).split())
    places = (text.find(value) for value in values if value in text)
    start = (
        max(0, min(places, default=0) - _ROOM_BEFORE) if len(text) > _EXCERPT - _ROOM_BEFORE else 0
    )
    excerpt = (
        "…" * (start > 0) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)
    )
    return f"{line.place}: {excerpt}"


def _show_others(console: Console, stacks: Sequence[ReportedStack]) -> None:
    if not stacks:
        return
    lines = Text.assemble(("\nAlso in the report", "bold"))
    width = max(len(stack.poster or "") for stack in stacks)
    for stack in stacks:
        place = next((stack.said[name].line.place for name in FIELDS[1:] if name in stack.said), "")
        lines.append(printable(f"\n  {stack.poster or '':{width}}  "))
        lines.append(f"{stack.outcome or 'named':5}", _STYLES[stack.outcome])
        lines.append(printable(f"  {_summary(stack)}  ")).append(place, "dim")
    console.print(lines, soft_wrap=True)


def _summary(stack: ReportedStack) -> str:
    labels = {
        "version": stack.get("framework"),
        "cuda": "built with CUDA",
        "gpu": "",
        "driver": "driver",
    }
    parts = [
        f"{label} {stack.get(name)}".strip() for name, label in labels.items() if stack.get(name)
    ]
    if stack.loose_cudas and "cuda" not in stack.said:
        parts.append(f"names CUDA {stack.loose_cudas[0].value}")
    return ", ".join(parts) or "no versions"


def _show_findings(console: Console, triage: Triage, stack: ReportedStack) -> None:
    console.print(Text("\nLikely causes", "bold"))
    own = (entry for entry in triage.entries if any(other is stack for other in entry.reported))
    if "version" not in stack.said and (entry := next(own, None)):
        indented(console, " ".join(entry.assumptions))
    values = [said.value for name, said in stack.said.items() if name != "framework"]
    for number, finding in enumerate(triage.findings, 1):
        heading = f"{finding.strength}: {finding.cause}" if finding.cause else finding.strength
        console.print(Text.assemble(f"  {number}. ", (heading, "bold")))
        indented(console, printable(f"{finding.message} {finding.remedy}"), by=5)
        for line in finding.evidence:
            quoted = _quoted(line, [*values, "nan", "MiB"])
            console.print(Text(f"     {quoted}", "dim"), no_wrap=True, overflow="ellipsis")
    if triage.cause is None:
        indented(console, "Nothing is said to fail.")
    elif all(finding.strength == "possible" for finding in triage.findings):
        what = "The error names no cause" if stack.error else "No error is shown"
        indented(console, f"{what}, and no rule settles it. Only a run can tell.")
    if missing := [_LABELS[n] for n in ("version", "cuda", "gpu", "driver") if n not in stack.said]:
        ask = f" {_ASK} all of that." if stack.get("framework") != "mxnet" else ""
        indented(console, f"Not stated: {', '.join(missing)}.{ask}")


def triage_document(triage: Triage, steps: Steps, written: str | None) -> Json:
    error = triage.subject.error if triage.subject else None
    return {
        "stacks": [_stack_document(stack) for stack in triage.report.stacks],
        "cause": triage.cause,
        "error": error and error.text,
        "findings": [_finding_document(finding) for finding in triage.findings],
        "doubts": [{"message": d.value, **_line_document(d.line)} for d in triage.report.doubts],
        "builds": [
            entry.build.model_dump(include={"framework", "version", "cuda", "cudnn"})
            | {"python": entry.python, "assumed": list(entry.assumptions)}
            for entry in triage.entries
        ],
        "workloads": list(triage.workloads),
        "next": [command for _, command in steps],
        "output": written,
    }


def _stack_document(stack: ReportedStack) -> Json:
    lines = {name: said.line for name, said in stack.said.items()}
    lines |= {"error": stack.error.line} if stack.error else {}
    return {name: stack.get(name) for name in (*FIELDS, *OTHER_FIELDS)} | {
        "poster": stack.poster,
        "outcome": stack.outcome,
        "error": stack.error and stack.error.text,
        "cause": stack.error and stack.error.cause,
        "named_cudas": [said.value for said in stack.loose_cudas],
        "other_gpus": [said.value for said in stack.other_gpus],
        "evidence": {name: _line_document(line) for name, line in lines.items()},
    }


def _finding_document(finding: Finding) -> Json:
    return {
        "strength": finding.strength,
        "cause": finding.cause,
        "message": finding.message,
        "remedy": finding.remedy or None,
        "evidence": list(map(_line_document, finding.evidence)),
    }


def _line_document(line: Line) -> Json:
    return {"part": line.part, "line": line.number, "text": line.text.strip()}
