"""Reading a process's output: its GPU errors in order, and the exception that ended it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from runner.diagnosis.causes import ErrorLine, cause_of_line
from runner.guest.output import UNCAUGHT

_LONGEST_LINE = 4000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_RANK = re.compile(r"\[rank(\d+)\]: ?")
# torch's warnings about a GPU's architecture have their text on lines of their own.
_WARNING = re.compile(
    r"Warning\b|\bWARNING\b|^\[W[ \d]|\d: W \w|(CUDA|cuda|compute) capabilit"
    r"|no longer supports|requires CUDA_VERSION|does not include kernels"
)
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(:|$)")
_FRAME = re.compile(r'\s+File ".*", line \d+(,|$)')
_UNCAUGHT = re.compile(UNCAUGHT)
_PYTEST_SECTION = re.compile(r"_+ \S.* _+$")
_IGNORED = ("Exception ignored", "Error in atexit._run_exitfuncs")
_CHAINED = ("During handling of the above", "The above exception was the direct cause")


@dataclass
class ParsedLog:
    errors: list[ErrorLine] = field(default_factory=list)
    warnings: list[ErrorLine] = field(default_factory=list)
    chain: list[str] = field(default_factory=list)
    """The last exception, after those that led to it."""
    errors_before_chain: int = 0
    uncaught: list[str] = field(default_factory=list)
    """The exceptions that threads and children of `multiprocessing` have died of."""
    abort_message: str | None = None
    """What a C++ exception said before the abort."""
    last_line: str = ""


def read_log(log: str) -> ParsedLog:
    parsed = ParsedLog()
    chained = is_uncaught = is_ignored = False
    for line, is_exception in _said(log):
        # A finalizer often trips over what the real error has left half done.
        if is_exception and not (is_ignored and parsed.chain):
            if is_uncaught:
                parsed.uncaught.append(line)
            elif chained and parsed.uncaught[-1:] == parsed.chain[-1:] != []:
                parsed.uncaught[-1] = line
            if not chained:
                parsed.chain, parsed.errors_before_chain = [], len(parsed.errors)
            parsed.chain.append(line)
        chained = not is_exception and (chained or line.startswith(_CHAINED))
        is_uncaught = not is_exception and (is_uncaught or bool(_UNCAUGHT.search(line)))
        is_in_traceback = line.startswith("Traceback") or bool(_FRAME.match(line))
        is_ignored = line.startswith(_IGNORED) or (is_ignored and is_in_traceback)
        if not _FRAME.match(line) and (cause := cause_of_line(line)):
            is_warning = not is_exception and _WARNING.search(line)
            (parsed.warnings if is_warning else parsed.errors).append(
                ErrorLine(cause, line.strip())
            )
        if "what():" in line:
            parsed.abort_message = parsed.abort_message or line.strip()
        parsed.last_line = line.strip()
    return parsed


def without_source(log: str) -> str:
    return "\n".join(line for line, _ in _said(log))


def plain_lines(log: str) -> Iterator[tuple[str, str]]:
    """Each line without its colours, after the rank that printed it if it names one."""
    for raw in re.split(r"[\r\n]", log):
        line = _ESCAPES.sub("", raw[:_LONGEST_LINE]).rstrip()
        rank = _RANK.match(line)
        yield (rank[1], line[rank.end() :]) if rank else ("", line)


def _said(log: str) -> Iterator[tuple[str, bool]]:
    """Each line but quoted source, which may say anything, and whether it names an exception."""
    in_traceback = in_test_report = False
    for _, line in plain_lines(log):
        if line.startswith(("_", "=", "-")):
            in_test_report = bool(_PYTEST_SECTION.match(line))
        if in_test_report and line.startswith((">", "    ", "E ")):
            yield from [(line[1:].strip(), False)] if line[0] == "E" else ()
        elif _FRAME.match(line):
            in_traceback = True
            yield line, False
        elif line and not (in_traceback and line[0].isspace()):
            yield line, in_traceback and bool(_EXCEPTION.match(line))
            in_traceback = False
