"""The answer in a few sentences, and the words for a cell, which every format shares."""

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from runner.diagnosis.faults import commonest, name_faults, rank
from runner.model.answer import Answer
from runner.model.failure import Failure
from runner.model.gpu import Gpu
from runner.model.stack import StackFacts
from runner.model.units import count, format_duration
from runner.search.rates import CONFIDENCE, chance_of_luck, rate_ruled_out
from runner.views.board import percent_below
from runner.views.console import printable
from runner.views.json_output import Json
from runner.views.reports.grid import host_letter
from runner.views.results.bisect import component_name
from runner.views.results.run import CONFOUNDED, evidence, odd_card_text
from runner.views.results.run_table import OWN_SEED, percent_above
from runner.views.results.stacks import describe
from runner.workflows.cells import Cell, Run
from runner.workflows.comparing import confounded, differing_workloads, odd_cards
from runner.workflows.expectations import news
from runner.workflows.report import Host, Report

_MOST_NAMED, _MOST_FAULTS = 3, 5


class Quoted(str):
    """Text from a user or a log, which each format sets apart as code."""

    __slots__ = ()


Sentence = Sequence[str]


@dataclass(frozen=True)
class Finding:
    tone: Literal["bad", "good", "open"]
    headline: Sentence
    details: Sequence[Sentence]


def plain(text: object) -> str:
    """Without terminal escapes, or characters that no document may hold."""
    lines = str(text).replace("\r\n", "\n").replace("\r", "\n")
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(lines))


def device(gpu: Gpu | None) -> str:
    return f"{gpu.name}, driver {gpu.driver}" if gpu else "the CPU, which is no GPU result"


def kind_of(host: Host) -> str:
    return device(host.gpu) if host.is_placed else "no node"


def place(report: Report, host: Host, kind: str | None = None) -> str:
    """It tells equal machines apart without naming them."""
    has_equal = sum(kind_of(other) == kind_of(host) for other in report.hosts) > 1
    return (kind or kind_of(host)) + f" ({host_letter(report, host)})" * has_equal


def findings(report: Report) -> list[Finding]:
    found = [each for answer in report.searches for each in of_search(answer)]
    runs = [host.run for host in report.hosts]
    for name in differing_workloads(runs):
        text = "Its files, data or settings differ, so the hosts' results need not be comparable."
        found.append(Finding("bad", [Quoted(name), " is not the same on every host"], [[text]]))
    for name in confounded(runs):
        head = ["For ", Quoted(name), ", the stack cannot be told from the machine"]
        found.append(Finding("bad", head, [[f"{CONFOUNDED} Run them all on one."]]))
    for odd in odd_cards(runs):
        where = next(place(report, host) for host in report.hosts if host.run is odd.run)
        found.append(
            Finding(
                "bad", [f"One card fails more than its equals: {where}"], [[odd_card_text(odd)]]
            )
        )
    found += [each for host in report.hosts for each in _of_run(host.run, place(report, host))]
    if report.outdated:
        head = [f"{count(report.outdated, 'earlier cell')} left out"]
        found.append(Finding("open", head, [["The workload or the stack has changed since."]]))
    return sorted(found, key=lambda finding: finding.tone == "open")


def of_search(answer: Answer) -> list[Finding]:
    tell = _of_bisect if answer.kind == "bisect" else _of_mitigation
    return list(
        tell(answer.document, f"On {device(answer.gpu)}, at {answer.finished:%Y-%m-%d %H:%M} UTC.")
    )


def _of_run(run: Run, host: str) -> Iterator[Finding]:
    where, ran = f"On {host}.", [cell for cell in run.cells if cell.trials]
    failing = dict.fromkeys(cell.workload.name for cell in ran if cell.failures)
    faults = _by_fault(ran, run)
    for failed in faults[:_MOST_FAULTS]:
        yield _of_fault(failed, run, where)
    if others := faults[_MOST_FAULTS:]:
        more = _listed(_labels(cell for failed in others for cell, _ in failed))
        yield Finding(
            "bad", [count(len(others), "more fault")], [["Failing: ", *more, "."], [where]]
        )
    if stalled := _labels(cell for cell in run.cells if cell.is_stalled):
        yield Finding(
            "bad", [f"{count(len(stalled), 'stack')} stalled"], [_listed(stalled), [where]]
        )
    passed = [cell for cell in ran if cell.workload.name not in failing and run.is_evidence(cell)]
    if passed:
        names = list(dict.fromkeys(cell.workload.name for cell in passed))
        seconds = format_duration(sum(cell.seconds_survived for cell in passed))
        bound = percent_above(rate_ruled_out(min(cell.trials for cell in passed)))
        text = (
            f"{count(sum(cell.trials for cell in passed), 'trial')} passed, in {seconds} on "
            f"{count(len(_labels(passed)), 'stack')}. A fault that hits under {bound} of trials "
            f"could have been missed, and so could one that comes later than they end. {where}"
        )
        text += f" {OWN_SEED}" * any(cell.has_own_seed for cell in passed)
        yield Finding("open", ["Not reproduced: ", *_listed(names, 6)], [[text]])
    untested = _labels(cell for cell in run.cells if cell.status in ("unavailable", "error"))
    if untested or not (failing or passed or stalled):
        head = (
            f"{count(len(untested), 'stack')} could not be tested in full"
            if untested
            else "No verdict"
        )
        why = (
            "That is no failure of a stack."
            if untested
            else "Nothing passed on the GPU, or failed."
        )
        yield Finding(
            "open", [head], [[*_listed(untested), ". " * bool(untested), f"{why} {where}"]]
        )


def _by_fault(cells: Sequence[Cell], run: Run) -> list[list[tuple[Cell, Failure]]]:
    """News first, then those of the GPU, and then the most widespread."""
    found = [
        (cell, trial.failure)
        for cell in cells
        for trial, _ in cell.distinct_failures()
        if trial.failure
    ]
    faults: dict[str | None, list[tuple[Cell, Failure]]] = {}
    for pair, (name,) in zip(found, name_faults([[f] for _, f in found]), strict=True):
        faults.setdefault(name, []).append(pair)

    def importance(failed: Sequence[tuple[Cell, Failure]]) -> tuple[bool, int, int]:
        return not any(news(cell, run) for cell, _ in failed), rank(failed[0][1]), -len(failed)

    return sorted(faults.values(), key=importance)


def _of_fault(failed: Sequence[tuple[Cell, Failure]], run: Run, where: str) -> Finding:
    names = list(dict.fromkeys(cell.workload.name for cell, _ in failed))
    rows: dict[str, list[Cell]] = {}
    for cell in (
        cell for cell in run.cells if cell.workload.name in names and cell.status != "skipped"
    ):
        rows.setdefault(cell.stack.id, []).append(cell)
    tried = [row for row in rows.values() if any(cell.trials for cell in row)]
    passed = [min(row, key=lambda c: c.trials) for row in tried if all(map(run.is_evidence, row))]
    stacks, failure = _labels(cell for cell, _ in failed), commonest([f for _, f in failed])
    details: list[Sentence] = [[Quoted(failure.line[:300])], ["Failing: ", *_listed(stacks), "."]]
    if passed:
        best = max(reversed(passed), key=lambda cell: cell.trials)
        figures = evidence(best)
        more = f" and {len(passed) - 1} more" if len(passed) > 1 else ""
        details.append(["Passing: ", Quoted(best.stack.label), f" ({figures}){more}."])
        luck = (chance_of_luck(cell.failures, cell.trials, best.trials) for cell, _ in failed)
        if statistics.median(luck) > 1 - CONFIDENCE + 1e-9:
            details.append(["With so few trials, those passes may be luck."])
    elif len(stacks) > 1:
        details.append(["No stack passed, so suspect what they share."])
    head = f" fail{'s' * (len(names) == 1)} on {len(stacks)} of {count(len(tried), 'stack')}"
    return Finding("bad", [*_listed(names, 6), f"{head}: {failure.summary}"], [*details, [where]])


def _labels(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.stack.label for cell in cells))


def _listed(names: Sequence[str], most: int = _MOST_NAMED) -> list[str]:
    parts = [part for name in names[:most] for part in (", ", Quoted(name))][1:]
    return parts + [f" and {len(names) - most} more"] * (len(names) > most)


def described(stack: Json) -> str:
    return describe(StackFacts(**{key: stack[key] for key in StackFacts.model_fields}))


def _of_bisect(found: Json, where: str) -> Iterator[Finding]:
    axis = component_name(found["axis"])
    for change in found["changes"]:
        verb = "starts" if change["verdict"] == "regression" else "stops"
        span = f"between {axis} {change['before']['value']} and {change['after']['value']}"
        suspects = [component_name(name) for name in change["suspects"]]
        blame = f"The change that matters is that of {suspects[0]}." if change["component"] else ""
        blame += f"No build that ran separates {' and '.join(suspects)}." * (len(suspects) > 1)
        yield Finding(
            "bad",
            [Quoted(change["workload"]), f" {verb} failing {span}"],
            [
                [Quoted(change["error"][:300])],
                [f"Before: {described(change['before'])}. After: {described(change['after'])}."],
                [f"{blame} {percent_below(change['confidence'])} confidence. {where}".strip()],
            ],
        )
    if found["changes"]:
        return
    names = _listed(list(dict.fromkeys(search["workload"] for search in found["searches"])), 6)
    values = [stack["value"] for stack in found["remaining"] or found["candidates"]]
    span = f"{axis} {values[0]} to {values[-1]}"
    if found["verdict"] == "not-reproduced":
        ends = " and ".join(stack["value"] for stack in found["ruled_out_in"])
        bound = _bound(found)
        text = f"In {axis} {ends}, a trial fails under {bound}."
        yield Finding("open", ["Not reproduced by bisecting: ", *names], [[f"{text} {where}"]])
    elif found["verdict"] == "fails-everywhere":
        first = found["searches"][0]
        text = f"So suspect the driver, the card or the code. {where}"
        head = [Quoted(first["workload"]), f" fails alike from {span}"]
        yield Finding("bad", head, [[Quoted(first["error"][:300])], [text]])
    else:
        text = f"If it changes, that is within {span}. {found['stopped'] or ''} {where}"
        yield Finding("open", ["The bisect is inconclusive: ", *names], [[text]])


def _bound(found: Json) -> str:
    if for_seed := found.get("rate_ruled_out_for_own_seed"):
        return f"{percent_above(for_seed)} of the time with the script's own seed"
    return f"{percent_above(found['rate_ruled_out'] or 1)} of the time"


def _of_mitigation(found: Json, where: str) -> Iterator[Finding]:
    name, stack = Quoted(found["workload"]), f"In {described(found['stack'])}. {where}"
    bound = _bound(found)
    if found["cure"]:
        (how,) = (each["how"] for each in found["mitigations"] if each["name"] == found["cure"])
        text = f": with it, a trial fails under {bound}. It may only hide the fault."
        yield Finding(
            "good", [name, f" is cured by {found['cure']}"], [[Quoted(how), text], [stack]]
        )
    elif found["verdict"] == "no-cure":
        yield Finding("bad", ["No workaround cures ", name], [[stack]])
    elif found["verdict"] == "not-reproduced":
        text = f"A trial fails under {bound}. {stack}"
        yield Finding("open", ["Not reproduced, so there is nothing to cure: ", name], [[text]])
    else:
        yield Finding("open", ["The workarounds are inconclusive: ", name], [[stack]])
