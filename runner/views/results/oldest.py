"""What `run --oldest` says, under the run's own table."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from runner.model.stack import Stack
from runner.model.units import abridged
from runner.views.console import indented, printable
from runner.views.json_output import Json
from runner.views.results.run import Commands, evidence, show_details
from runner.views.results.run_table import CPU_WARNING, show_device
from runner.views.results.stacks import describe
from runner.workflows.oldest import CodeWall, Revival

_EVIDENCE = {
    "passes": "It passes there on the CPU.",
    "reaches the GPU": "On the CPU it runs there until it asks for the GPU.",
    "unchecked": "That is where the search starts. It could not be checked on the CPU.",
}


def show_revival(console: Console, found: Revival, commands: Commands) -> None:
    run, place = found.run, "this GPU" if found.run.gpu else "the CPU"
    if run.cells:
        show_details(console, run, commands)
    else:
        show_device(console, run.gpu)
    console.print()
    if found.oldest:
        cells = [cell for cell in run.cells if cell.stack is found.oldest and cell.trials]
        heading = (
            f"The oldest that runs it on {place}: {describe(cells[0].measured or found.oldest)}"
        )
        console.print(Text(heading, "bold green"), soft_wrap=True)
        for cell in cells:
            indented(console, f"{cell.workload.name}: {evidence(cell)}")
        indented(console, f"Its id is {found.oldest.id}.")
    elif found.verdict == "none":
        console.print(Text(f"No release that was tried runs it on {place}.", "bold red"))
        indented(console, printable("\n".join(_walls(found))))
    else:
        why = "It was interrupted" if run.interrupted else "See above for what to mend first"
        console.print(Text(f"There is no answer yet. {why}.", "bold yellow"))
    if found.ruled_out:
        releases = _releases([each.stack for each in found.ruled_out])
        indented(console, f"Not run, since by prediction this GPU cannot load them: {releases}.")
    if found.untested and found.verdict != "inconclusive":
        indented(console, f"Not tested: {_releases(found.untested)}.")
    if not run.gpu:
        console.print(Text(CPU_WARNING, "bold yellow"))


def _releases(stacks: Sequence[Stack]) -> str:
    return f"{stacks[0].framework} {abridged([stack.version or '' for stack in stacks], 12)}"


def _walls(found: Revival) -> Iterator[str]:
    if wall := found.code_wall:
        yield from _code_wall(wall)
    if found.first_for_gpu:
        yield f"The first that this GPU runs: {found.first_for_gpu.build}. It passes `smoke`."
    elif found.run.gpu:
        yield "None of those that were tried passes `smoke` on this GPU. Run the `check` command."
    if wall and wall.last and found.first_for_gpu:
        yield "Mend that error and run this again, or use an older GPU."


def _code_wall(wall: CodeWall) -> Iterator[str]:
    example, refused = wall.refusal.example, wall.refusal.stack
    assert example
    assert example.failure
    if wall.last:
        release = f"{wall.last.framework} {wall.last.version}"
        is_checked = wall.evidence != "unchecked"
        what = "The last that the code accepts" if is_checked else "The code may still accept"
        yield f"{what}: {release}. {_EVIDENCE[wall.evidence]}"
    else:
        yield "The code accepts none, not even the oldest. So suspect it, or its other packages."
    yield f"It stops in {refused.framework} {refused.version} with {example.failure.line[:300]}"


def revival_document(found: Revival) -> Json:
    def facts(stack: Stack | None) -> Json | None:
        measured = (cell.measured for cell in found.run.cells if cell.stack is stack)
        return next(filter(None, measured), stack.facts).model_dump() if stack else None

    wall = found.code_wall
    return {
        "verdict": found.verdict,
        "stack": facts(found.oldest),
        "first_for_gpu": None if found.oldest else facts(found.first_for_gpu),
        "last_for_code": facts(wall.last) if wall else None,
        "last_for_code_evidence": wall.evidence if wall and wall.last else None,
        "ruled_out": [facts(each.stack) for each in found.ruled_out],
        "untested": list(map(facts, found.untested)),
    }
