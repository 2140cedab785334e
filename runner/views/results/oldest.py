"""What `run --oldest` found, under the run's own table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from runner.investigations.cells import Cell
from runner.investigations.oldest import CodeLimit, OldestResult
from runner.model.stack import Stack
from runner.model.units import abridged, count, format_duration
from runner.views.document import Code, Conclusion, Document, Paragraph, Text
from runner.views.json_output import Json
from runner.views.next_commands import RunCommands
from runner.views.results.run import run_details
from runner.views.results.run_table import bound_of
from runner.views.wording import describe, device_heading, device_warnings

_ON_THE_CPU = {
    "passes": "It passes there on the CPU.",
    "reaches the GPU": "On the CPU it runs there until it asks for the GPU.",
    "unchecked": "That is where the search starts. It could not be checked on the CPU.",
}


def oldest_document(found: OldestResult, commands: RunCommands) -> Document:
    run, conclusion = found.run, _conclusion(found)
    notes = []
    if found.ruled_out:
        releases = _releases([each.stack for each in found.ruled_out])
        notes.append(f"Not run, since by prediction this GPU cannot load them: {releases}.")
    if found.untested and found.verdict != "inconclusive":
        notes.append(f"Not tested: {_releases(found.untested)}.")
    yield from run_details(run, commands) if run.cells else device_heading(run.gpu)
    yield replace(conclusion, body=[*conclusion.body, *map(Paragraph, notes)])
    yield from device_warnings(run.gpu)


def _conclusion(found: OldestResult) -> Conclusion:
    run, place = found.run, "this GPU" if found.run.gpu else "the CPU"
    if found.oldest:
        cells = [cell for cell in run.cells if cell.stack is found.oldest and cell.trials]
        stack = describe(cells[0].measured or found.oldest)
        body = [Paragraph(_evidence(cell)) for cell in cells]
        body.append(Paragraph(f"Its id is {found.oldest.id}."))
        return Conclusion("good", f"The oldest that runs it on {place}: {stack}", body)
    if found.verdict == "none":
        body = [Paragraph(line) for line in _limits(found)]
        return Conclusion("bad", f"No release that was tried runs it on {place}.", body)
    why = "It was interrupted" if run.interrupted else "See above for what to fix first"
    return Conclusion("warning", f"There is no answer yet. {why}.")


def _evidence(cell: Cell) -> Text:
    figures = f"{count(cell.trials, 'trial')}, {format_duration(cell.seconds_survived)}"
    return [Code(cell.workload.name), f": {figures}; failure rate under {bound_of(cell)}"]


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
    def facts(stack: Stack | None) -> Json | None:
        measured = (cell.measured for cell in found.run.cells if cell.stack is stack)
        return next(filter(None, measured), stack.facts).model_dump() if stack else None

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
