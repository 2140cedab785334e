"""From a bug report to a first diagnosis, and to the matrix that would put it to the test."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.bug_reports.builds import candidates, cards_of
from runner.bug_reports.findings import Finding, cause_of, findings_for, subject_of
from runner.bug_reports.reading import read_report
from runner.bug_reports.workloads import nearest_workload
from runner.model.bug_report import NOT_BUILT, Report, ReportedStack
from runner.model.failure import Cause
from runner.model.gpu import Card
from runner.model.stack import Build
from runner.model.versions import truncate


@dataclass
class Entry:
    """One stack of the matrix."""

    build: Build
    python: str | None = None
    reported: list[ReportedStack] = field(default_factory=list)
    """Empty for a build that nobody ran, and that should cure it."""
    assumptions: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Triage:
    report: Report
    subject: ReportedStack | None
    cause: Cause | None
    findings: Sequence[Finding]
    entries: Sequence[Entry]
    left_out: Sequence[str]
    """What the report states and the matrix cannot have."""
    workloads: Sequence[str]
    """The nearest first."""
    cards: Sequence[Card]

    @property
    def not_built(self) -> str | None:
        """The name of the subject's framework, if no stack can hold that."""
        return NOT_BUILT.get(self.subject.get("framework") or "") if self.subject else None


def triage(data: bytes, name: str) -> Triage:
    report = read_report(data, name)
    subject = subject_of(report)
    findings = findings_for(subject) if subject else []
    entries, left_out = _entries(report, findings)
    failing = {id(s.lines): s for s in report.stacks if s.outcome == "fails"}.values()
    nearest = [workload for workload in map(nearest_workload, failing) if workload != "smoke"]
    cards: dict[str, Card] = {}
    for card in (card for stack in report.stacks for card in cards_of(stack)):
        cards.setdefault(card.name, card)
    return Triage(
        report=report,
        subject=subject,
        cause=cause_of(subject, findings)
        if subject
        else "unknown"
        if report.tells_of_failure
        else None,
        findings=findings,
        entries=entries,
        left_out=left_out,
        workloads=list(dict.fromkeys([*nearest, "smoke"])),
        cards=list(cards.values()),
    )


def _entries(report: Report, findings: Sequence[Finding]) -> tuple[list[Entry], list[str]]:
    entries: dict[Build, Entry] = {}
    left_out: dict[str, None] = {}
    for stack in report.stacks:
        listed = [candidate for candidate in candidates(stack) if candidate.is_listed]
        if name := NOT_BUILT.get(stack.get("framework") or ""):
            left_out[f"No stack can hold {name}."] = None
        elif not listed and (version := stack.get("version")):
            left_out[f"No build of {stack.get('framework')} {version} is in the catalogue."] = None
        for candidate in listed:
            entry = entries.setdefault(candidate.build, Entry(candidate.build))
            python = truncate(stack.get("python") or "", 2)
            notes = list(candidate.assumptions)
            if not entry.reported and python in entry.build.pythons:
                entry.python = python
            elif not entry.reported and python:
                notes.append(f"It cannot be had with Python {python}, so another is used.")
            # Where one poster states the build, it takes no assuming.
            if not entry.reported or not notes:
                entry.assumptions = dict.fromkeys(notes)
            entry.reported.append(stack)
    python = next((entry.python or "" for entry in entries.values()), "")
    for build in (build for finding in findings for build in finding.builds):
        entries.setdefault(build, Entry(build, python if python in build.pythons else None))
    return list(entries.values()), list(left_out)
