"""The error that a poster shows."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from runner.diagnosis.causes import cause_of_line
from runner.model.bug_report import Line, ReportedError
from runner.model.failure import Cause

_EXCEPTION = re.compile(r"(?<![\w.])(?:\w{1,40}\.){0,6}[A-Z]\w{0,40}(?:Error|Exception) ?: ?\S")
_FROM_A_PROGRAM = re.compile(
    r"^(?:[\w.]{0,80}(?:Error|Exception)\b|what\(\)|THCudaCheck|docker:|nvidia-|NVRM"
    r"|cu[dbf]\w* \w* ?error)"
    r"|\w(?:Error|Exception):|Assertion [`']?|Check failed",
    re.IGNORECASE,
)
_HAS_A_CODE = re.compile(r"[A-Z]_[A-Z]|\d|Error: .{12}")
_IN_PROSE = re.compile(r"\b(?:I|my)\b ")
_WARNING = re.compile(
    r"Warning\b|(?:CUDA|cuda|compute) capabilit|no longer supports|requires CUDA_VERSION"
    r"|does not include kernels|cuDNN lib mismatch|^WARNING"
)
_NOT_AN_ERROR = re.compile(
    r"^\s*(?:raise |except\b|if |print\(|assert |#(?! )|-*> ?\d+ |\d+ {2,}|File \")"
    r"|^\W*https?://\S+$"
)
# What torch adds to every CUDA error. A pop-up or a chat puts it on the error's own line.
_HINTS = re.compile(r"(?:\w+ kernel )?errors might be asynchronously.*|Search for \W?cudaError.*")
_CRASH = re.compile(
    r"Segmentation fault|\(core dumped\)|Fatal Python error|SIGSEGV|Floating point exception"
)
_MAY_BE_AN_ERROR = re.compile(
    r"(?i)err|fail|cu[dbfrs]|nv|gpu|driver|memory|_STATUS_|kernel|assert|sm_|torch|symbol|address"
    r"|device|bus|arch|lib|launch|xid|fault|dumped|nan|wrongresult|runtime|processor|instruction"
)
_LONGEST = 400


def error_in(lines: Sequence[Line]) -> ReportedError | None:
    """The first that a program printed, since a CUDA error sticks and later ones follow from it."""
    found = list(_errors(lines))
    of_the_gpu = [e for e in found if e.cause not in ("python_error", "crash")]
    errors = [e for e in of_the_gpu if not e.is_warning]
    printed = [
        e for e in errors if _FROM_A_PROGRAM.search(e.text) and not _IN_PROSE.search(e.line.text)
    ]
    # A warning says more than a Python error that follows it, or than no error at all.
    printed = [e for e in printed if e.cause != "unknown" or _HAS_A_CODE.search(e.text)]
    errors.sort(key=lambda error: error.cause == "unknown")
    first = next(iter(printed or errors or of_the_gpu or found), None)
    if first and first.cause == "unknown":
        settling = ("device_assert", "arch_unsupported")
        explains = (
            e for e in of_the_gpu if e.cause in settling and (e.is_warning or "Assertion" in e.text)
        )
        earlier = of_the_gpu[: of_the_gpu.index(first)]
        failed_to_load = (e for e in earlier if e.cause == "library_mismatch" and not e.is_warning)
        return next(chain(failed_to_load, explains), first)
    return first


def _errors(lines: Sequence[Line]) -> Iterator[ReportedError]:
    texts = [_without_hints(line.text).strip() for line in lines] + [""]
    for index, line in enumerate(lines):
        if not _MAY_BE_AN_ERROR.search(line.text) or _NOT_AN_ERROR.search(line.text):
            continue
        text, cause = _unwrapped(texts[index], texts[index + 1])
        if cause is None and _CRASH.search(text):
            cause = "crash"
        elif cause is None and _EXCEPTION.match(text):
            cause = "python_error"
        if cause:
            may_go_on = cause in ("arch_unsupported", "library_mismatch", "unknown")
            is_warning = may_go_on and bool(_WARNING.search(text)) and not _EXCEPTION.match(text)
            yield ReportedError(cause, _message(text), line, is_warning)


def _without_hints(text: str) -> str:
    return _HINTS.sub("", text) if "asynchronously" in text or "Search for" in text else text


def _unwrapped(text: str, following: str) -> tuple[str, Cause | None]:
    """The line and its cause; with the next line, where a wrap has cut the telling words."""
    cause = _cause(text)
    if cause in (None, "unknown") and following and re.search(r"(?i)error|cuda|driver", text):
        for joined in (f"{text} {following}", text + following):
            whole = _cause(joined)
            if whole not in (cause, None, _cause(following)):
                return joined, whole
    return text, cause


@lru_cache(maxsize=64)
def _cause(text: str) -> Cause | None:
    return cause_of_line(" ".join(text.split()))


def _message(text: str) -> str:
    """Without the traceback or the sentence that stands before it on the same line."""
    cause = _cause(text)
    starts = [match.start() for match in _EXCEPTION.finditer(text)][:20]
    start = next((n for n in starts if _cause(text[n : n + _LONGEST]) == cause), 0)
    return text[start : start + _LONGEST]
