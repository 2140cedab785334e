"""The answers of `run --oldest` and `--newest`. They are read from the JSON, which is stored."""

from collections.abc import Iterator

from runner.investigations.cells import Cell
from runner.investigations.oldest import OldestResult
from runner.model.gpu import Gpu
from runner.model.stack import Stack
from runner.model.units import abridged, count, format_duration
from runner.views.document import Block, Code, Conclusion, Document, ErrorLine, Paragraph
from runner.views.json_output import Json, facts_in, remedy_json
from runner.views.results.run_table import bound_of
from runner.views.results.tests import tests_in
from runner.views.wording import describe, remedy_blocks


def facts_json(found: OldestResult, stack: Stack | None) -> Json | None:
    measured = (cell.measured for cell in found.run.cells if cell.stack is stack)
    return next(filter(None, measured), stack.facts).model_dump() if stack else None


def newest_json(found: OldestResult) -> Json:
    upgrade, tried = found.upgrade, {cell.stack.id for cell in found.run.cells if cell.trials}
    if upgrade is None:
        return {
            "verdict": found.verdict,
            "stack": None,
            "first_break": None,
            "later_breaks": [],
            "untested": [],
        }
    last = upgrade.first_break.stack if upgrade.first_break else found.releases[-1]
    first, end = (found.releases.index(each) for each in (found.oldest or last, last))
    return {
        "verdict": "found" if upgrade.is_finished else "inconclusive",
        "stack": facts_json(found, upgrade.newest),
        "first_break": upgrade.first_break and _break_json(found, upgrade.first_break),
        "later_breaks": [_break_json(found, cell) for cell in upgrade.later_breaks],
        "untested": [
            s.facts.model_dump() for s in found.releases[first : end + 1] if s.id not in tried
        ],
    }


def _break_json(found: OldestResult, cell: Cell) -> Json:
    assert cell.example
    failure = cell.example.failure
    assert failure
    of_tests = (each.place for each in tests_in(cell).values() if each.failures)
    return {
        "stack": facts_json(found, cell.stack),
        "workload": cell.workload.name,
        "error": failure.line,
        "signature": failure.signature,
        "place": failure.place or next(of_tests, None),
        **remedy_json(failure),
        "failures": cell.failures,
        "trials": cell.trials,
    }


def range_json(found: OldestResult) -> Json:
    """Only where some release runs it."""
    best = found.upgrade.newest if found.upgrade else found.oldest
    cells = [cell for cell in found.run.cells if cell.stack is best and cell.trials]
    return {
        "workload": cells[0].workload.name,
        "stack": facts_json(found, best),
        "oldest": facts_json(found, found.oldest),
        "newest": newest_json(found) if found.upgrade else None,
        "passes": [
            f"{cell.workload.name} passed {count(cell.trials, 'trial')} there, in "
            f"{format_duration(cell.seconds_survived)}. That rules out a failure rate over "
            f"{bound_of(cell)}."
            for cell in cells
        ],
    }


def range_document(found: Json, gpu: Gpu | None) -> Document:
    place, newest = "this GPU" if gpu else "the CPU", found["newest"]
    body: list[Block] = [*map(Paragraph, found["passes"])]
    body.append(Paragraph(["Its id is ", Code(found["stack"]["id"]), "."]))
    stack = describe(facts_in(found["stack"]))
    if not newest:
        yield Conclusion("good", f"It runs. The oldest stack for it on {place}: {stack}", body)
        return
    if found["oldest"] != found["stack"]:
        body.append(Paragraph(f"It also runs on {_release(found['oldest'])}."))
    if untested := [each["version"] for each in newest["untested"]]:
        body.append(Paragraph(f"Not tested: {abridged(untested, 12)}."))
    word = "newest" if newest["verdict"] == "found" else "newest so far"
    yield Conclusion("good", f"It runs. The {word} stack for it on {place}: {stack}", body)
    if first := newest["first_break"]:
        where = [", at ", Code(first["place"])] if first["place"] else ""
        verb = "It breaks on " if newest["verdict"] == "found" else "It has failed on "
        yield Conclusion("warning", [verb, _release(first["stack"]), where], list(_details(newest)))


def _release(stack: Json) -> str:
    return f"{stack['framework']} {stack['version']}"


def _details(newest: Json) -> Iterator[Block]:
    first = newest["first_break"]
    yield ErrorLine(first["error"])
    yield from remedy_blocks(first)
    yield Paragraph(f"It failed in {first['failures']} of {count(first['trials'], 'trial')}.")
    for other in (e for e in newest["later_breaks"] if e["signature"] != first["signature"]):
        yield Paragraph(f"{_release(other['stack'])} fails in another way:")
        yield ErrorLine(other["error"])
