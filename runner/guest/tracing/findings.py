"""Gathering what the tracers of a trial's processes have left, in the agent."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Tuple

from ..notes import Notes
from .recorder import RUNNING, SAVED

Json = Dict[str, Any]

DUMPED_STACK = b"coredump: Stack trace"
_MOST_CALLS = 8  # of the first and of the last


def gather(notes: Notes, saved_inputs: Path) -> Optional[Json]:
    """None if no tracer ran. The inputs of the call that failed are moved to `saved_inputs`."""
    if not notes.values("tracer"):
        return None
    failed, running = (
        notes.by_process("failed_call") or _only_candidate(notes),
        list(_running(notes)),
    )
    inspected = [each for each in [*failed, *running] if each[1].get("is_inspected")]
    for pid, record in inspected[:1]:
        with contextlib.suppress(OSError):
            notes.file_of(SAVED, pid).replace(saved_inputs)
            record["has_saved_inputs"] = True
    accounts = dict(notes.by_process("memory")).values()
    del failed[_MOST_CALLS:-_MOST_CALLS]
    return {
        "tracer": notes.values("tracer")[0],
        "failed": [record for _, record in failed],
        "running": [record for _, record in running[:_MOST_CALLS]],
        "checked": sorted(set(notes.values("checked"))),
        "unchecked": sorted(set(notes.values("unchecked")) - set(notes.values("checked"))),
        "has_compiled": bool(notes.values("has_compiled")),
        "lines": max(notes.values("lines"), key=len, default=[]),
        "values": max(notes.values("values"), key=len, default=[]),
        "memory": max(accounts, key=lambda lines: sum(n["bytes"] for n in lines), default=[]),
    }


def _only_candidate(notes: Notes) -> List[Tuple[int, Json]]:
    """For the origin of NaN. Of several arrays, it is not known which one was printed."""
    read = notes.by_process("read_nan")
    places = {repr((record.get("forward") or record)["frames"][-1:]) for _, record in read}
    return read[: len(places) == 1] if read else notes.by_process("skipped_nan")[-1:]


def end_dump(notes: Notes) -> None:
    """The driver has named the kernel, and can take a minute more before it aborts by itself."""
    for pid, record in _running(notes):
        with contextlib.suppress(OSError):
            if record["is_inspected"]:
                os.kill(pid, signal.SIGABRT)


def _running(notes: Notes) -> Iterator[Tuple[int, Json]]:
    """The calls that had begun and not ended."""
    pattern = notes.file_of(RUNNING, "*")
    for path in sorted(pattern.parent.glob(pattern.name)):
        with contextlib.suppress(OSError, ValueError), path.open() as file:
            record = json.loads(file.readline())
            record["seconds"] = time.time() - record.pop("since")
            yield int(path.suffix[1:]), record
