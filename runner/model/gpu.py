"""A GPU, and the choice between it and the CPU."""

from dataclasses import dataclass
from typing import Literal

from runner.model.base import Record

Device = Literal["gpu", "cpu"]


@dataclass(frozen=True)
class Card:
    """A kind of GPU, which need not be in this machine."""

    name: str
    capability: str
    driver: str | None = None
    on_windows: bool = False
    is_detected: bool = False
    """Its driver has listed it, and so knows it."""

    def __str__(self) -> str:
        driver = f", driver {self.driver}" if self.driver else ""
        return f"{self.name} (capability {self.capability}{driver})"


class Gpu(Record):
    index: int
    uuid: str
    name: str
    capability: str
    driver: str
    memory_mib: int | None = None
    minor_number: int | None = None
    """The N of /dev/nvidiaN."""
    on_windows: bool = False
    """Whether its driver is that of Windows, as under WSL2."""

    def __str__(self) -> str:
        return str(self.card)

    @property
    def card(self) -> Card:
        return Card(self.name, self.capability, self.driver, self.on_windows, is_detected=True)
