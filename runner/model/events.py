"""Progress, as commands report it and views show it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class BoardRow:
    label: str
    failures: int
    trials: int
    chance: float | None = None
    """That the change lies just before this row."""
    is_untestable: bool = False


@dataclass(frozen=True)
class Event:
    kind: Literal["notice", "warning", "progress", "trial", "board", "answer-so-far", "done"]
    """A thread's next event replaces its `progress` or `trial`. A `board` replaces the last board,
    and an `answer-so-far` the last answer."""
    text: str
    subject: str = ""
    detail: str = ""
    """The latest word on what `text` says is going on, such as a program's last line."""
    rows: tuple[BoardRow, ...] = ()


Emit = Callable[[Event], None]
OnLine = Callable[[str], None]


class Cancelled(BaseException):
    """What Ctrl-C is to the main thread."""


class Stop:
    """Ends work in another thread: when it next reports, or by breaking what it waits on."""

    def __init__(self) -> None:
        self._is_set = False
        self._breakers: list[Callable[[], object]] = []

    def set(self) -> None:
        self._is_set = True
        for breaker in self._breakers:
            with suppress(Exception):  # it may have ended by itself
                breaker()

    def check(self) -> None:
        if self._is_set:
            raise Cancelled

    def breaks(self, breaker: Callable[[], object]) -> None:
        self._breakers.append(breaker)
        if self._is_set:
            self.set()


@dataclass
class Progress:
    """Reports what is being done for one subject."""

    emit: Emit
    subject: str = ""
    activity: str = ""
    stop: Stop = field(default_factory=Stop)
    kind: Literal["progress", "trial"] = "progress"

    def begin(self, activity: str) -> None:
        self.activity = activity
        self.detail("")

    def detail(self, line: str) -> None:
        self.stop.check()
        self.emit(Event(self.kind, self.activity, self.subject, line))
