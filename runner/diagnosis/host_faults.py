"""Whether it was the machine, and not the stack, that ended a trial."""

import re
from dataclasses import dataclass
from typing import Literal

from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.failures import failure_of
from runner.model.failure import Failure
from runner.model.trial import GpuMemory, Observation

_FROM_OUTSIDE = re.compile(
    r"^(Killed by (SIG(KILL|TERM|INT|HUP)|a signal)|KeyboardInterrupt|Exit code 143\b)"
)
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
_NEARLY_FULL = 0.95


@dataclass(frozen=True)
class HostFault:
    kind: Literal["lasting", "passing", "crowded", "doubtful"]
    """A `crowded` trial ran beside our own builds. A `doubtful` fault is the workload's own doing
    if the same seed brings it back."""
    reason: str
    failure: Failure
    """With advice for when it does not pass."""


def host_fault_of(seen: Observation, failure: Failure | None, on_gpu: bool) -> HostFault | None:
    if seen.gpu_lost:
        line = failure.line if failure else "The driver lost the GPU"
        return HostFault("lasting", "The GPU was lost.", failure_of("hardware", line))
    if failure is None:
        return None
    is_of_the_gpu = failure.cause != "shm" and cause_of_line(failure.line) is not None
    if failure.cause != "shm" and not is_of_the_gpu:
        if seen.disk_full or _DISK_FULL.search(failure.line):
            return _of("lasting", "The disk is full.", failure, "Make room, or have it write less.")
        if was_killed_for_memory(seen, failure):
            return HostFault("doubtful", "The machine's memory ran out.", failure)
        if _FROM_OUTSIDE.match(failure.line):
            return HostFault("doubtful", "The trial was killed, perhaps from outside.", failure)
    return _of_the_gpu(seen, failure, is_of_the_gpu) if on_gpu else None


def was_killed_for_memory(seen: Observation, failure: Failure) -> bool:
    """The kernel's count of such kills also rises with other people's."""
    return seen.oom_killed and failure.cause == "out_of_memory" and not cause_of_line(failure.line)


def _of_the_gpu(seen: Observation, failure: Failure, has_gpu_error: bool) -> HostFault | None:
    if failure.cause == "hardware":
        return HostFault("lasting", "The card reported a fault.", failure)
    if "busy or unavailable" in failure.line:
        cure = "Another program holds it in exclusive mode: see `nvidia-smi`."
        return _of("passing", "The GPU is busy.", failure, cure)
    if failure.cause == "no_gpu_runtime":
        return HostFault("passing", "The trial could not reach the GPU.", failure)
    if has_gpu_error and seen.gpu_memory and (held := _crowded_by(seen.gpu_memory, failure)):
        reason = f"Other programs hold {held} of the GPU's {seen.gpu_memory.total} MiB."
        return _of("passing", reason, failure, "Stop them, or choose another with --gpu.")
    return None


def _crowded_by(memory: GpuMemory, failure: Failure) -> int | None:
    """cuDNN and cuBLAS give their vaguest errors on a card that is full."""
    others = max(memory.before, memory.after or 0)
    is_full = max(memory.peak, others) > _NEARLY_FULL * memory.total
    lacked_memory = failure.cause == "out_of_memory" or (failure.cause == "unknown" and is_full)
    return others if lacked_memory and others > memory.total / 2 else None


def _of(kind: Literal["lasting", "passing"], reason: str, failure: Failure, cure: str) -> HostFault:
    advice = f"{reason} That is no fault of the stack. {cure}"
    return HostFault(kind, reason, failure.model_copy(update={"advice": advice}))
