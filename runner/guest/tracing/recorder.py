"""What both tracers do around each call: wait for the GPU, and note the call that fails."""

import collections
import contextlib
import json
import os
import time
from typing import Any, Dict, Optional, Set

from .. import endings, frames
from .calls import Call, describe
from .memory import Memory
from .values import add_values, save

Json = Dict[str, Any]

RUNNING, SAVED = "running", "inputs"
"""Each process has files with these in their names, beside the trial's notes."""
_MOST_FAILURES = 100  # a script may catch errors without end


class Recorder:
    """A recorder is told of one call at a time, as it begins and as it ends or fails.

    It has five options. `notes_each_call` is for a process that dies without an exception.
    `inspect` has an operator, the number of its first call whose values are saved, and a rank.
    `follows_forward` keeps each forward call for its backward one. `memory` counts live tensors.
    `finds_nan` follows each NaN from the call that makes it.
    """

    def __init__(self, torch: Any, options: Json) -> None:
        self._torch, self._notes_each_call = torch, options.get("notes_each_call")
        operator, self._first_saved, rank = options.get("inspect", ("", 0, None))
        self._inspected = operator if rank == os.environ.get("RANK") else ""
        self.follows_forward = bool(options.get("follows_forward"))
        self.finds_nan = bool(options.get("finds_nan"))
        self.memory = Memory() if options.get("memory") else None
        self._numbers: Dict[str, int] = collections.Counter()
        self._failed: Set[str] = set()
        self._running_files: Dict[int, int] = {}

    def begin(self, call: Call, **facts: Any) -> Optional[Json]:
        """Returns the call's record, if that had to be made beforehand."""
        self._wait_for_earlier_work()
        self._numbers[call.operator] += 1
        if not (self._notes_each_call or call.operator == self._inspected):
            return None
        with contextlib.suppress(Exception):  # nothing here may become a failure of the script
            record = self._record(call, facts, is_before=True)
            self._write_running(json.dumps(dict(record, since=time.time())))
            return record
        return None

    def end(self, record: Optional[Json]) -> None:
        if record:
            self._write_running("")

    def fail(
        self, call: Call, record: Optional[Json], error: str, more: Any = (), **facts: Any
    ) -> None:
        """`facts` are those of `begin`, and `more` is what only the error has shown."""
        with contextlib.suppress(Exception):
            self.end(record)
            record = record or self._record(call, facts, is_before=False)
            self._note_failure(dict(record, error=error, **dict(more)))
            if self.memory:
                self.memory.note()

    def describe(self, call: Call, **facts: Any) -> Json:
        return self._record(call, facts, is_before=False)

    def wait_for_gpu(self) -> None:
        """Raises the error of any kernel that has been launched."""
        cuda = self._torch.cuda
        if cuda._initialized and not (_asks(cuda, "_is_in_bad_fork") or is_capturing(cuda)):
            cuda._sleep(0)  # only a launch reports that an earlier one was refused
            cuda.current_stream().synchronize()

    def _wait_for_earlier_work(self) -> None:
        """A kernel that no operator launched must not be laid at the next operator's door."""
        try:
            self.wait_for_gpu()
        except RuntimeError as error:
            self._note_failure({"frames": frames.current(), "error": error_line(error)})
            raise

    def _note_failure(self, record: Json) -> None:
        key = json.dumps([record["frames"][-1:], record["error"]])
        if key not in self._failed and len(self._failed) < _MOST_FAILURES:
            self._failed.add(key)
            endings.note(failed_call=record)

    def _record(self, call: Call, facts: Json, is_before: bool) -> Json:
        description, tensors = describe(call, self._torch)
        number, is_inspected = self._numbers[call.operator], call.operator == self._inspected
        if is_before and is_inspected and not is_capturing(self._torch.cuda):
            is_saved = number >= self._first_saved
            copies = add_values(description["tensors"], tensors, with_floats=is_saved)
            if is_saved:
                save(copies, endings.own_file(SAVED), self._torch)
                for index in copies:
                    description["tensors"][index]["is_saved"] = True
        record = dict(facts, call=description, frames=frames.current(), number=number)
        return dict(record, rank=os.environ.get("RANK"), is_inspected=is_inspected)

    def _write_running(self, line: str) -> None:
        """Only the file's first line counts, so one write replaces what it says."""
        pid = os.getpid()
        if pid not in self._running_files:
            self._running_files[pid] = os.open(endings.own_file(RUNNING), os.O_WRONLY | os.O_CREAT)
        os.pwrite(self._running_files[pid], line.encode() + b"\n", 0)


def error_line(error: BaseException) -> str:
    return "%s: %.500s" % (type(error).__name__, str(error).strip().partition("\n")[0])


def _asks(cuda: Any, question: str) -> bool:
    """False where this torch is too old to know."""
    return bool(getattr(cuda, question, bool)())


def is_capturing(cuda: Any) -> bool:
    """Nothing runs while a CUDA graph is being recorded, and waiting would spoil the graph."""
    is_usable = cuda._initialized and not _asks(cuda, "_is_in_bad_fork")
    return is_usable and _asks(cuda, "is_current_stream_capturing")
