"""From what was seen of a trial to why it failed."""

import re
import signal
from itertools import chain

from runner.diagnosis import suite_output
from runner.diagnosis.causes import (
    DESCRIPTIONS,
    REFUSED_LAUNCH,
    ErrorLine,
    cause_of_line,
    cause_of_xid,
)
from runner.diagnosis.known_causes import known_cause
from runner.diagnosis.log import ParsedLog, read_log
from runner.diagnosis.signature import signature_of
from runner.diagnosis.stack_traces import first_error_of_a_script, place_of
from runner.guest.output import DEADLINE_MARK
from runner.model.base import digest
from runner.model.failure import Cause, Failure
from runner.model.trial import Observation
from runner.model.units import count

# After one of these the CUDA context is dead, so whatever error comes later only follows from it.
_STICKY: tuple[Cause, ...] = ("device_assert", "illegal_access", "launch_failure", "hardware")
# Scripts catch these and go on.
_RECOVERABLE: tuple[Cause, ...] = ("out_of_memory", "no_gpu_runtime")
_CRASHES = {128 + s: s.name for s in (signal.SIGILL, signal.SIGABRT, signal.SIGFPE, signal.SIGSEGV)}
_CRASHES |= {135: "SIGBUS", 137: "SIGKILL"}
_FATAL_STATUS = re.compile(
    r"_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR(?!\w*ALLOC)|MAPPING_ERROR)|CUFFT_EXEC_FAILED"
    r"|CUDA error: (unknown error|no kernel image|invalid (device function|program counter))"
    r"|CUDA error: (hardware stack|operation not supported on global)|ncclUnhandledCudaError"
)
_IS_A_REPORT = re.compile(
    r"(?i)error\W*[:(=]|(?-i:Error[A-Z]|ERROR_)|Assertion .*failed|_STATUS_|Xid"
)
_PYTHON_WARNING = re.compile(r"\w+Warning: |^\[W")
_DIED = re.compile(
    r"(?m)^Fatal Python error: .*"
    # bash says so of a program that a signal has ended.
    r"|^\S+: line \d+: +\d+ (?:Segmentation fault|Aborted|Bus error|Illegal instruction).*"
)
# The parent then raises whatever it happened to be doing.
_CHILD_CRASHED = re.compile(
    r"(?m)^Fatal Python error: Segmentation fault|^ERROR: Unexpected segmentation fault encountered"
    r"|^\S*Error: DataLoader worker .* killed by signal: Segmentation fault"
)
# What a loader's threads and workers die of when the script ends first, and telemetry offline.
_AT_SHUTDOWN = re.compile(
    r"[\w.]*Connection\w*Error|BrokenPipeError|EOFError$|KeyboardInterrupt"
    r"|FileNotFoundError: \[Errno 2\] [^:]*$|OSError: (\[Errno 9\]|handle is closed)"
)
_LONGEST_NAMES = 180
_LONG_SILENCE = 120  # seconds
_HOST_MEMORY = re.compile(
    r"^MemoryError|DefaultCPUAllocator: (can't allocate|not enough)|std::bad_alloc"
)


def explain(seen: Observation, line: str | None = None) -> Failure:
    """The first error, not the ones that followed from it. `line` names the error instead."""
    parsed = read_log(seen.log)
    if line:
        error = ErrorLine(cause_of_line(line) or _cause_of_text(line, parsed), line)
    else:
        error = _first_gpu_error(parsed, seen) or _how_it_ended(parsed, seen)
    if error.cause in ("python_error", "unknown") and not cause_of_line(error.line):
        tests = suite_output.failed_tests(seen.log)
        if tests:
            return _of_tests(tests)
    if error.cause == "out_of_memory" and not cause_of_line(error.line):
        advice = "The machine's own memory ran out, not the GPU's. Load less, or use fewer workers."
        return failure_of(error.cause, error.line, summary="out of host memory", advice=advice)
    if error.cause == "timeout" and seen.hung:
        advice = "It had stopped working before its deadline. The log's end shows where it waits."
        return failure_of(error.cause, error.line, summary="hung", advice=advice)
    failure = failure_of(_refined(error.cause, parsed, seen), error.line)
    details = {"place": place_of(error.line, seen.log)}
    if known := known_cause(error.line, seen.log):
        details |= {"advice": known.advice, "source": known.source}
    return failure.model_copy(update=details)


def is_beyond_recovery(error: ErrorLine) -> bool:
    return error.cause in _STICKY or (error.cause == "unknown" and "_STATUS_" in error.line)


def hidden_error(seen: Observation) -> str | None:
    """A line that makes a failure of the trial, however the trial has ended."""
    parsed = read_log(seen.log)
    fatal = (error.line for error in (*parsed.errors, *parsed.warnings) if _is_fatal(error, parsed))
    uncaught = (
        line
        for line in parsed.uncaught
        if not (_AT_SHUTDOWN.match(line) or cause_of_line(line) == "out_of_memory")
    )
    return next(chain(fatal, uncaught, _DIED.findall(seen.log)), None)


def _is_fatal(error: ErrorLine, parsed: ParsedLog) -> bool:
    """No script can go on from these, as it can from a lack of memory or of an algorithm."""
    if not _IS_A_REPORT.search(error.line):
        return False
    if error.cause in _STICKY:
        return True
    is_exception = error in parsed.errors or not _PYTHON_WARNING.search(error.line)
    return is_exception and bool(_FATAL_STATUS.search(error.line))


def _cause_of_text(line: str, parsed: ParsedLog) -> Cause:
    if _DIED.match(line):
        return "crash"
    return "python_error" if line in (*parsed.uncaught, *parsed.chain) else "unknown"


def _of_tests(tests: dict[str, str]) -> Failure:
    """Two stacks fail alike only if the same tests fail, with the same exceptions."""
    line = "; ".join(f"{name}: {error}" for name, error in tests.items())
    kinds = "; ".join(f"{name}: {error.partition(':')[0]}" for name, error in sorted(tests.items()))
    if len(kinds) > _LONGEST_NAMES:
        kinds = f"{kinds[:_LONGEST_NAMES]}... ({digest(kinds)[:6]})"
    summary = f"{count(len(tests), 'test')} failed"
    failure = failure_of("python_error", line[:2000], summary=summary)
    return failure.model_copy(update={"signature": kinds})


def hung_on_error(seen: Observation) -> bool:
    """Whether it fell silent for good after a traceback, as when a thread or a worker dies."""
    before = seen.log.rpartition(DEADLINE_MARK)[0]
    chain, last_lines = read_log(before[-20_000:]).chain, before.strip().splitlines()[-5:]
    is_last = bool(chain) and any(chain[-1] in line for line in last_lines)
    return is_last and seen.silent_for > min(_LONG_SILENCE, seen.duration / 2)


def _first_gpu_error(parsed: ParsedLog, seen: Observation) -> ErrorLine | None:
    at_the_end = parsed.errors[parsed.errors_before_chain :] if parsed.chain else []
    in_worker = any("DataLoader worker" in line for line in parsed.chain)
    ended_otherwise = (
        seen.oom_killed or seen.timed_out or (parsed.chain and seen.exit_code in (0, 1))
    )
    if ended_otherwise and not (at_the_end or in_worker):
        # It lived on after these and ended of something else, unless one was beyond recovery.
        return next(filter(is_beyond_recovery, parsed.errors), None)
    serious = (c for c in parsed.errors if c.cause not in _RECOVERABLE or c in at_the_end)
    logged_as_warning = filter(is_beyond_recovery, parsed.warnings)
    return next(chain(serious, parsed.errors, logged_as_warning), None)


def _how_it_ended(parsed: ParsedLog, seen: Observation) -> ErrorLine:
    status = seen.exit_code or seen.hidden_exit or max(seen.python_exits, default=0)
    signal_name = seen.signal or _CRASHES.get(status)
    worker_killed = any(
        "signal: Killed" in line or "exited unexpectedly" in line for line in parsed.chain
    )
    if seen.oom_killed and (signal_name == "SIGKILL" or worker_killed):
        return ErrorLine("out_of_memory", "Killed by the kernel when the host's memory ran out")
    if seen.timed_out and not ((seen.python_raised and parsed.chain) or hung_on_error(seen)):
        return ErrorLine("timeout", f"{'Hung' if seen.hung else 'Still running'} at the deadline")
    if signal_name:
        line = parsed.abort_message or f"Killed by {signal_name}"
        return ErrorLine("out_of_memory" if _HOST_MEMORY.search(line) else "crash", line)
    if (parsed.chain or seen.python_raised) and _CHILD_CRASHED.search(seen.log):
        return ErrorLine("crash", "Killed by SIGSEGV, in a child process")
    if parsed.chain:
        is_launchers = "ChildFailedError" in parsed.chain[-1]
        line = (is_launchers and first_error_of_a_script(seen.log)) or parsed.chain[-1]
        return ErrorLine("out_of_memory" if _HOST_MEMORY.search(line) else "python_error", line)
    if fatal := _DIED.search(seen.log):
        return ErrorLine("crash", fatal[0])
    if seen.python_killed:
        return ErrorLine("crash", "Killed by a signal, which the shell did not pass on")
    return ErrorLine("unknown", f"Exit code {status}: {parsed.last_line}".rstrip(": "))


def _refined(cause: Cause, parsed: ParsedLog, seen: Observation) -> Cause:
    """Let the driver's Xids and the earlier warnings explain an error that says little."""
    from_xids = set(map(cause_of_xid, seen.xids))
    if "hardware" in from_xids and cause not in ("python_error", "shm"):
        return "hardware"
    if cause != "unknown" or not parsed.errors:
        return cause
    # A kernel's assertion is printed when the context is torn down, which can be after the error.
    if any(error.cause == "device_assert" for error in parsed.errors):
        return "device_assert"
    if any(error.cause == "arch_unsupported" for error in parsed.warnings):
        return "arch_unsupported"
    has_run = not REFUSED_LAUNCH.search(parsed.errors[0].line)
    return "illegal_access" if "illegal_access" in from_xids and has_run else cause


def failure_of(cause: Cause, line: str, *, summary: str = "", advice: str = "") -> Failure:
    usual_summary, usual_advice = DESCRIPTIONS[cause]
    return Failure(
        cause=cause,
        summary=summary or usual_summary,
        signature=signature_of(line),
        line=line,
        advice=advice or usual_advice,
    )
