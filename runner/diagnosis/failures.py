"""From what was seen of a trial to why it failed."""

import re
import signal
from itertools import chain

from runner.diagnosis.causes import WORDS, Clue, cause_of_line, cause_of_xid
from runner.diagnosis.log import Reading, read_log
from runner.diagnosis.signature import signature_of
from runner.guest.output import DEADLINE_MARK
from runner.model.failure import Cause, Failure
from runner.model.trial import Observation

# After one of these the CUDA context is dead, so whatever error comes later only follows from it.
_STICKY: tuple[Cause, ...] = ("device_assert", "illegal_access", "launch_failure", "hardware")
# Scripts catch these and go on.
_RECOVERABLE: tuple[Cause, ...] = ("out_of_memory", "no_gpu_runtime")
_CRASHES = {128 + s: s.name for s in (signal.SIGILL, signal.SIGABRT, signal.SIGFPE, signal.SIGSEGV)}
_CRASHES |= {135: "SIGBUS", 137: "SIGKILL"}
_LONG_SILENCE = 120  # seconds
_HOST_MEMORY = re.compile(
    r"^MemoryError|DefaultCPUAllocator: (can't allocate|not enough)|std::bad_alloc"
)


def explain(seen: Observation) -> Failure:
    """The first error, not the ones that followed from it."""
    reading = read_log(seen.log)
    clue = _first_gpu_error(reading, seen) or _how_it_ended(reading, seen)
    if clue.cause == "out_of_memory" and not cause_of_line(clue.line):
        advice = "The machine's own memory ran out, not the GPU's. Load less, or use fewer workers."
        return failure_of(clue.cause, clue.line, summary="out of host memory", advice=advice)
    return failure_of(_refined(clue.cause, reading, seen), clue.line)


def is_beyond_recovery(clue: Clue) -> bool:
    return clue.cause in _STICKY or (clue.cause == "unknown" and "_STATUS_" in clue.line)


def hung_on_error(seen: Observation) -> bool:
    """Whether it fell silent for good after a traceback, as when a thread or a worker dies."""
    before = seen.log.rpartition(DEADLINE_MARK)[0]
    chain, last_lines = read_log(before[-20_000:]).chain, before.strip().splitlines()[-5:]
    is_last = bool(chain) and any(chain[-1] in line for line in last_lines)
    return is_last and seen.silent_for > min(_LONG_SILENCE, seen.duration / 2)


def _first_gpu_error(reading: Reading, seen: Observation) -> Clue | None:
    at_the_end = reading.errors[reading.errors_before_chain :] if reading.chain else []
    in_worker = any("DataLoader worker" in line for line in reading.chain)
    ended_otherwise = (
        seen.oom_killed or seen.timed_out or (reading.chain and seen.exit_code in (0, 1))
    )
    if ended_otherwise and not (at_the_end or in_worker):
        # It lived on after these and ended of something else, unless one was beyond recovery.
        return next(filter(is_beyond_recovery, reading.errors), None)
    serious = (c for c in reading.errors if c.cause not in _RECOVERABLE or c in at_the_end)
    logged_as_warning = filter(is_beyond_recovery, reading.warnings)
    return next(chain(serious, reading.errors, logged_as_warning), None)


def _how_it_ended(reading: Reading, seen: Observation) -> Clue:
    signal_name = seen.signal or _CRASHES.get(seen.exit_code or 0)
    worker_killed = any(
        "signal: Killed" in line or "exited unexpectedly" in line for line in reading.chain
    )
    if seen.oom_killed and (signal_name == "SIGKILL" or worker_killed):
        return Clue("out_of_memory", "Killed by the kernel when the host's memory ran out")
    if seen.timed_out and not ((seen.python_raised and reading.chain) or hung_on_error(seen)):
        return Clue("timeout", "Still running at the deadline")
    if signal_name:
        line = reading.last_words or f"Killed by {signal_name}"
        return Clue("out_of_memory" if _HOST_MEMORY.search(line) else "crash", line)
    if reading.chain:
        line = reading.chain[-1]
        return Clue("out_of_memory" if _HOST_MEMORY.search(line) else "python_error", line)
    if fatal := re.search(r"(?m)^Fatal Python error: .*", seen.log):
        return Clue("crash", fatal[0])
    return Clue("unknown", f"Exit code {seen.exit_code}: {reading.last_line}".rstrip(": "))


def _refined(cause: Cause, reading: Reading, seen: Observation) -> Cause:
    """Let the driver's Xids and the earlier warnings explain an error that says little."""
    from_xids = set(map(cause_of_xid, seen.xids))
    if "hardware" in from_xids and cause not in ("python_error", "shm"):
        return "hardware"
    if cause != "unknown" or not reading.errors:
        return cause
    # A kernel's assertion is printed when the context is torn down, which can be after the error.
    if any(clue.cause == "device_assert" for clue in reading.errors):
        return "device_assert"
    if any(clue.cause == "arch_unsupported" for clue in reading.warnings):
        return "arch_unsupported"
    return "illegal_access" if "illegal_access" in from_xids else cause


def failure_of(cause: Cause, line: str, *, summary: str = "", advice: str = "") -> Failure:
    usual_summary, usual_advice = WORDS[cause]
    return Failure(
        cause=cause,
        summary=summary or usual_summary,
        signature=signature_of(line),
        line=line,
        advice=advice or usual_advice,
    )
