"""Showing events: on a terminal a live line for each thread, elsewhere plain and sparse lines."""

import threading
from dataclasses import replace
from time import monotonic
from types import TracebackType

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from runner.model.events import Event
from runner.model.units import format_duration
from runner.views.board import board, board_line
from runner.views.console import masked, printable

_QUIET_SECONDS = 10  # between lines about the same activity, in a log


class ProgressView:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._spinner = Spinner("dots")
        self._lock = threading.RLock()
        self._said: set[Event] = set()
        """Notices and warnings, which are printed once."""
        self._current: dict[threading.Thread, tuple[Event, float]] = {}
        """With the time since which its subject has been the same."""
        self._last_printed = monotonic()
        self._live: Live | None = None
        self._board: Event | None = None
        self._answer: Event | None = None
        self._printed_answers: dict[str, str] = {}
        """By subject, since the workloads of a search take turns."""

    def __enter__(self) -> "ProgressView":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.pause()

    def pause(self) -> None:
        """Give the screen back until the next progress event."""
        with self._lock:
            if self._live:
                self._live.stop()
            self._live, self._current = None, {}

    def __call__(self, event: Event) -> None:
        with self._lock:
            if event.kind == "board":
                self._show_board(event)
            elif event.kind == "answer-so-far":
                self._show_answer(event)
            elif event.kind in ("progress", "trial") and event.text:
                self._show_progress(event)
            else:
                self._current.pop(threading.current_thread(), None)
                if event.text and not any(map(threading.Thread.is_alive, self._current)):
                    self.pause()
                if event.text and event not in self._said:
                    self._console.print(_line(event), soft_wrap=True)
                if event.kind in ("notice", "warning"):
                    self._said.add(event)

    def _show_progress(self, event: Event) -> None:
        previous, since = self._current.get(threading.current_thread(), (None, 0.0))
        since = since if previous and previous.subject == event.subject else monotonic()
        self._current[threading.current_thread()] = event, since
        if self._console.is_interactive:
            if self._live is None:
                self._live = Live(
                    console=self._console, transient=True, get_renderable=self._status
                )
                self._live.start()
        elif self._board and event.kind == "trial":
            return  # a search changes stack hundreds of times, and its board stands for that
        elif (
            _activity(previous) != _activity(event) and not (self._answer and event.kind == "trial")
        ) or monotonic() > self._last_printed + _QUIET_SECONDS:
            self._last_printed = monotonic()
            self._console.print(_line(event), soft_wrap=True)

    def _show_board(self, event: Event) -> None:
        self._board = event if event.rows else None
        is_due = monotonic() > self._last_printed + _QUIET_SECONDS
        if self._board and is_due and not self._console.is_interactive:
            self._last_printed = monotonic()
            self._console.print(board_line(event), soft_wrap=True)

    def _show_answer(self, event: Event) -> None:
        self._answer = event if event.text else None
        has_changed = self._printed_answers.get(event.subject) != event.text
        self._printed_answers[event.subject] = event.text
        if event.text and has_changed and not self._console.is_interactive:
            self._console.print(_line(event), soft_wrap=True)

    def _status(self) -> RenderableType:
        lines = [
            self._live_line(*x) for thread, x in self._current.copy().items() if thread.is_alive()
        ]
        if answer := self._answer:
            text = Text(masked(self._console, _line(answer).plain), "bold")
            lines = [*text.wrap(self._console, self._console.width - 1), *lines]
        room = self._console.height - 2 - len(lines)
        return Group(*([board(self._board, room)] if self._board else []), *lines)

    def _live_line(self, event: Event, since: float) -> Text:
        event = replace(event, detail=masked(self._console, event.detail))
        frame = self._spinner.render(monotonic())
        assert isinstance(frame, Text)
        line = Text.assemble(
            frame, (f" {format_duration(monotonic() - since)} ", "dim"), _line(event)
        )
        line.truncate(self._console.width - 1, overflow="ellipsis")
        return line


def _line(event: Event) -> Text:
    subject = f"{event.subject}: " if event.subject else ""
    style = "yellow" if event.kind == "warning" else ""
    detail = f"  {printable(event.detail)}" if event.detail else ""
    return Text.assemble((subject, "bold"), (printable(event.text), style), (detail, "dim"))


def _activity(event: Event | None) -> tuple[str, str] | None:
    return (event.subject, event.text) if event else None
