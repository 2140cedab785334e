"""What the `share` commands say."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from runner.diagnosis.suitability import Suitability
from runner.model.gpu import Card
from runner.model.known_good import KnownGood
from runner.model.text_files import shown
from runner.model.units import count, format_duration
from runner.views.console import printable
from runner.views.document import GAP, Block, Command, Document, Paragraph, Section, Style, Styled
from runner.views.json_output import Json
from runner.views.wording import CPU_WARNING, describe, percent_above, problem_sections

if TYPE_CHECKING:  # `share list` starts sooner without them
    from runner.sharing.receive import Received
    from runner.sharing.send import Sharing

_CPU_ONLY = "CPU evidence only. It has not been tested on any GPU."
_SUITS: dict[str, tuple[str, Style]] = {
    "tested": ("Tested on this GPU", "good"),
    "likely": ("Should suit this GPU", "good"),
    "unknown": ("Not known to suit this GPU", "warning"),
    "no": ("Does not suit this machine", "bad"),
}


def _record(record: KnownGood, *more: Block) -> Section:
    body: list[Block] = [Paragraph(describe(record.stack))]
    if record.is_cpu_only:
        body.append(Paragraph(_CPU_ONLY, "strong warning"))
    for evidence in record.evidence:
        where, lines = evidence.gpu.card if evidence.gpu else "the CPU", []
        for passes in evidence.workloads:
            name = passes.builtin or f"{passes.workload} (the sharer's own)"
            figures = f"{count(passes.trials, 'pass', 'passes')}, {format_duration(passes.seconds)}"
            bound = f"failure rate under {percent_above(passes.rate_ruled_out)}"
            lines.append(Paragraph(f"{name}: {figures}; {bound}"))
            lines += [Paragraph(passes.command, "dim")] if passes.command else []
        body.append(Section(f"On {where}, by {evidence.date}:", lines))
    return Section(Styled(record.name, "strong"), [*body, *more], "whole")


def _fit(found: Suitability) -> Paragraph:
    words, style = _SUITS[found.suits]
    return Paragraph(f"{words}. {found.reason}", style)


def _places(record: KnownGood) -> Iterator[Command]:
    if record.reference:
        yield Command("name", f"{record.repository}:{record.tag}")
        yield Command("digest", str(record.digest))
    if record.file:
        yield Command("file", record.file)


def sharing_document(sharing: "Sharing", is_export: bool) -> Document:
    for record, path in sharing.shared:
        if is_export:
            yield _record(record, Command("files", shown(path)))
        else:
            yield _record(record, *_places(record), Command("record, to commit", shown(path)))
    yield from problem_sections((name, "refused", why) for name, why in sharing.refused.items())
    if not sharing.shared:
        yield Section(Styled("Nothing was shared.", "strong"))


def sharing_json(sharing: "Sharing") -> Json:
    return {
        "shared": [record.document() | {"path": shown(path)} for record, path in sharing.shared],
        "refused": [{"id": name, "reason": why} for name, why in sharing.refused.items()],
    }


def records_document(
    ranked: Sequence[tuple[KnownGood, Suitability]], card: Card | None
) -> Document:
    if not ranked:
        yield Paragraph("images/ has no records here. `share push` and `share save` write them.")
    elif card:
        yield Paragraph(f"For the {card}, the best first.")
    for record, found in ranked:
        fit = [_fit(found)] if card or found.suits == "no" else []
        yield _record(record, *_places(record), *fit)


def fit_json(record: KnownGood, found: Suitability) -> Json:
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


def received_document(pairs: Sequence[tuple["Received", Suitability]], program: str) -> Document:
    verified = Paragraph("Verified: its layers and settings are those that the evidence is for.")
    for received, found in pairs:
        yield _record(received.record, verified, _fit(found), *_smoke_test(received, program))


def _smoke_test(received: "Received", program: str) -> Iterator[Block]:
    (cell,), gpu = received.smoke.cells, received.smoke.gpu
    failure = cell.example.failure if cell.example else None
    if received.smoke.is_evidence(cell):
        said = f"`smoke` passes here, on the {gpu.name if gpu else 'CPU'}."
        yield Paragraph(said if gpu else f"{said} {CPU_WARNING}", "strong")
    elif cell.failures and failure:
        yield Paragraph(f"`smoke` FAILS here: {failure.line}", "strong bad")
        yield Paragraph(failure.advice)
        yield Command("log", f"{program} log {cell.results[0].id[:8]}")
        return
    else:
        why = cell.reason or "It did not use the GPU."
        yield Paragraph(f"`smoke` gave no result here. {why}", "strong warning")
    uses = _uses(received)
    yield GAP
    yield Command("run it", uses["run"])
    yield Command("build on it", uses["from"])
    yield Command("test it more", f"{program} run --image {received.name}")
    for line in _repeats(received, program):
        yield Command("repeat, in their project", line)


def _repeats(received: "Received", program: str) -> list[str]:
    """A command is someone else's text, so it reaches only the shell inside the image."""
    commands = (p.command for each in received.record.evidence for p in each.workloads if p.command)
    start = f"{program} run --image {received.name} --project . --"
    return [f"{start} {shlex.quote(printable(command))}" for command in dict.fromkeys(commands)]


def received_json(received: "Received", found: Suitability, program: str) -> Json:
    (cell,) = received.smoke.cells
    smoke = {"status": cell.status, "reason": cell.reason, "device": received.smoke.device}
    here = {"image": received.name, "image_id": received.image.id, "smoke": smoke}
    repeats = {"repeat": _repeats(received, program)}
    return fit_json(received.record, found) | here | _uses(received) | repeats
