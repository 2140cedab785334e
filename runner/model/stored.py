"""What is kept of a command beside its trials, so that `report` and `share` need nothing else."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from runner.model.base import Record
from runner.model.gpu import Gpu
from runner.model.lock import Lock
from runner.model.stack import StackFacts

Status = Literal["pass", "flaky", "fail", "unavailable", "skipped", "error"]
SearchKind = Literal["bisect", "culprits", "measured", "mitigate", "locate", "shrink", "range"]
ANY_SEED = 2**32
"""Stands for a trial's seed in a stored replay command."""


class StoredCell(Record):
    stack: StackFacts
    name: str | None
    measured: StackFacts | None
    workload: str
    workload_digest: str
    workload_kind: str = ""
    survive: float | None
    reuse_key: str | None
    """Of its trials."""
    stopped_as: Status
    reason: str | None
    is_stalled: bool
    expected: str
    replay: str
    warnings: tuple[str, ...] = ()


class SearchedWorkload(Record):
    name: str
    kind: str
    settings: str = ""
    """A digest of its arguments, variables and the like, and not of its files' content."""


class WorkloadText(Record):
    """A workload as a bug report shows it."""

    name: str
    command: str
    script: str | None = None
    """The one Python file that it starts, unless that is long."""


class StoredResult(Record):
    id: str
    run_id: str = ""
    """Of its trials. A run has an answer for each device."""
    kind: Literal["run", SearchKind]
    finished: datetime
    host: str
    gpu: Gpu | None
    engine: str
    is_placed: bool = True
    cells: tuple[StoredCell, ...] = ()
    document: dict[str, Any] = Field(default_factory=dict)
    """Of a search: what --json printed."""
    workloads: tuple[SearchedWorkload, ...] = ()
    """Of a search."""
    texts: tuple[WorkloadText, ...] = ()
    reused: tuple[str, ...] = ()
    """Of a bisect: the ids of the trials of other runs that it counted."""


class TestedStack(Record):
    """What trials with this `image` ran in."""

    image: str
    """Docker's ID of it, or a digest of a local stack."""
    content: str | None = None
    """Of an image: as in its record."""
    id: str
    engine: str
    lock: Lock | None
    dockerfile: str | None
    packages: dict[str, str] = Field(default_factory=dict)
    """Their versions by name, as they were found in it."""
