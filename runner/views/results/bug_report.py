"""What `import` says of a bug report."""

from collections.abc import Iterator, Sequence

from runner.bug_reports.findings import Finding
from runner.commands.triage import Entry, Triage
from runner.model.bug_report import (
    FIELDS,
    OTHER_FIELDS,
    Claim,
    Line,
    Report,
    ReportedStack,
    StatedValue,
)
from runner.model.gpu import Card, Gpu
from runner.model.versions import agree
from runner.views.console import printable
from runner.views.document import (
    GAP,
    Block,
    Command,
    Document,
    Listing,
    Paragraph,
    Section,
    Style,
    Styled,
)
from runner.views.json_output import Json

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
_STYLES: dict[Claim | None, Style] = {"fails": "bad", "works": "good", None: "dim"}
_ASK = "`python -m torch.utils.collect_env` prints"
_EXCERPT = 90
_ROOM_BEFORE = 25


def bug_report_document(triage: Triage, steps: Steps, written: str | None) -> Document:
    subject = triage.subject
    if subject is None:
        yield Paragraph(
            f"This names no stack, GPU or error. Ask for the error, and for what {_ASK}."
        )
        return
    yield _subject(subject)
    if others := [stack for stack in triage.report.stacks if stack is not subject]:
        yield Section(Styled("Also in the report", "strong"), list(_others(others)))
    for doubt in dict.fromkeys(triage.report.doubts):
        yield Paragraph(f"Left out: {doubt.value} ({doubt.line.place}).", "warning")
    yield Section(Styled("Likely causes", "strong"), list(_causes(triage, subject)))
    yield from snippet_section(triage.report)
    if triage.not_built:
        yield GAP
        yield Paragraph(
            f"cudamatrix builds only torch and MXNet, so it cannot build this {triage.not_built} "
            "stack or predict for it. `run --env` and `run --image` can run one that you have."
        )
    if written:
        builds = (" ".join([f"{entry.build}.", *entry.assumptions]) for entry in triage.entries)
        lines = [Paragraph(line) for line in (*builds, *triage.left_out)]
        yield Section(Styled(f"Wrote {written}", "strong"), lines)
    if steps:
        yield Section(Styled("Next", "strong"), [Command(*step) for step in steps])
    yield GAP
    yield Paragraph("This is read from the text, by rules. Nothing was run.", "strong warning")


def snippet_section(report: Report) -> Document:
    if snippet := report.snippet:
        title = Styled(f"The report's code, from {snippet.line.place}", "strong")
        yield Section(title, [Listing(snippet.code, "python")])


def reported_stack_document(entry: Entry, theirs: Card | None, own: Gpu | None) -> Document:
    yield Paragraph(" ".join([f"The report's stack is {entry.build}.", *entry.assumptions]))
    if theirs is None:
        yield Paragraph("It names no GPU, so a pass here may only mean that theirs is another.")
        return
    if own is None or own.capability != theirs.capability:
        how = "That runs other kernels, so a pass here says little of theirs."
    elif theirs.driver and not agree(own.driver, theirs.driver):
        how = "The two run the same kernels, under different drivers."
    else:
        how = "The two run the same kernels."
    yield Paragraph(f"The reporter has the {theirs}. This runs on the {own or 'CPU'}. {how}")


def _subject(stack: ReportedStack) -> Section:
    rows, body = list(_rows(stack)), []
    label_width, value_width = (max(len(row[n]) for row in rows) for n in (0, 1))
    for label, value, source in rows:
        shown = Styled(f"{value:{value_width}}  ", "strong" if source else "dim")
        body.append(
            Paragraph([f"{label:{label_width}}  ", shown, Styled(source, "dim")], fit="cut")
        )
    if stack.error:
        body.append(Paragraph(f"{stack.error.text} ({stack.error.line.place})", "bad"))
    claim = f"said to {stack.outcome.rstrip('s')}" if stack.outcome else "outcome not stated"
    who = Styled(stack.poster or "The reporter", "strong")
    return Section([who, ": ", Styled(claim, _STYLES[stack.outcome])], body)


def _rows(stack: ReportedStack) -> Iterator[tuple[str, str, str]]:
    for name, label in _LABELS.items():
        label = (stack.get("framework") or label) if name == "version" else label
        if said := stack.said.get(name):
            yield label, said.value, _source(said)
        elif name in FIELDS:
            yield label, "not stated", ""
    known = {stack.get(name) for name in ("cuda", "toolkit", "driver_cuda")}
    for said in (said for said in stack.loose_cudas if said.value not in known):
        yield "CUDA, unclear whose", said.value, _source(said)
    for said in stack.other_gpus:
        yield "another GPU", said.value, _source(said)


def _source(said: StatedValue) -> str:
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


def _others(stacks: Sequence[ReportedStack]) -> Iterator[Block]:
    width = max(len(stack.poster or "") for stack in stacks)
    for stack in stacks:
        place = next((stack.said[name].line.place for name in FIELDS[1:] if name in stack.said), "")
        who = f"{stack.poster or '':{width}}  "
        claim = Styled(f"{stack.outcome or 'unclear':7}", _STYLES[stack.outcome])
        yield Paragraph([who, claim, f"  {_summary(stack)}  ", Styled(place, "dim")], fit="whole")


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


def _causes(triage: Triage, stack: ReportedStack) -> Iterator[Block]:
    own = (entry for entry in triage.entries if any(other is stack for other in entry.reported))
    if "version" not in stack.said and (entry := next(own, None)):
        yield Paragraph(" ".join(entry.assumptions))
    values = [said.value for name, said in stack.said.items() if name != "framework"]
    for number, finding in enumerate(triage.findings, 1):
        heading = f"{finding.strength}: {finding.cause}" if finding.cause else finding.strength
        quotes = (_quoted(line, [*values, "nan", "MiB"]) for line in finding.evidence)
        source = f" ({finding.source})" if finding.source else ""
        body = [Paragraph(f"{finding.message} {finding.remedy}{source}")]
        body += [Paragraph(quote, "dim", "cut") for quote in quotes]
        yield Section([f"{number}. ", Styled(heading, "strong")], body)
    if triage.cause is None:
        unclear = " It is not clear whether this stack worked." * (stack.outcome is None)
        yield Paragraph(f"Nothing is said to fail.{unclear}")
    elif all(finding.strength == "possible" for finding in triage.findings):
        what = "The error names no cause" if stack.error else "No error is shown"
        yield Paragraph(f"{what}, and no rule settles it. Only a run can tell.")
    if missing := [_LABELS[n] for n in ("version", "cuda", "gpu", "driver") if n not in stack.said]:
        ask = f" {_ASK} all of that." if stack.get("framework") in (None, "torch") else ""
        yield Paragraph(f"Not stated: {', '.join(missing)}.{ask}")


def bug_report_json(triage: Triage, steps: Steps, written: str | None) -> Json:
    error = triage.subject.error if triage.subject else None
    return {
        "stacks": [_stack_json(stack) for stack in triage.report.stacks],
        "cause": triage.cause,
        "error": error and error.text,
        "findings": [_finding_json(finding) for finding in triage.findings],
        "doubts": [{"message": d.value, **_line_json(d.line)} for d in triage.report.doubts],
        "builds": [
            entry.build.model_dump(include={"framework", "version", "cuda", "cudnn"})
            | {"python": entry.python, "assumed": list(entry.assumptions)}
            for entry in triage.entries
        ],
        "snippet": triage.report.snippet and triage.report.snippet.code,
        "workloads": list(triage.workloads),
        "next": [command for _, command in steps],
        "output": written,
    }


def _stack_json(stack: ReportedStack) -> Json:
    lines = {name: said.line for name, said in stack.said.items()}
    lines |= {"error": stack.error.line} if stack.error else {}
    return {name: stack.get(name) for name in (*FIELDS, *OTHER_FIELDS)} | {
        "poster": stack.poster,
        "outcome": stack.outcome,
        "error": stack.error and stack.error.text,
        "cause": stack.error and stack.error.cause,
        "named_cudas": [said.value for said in stack.loose_cudas],
        "other_gpus": [said.value for said in stack.other_gpus],
        "evidence": {name: _line_json(line) for name, line in lines.items()},
    }


def _finding_json(finding: Finding) -> Json:
    return {
        "strength": finding.strength,
        "cause": finding.cause,
        "message": finding.message,
        "remedy": finding.remedy or None,
        "source": finding.source,
        "evidence": list(map(_line_json, finding.evidence)),
    }


def _line_json(line: Line) -> Json:
    return {"part": line.part, "line": line.number, "text": line.text.strip()}
