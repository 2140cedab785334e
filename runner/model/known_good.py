"""The record of a shared image: this image passed these workloads, so often, on these GPUs."""

import json
from datetime import date
from typing import Annotated

from pydantic import Field, StringConstraints

from runner.model.base import Record
from runner.model.gpu import Card, Device
from runner.model.lock import Lock, Sha256
from runner.model.stack import StackFacts

RECORD_VERSION = 1
EVIDENCE_LABEL = "cudamatrix.evidence"
REPOSITORY = (
    r"^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?[a-z0-9]+([._-]+[a-z0-9]+)*"
    r"(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$"
)

# Records come from other people, and their text reaches commands and file names.
Digest = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
Tag = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$")]
Version = Annotated[str, StringConstraints(pattern=r"^[0-9]+(\.[0-9]+)*$")]
FileName = Annotated[str, StringConstraints(pattern=r"^[^/\x00-\x1f]+$")]


class Passes(Record):
    workload: str
    builtin: str | None
    """With its arguments. None for a workload of the user's own."""
    command: str | None = None
    """Of one of the user's own, without secrets, home folders or the values of variables."""
    trials: Annotated[int, Field(ge=1)]
    seconds: float
    rate_ruled_out: float


class GpuModel(Record):
    name: str
    capability: Version
    driver: Version
    memory_mib: int | None = None

    @property
    def card(self) -> Card:
        return Card(self.name, self.capability, self.driver)


class Evidence(Record):
    id: str
    """Random, and the same when one machine shares again with more trials."""
    device: Device
    gpu: GpuModel | None
    date: date
    workloads: Annotated[tuple[Passes, ...], Field(min_length=1)]

    @property
    def seconds(self) -> float:
        return sum(passes.seconds for passes in self.workloads)


class SharedStack(StackFacts):
    id: Tag


class KnownGood(Record):
    version: int = RECORD_VERSION
    stack: SharedStack
    """As measured."""
    content: Sha256
    """A digest of the image's layers and settings, which adding evidence leaves as it is."""
    image_id: Digest | None = None
    repository: Annotated[str, StringConstraints(pattern=REPOSITORY)] | None = None
    tag: Tag | None = None
    digest: Digest | None = None
    file: FileName | None = None
    file_sha256: Sha256 | None = None
    evidence: Annotated[tuple[Evidence, ...], Field(min_length=1)]
    lock: Lock | None = None

    @property
    def name(self) -> str:
        return f"{self.stack.id}-{self.content[:8]}"

    @property
    def is_cpu_only(self) -> bool:
        return not any(each.gpu for each in self.evidence)

    @property
    def reference(self) -> str | None:
        return f"{self.repository}@{self.digest}" if self.repository and self.digest else None

    def merged(self, other: "KnownGood") -> "KnownGood":
        """With the evidence of another record of the same content, and its places as well.

        Of one machine's the later counts, and this record's if they are of one day.
        """
        by_age = sorted((*other.evidence, *self.evidence), key=lambda each: each.date)
        evidence = sorted({e.id: e for e in by_age}.values(), key=lambda e: (e.date, e.id))
        known = {name: value for name, value in self if value is not None}
        return other.model_copy(update=known | {"stack": other.stack, "evidence": tuple(evidence)})

    def without_places(self) -> "KnownGood":
        """As it stands in the image's label, which cannot hold the image's own digest."""
        kept = ("stack", "content", "evidence", "lock")
        return KnownGood(**{name: getattr(self, name) for name in kept})

    def document(self) -> dict[str, object]:
        lock = json.loads(self.lock.to_text()) if self.lock else None
        head = {"version": self.version, "cpu_only": self.is_cpu_only}
        return head | self.model_dump(mode="json") | {"lock": lock}
