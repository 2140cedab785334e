"""Reading the Python stacks in a trial's output, and finding the user's own line in them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.log import plain_lines
from runner.guest import frames as code
from runner.guest.output import DEADLINE_MARK, PROCESS_MARK
from runner.model.findings import Frame

# A traceback has a comma before the function's name, and faulthandler has none.
_FRAME = re.compile(r'\s+File "(.*)", line (\d+)(?:,? in (.*))?')
_THREAD = re.compile(r"(Current thread|Thread) 0x\w+.*\(most recent call first\):")
_FORWARD = re.compile(r"Traceback of forward call that caused the error")
_CAUSED = "The above exception was the direct cause of the following exception:"
_TRIAL_FOLDER = re.compile(r"^(?:.*/cudamatrix-\w+/(?:trial/work|tree/up/project)/)?(?:\./)*")


@dataclass
class Trace:
    """One traceback, or the stack of one thread."""

    frames: list[Frame] = field(default_factory=list)
    """The outermost first."""
    lines: list[str] = field(default_factory=list)
    """As printed."""
    error: str = ""
    """The line after a traceback, which names its exception."""
    is_current: bool = False
    """The thread that received a fatal signal."""
    process: int = 0
    """Counts from 1, among the processes that were asked for their stacks at the deadline."""
    cause: "Trace | None" = None
    """The traceback that this one was raised `from`."""

    @property
    def origin(self) -> "Trace":
        """The first in its chain of causes that passes through the user's code."""
        found = trace = self
        while trace.cause:
            trace = trace.cause
            found = trace if users_frame(trace.outside_torch) else found
        return found

    @property
    def is_backward(self) -> bool:
        return any(code.is_backward_call(frame.file, frame.function) for frame in self.frames)

    @property
    def is_in_tracer(self) -> bool:
        """Whether it passes through a call that a tracer was watching."""
        ours = (frame.function for frame in self.frames if "/cudamatrix_guest/" in frame.file)
        return not {"_run_alone", "on_event"}.isdisjoint(ours)

    @property
    def outside_torch(self) -> tuple[Frame, ...]:
        return tuple(
            frame
            for depth, frame in enumerate(self.frames)
            if not code.is_framework(frame.file) or (not depth and frame.file in code.COMMAND_LINE)
        )


def users_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the user's own code, of frames that lie outside torch."""
    own = (f for f in reversed(frames) if code.is_users(f.file) or f.file in code.COMMAND_LINE)
    return next(own, None)


def name_in_trial(path: str) -> str:
    """From the trial's working folder, if the file lies there."""
    return _TRIAL_FOLDER.sub("", path)


def place_of(line: str, log: str) -> str | None:
    """As "train.py:12", from the last traceback that ends in `line`.

    The folder is left out, since each trial has its own.
    """
    ending = [trace for trace in _traces(log) if trace.error == line.strip()]
    frame = users_frame(ending[-1].outside_torch) if ending else None
    return f"{frame.file.rpartition('/')[2]}:{frame.line}" if frame else None


def trace_of_failure(line: str, log: str) -> Trace | None:
    """The traceback of the failure that `line` names, or the stack that a fatal signal showed."""
    traces = [t for t in _traces(log) if not (t.process or _FORWARD.search(t.lines[0]))]
    raised = [trace for trace in traces if trace.error]
    own = [trace for trace in raised if users_frame(trace.outside_torch)]
    # Whatever is raised after an error of the GPU only follows from it.
    of_the_gpu = [t for t in raised if cause_of_line(t.error)] if cause_of_line(line) else []
    named = [trace for trace in [*own[::-1], *raised[::-1]] if trace.error == line.strip()]
    threads = [trace for trace in traces if not trace.error and _THREAD.search(trace.lines[0])]
    # Without a current thread, the signal came to one that runs no Python.
    died = [trace for trace in threads if trace.is_current and trace.outside_torch]
    died += [t for t in threads if t.is_in_tracer] + [t for t in threads[::-1] if t.outside_torch]
    return next(iter([*of_the_gpu, *named, *died, *raised[::-1]]), None)


def frames_in(log: str) -> Iterator[Frame]:
    return (frame for trace in _traces(log) for frame in trace.frames)


def first_error_of_a_script(log: str) -> str | None:
    """A launcher such as torchrun raises last, and its first child to fail is the cause."""
    whole = (trace for trace in _traces(log) if trace.frames[0].function == "<module>")
    return next((t.error for t in whole if t.error and users_frame(t.outside_torch)), None)


def forward_trace(log: str) -> Trace | None:
    """Anomaly mode prints the stack of the forward call whose backward one has failed."""
    return next((trace for trace in _traces(log) if _FORWARD.search(trace.lines[0])), None)


def threads_at_deadline(log: str) -> list[Trace]:
    """Each process's main thread comes first."""
    threads = [trace for trace in _traces(log.rpartition(DEADLINE_MARK)[2]) if trace.process]
    return sorted(threads, key=lambda trace: -trace.process)[::-1]


def _traces(log: str) -> Iterator[Trace]:
    """The ranks of a distributed run print at once, so each rank's lines are read apart."""
    begun: dict[str, Trace] = {}
    previous: dict[str, str] = {}
    ended: dict[str, Trace] = {}
    causes: dict[str, Trace | None] = {}
    process = 0
    for rank, line in [*plain_lines(log), ("", "end")]:
        trace = begun.get(rank)
        if frame := _FRAME.match(line):
            trace = begun.setdefault(rank, Trace(lines=[previous.get(rank, "")], process=process))
            trace.cause = causes.pop(rank, trace.cause)
            trace.frames.append(Frame(file=frame[1], line=int(frame[2]), function=frame[3] or ""))
        if trace and line[:1].isspace():
            trace.lines.append(line)
        elif trace:
            ended[rank] = _with_caller(_ended(begun.pop(rank), line), ended.get(rank))
            yield ended[rank]
        if line.strip() == _CAUSED:
            causes[rank] = ended.get(rank)
        previous[rank] = line
        process += line.startswith(PROCESS_MARK)


def _ended(trace: Trace, next_line: str) -> Trace:
    if thread := _THREAD.search(trace.lines[0]):
        trace.frames.reverse()
        trace.is_current = thread[1] == "Current thread"
    elif not _FORWARD.search(trace.lines[0]):
        trace.error = next_line.strip()
        trace.lines.append(next_line)
    return trace


def _with_caller(trace: Trace, before: Trace | None) -> Trace:
    """A DataLoader's worker may run none of the user's code. Then the line that reads it counts."""
    is_of_a_worker = trace.lines[0].startswith("Original Traceback")
    if before and is_of_a_worker and not users_frame(trace.outside_torch):
        trace.frames[:0] = before.frames
    return trace
