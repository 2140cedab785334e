"""A trial's output in bounded memory: its start, its end, and the errors and NaNs in between."""

import contextlib
import os
import re
import signal
import time
from typing import Callable, Dict, Iterator, List, Optional

from .printed import Reader

DEADLINE_MARK = "[cudamatrix: stopped at the deadline]"
PROCESS_MARK = "[cudamatrix: the threads of process"
UNCAUGHT = r"Exception in thread .*:$|Process \S+:$"
"""What Python prints before the traceback of a thread or of a child of `multiprocessing`."""
MATCH_SECONDS = 5.0
HEAD = 32 * 1024
TAIL = 96 * 1024
NOT_FINITE = re.compile(rb"(?:nan|inf(?:inity)?)\b(?<![a-z_]nan)")
"""For text in lower case."""
_KEPT_LINES = 100
_LONGEST_LINE = 2000
_SIGNS = (
    *(b"rror", b"RROR", b"_STATUS_", b"Assertion", b"FAIL", b"WrongResult", b"out of memory"),
    b"Traceback",
)
_ERROR = re.compile(
    rb"(?i)(cuda|cudnn|cublas|cufft|nccl|nvrtc).{0,40}(error|_status_|fail|out of memory)"
    rb"|Assertion .* failed|WrongResult|Fatal Python error"
)
_UNCAUGHT = re.compile(
    rb"(?m)^(%s)\nTraceback .*\n(?: .*\n)*?(  File .*\n)(?:    .*\n)*(\S.*)" % UNCAUGHT.encode()
)


class BoundedLog:
    def __init__(self, keep: Optional[str] = None, reader: Optional[Reader] = None) -> None:
        """`reader` gets all of the output."""
        self._reader = reader
        self._not_finite: Dict[bytes, bytes] = {}
        self._head = b""
        self._tail = bytearray()
        self._errors: Dict[bytes, bytes] = {}
        """By their text without its digits, so that one which repeats hides no other."""
        self._wanted: List[bytes] = []
        self._dropped = 0
        self._keep, self._last_dropped = keep, b""
        self.is_match_unknown = False
        """A part was cut in which `keep` could not be looked for."""

    def add(self, chunk: bytes) -> None:
        self._tail += chunk
        if self._reader:
            self._reader.add(chunk)
        if len(self._tail) < HEAD + 2 * TAIL:
            return
        if not self._head:
            self._head = self._take(HEAD)
        dropped = self._take(len(self._tail) - TAIL)
        self._dropped += len(dropped)
        self._rescue(dropped)

    def add_file(self, path: str, offset: int, heartbeat: Callable[[], None]) -> None:
        """Output that a shell has sent to a file can hold the error too."""
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if file.seek(offset) < os.path.getsize(path):
                self.add(b"\n[cudamatrix: written to %s]\n" % os.path.basename(os.fsencode(path)))
            last_heartbeat = time.monotonic()
            for chunk in iter(lambda: file.read(1 << 16), b""):
                self.add(chunk)
                if time.monotonic() > last_heartbeat + 1:
                    last_heartbeat = time.monotonic()
                    heartbeat()

    def _take(self, size: int) -> bytes:
        """Up to `size` bytes from the front, in whole lines where there are any."""
        end = self._tail.rfind(b"\n", size // 2, size) + 1 or size
        taken = bytes(self._tail[:end])
        del self._tail[:end]
        return taken

    def _rescue(self, dropped: bytes) -> None:
        # With its surroundings, since a traceback or a match may lie across the cut.
        around = (self._last_dropped or self._head)[-4 * _LONGEST_LINE :] + dropped
        around += self._tail[: 4 * _LONGEST_LINE]
        self._last_dropped = dropped
        if len(self._errors) < _KEPT_LINES and any(sign in around for sign in _SIGNS):
            lines = filter(_ERROR.search, (line[:_LONGEST_LINE] for line in dropped.splitlines()))
            uncaught = (b"%s\n%s%s" % each for each in _UNCAUGHT.findall(around))
            for text in (*lines, *uncaught):
                if len(self._errors) < _KEPT_LINES:
                    self._errors.setdefault(re.sub(rb"\d+", b"", text), text[: 2 * _LONGEST_LINE])
        self._rescue_not_finite(dropped)
        if self._keep and not (self._wanted or self.is_match_unknown):
            try:
                with _time_limit(MATCH_SECONDS):
                    self._wanted = _matching_lines(self._keep, around.decode("utf-8", "replace"))
            except (TimeoutError, re.error):  # its syntax may be newer than this Python
                self.is_match_unknown = True

    def _rescue_not_finite(self, dropped: bytes) -> None:
        lowered = dropped.lower() if len(self._not_finite) < _KEPT_LINES else b""
        if b"nan" in lowered or b"inf" in lowered.replace(b"info", b""):
            for line in re.split(rb"[\r\n]", dropped):
                if NOT_FINITE.search(line.lower()) and len(self._not_finite) < _KEPT_LINES:
                    line = line[:_LONGEST_LINE]
                    self._not_finite.setdefault(re.sub(rb"[\d\W]+", b"", line), line)

    def last_line(self) -> str:
        lines = bytes(self._tail[-_LONGEST_LINE:]).decode("utf-8", "replace").strip().splitlines()
        return lines[-1][:200] if lines else ""

    def text(self) -> str:
        parts = [self._head]
        if self._dropped:
            parts.append(
                b"\n[cudamatrix: %d bytes cut here, but for these lines]\n" % self._dropped
            )
            rescued = dict.fromkeys(
                [*self._not_finite.values(), *self._errors.values(), *self._wanted]
            )
            parts += [line + b"\n" for line in rescued]
            parts.append(b"[cudamatrix: end of the cut]\n")
        return b"".join([*parts, bytes(self._tail)]).decode("utf-8", "replace")


def _matching_lines(pattern: str, text: str) -> List[bytes]:
    match = re.search(pattern, text, re.MULTILINE)
    if not match:
        return []
    start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - _LONGEST_LINE)
    rest = text[match.end() : match.end() + _LONGEST_LINE].partition("\n")[0]
    return [(text[start : match.end()][-HEAD:] + rest).encode()]


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Of CPU time. `re` looks for signals as it searches."""

    def stop(*_: object) -> None:
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
