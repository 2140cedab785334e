"""What a trial that does not crash can still show: its numbers, its time and its memory."""

from runner.model.base import Record


class Series(Record):
    """The numbers that followed the same words. `guest.printed` reads them."""

    label: str
    count: int
    stride: int
    """How many values each point stands for."""
    lows: tuple[float, ...]
    highs: tuple[float, ...] = ()
    """Empty while each point is one value."""
    rounding: float
    last: float


class Usage(Record):
    """Of a trial's work, which begins once its framework is imported."""

    seconds: float
    waited: float = 0.0
    """The seconds for which it was ready to run, and had no core."""
    megabytes: float
    """By how much its peak rose."""
    gpu_megabytes: float | None = None
    draws: str | None = None
    """Equal for trials that have drawn the same random numbers from torch."""
