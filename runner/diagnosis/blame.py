"""Whether an operator failed because its input was invalid, or through a fault of the library.

Each answer needs evidence of its own. Without that it is `unknown`, whatever is likely.
"""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from runner.diagnosis import inputs
from runner.diagnosis.causes import REFUSED_LAUNCH, cause_of_line
from runner.diagnosis.inputs import Bounds
from runner.model.failure import Failure
from runner.model.findings import Call, TracedCall

Ground = Literal[
    # For `input`.
    "out-of-bounds",
    "no-storage",
    "mismatched-state",
    "refused",
    "refused-by-cpu",
    "undefined",
    "overflow",
    "half-optimizer",
    "given-nan",
    # For `library`.
    "valid-inputs",
    "internal-assertion",
    "only-compiled",
    "disagrees",
    # For `unknown`.
    "no-operator",
    "not-a-fault-of-kernels",
    "foreign",
    "unchecked-indices",
    "unexplained-assertion",
    "cpu-fails-too",
    "unconfirmed",
    "no-reference",
    "no-gradient",
]
_OF_THE_INPUT = get_args(Ground)[: get_args(Ground).index("valid-inputs")]
_OF_THE_LIBRARY = ("valid-inputs", "internal-assertion", "only-compiled", "disagrees")
_TORCHS_OWN = ("aten::", "higher_order::", "prims::", "mkldnn::")
_CHECKS_INPUT = re.compile(
    r"(?i)^(Index|Value)Error|out of (range|bounds)|expected|must|should|has to|mismatch|invalid"
    r"|cannot be multiplied|do(es)?( not|n't) match|inconsistent|non-?negative|>=|<="
    r"|positive.definite|singular"
)
# These are limits of the library's, in the words of a check.
_IS_A_LIMIT = re.compile(
    r"(?i)not (yet )?(implemented|supported)|NotImplemented|32.?bit|INT_MAX|int32|to be true"
    r"|primitive|memory|align|Could not run|MKL|DFTI|integer out of range|overflow"
)
_INTERNAL = "INTERNAL ASSERT FAILED"
_LIBRARY_STATUS = re.compile(r"_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR(?!\w*ALLOC)|MAPPING_ERROR)")
_OF_A_DEAD_KERNEL = ("device_assert", "illegal_access", "launch_failure")
_FATAL_SIGNAL = re.compile(r"SIG(SEGV|FPE)|Segmentation fault|Floating.point exception")


@dataclass(frozen=True)
class Blame:
    ground: Ground
    bounds: Bounds | None = None
    """Those that a value lies outside of."""
    detail: str = ""
    """A tensor's name, or the error of the same call on the CPU."""

    @property
    def party(self) -> Literal["input", "library", "unknown"]:
        if self.ground in _OF_THE_INPUT:
            return "input"
        return "library" if self.ground in _OF_THE_LIBRARY else "unknown"


def blame_for(traced: TracedCall | None, failure: Failure, is_confirmed: bool) -> Blame:
    """`is_confirmed` says that a second trial failed in the same call, and read its values."""
    if not (traced and (call := traced.call)):
        return Blame("no-operator")
    if found := _invalid_input(call, traced):
        return found
    if failure.cause == "python_error":
        # A check that a huge tensor fails is most often of a size that has overflowed.
        may_refuse = not (traced.is_backward or inputs.is_huge(call))
        return _of_exception(traced.error or failure.line, may_refuse)
    if not is_fault_of_a_kernel(failure):
        return Blame("not-a-fault-of-kernels")
    is_torchs_own = call.operator.startswith(_TORCHS_OWN) and call.overload
    if not (is_torchs_own and inputs.is_fully_described(call)):
        return Blame("foreign")
    if not is_confirmed:
        return Blame("unconfirmed")
    # What a backward operator indexes with, its forward one has either made or been given.
    is_torchs_gradient = traced.forward and not traced.frames
    given = traced.forward.call if traced.forward and is_torchs_gradient else call
    if unchecked := inputs.unchecked_indices(given):
        return Blame("unchecked-indices", detail=unchecked[0].name)
    return Blame("unexplained-assertion" if failure.cause == "device_assert" else "valid-inputs")


def _invalid_input(call: Call, traced: TracedCall) -> Blame | None:
    if freed := next(filter(inputs.lacks_storage, call.tensors), None):
        return Blame("no-storage", detail=freed.name)
    if state := inputs.mismatched_state(call):
        return Blame("mismatched-state", detail=state.name)
    if traced.is_backward and not traced.frames:  # then torch chose these arguments
        if not traced.forward:
            return None
        call = traced.forward.call
    broken = (bounds for bounds in inputs.bounds_of(call) if bounds.bad_value is not None)
    return next((Blame("out-of-bounds", bounds) for bounds in broken), None)


def _of_exception(line: str, may_refuse: bool) -> Blame:
    if _INTERNAL in line:
        return Blame("internal-assertion")
    return Blame("refused" if may_refuse and _is_a_refusal(line) else "not-a-fault-of-kernels")


def _is_a_refusal(line: str) -> bool:
    return bool(_CHECKS_INPUT.search(line)) and not _is_the_librarys(line)


def _is_the_librarys(line: str) -> bool:
    return bool(_IS_A_LIMIT.search(line) or _INTERNAL in line or cause_of_line(line))


def is_fault_of_a_kernel(failure: Failure) -> bool:
    """Whether a kernel died or could not be launched, on the GPU or on the CPU."""
    is_signal = failure.cause == "crash" and _FATAL_SIGNAL.search(failure.line)
    is_refused = failure.cause == "unknown" and REFUSED_LAUNCH.search(failure.line)
    return bool(has_kernel_died(failure) or is_signal or is_refused)


def has_kernel_died(failure: Failure) -> bool:
    """On the GPU, where a core dump can name it."""
    return failure.cause in _OF_A_DEAD_KERNEL or (
        failure.cause == "unknown" and shows_dead_kernel(failure.line)
    )


def shows_dead_kernel(line: str) -> bool:
    """After such an error, every later call on the GPU fails too."""
    return cause_of_line(line) in _OF_A_DEAD_KERNEL or bool(_LIBRARY_STATUS.search(line))


def may_be_about_values(failure: Failure) -> bool:
    """Whether one bad sample could explain it."""
    is_raised = failure.cause == "python_error" and not _is_the_librarys(failure.line)
    return is_raised or failure.cause == "device_assert"


def after_cpu_check(blame: Blame, error: Failure | None, is_backward: bool) -> Blame:
    """The CPU's kernels check values that the GPU's do not. `error` is that of the same call."""
    if error is None or (error.cause == "python_error" and _is_the_librarys(error.line)):
        return blame  # it may have no such kernel, or none for this dtype
    is_about_values = blame.ground in ("unchecked-indices", "unexplained-assertion")
    is_about_dtypes = re.search(r"(?i)\b(d?type|half|bfloat16)", error.line)
    if error.cause == "python_error" and is_about_values and not (is_backward or is_about_dtypes):
        return Blame("refused-by-cpu", detail=error.line)
    is_doubtful = error.cause in ("python_error", "crash") and blame.party == "library"
    return Blame("cpu-fails-too", detail=error.line) if is_doubtful else blame
