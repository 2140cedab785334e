"""What `run --oldest` found, under the run's own table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from runner.investigations.oldest import CodeLimit, OldestResult
from runner.model.stack import Stack
from runner.model.units import abridged
from runner.views.document import Conclusion, Document, Paragraph
from runner.views.json_output import Json
from runner.views.next_commands import RunCommands
from runner.views.results.run import problems_of, run_details
from runner.views.results.run_table import run_table
from runner.views.results.tests import sections_of_tests
from runner.views.results.working_range import facts_json, range_document, range_json
from runner.views.wording import device_heading, device_warnings, grouped, problem_sections

_ON_THE_CPU = {
    "passes": "It passes there on the CPU.",
    "reaches the GPU": "On the CPU it runs there until it asks for the GPU.",
    "unchecked": "That is where the search starts. It could not be checked on the CPU.",
}


def oldest_document(found: OldestResult, commands: RunCommands) -> Document:
    run = found.run
    notes = []
    if found.ruled_out:
        releases = _releases([each.stack for each in found.ruled_out])
        notes.append(f"Not run, since by prediction this GPU cannot load them: {releases}.")
    if found.untested and found.verdict != "inconclusive":
        notes.append(f"Not tested: {_releases(found.untested)}.")
    if found.oldest:  # the failures on the way are no news, so each gets one line
        yield from (
            *(device_heading(run.gpu) if run.gpu else ()),
            *run_table(run),
            *sections_of_tests(run.cells),
        )
        yield from problem_sections(problems_of(run))
        first, *others = range_document(range_json(found), run.gpu)
        notes += _older_failures(found)
    else:
        yield from run_details(run, commands) if run.cells else device_heading(run.gpu)
        first, others = _conclusion(found), []
    assert isinstance(first, Conclusion)
    yield from (replace(first, body=[*first.body, *map(Paragraph, notes)]), *others)
    yield from device_warnings(run.gpu)


def _older_failures(found: OldestResult) -> Iterator[str]:
    older = takewhile(lambda cell: cell.stack is not found.oldest, found.run.cells)
    errors = ((c.stack, c.example.failure) for c in older if c.failures and c.example)
    lines = ((stack, failure.line[:160]) for stack, failure in errors if failure)
    for line, own in grouped(lines, lambda each: each[1]).items():
        yield f"Too old: {_releases([stack for stack, _ in own])}, with {line}"


def _conclusion(found: OldestResult) -> Conclusion:
    run, place = found.run, "this GPU" if found.run.gpu else "the CPU"
    if found.verdict == "none":
        body = [Paragraph(line) for line in _limits(found)]
        return Conclusion("bad", f"No release that was tried runs it on {place}.", body)
    why = "It was interrupted" if run.interrupted else "See above for what to fix first"
    return Conclusion("warning", f"There is no answer yet. {why}.")


def _releases(stacks: Sequence[Stack]) -> str:
    return f"{stacks[0].framework} {abridged([stack.version or '' for stack in stacks], 12)}"


def _limits(found: OldestResult) -> Iterator[str]:
    if limit := found.code_limit:
        yield from _code_limit(limit)
    if found.first_for_gpu:
        yield f"The first that this GPU runs: {found.first_for_gpu.build}. It passes `smoke`."
    elif found.run.gpu:
        yield "None of those that were tried passes `smoke` on this GPU. Run the `check` command."
    if limit and limit.last and found.first_for_gpu:
        yield "Fix that error and run this again, or use an older GPU."


def _code_limit(limit: CodeLimit) -> Iterator[str]:
    example, refused = limit.refusal.example, limit.refusal.stack
    assert example
    assert example.failure
    if limit.last:
        release = f"{limit.last.framework} {limit.last.version}"
        is_checked = limit.evidence != "unchecked"
        what = "The last that the code accepts" if is_checked else "The code may still accept"
        yield f"{what}: {release}. {_ON_THE_CPU[limit.evidence]}"
    else:
        yield "The code accepts none, not even the oldest. So suspect it, or its other packages."
    yield f"It stops in {refused.framework} {refused.version} with {example.failure.line[:300]}"


def oldest_json(found: OldestResult) -> Json:
    facts = partial(facts_json, found)
    limit = found.code_limit
    return {
        "verdict": found.verdict,
        "stack": facts(found.oldest),
        "first_for_gpu": None if found.oldest else facts(found.first_for_gpu),
        "last_for_code": facts(limit.last) if limit else None,
        "last_for_code_evidence": limit.evidence if limit and limit.last else None,
        "ruled_out": [facts(each.stack) for each in found.ruled_out],
        "untested": list(map(facts, found.untested)),
    }
