"""What a process's work costs, apart from importing its framework, and what it has drawn."""

import contextlib
import hashlib
import re
import sys
import time
from typing import Any, Dict, Optional, Tuple

_start = (0.0, 0.0, 0.0)


def _now() -> Tuple[float, float, float]:
    """The clock, the seconds spent waiting for a core, and the most memory so far in MB."""
    waited = peak = 0.0
    with contextlib.suppress(OSError, IndexError), open("/proc/self/schedstat") as file:
        waited = int(file.read().split()[1]) / 1e9
    with contextlib.suppress(OSError, IndexError), open("/proc/self/status") as file:
        peak = int(re.findall(r"VmHWM:\s*(\d+)", file.read())[0]) * 1024 / 1e6
    return time.monotonic(), waited, peak


def begin() -> None:
    """As the process starts, and again once it has imported its framework."""
    global _start
    _start = _now()


def so_far() -> Dict[str, Any]:
    seconds, waited, megabytes = (now - then for now, then in zip(_now(), _start))
    found: Dict[str, Any] = {"seconds": seconds, "waited": waited, "megabytes": megabytes}
    torch = sys.modules.get("torch")
    with contextlib.suppress(Exception):  # nothing here may become a failure of the script
        found["draws"] = _draws(torch)
    with contextlib.suppress(Exception):
        if torch and torch.cuda._initialized:
            found["gpu_megabytes"] = torch.cuda.max_memory_allocated() / 1e6
    return found


def _draws(torch: Any) -> Optional[str]:
    """A digest of what torch's generator for the CPU would give next. None if it was never used.

    Two stacks share it only if they have drawn equally much, in the same way.
    """
    state = torch.get_rng_state()
    following = torch.rand(2, device="cpu", dtype=torch.float32).tolist()
    torch.default_generator.manual_seed(torch.initial_seed())
    is_unused = following == torch.rand(2, device="cpu", dtype=torch.float32).tolist()
    torch.set_rng_state(state)
    return None if is_unused else hashlib.sha256(ascii(following).encode()).hexdigest()[:12]
