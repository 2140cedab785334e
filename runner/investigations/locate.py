"""Find the line, the operator and the kernel at which a workload fails, and who is to blame.

The cheapest method comes first. A later one is used only for what is still unknown, or where an
earlier one hides the failure.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.diagnosis import kernels, stack_traces
from runner.diagnosis.blame import Blame, after_cpu_check, blame_for, has_kernel_died
from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.faults import may_surface_late
from runner.diagnosis.location import Location, location_in, stuck_call
from runner.diagnosis.stack_traces import Trace
from runner.execution.variant import Variant
from runner.investigations import watching
from runner.investigations.locate_silent import first_look, first_wrong, locate_silent
from runner.investigations.measuring.lines import LineChange
from runner.investigations.replaying import error_on_cpu
from runner.investigations.reproduction import Reproducer, Reproduction
from runner.investigations.watching import Attempt, Method, tracing
from runner.model.errors import CudamatrixError
from runner.model.failure import Failure
from runner.model.findings import Frame, HeldMemory, TracedCall
from runner.model.trial import Observation

FindSanitizer = Callable[[Variant], tuple[str, Variant]]
"""Returns compute-sanitizer's path in the variant's stack, and a variant that can reach it."""

_WAITING_IN_PYTHON = re.compile(
    r"/(threading|queue|selectors|socket|subprocess)\.py$|/multiprocessing/"
)
_FROM_AN_OPERATOR = re.compile(r"(Runtime|Index|Value|NotImplemented|LinAlg|Accelerator)Error\b")


@dataclass
class LocateResult:
    reproduction: Reproduction
    location: Location | None = None
    blame: Blame = field(default_factory=lambda: Blame("no-operator"))
    attempts: list[Attempt] = field(default_factory=list)
    failure: Failure | None = None
    """As it shows where it happens. An error that surfaces late may have other words."""
    trace: Trace | None = None
    """The stack that the workload prints by itself."""
    threads: list[Trace] = field(default_factory=list)
    """Where each stood at the deadline."""
    memory: list[HeldMemory] = field(default_factory=list)
    lines: list[LineChange] = field(default_factory=list)
    """Those that account for other numbers, time or memory."""
    saved_inputs: Mapping[int, bytes] = field(default_factory=dict)
    """A file for each of the call's tensors whose values were saved, by its index."""

    @property
    def verdict(self) -> str:
        if self.location and (self.location.frame or self.location.kernel):
            return "located"
        return "not-reproduced" if self.reproduction.is_cleared else "inconclusive"


def locate(reproducer: Reproducer, find_sanitizer: FindSanitizer | None = None) -> LocateResult:
    """If it is stopped, the result holds what is known."""
    result = LocateResult(reproducer.found)
    with reproducer.until_stopped():
        if not reproducer.reproduce():
            return result
        if reproducer.found.baseline.workload.symptom == "crash":
            _Locator(result, reproducer, find_sanitizer).run()
        else:
            result.failure = reproducer.found.failure
            if unconfirmed := first_wrong(reproducer.found):  # in case that it is stopped
                result.location, result.blame = unconfirmed.location, unconfirmed.blame
            silent = locate_silent(reproducer, result.attempts)
            result.location, result.blame = silent.location, silent.blame
            result.lines, result.saved_inputs = silent.lines, silent.saved_inputs
    return result


def trace_once(reproducer: Reproducer) -> Location | None:
    """A first look, for an investigation that only takes hints from it."""
    if reproducer.found.baseline.workload.symptom != "crash":
        return first_look(reproducer)
    locator = _Locator(LocateResult(reproducer.found), reproducer, None)
    return locator.look(locator.tracing(), once=True) if locator.may_be_in_an_operator else None


class _Locator:
    def __init__(
        self, result: LocateResult, reproducer: Reproducer, find_sanitizer: FindSanitizer | None
    ) -> None:
        self._result, self._reproducer, self._find_sanitizer = result, reproducer, find_sanitizer
        self._plain, self._on_gpu = reproducer.found.failed[0], reproducer.found.run.gpu is not None
        assert self._plain.failure
        self._failure = result.failure = self._plain.failure
        self._last = self._plain
        """The last trial that showed the failure."""

    @property
    def may_be_in_an_operator(self) -> bool:
        if self._plain.stack.framework != "torch" or self._failure.cause == "timeout":
            return False
        trace = stack_traces.trace_of_failure(self._failure.line, self._plain.observation.log)
        first_error = trace.origin.error if trace else self._failure.line
        return self._failure.cause != "python_error" or bool(_FROM_AN_OPERATOR.search(first_error))

    def run(self) -> None:
        result, failure, seen = self._result, self._failure, self._plain.observation
        if failure.cause == "timeout":
            return self._locate_hang()
        result.trace = stack_traces.trace_of_failure(failure.line, seen.log)
        is_late = self._on_gpu and may_surface_late(failure)
        result.location = location_in(seen, failure, "its traceback", not is_late)
        found = self.look(self.tracing()) if self.may_be_in_an_operator else None
        if found and self._is_elsewhere(found):
            return None
        if found and (found.frames or found.traced):
            result.location, result.failure = found, self._last.failure
            self._read_memory()
        if found and found.traced and found.traced.kernel:
            self._examine_compiled(found)
        elif found and found.traced:
            self._examine(found)
        elif is_late:
            self._locate_without_operator(was_hidden=found is None)
        elif failure.cause == "crash" and not result.location.frames:
            result.location = self.look(watching.ONE_THREAD) or result.location
        if result.location.lacks_forward_line and self.may_be_in_an_operator:
            self._find_forward_line(result.location)
        return None

    def _is_elsewhere(self, found: Location) -> bool:
        """A tracer makes torch take other paths. A Python error's own traceback is the true one."""
        if self._failure.cause != "python_error" or found.is_backward or not found.frame:
            return False
        shown = set(map(_place, stack_traces.frames_in(self._plain.observation.log)))
        is_known = self._result.location and self._result.location.frame
        return bool(is_known) and _place(found.frame) not in shown

    def tracing(self, **options: object) -> Method:
        """Noting each call is slow, and only a process that dies without an exception needs it."""
        seen, cause = self._plain.observation, self._failure.cause
        dies = bool(seen.signal) or seen.oom_killed or cause in ("crash", "timeout")
        is_eager = bool(options.pop("is_eager", False))
        return tracing(
            is_eager=is_eager, notes_each_call=dies, memory=cause == "out_of_memory", **options
        )

    def look(self, method: Method, *, once: bool = False) -> Location | None:
        """None if the failure does not show under this method."""
        self._result.attempts.append(attempt := Attempt(method.name, is_eager=method.is_eager))
        watching.watch(method, self._reproducer, attempt, once=once)
        if not (attempt.trial and attempt.trial.failure):
            return None
        self._last, failure = attempt.trial, attempt.trial.failure
        return location_in(self._last.observation, failure, method.name, method.is_in_step)

    def _examine(self, found: Location, *, is_eager: bool = False) -> None:
        """A second trial confirms the call, reads its values, and has the kernel named."""
        result, traced, failure = self._result, found.traced, self._result.failure
        assert traced
        assert traced.call
        assert failure
        result.blame = blame_for(traced, failure, is_confirmed=False)
        if failure.cause == "out_of_memory":
            return
        inspect = [traced.call.operator, traced.number, traced.rank]
        method = self.tracing(
            is_eager=is_eager, inspect=inspect, follows_forward=traced.is_backward
        )
        wants_dump = self._on_gpu and has_kernel_died(failure) and not is_eager
        dumped = self.look(method.with_dump(), once=self._is_certain) if wants_dump else None
        # The driver may abort only after the call has returned, and may have no dumps at all.
        again = dumped if _is_at(dumped, traced) else self.look(method)
        is_ours = dumped and (not dumped.traced or _is_at(dumped, traced))
        kernel = (dumped.kernel if dumped and is_ours else None) or found.kernel
        result.location = replace(found, kernel=kernel)
        if not (again and again.traced and _is_at(again, traced)):
            return
        result.location = replace(again, kernel=kernel)
        if again.traced.has_saved_inputs:
            baseline = self._reproducer.found.baseline
            result.saved_inputs = self._reproducer.trials.saved_inputs(baseline)
        self._assign_blame(again.traced.model_copy(update={"error": traced.error}), failure)
        if wants_dump and not kernel and (sanitized := self._sanitize()):
            result.location = replace(again, kernel=sanitized.kernel)

    def _assign_blame(self, traced: TracedCall, failure: Failure) -> None:
        result = self._result
        result.blame = blame = blame_for(traced, failure, is_confirmed=True)
        is_open = blame.ground in ("valid-inputs", "unchecked-indices", "unexplained-assertion")
        if self._on_gpu and is_open and traced.call:
            error = error_on_cpu(traced.call, result.saved_inputs, self._reproducer)
            result.blame = after_cpu_check(blame, error, traced.is_backward)

    def _examine_compiled(self, found: Location) -> None:
        """Without compiling, the same mistake shows at its own line and operator."""
        result = self._result
        eager = self.look(self.tracing(is_eager=True), once=self._is_certain)
        if eager and eager.traced and eager.traced.call:
            result.location, result.failure = (
                replace(eager, kernel=found.kernel),
                self._last.failure,
            )
            self._examine(result.location, is_eager=True)
        elif self._has_passed and self._failure.cause == "illegal_access":
            self.look(watching.EAGER, once=self._is_certain)
            result.blame = Blame("only-compiled") if self._has_passed else result.blame

    @property
    def _has_passed(self) -> bool:
        return self._result.attempts[-1].ending in ("hid", "passed")

    @property
    def _is_certain(self) -> bool:
        return not self._reproducer.found.passes

    def _locate_without_operator(self, *, was_hidden: bool) -> None:
        """Tracing hid the failure, or the kernel is none of torch's operators."""
        result = self._result
        if was_hidden and (blocked := self.look(watching.BLOCKING)):
            result.location, result.failure = blocked, self._last.failure
        known = result.location
        assert known
        if not has_kernel_died(result.failure or self._failure):
            return
        if (dumped := self.look(watching.DUMP)) and dumped.kernel:
            method = f"{known.method} and {dumped.method}" if known.frames else dumped.method
            result.location = known = replace(known, kernel=dumped.kernel, method=method)
        if not (known.frames and known.kernel) and (sanitized := self._sanitize()):
            # It may also find a bad access that does no harm, in some other kernel.
            kernels_named = {kernels.short_name(k) for k in (known.kernel, sanitized.kernel) if k}
            if len(kernels_named) <= 1:
                best = sanitized if sanitized.frames else known
                result.location = replace(best, kernel=known.kernel or sanitized.kernel)

    def _sanitize(self) -> Location | None:
        baseline = self._reproducer.found.baseline
        if not self._find_sanitizer:
            return None
        try:
            program, variant = self._find_sanitizer(baseline)
        except CudamatrixError as problem:
            self._result.attempts.append(
                Attempt("compute-sanitizer", "unavailable", 0, str(problem))
            )
            return None
        method = replace(watching.sanitizer(program), bundle=variant.bundle)
        if not (found := self.look(method, once=self._is_certain)):
            return None
        # It gives only the files' own names, so those of the user's are told by what was sent.
        own = {Path(name).name: name for name in baseline.bundle.file_names}
        frames = kernels.launch_frames(self._last.observation.log)
        ours = (f.model_copy(update={"file": own[f.file]}) for f in frames if f.file in own)
        return Location(method.name, tuple(ours), kernel=found.kernel)

    def _find_forward_line(self, location: Location) -> None:
        if self.look(self.tracing(anomaly_mode=True), once=self._is_certain):
            self._result.location = location.with_forward_line(self._last.observation.log)

    def _read_memory(self) -> None:
        findings, failure = self._last.observation.findings, self._failure
        device = "cuda" if cause_of_line(failure.line) else "cpu"
        self._result.memory = [m for m in findings.memory if m.device == device] if findings else []

    def _locate_hang(self) -> None:
        """On a GPU, Python stands wherever it first waits for the kernel that hangs."""
        result = self._result
        result.threads = stack_traces.threads_at_deadline(self._plain.observation.log)
        result.location = _first_waiting(self._plain.observation, "its threads' stacks")
        waits_for_python = result.threads and _WAITING_IN_PYTHON.search(
            result.threads[0].frames[-1].file
        )
        if self._on_gpu and self._plain.stack.framework == "torch" and not waits_for_python:
            self._locate_hung_kernel()

    def _locate_hung_kernel(self) -> None:
        method = self.tracing(follows_forward=True)
        if not self.look(method, once=self._is_certain):
            return
        seen, result = self._last.observation, self._result
        if call := stuck_call(seen):
            result.location = Location.of_call(method.name, call)
        elif result.threads and result.threads[0].frames[-1].function == "synchronize":
            # Another library's kernel hangs, and Python now stands where that was launched.
            result.location = _first_waiting(seen, watching.BLOCKING.name) or result.location


def _first_waiting(seen: Observation, method: str) -> Location | None:
    threads = stack_traces.threads_at_deadline(seen.log)
    own = (thread for thread in threads if stack_traces.users_frame(thread.outside_torch))
    return next((Location(method, each.outside_torch, each.is_backward) for each in own), None)


def _is_at(location: Location | None, other: TracedCall) -> bool:
    if not (location and (one := location.traced)):
        return False
    operators = {each.call and each.call.operator for each in (one, other)}
    places = {(each.rank, *map(_place, each.frames[-1:])) for each in (one, other)}
    return len(operators) == len(places) == 1


def _place(frame: Frame) -> tuple[str, int]:
    return stack_traces.name_in_trial(frame.file), frame.line
