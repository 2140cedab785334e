"""Hand the stacks that passed to others, with their evidence."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from runner.context import Context
from runner.engines.docker.exchange import Exchange, Image
from runner.model.errors import BadInput, CudamatrixError
from runner.model.events import Event, Progress
from runner.model.known_good import EVIDENCE_LABEL, KnownGood
from runner.model.lock import LOCK_VERSION, Lock
from runner.model.secrets import MASK, Masker, has_login
from runner.model.stored import TestedStack
from runner.sharing.evidence import NotKnownGood, StackEvidence, known_good_record, pooled
from runner.store import records
from runner.store.bundles import write_bundle
from runner.store.exports import check_export, write_export

FILE_REPOSITORY = "cudamatrix-shared"
_ASKS_FOR_VARIABLES = (
    "Its record has an address with a ${VARIABLE}, whose value pip would send there. Run the stack "
    "from your own requirements first."
)
_NO_LOCK = "cudamatrix did not build it, so it has no lock to export."
_CPU_ONLY = (
    "It has passed only on the CPU, which says nothing of any GPU. Run it on a GPU, or give "
    "--allow-cpu to share it marked as such."
)


@dataclass(frozen=True)
class Offer:
    evidence: Sequence[StackEvidence]
    is_chosen: Callable[[str], bool]
    """Of a stack's id."""
    workloads: Collection[str] | None
    """Those that the evidence is of; None for all that ran."""
    allow_cpu: bool
    masker: Masker

    def latest(self, has: Callable[[TestedStack], object] = bool) -> dict[str, StackEvidence]:
        """For each chosen stack, the last of its builds that ran and `has` something."""
        fitting = (tested for tested in self.evidence if has(tested.stack))
        return {d.stack.id: d for d in fitting if any(map(self.is_chosen, d.names))}


@dataclass
class Sharing:
    shared: list[tuple[KnownGood, Path]] = field(default_factory=list)
    """Each with its record, or with the folder that it was exported to."""
    refused: dict[str, str] = field(default_factory=dict)
    problem: CudamatrixError | None = None
    """What ended it early."""


@dataclass(frozen=True)
class _Outgoing:
    record: KnownGood
    image: Image
    """With the record in its label."""

    @property
    def tag(self) -> str:
        """It never needs to move, since more evidence makes another image."""
        mark = "-cpu-only" * self.record.is_cpu_only
        return f"{self.record.stack.id[:100]}{mark}-{self.image.id.partition(':')[2][:12]}"


def push(offer: Offer, repository: str, context: Context) -> Sharing:
    sharing, progress = Sharing(), Progress(context.emit)
    exchange = Exchange(progress)
    for outgoing in _all_outgoing(offer, exchange, sharing, context):
        progress.subject = outgoing.record.stack.id
        try:
            with _tagged([outgoing], repository, exchange):
                digest = exchange.push(repository, outgoing.tag)
        except CudamatrixError as error:
            sharing.problem = error  # the same would befall the rest
            break
        place = {"repository": repository, "tag": outgoing.tag, "digest": digest}
        sharing.shared.append(_recorded(outgoing, place, context))
    return sharing


def save(offer: Offer, path: Path, context: Context) -> Sharing:
    sharing, exchange = Sharing(), Exchange(Progress(context.emit))
    if all_outgoing := _all_outgoing(offer, exchange, sharing, context):
        inside = [
            p.record.without_places().model_copy(update={"image_id": p.image.id, "tag": p.tag})
            for p in all_outgoing
        ]
        with _tagged(all_outgoing, FILE_REPOSITORY, exchange) as names:
            sha256 = write_bundle(path, exchange.save(names), inside)
        place = {"file": path.name, "file_sha256": sha256}
        sharing.shared = [_recorded(outgoing, place, context) for outgoing in all_outgoing]
    return sharing


def export(offer: Offer, known: Sequence[KnownGood], folder: Path) -> Sharing:
    """`known` are the records, for stacks that have not run here."""
    sharing, found = Sharing(), {record.stack.id: record for record in known}
    locked = offer.latest(lambda stack: stack.lock)
    for name in offer.latest().keys() - locked.keys() - found.keys():
        sharing.refused[name] = _NO_LOCK
    for name, last in locked.items():
        tested = pooled([d for d in offer.evidence if d.stack.lock == last.stack.lock])
        try:
            record = known_good_record(tested, last.stack.image.rpartition(":")[2], offer.workloads)
        except NotKnownGood as reason:
            sharing.refused[name] = str(reason)
            continue
        is_same = name in found and found[name].lock == record.lock
        found[name] = record.merged(found[name]) if is_same else record
    for name, record in found.items():
        why = _why_not_to_export(record, offer)
        if (
            record.lock
            and name not in locked
            and any("${" in str(p.url) for p in record.lock.linked)
        ):
            why = why or _ASKS_FOR_VARIABLES
        if why:
            sharing.refused.setdefault(name, why)
        elif name not in sharing.refused:
            sharing.shared.append((_masked(record, offer.masker), folder / name))
    for record, place in sharing.shared:
        check_export(record, place)
    for record, place in sharing.shared:
        write_export(record, place)
    return sharing


def _why_not_to_export(record: KnownGood, offer: Offer) -> str | None:
    if record.lock is None or "image" in record.lock.inputs:
        return _NO_LOCK
    if record.is_cpu_only and not offer.allow_cpu:
        return _CPU_ONLY
    return _why_not_to_share(record.lock, offer.masker)


def _why_not_to_share(lock: Lock, masker: Masker) -> str | None:
    if lock.version > LOCK_VERSION:
        return "Its lock was written by a newer cudamatrix. Upgrade to share it."
    for address in re.findall(r'[\w+]+://[^"\s]+', lock.to_text()):
        if masker.first_secret(address) or MASK in address:  # as it comes in JSON Lines
            return (
                f"Its lock holds a secret, in {masker(address)}. Write that as ${{VARIABLE}} in "
                "your requirements, and run it again with --relock."
            )
    return None


def _masked(record: KnownGood, masker: Masker) -> KnownGood:
    """The names and commands of its workloads are the only free text in it."""
    return record.model_copy(update={"evidence": tuple(map(masker.in_record, record.evidence))})


def _all_outgoing(
    offer: Offer, exchange: Exchange, sharing: Sharing, context: Context
) -> list[_Outgoing]:
    in_docker = offer.latest(lambda stack: stack.engine == "docker")
    for name in offer.latest().keys() - in_docker.keys():
        sharing.refused[name] = (
            "It ran only in the local engine, so no image has passed. Run it with --engine docker, "
            "or use `share export`."
        )
    by_content = {}
    for name, last in in_docker.items():
        if image := exchange.find(last.stack.image):
            by_content[image.content] = image
        else:
            sharing.refused[name] = "The image that ran has been removed. Run it again."
    all_outgoing = []
    for image in by_content.values():
        alike = (
            d
            for d in offer.evidence
            if image.id == d.stack.image or image.content == d.stack.content
        )
        tested = pooled(list(alike))
        try:
            all_outgoing.append(_outgoing(tested, image, offer, exchange, context))
        except NotKnownGood as reason:
            sharing.refused[tested.stack.id] = str(reason)
    return all_outgoing


def _outgoing(
    tested: StackEvidence, image: Image, offer: Offer, exchange: Exchange, context: Context
) -> _Outgoing:
    record = _with_all_evidence(
        known_good_record(tested, image.content, offer.workloads), image, context
    )
    record = _masked(record, offer.masker)
    for twin in (d for d in offer.evidence if d.stack.engine == "local"):
        if (
            record.lock
            and twin.stack.lock == record.lock
            and (why := twin.why_not_good(offer.workloads))
        ):
            raise NotKnownGood(f"{why} That was in the local engine, with the same packages.")
    _check(record, image, offer, exchange, context)
    records.check_place(record, records.path_of(record, context.project))
    if earlier := dict.fromkeys(trial.workload for trial in tested.trials if trial.failure):
        text = f"Not counted: failures of {', '.join(earlier)}, which is edited or not chosen."
        context.emit(Event("warning", text, record.stack.id))
    label = json.dumps(record.without_places().document())
    if (labelled := exchange.labelled(image, {EVIDENCE_LABEL: label})) is None:
        raise NotKnownGood("Adding the evidence would change the image. Build it without ONBUILD.")
    return _Outgoing(record, labelled)


def _with_all_evidence(record: KnownGood, image: Image, context: Context) -> KnownGood:
    """That in images/, and that which came with the image."""
    for path in records.record_paths(context.project):
        if path.stem.endswith(record.content[:8]):
            earlier = records.read_record(path)
            record = record.merged(earlier) if earlier.content == record.content else record
    with suppress(BadInput, KeyError):
        carried = records.parse_record(image.labels[EVIDENCE_LABEL], "The image's label")
        # An image that is built on a shared one inherits its label, and none of its evidence.
        record = record.merged(carried) if carried.content == record.content else record
    return record


def _check(
    record: KnownGood, image: Image, offer: Offer, exchange: Exchange, context: Context
) -> None:
    if record.is_cpu_only and not offer.allow_cpu:
        raise NotKnownGood(_CPU_ONLY)
    lock = record.lock
    if lock and (why := _why_not_to_share(lock, offer.masker)):
        raise NotKnownGood(why)
    labels = (f"{name}={value}" for name, value in image.labels.items())
    readable = "\n".join([exchange.settings_and_history(image), *labels])
    if has_login(readable):
        raise NotKnownGood(
            "Its settings or history hold an address with a login, from the image that it is "
            "built on. Build that one without it."
        )
    if found := offer.masker.first_secret(readable):
        lead = offer.masker(readable[: found[0]].rpartition("\n")[2])[-40:].lstrip()
        raise NotKnownGood(
            f"Its settings or history hold a secret, at {lead}***, from the image that it is built "
            "on. Build that one without it, as with `RUN --mount=type=secret`."
        )
    own = [p.name for layer in (lock.layers if lock else ()) for p in layer.pip if p.url]
    if EVIDENCE_LABEL not in image.labels and (lock is None or "image" in lock.inputs):
        text = "It comes from an image that you named, and is shared with all that that holds."
        context.emit(Event("warning", text, record.stack.id))
    elif own:
        text = f"It holds {', '.join(own)}, which your files name by address. These go along."
        context.emit(Event("warning", text, record.stack.id))


@contextmanager
def _tagged(
    all_outgoing: Sequence[_Outgoing], repository: str, exchange: Exchange
) -> Iterator[list[str]]:
    """A name that was never shared is taken back."""
    names = [f"{repository}:{outgoing.tag}" for outgoing in all_outgoing]
    new = [name for name in names if exchange.find(name) is None]
    try:
        for outgoing in all_outgoing:
            exchange.tag(outgoing.image, repository, outgoing.tag)
        yield names
    except BaseException:
        with suppress(CudamatrixError):
            for name in new:
                exchange.untag(name)
        raise


def _recorded(
    outgoing: _Outgoing, place: dict[str, str], context: Context
) -> tuple[KnownGood, Path]:
    record = outgoing.record.model_copy(update={"image_id": outgoing.image.id, **place})
    records.write_record(record, path := records.path_of(record, context.project))
    return record, path
