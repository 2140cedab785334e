"""Get a shared image, make sure that it is the one that passed, and try it here."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.commands.run import RunRequest, run_matrix
from runner.context import Context
from runner.diagnosis.suitability import best_first, best_of
from runner.engines.docker.exchange import Exchange, Image
from runner.execution.runs import RunOptions
from runner.investigations.cells import Run
from runner.model.errors import BadInput, HostProblem, suggest
from runner.model.events import Event, Progress
from runner.model.gpu import Gpu
from runner.model.known_good import EVIDENCE_LABEL, REPOSITORY, KnownGood
from runner.model.stack import Stack, StackRequest, starts_id
from runner.model.workload import Workload
from runner.sharing.send import FILE_REPOSITORY
from runner.store import records
from runner.store.bundles import read_bundle

_NAME = re.compile(
    r"(?P<repository>.+?)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)


@dataclass(frozen=True)
class Received:
    record: KnownGood
    name: str
    """What Docker knows it by."""
    image: Image
    smoke: Run

    @property
    def is_usable(self) -> bool:
        """As far as can be told: `smoke` has no version for an image without a framework."""
        (cell,) = self.smoke.cells
        return cell.is_foreign or self.smoke.is_evidence(cell)


def receive(
    wanted: str | None,
    known: Sequence[KnownGood],
    failed_here: Mapping[str, str],
    gpu: Gpu | None,
    context: Context,
) -> list[Received]:
    """`wanted` is a record's file or name, a file of images, or an image's name."""
    getter = _Getter(known, context)
    ranked = best_first(known, gpu.card if gpu else None, failed_here)
    if wanted is None:
        got = [getter.by_record(best_of(ranked))]
    elif Path(wanted).is_file():
        path = Path(wanted)
        is_record = path.suffix == ".json"
        got = [getter.by_record(records.read_record(path))] if is_record else getter.by_file(path)
    elif named := [record for record, _ in ranked if starts_id(wanted, record.name)]:
        got = [getter.by_record(named[0])]
    else:
        got = [getter.by_name(wanted)]
    return [Received(r, name, image, _smoke(r, name, gpu, context)) for r, name, image in got]


class _Getter:
    def __init__(self, known: Sequence[KnownGood], context: Context) -> None:
        self._known, self._context = known, context
        self._exchange = Exchange(Progress(context.emit))

    def by_record(self, record: KnownGood) -> tuple[KnownGood, str, Image]:
        if record.repository and record.tag and record.digest:
            found = self._exchange.digest_behind(record.repository, record.tag)
            if found != record.digest:
                raise _moved(record, found)
            return self._pull(record.repository, record.digest, record.tag, record)
        folders = (Path.cwd(), self._context.project)
        path = next(filter(Path.is_file, (f / (record.file or "") for f in folders)), None)
        if path is None:
            raise BadInput(
                f"{record.name} is in no registry, but in the file {record.file}. Get that, and "
                "give its path."
            )
        (got,) = self.by_file(path, record)
        return got

    def by_name(self, name: str) -> tuple[KnownGood, str, Image]:
        parts = _NAME.fullmatch(name)
        if not (parts and (parts["tag"] or parts["digest"]) and re.match(REPOSITORY, parts[1])):
            choices = [record.name for record in self._known]
            raise BadInput(
                f"{name} is no file, no record in images/, and no image's name with its tag. "
                + (suggest(name, choices) if choices else "Write one like registry/name:tag.")
            )
        repository, tag, digest = parts["repository"], parts["tag"], parts["digest"]
        if repository == FILE_REPOSITORY and (image := self._exchange.find(name)):
            return self._verified(image, name, None), name, image
        here = [r for r in self._known if r.repository == repository]
        record = next((r for r in here if (r.digest == digest if digest else r.tag == tag)), None)
        if record and not digest:
            return self.by_record(record)
        if not (digest := digest or self._exchange.digest_behind(repository, tag)):
            raise BadInput(f"The registry has no {name}. Check its tag.")
        return self._pull(repository, digest, tag if not parts["digest"] else None, record)

    def by_file(
        self, path: Path, expected: KnownGood | None = None
    ) -> list[tuple[KnownGood, str, Image]]:
        self._context.emit(Event("progress", f"Checking {path}"))
        bundle = read_bundle(path)
        inside = [r for r in bundle.records if not expected or r.content == expected.content]
        if expected and (bundle.sha256 != expected.file_sha256 or not inside):
            raise BadInput(
                f"{path} is not the file in the record of {expected.name}: its SHA-256 differs. "
                "Get that one, or give this one's path to go by the evidence in it."
            )
        self._exchange.load(bundle.tar())
        got = []
        for record in inside:
            name = f"{FILE_REPOSITORY}:{record.tag}"
            if (image := self._exchange.find(name)) is None:
                raise HostProblem(f"Docker loaded {path}, and has no {name}. Save it again.")
            got.append((self._verified(image, name, expected or record), name, image))
        return got

    def _pull(
        self, repository: str, digest: str, tag: str | None, expected: KnownGood | None
    ) -> tuple[KnownGood, str, Image]:
        name = f"{repository}@{digest}"
        was_here = self._exchange.find(name) is not None
        image = self._exchange.pull(repository, digest)
        try:
            record = self._verified(image, f"{repository}:{tag}" if tag else name, expected)
        except BadInput:
            if not was_here:
                self._exchange.untag(name)
            raise
        if tag:
            self._exchange.tag(image, repository, tag)  # or `docker image prune` would take it
        place = {"repository": repository, "digest": digest, "tag": tag or record.tag}
        return record.model_copy(update=place), name, image

    def _verified(self, image: Image, name: str, expected: KnownGood | None) -> KnownGood:
        if EVIDENCE_LABEL not in image.labels:
            raise BadInput(
                f"{name} carries no evidence: `share` did not make it, or its tag has been moved. "
                "Ask for its record or its digest. To test it anyway, use `run --image`."
            )
        carried = records.parse_record(image.labels[EVIDENCE_LABEL], f"The evidence in {name}")
        if {carried.content, (expected or carried).content} != {image.content}:
            raise BadInput(
                f"{name} is not the image that its evidence is for: it was changed afterwards, or "
                "its tag has been moved. Ask for its record or its digest."
            )
        return expected.merged(carried) if expected else carried


def _moved(record: KnownGood, found: str | None) -> BadInput:
    what = f"has been moved to {found}" if found else "is gone"
    return BadInput(
        f"The tag {record.repository}:{record.tag} {what}, so it is not the image in the record. "
        f"If the registry still has that, `share pull {record.reference}` gets it."
    )


def _smoke(record: KnownGood, name: str, gpu: Gpu | None, context: Context) -> Run:
    stack = Stack(id=record.stack.id, request=StackRequest(image=name))
    smoke = Workload(name="smoke", builtin="smoke", folder=context.project, trials=1)
    options = RunOptions([gpu] if gpu else [], "docker")
    return run_matrix(RunRequest([stack], [smoke], options), context)[0]
