"""Telling a trial that is still working at its deadline from one that hangs."""

import contextlib
import os
import re
from pathlib import Path
from typing import Callable, Dict, List, Optional, Tuple

from .endings import NOTE_SIGNAL

# Clock ticks, bytes read and bytes written in a second. Polling stays below these.
_BUSY = (2, 1 << 16, 1)
_LEAST_PATIENCE, _MOST_PATIENCE = 10, 120  # seconds
_LONGEST_CALL = 60  # seconds, for a call into native code that uses the CPU


class Activity:
    """Work is output, or the use of the CPU or of files. `look` is called about once a second.

    A process that waits for a hung kernel uses the CPU too. So from the deadline on, the use of
    the CPU counts only once that Python has answered a signal, which takes its interpreter.
    """

    def __init__(self, pids: Callable[[], List[int]], has_answered: Callable[[int], bool]) -> None:
        self._pids, self._has_answered = pids, has_answered
        self._counters: Dict[int, Tuple[int, int, int]] = {}
        self._busy: List[int] = []
        self._asked: List[int] = []
        self._just_asked: List[int] = []
        self._has_printed = False
        self._last_look = self._last_work = self._longest_pause = 0.0

    def look(self, now: float, last_output: float) -> None:
        """Both times count from the trial's start."""
        before, self._counters = self._counters, {pid: _counters(pid) for pid in self._pids()}
        # A process that has been asked has written its answer, which is no work.
        just_asked, self._just_asked = self._just_asked, []
        before.update(
            {p: (*before[p][:2], self._counters[p][2]) for p in just_asked if p in self._counters}
        )
        self._busy = [
            pid
            for pid, counters in self._counters.items()
            if any(b - a >= busy for a, b, busy in zip(before.get(pid, (0, 0, 0)), counters, _BUSY))
        ]
        self._has_printed, self._last_look = last_output > self._last_look, now
        if self._busy or self._has_printed:
            self._longest_pause = max(self._longest_pause, now - self._last_work)
            self._last_work = now

    def is_hung(self, deadline: float) -> Optional[bool]:
        """From the deadline on. None while it is too early to say."""
        for pid in {p for p in self._counters if handles_signal(p, NOTE_SIGNAL)} - set(self._asked):
            self._asked.append(pid)
            self._just_asked.append(pid)
            with contextlib.suppress(OSError):
                os.kill(pid, NOTE_SIGNAL)
        answering = (pid not in self._asked or self._has_answered(pid) for pid in self._busy)
        if self._has_printed or any(answering):
            return False
        patience = max(_LEAST_PATIENCE, min(deadline / 2, _MOST_PATIENCE), 3 * self._longest_pause)
        is_idle = self._last_look - self._last_work > patience
        return (
            True if is_idle or self._last_look - deadline > max(patience, _LONGEST_CALL) else None
        )


def _counters(pid: int) -> Tuple[int, int, int]:
    """The CPU time includes that of its children which have ended."""
    ticks = read = written = 0
    with contextlib.suppress(OSError, ValueError, IndexError):
        fields = Path("/proc/%d/stat" % pid).read_bytes().rpartition(b")")[2].split()
        ticks = sum(map(int, fields[11:15]))
        read, written = map(int, Path("/proc/%d/io" % pid).read_text().split()[1:4:2])
    return ticks, read, written


def handles_signal(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError, KeyError):
        status = Path("/proc/%d/status" % pid).read_text(errors="replace")
        masks = {name: int(mask, 16) for name, mask in re.findall(r"Sig(Cgt|Blk):\s+(\w+)", status)}
        return bool(masks["Cgt"] & ~masks["Blk"] & 1 << (number - 1))
    return False
