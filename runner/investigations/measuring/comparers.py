"""What every comparison of two variants gives, whichever symptom it is for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from runner.execution.variant import Variant
from runner.model.failure import Failure
from runner.model.trial import Observation
from runner.search.differ import Answer, Estimate


@dataclass
class Compared:
    """It holds what is known so far while `answer` is None."""

    first: Variant
    second: Variant
    answer: Answer | None = None
    values: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    waits: list[float] = field(default_factory=list)
    """For each pair of values: the share of their time that its trials waited for a core."""
    unit: str = ""
    change: Estimate | None = None
    """Of the logarithm of the ratio, for a time, a peak or a metric. Tiny values are raised."""
    ratio: Estimate | None = None
    """The same of the values as they are, if all are above 0."""
    label: str | None = None
    """Of the printed numbers that differ."""
    place: int | None = None
    """Which of the values with that label is the first to differ, from 1."""
    curves: tuple[Sequence[float], Sequence[float]] = ((), ())
    """Those values, as one trial of each side printed them."""
    caveat: Literal["busy", "other-draws", "drift"] | None = None

    @property
    def is_worse(self) -> bool | None:
        """Whether the second is. None where neither is known to be right."""
        has_direction = self.change and self.second.workload.symptom != "metric"
        return self.change.mean > 0 if self.change and has_direction else None


class Comparer(Protocol):
    """Any method raises `NoValue` for a variant that gives none."""

    def compare(self, found: Compared, least: float = 0.0) -> None:
        """Runs trials until it has set the answer. `least` raises the smallest change to count."""

    def may_differ(self, found: Compared) -> bool:
        """As `compare`, but it may stop at a likely difference. `compare` goes on from there."""

    def is_like_second(self, variant: Variant, found: Compared) -> bool: ...

    def accounts_for(self, step: Compared, whole: Compared) -> bool: ...

    def failure_in(self, found: Compared, seen: Observation, seed: int) -> Failure | None:
        """Of a further trial of the second variant, which differs from the first."""
