"""A trial's output in bounded memory: its start, its end, and the errors in between."""

import re
from typing import List, Optional

DEADLINE_MARK = "[cudamatrix: stopped at the deadline]"
HEAD = 32 * 1024
TAIL = 96 * 1024
_KEPT_LINES = 50
_LONGEST_LINE = 2000
_SIGNS = (b"rror", b"RROR", b"_STATUS_", b"Assertion", b"FAIL", b"WrongResult", b"out of memory")
_ERROR = re.compile(
    rb"(?i)(cuda|cudnn|cublas|cufft|nccl|nvrtc).{0,40}(error|_status_|fail|out of memory)"
    rb"|Assertion .* failed|WrongResult"
)


class BoundedLog:
    def __init__(self, keep: Optional[str] = None) -> None:
        self._head = b""
        self._tail = bytearray()
        self._errors: List[bytes] = []
        self._wanted: List[bytes] = []
        self._dropped = 0
        try:
            self._keep = re.compile(keep, re.MULTILINE) if keep else None
        except re.error:  # syntax that is newer than this Python
            self._keep = None

    def add(self, chunk: bytes) -> None:
        self._tail += chunk
        if len(self._tail) < HEAD + 2 * TAIL:
            return
        if not self._head:
            self._head = self._take(HEAD)
        dropped = self._take(len(self._tail) - TAIL)
        self._dropped += len(dropped)
        self._rescue(dropped)

    def _take(self, size: int) -> bytes:
        """Up to `size` bytes from the front, in whole lines where there are any."""
        end = self._tail.rfind(b"\n", size // 2, size) + 1 or size
        taken = bytes(self._tail[:end])
        del self._tail[:end]
        return taken

    def _rescue(self, dropped: bytes) -> None:
        if len(self._errors) < _KEPT_LINES and any(sign in dropped for sign in _SIGNS):
            lines = (line[:_LONGEST_LINE] for line in dropped.splitlines())
            self._errors = (self._errors + list(filter(_ERROR.search, lines)))[:_KEPT_LINES]
        if self._keep and not self._wanted:
            text = dropped.decode("utf-8", "replace")
            match = self._keep.search(text)
            if match:
                start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - _LONGEST_LINE)
                rest = text[match.end() : match.end() + _LONGEST_LINE].partition("\n")[0]
                self._wanted = [(text[start : match.end()][: 2 * _LONGEST_LINE] + rest).encode()]

    def last_line(self) -> str:
        lines = bytes(self._tail[-_LONGEST_LINE:]).decode("utf-8", "replace").strip().splitlines()
        return lines[-1][:200] if lines else ""

    def text(self) -> str:
        parts = [self._head]
        if self._dropped:
            parts.append(
                b"\n[cudamatrix: %d bytes cut here, but for these lines]\n" % self._dropped
            )
            rescued = self._errors + [line for line in self._wanted if line not in self._errors]
            parts += [line + b"\n" for line in rescued]
            parts.append(b"[cudamatrix: end of the cut]\n")
        return b"".join([*parts, bytes(self._tail)]).decode("utf-8", "replace")
