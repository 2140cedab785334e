"""Where one trial failed, from its output and from what its tracer noted."""

from dataclasses import dataclass, replace

from runner.diagnosis import kernels, stack_traces
from runner.diagnosis.blame import shows_dead_kernel
from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.faults import may_surface_late
from runner.diagnosis.stack_traces import Trace, users_frame
from runner.model.failure import Failure
from runner.model.findings import Findings, Frame, TracedCall
from runner.model.trial import Observation

_STUCK_SECONDS = 5  # in one operator


@dataclass(frozen=True)
class Location:
    """A location holds only what is known. The place where an error merely surfaced is none."""

    method: str
    frames: tuple[Frame, ...] = ()
    """Those outside torch, the outermost first."""
    is_backward: bool = False
    lacks_forward_line: bool = False
    """The frames lead to the call that began the backward pass."""
    traced: TracedCall | None = None
    kernel: str | None = None

    @classmethod
    def of_call(cls, method: str, traced: TracedCall) -> "Location":
        frames = traced.frames or (traced.forward.frames if traced.forward else ())
        return cls(method, frames, traced.is_backward, traced=traced)

    @property
    def frame(self) -> Frame | None:
        """The user's innermost, or a library's where the user has no code of their own."""
        return users_frame(self.frames) or (self.frames[-1] if self.frames else None)

    @property
    def operator(self) -> str | None:
        if self.traced and self.traced.kernel:
            return kernels.main_operator(self.traced.kernel, self.traced.fused)
        return self.traced.call.operator if self.traced and self.traced.call else None

    def with_forward_line(self, log: str) -> "Location":
        trace = stack_traces.forward_trace(log)
        if not (trace and trace.outside_torch):
            return self
        return replace(self, frames=trace.outside_torch, lacks_forward_line=False)


def location_in(seen: Observation, failure: Failure, method: str, is_in_step: bool) -> Location:
    """`is_in_step` says that Python waited for the work that failed, so that its stack is true."""
    last = stack_traces.trace_of_failure(failure.line, seen.log)
    trace = last.origin if last else None
    traced = _failed_call(seen.findings, trace, failure) if seen.findings else None
    kernel = (traced and traced.kernel) or kernels.kernel_in(seen.log)
    if traced and (traced.call or traced.kernel):
        own = traced.frames or (traced.forward.frames if traced.forward else ())
        frames = own or (trace.outside_torch if trace else ())
        return Location(
            method, frames, traced.is_backward, traced.is_backward and not own, traced, kernel
        )
    has_surfaced = (
        trace and may_surface_late(failure) and (trace.is_in_tracer or _only_waits(trace))
    )
    if trace and is_in_step and not has_surfaced:
        is_outside = trace.is_backward and _ends_before_backward(trace)
        return Location(method, trace.outside_torch, trace.is_backward, is_outside, None, kernel)
    return Location(method, kernel=kernel)


def _only_waits(trace: Trace) -> bool:
    """Then the kernel came from some earlier line, which did not check its launch."""
    is_graphs = any(frame.function == "replay_and_wait" for frame in trace.frames)
    return "/torch/cuda/" in trace.frames[-1].file and not is_graphs


def _ends_before_backward(trace: Trace) -> bool:
    """A hook or a custom function of the user's may run inside the backward pass."""
    frame = users_frame(trace.outside_torch)
    return frame is None or Trace(trace.frames[trace.frames.index(frame) :]).is_backward


def _failed_call(findings: Findings, trace: Trace | None, failure: Failure) -> TracedCall | None:
    """Of all that a tracer noted, since a script may catch errors and go on."""
    on_the_stack = {(frame.file, frame.line) for frame in trace.frames} if trace else set()

    def is_on_the_stack(call: TracedCall) -> bool:
        if not call.frames:
            return call.is_backward and bool(trace and (trace.is_backward or trace.is_in_tracer))
        return (call.frames[-1].file, call.frames[-1].line) in on_the_stack

    # The driver's abort after a dump can reach any thread.
    if cause_of_line(failure.line) and (
        inspected := [c for c in findings.running if c.is_inspected]
    ):
        return inspected[0]
    # A second thread that crashes ends the process before the first has printed its stack.
    is_cut_short = failure.cause == "crash" and not (trace and trace.outside_torch)
    if is_cut_short and len(findings.running) == 1:
        return findings.running[0]
    if trace and not trace.error:  # it died of a signal
        running = list(filter(is_on_the_stack, findings.running)) if trace.is_in_tracer else []
        if running or findings.tracer == "functions":
            return next(iter(running or filter(is_on_the_stack, findings.running)), None)
    is_of_the_gpu = cause_of_line(failure.line) not in (None, "out_of_memory")
    if is_of_the_gpu and (dead := [c for c in findings.failed if shows_dead_kernel(c.error or "")]):
        return dead[0]
    raised = trace.error if trace else ""
    for call in filter(is_on_the_stack, findings.failed[::-1]):
        if _message(call) in raised or "failed in the TorchScript interpreter" in raised:
            return call
    # pytest prints tracebacks in a form of its own, and a script may print only the message.
    named = (c for c in findings.failed[::-1] if _message(c) and _message(c) in failure.line)
    return next(named, None) if is_of_the_gpu or not trace else None


def _message(call: TracedCall) -> str:
    return (call.error or "").partition(": ")[2]


def stuck_call(seen: Observation) -> TracedCall | None:
    """The operator that a traced trial had long been in at its deadline."""
    running = seen.findings.running if seen.findings and seen.timed_out else ()
    stuck = (call for call in running if call.seconds > min(_STUCK_SECONDS, seen.duration / 4))
    return max(stuck, key=lambda call: call.seconds, default=None)
