"""What the `share` commands say."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from runner.diagnosis.fit import Fit
from runner.model.gpu import Card
from runner.model.known_good import KnownGood
from runner.model.units import count, format_duration
from runner.stacks.text_files import shown
from runner.views.console import indented, printable, show_command
from runner.views.json_output import Json
from runner.views.results.run_table import CPU_WARNING, percent_above
from runner.views.results.stacks import describe, show_problems

if TYPE_CHECKING:
    from runner.workflows.receive import Received
    from runner.workflows.share import Sharing

_CPU_ONLY = "CPU evidence only. It has not been tested on any GPU."
_SUITS = {
    "tested": ("Tested on this GPU", "green"),
    "likely": ("Should suit this GPU", "green"),
    "unknown": ("Not known to suit this GPU", "yellow"),
    "no": ("Does not suit this machine", "red"),
}


def _show_record(console: Console, record: KnownGood) -> None:
    console.print(Text.assemble("\n", (record.name, "bold")), soft_wrap=True)
    indented(console, printable(describe(record.stack)))
    if record.is_cpu_only:
        indented(console, _CPU_ONLY, style="bold yellow")
    for evidence in record.evidence:
        where = evidence.gpu.card if evidence.gpu else "the CPU"
        indented(console, printable(f"On {where}, by {evidence.date}:"))
        for passes in evidence.workloads:
            own = "" if passes.builtin else " (the sharer's own)"
            figures = f"{count(passes.trials, 'pass', 'passes')}, {format_duration(passes.seconds)}"
            bound = f"failure rate under {percent_above(passes.rate_ruled_out)}"
            name = passes.builtin or passes.workload
            indented(console, printable(f"{name}{own}: {figures}; {bound}"), by=4)


def _show_fit(console: Console, found: Fit) -> None:
    words, style = _SUITS[found.suits]
    indented(console, printable(f"{words}. {found.reason}"), style=style)


def _places(record: KnownGood) -> Iterator[tuple[str, str]]:
    if record.reference:
        yield "name", f"{record.repository}:{record.tag}"
        yield "digest", str(record.digest)
    if record.file:
        yield "file", record.file


def show_sharing(console: Console, sharing: "Sharing", is_export: bool) -> None:
    for record, path in sharing.shared:
        _show_record(console, record)
        for purpose, text in () if is_export else _places(record):
            show_command(console, purpose, text)
        show_command(console, "files" if is_export else "record, to commit", shown(path))
    show_problems(console, ((name, "refused", why) for name, why in sharing.refused.items()))
    if not sharing.shared:
        console.print(Text("\nNothing was shared.", "bold"))


def sharing_document(sharing: "Sharing") -> Json:
    return {
        "shared": [record.document() | {"path": shown(path)} for record, path in sharing.shared],
        "refused": [{"id": name, "reason": why} for name, why in sharing.refused.items()],
    }


def show_records(
    console: Console, ranked: Sequence[tuple[KnownGood, Fit]], card: Card | None
) -> None:
    if not ranked:
        console.print("images/ has no records here. `share push` and `share save` write them.")
    elif card:
        console.print(printable(f"For the {card}, the best first."))
    for record, found in ranked:
        _show_record(console, record)
        for purpose, text in _places(record):
            show_command(console, purpose, text)
        if card or found.suits == "no":
            _show_fit(console, found)


def fit_document(record: KnownGood, found: Fit) -> Json:
    return record.document() | {"name": record.name, "suits": found.suits, "reason": found.reason}


def _uses(received: "Received") -> dict[str, str]:
    name, lock = received.name, received.record.lock
    own = "python" if lock and "image" not in lock.inputs else "python3"  # Debian has no `python`
    python = f"--entrypoint {own} {name}" if received.image.has_entrypoint else f"{name} {own}"
    rest = f'--shm-size 8g -v "$PWD":/work -w /work {python}'
    gpus = "--gpus all " if received.smoke.gpu else ""  # Docker refuses it where there is none
    return {
        "run": f"docker run --rm -it {gpus}{rest}",
        "from": f"FROM {received.name}",
    }


def show_received(console: Console, pairs: Sequence[tuple["Received", Fit]], program: str) -> None:
    for received, found in pairs:
        _show_one_received(console, received, found, program)


def _show_one_received(console: Console, received: "Received", found: Fit, program: str) -> None:
    _show_record(console, received.record)
    indented(console, "Verified: its layers and settings are those that the evidence is for.")
    _show_fit(console, found)
    (cell,), gpu = received.smoke.cells, received.smoke.gpu
    failure = cell.example.failure if cell.example else None
    if received.smoke.is_evidence(cell):
        said = f"`smoke` passes here, on the {gpu.name if gpu else 'CPU'}."
        indented(console, said if gpu else f"{said} {CPU_WARNING}", style="bold")
    elif cell.failures and failure:
        indented(console, printable(f"`smoke` FAILS here: {failure.line}"), style="bold red")
        indented(console, failure.advice)
        show_command(console, "log", f"{program} log {cell.results[0].id[:8]}")
        return
    else:
        why = cell.reason or "It did not use the GPU."
        indented(console, printable(f"`smoke` gave no result here. {why}"), style="bold yellow")
    uses = _uses(received)
    console.print()
    show_command(console, "run it", uses["run"])
    show_command(console, "build on it", uses["from"])
    show_command(console, "test it more", f"{program} run --image {received.name}")


def received_document(received: "Received", found: Fit) -> Json:
    (cell,) = received.smoke.cells
    smoke = {"status": cell.status, "reason": cell.reason, "device": received.smoke.device}
    here = {"image": received.name, "image_id": received.image.id, "smoke": smoke}
    return fit_document(received.record, found) | here | _uses(received)
