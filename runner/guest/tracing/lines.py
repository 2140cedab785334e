"""What each line of the user's own code costs and computes, in any release of torch."""

import collections
import contextlib
import os
import resource
import sys
import time
from typing import Any, Dict, List, Optional, Tuple

from .. import endings, frames
from .calls import flattened
from .wrappers import Wrappers

Place = Tuple[str, int, str]

_MOST_LINES, _MOST_VALUES, _OFTEN = 200, 3000, 30
_FIELDS = ("seconds", "megabytes", "gpu_megabytes", "kept_megabytes", "kept_gpu_megabytes")
_RUNS_OF_A_LOOP = 3


class LineTracer:
    """The time and the change in memory between two lines of the user's go to the first of them.

    The option `lines` is "costs" or "values". `inside` has the file's name and the number of a
    line, whose operators' results are then read in place of the variables.
    """

    def __init__(self, torch: Any, options: Dict[str, Any]) -> None:
        self._torch, self._reads_values = torch, options["lines"] == "values"
        self._inside = options.get("inside")
        self._wrappers = Wrappers(torch, self._read_result)
        self._costs: Dict[Place, List[float]] = collections.defaultdict(lambda: [0.0] * 5)
        self._runs: Dict[Place, int] = collections.Counter()
        self._memory_file = os.open("/proc/self/statm", os.O_RDONLY)
        self._functions: Dict[Place, Dict[str, float]] = collections.defaultdict(dict)
        self._place: Optional[Place] = None
        self._since, self._called = self._now() + self._in_use(), self._now()
        self._values: List[Dict[str, Any]] = []
        self._versions: Dict[Tuple[Any, str], Any] = {}
        self._times: Dict[Tuple[Place, str], int] = collections.Counter()

    def start(self) -> None:
        for frame in frames.outwards():
            if frames.is_users(frame.f_code.co_filename):
                frame.f_trace = self._on_line
        sys.settrace(self._on_call)
        sys.setprofile(None if self._reads_values else self._on_builtin)
        endings.last_steps.append(self._note)

    def _now(self) -> Tuple[float, float, float]:
        cuda = self._torch.cuda
        on_gpu = cuda.max_memory_allocated() if cuda._initialized else 0
        return time.monotonic(), resource.getrusage(0).ru_maxrss * 1024 / 1e6, on_gpu / 1e6

    def _in_use(self) -> Tuple[float, float]:
        cuda, pages = self._torch.cuda, int(os.pread(self._memory_file, 100, 0).split()[1])
        on_gpu = cuda.memory_allocated() if cuda._initialized else 0
        return pages * resource.getpagesize() / 1e6, on_gpu / 1e6

    def _on_call(self, frame: Any, event: str, _: Any) -> Any:
        return self._on_line if frames.is_users(frame.f_code.co_filename) else None

    def _on_line(self, frame: Any, event: str, _: Any) -> Any:
        self._wrappers.remove()
        if self._place:
            cost, reached = self._costs[self._place], self._now() + self._in_use()
            cost[:] = (own + now - then for own, now, then in zip(cost, reached, self._since))
            if self._reads_values and not self._inside:
                self._read_values(frame, self._place)
        if event == "return":
            own = (f for f in frames.outwards(frame) if frames.is_users(f.f_code.co_filename))
            frame = next((each for each in own if each is not frame), None)
        self._place = frame and (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        # A line in which a library's loop runs is returned to as often as that calls the user's.
        if self._place:
            self._runs[self._place] += 1
        if self._place and [os.path.basename(self._place[0]), self._place[1]] == self._inside:
            self._wrappers.add()
        self._since = self._now() + self._in_use()
        return self._on_line

    def _on_builtin(self, frame: Any, event: str, function: Any) -> None:
        if event == "c_call":
            self._called = self._now()
        elif event == "c_return" and self._place and self._is_of_torch(function):
            seconds, megabytes, on_gpu = (a - b for a, b in zip(self._now(), self._called))
            own = self._functions[self._place]
            own[function.__name__] = (
                own.get(function.__name__, 0) + seconds + (megabytes + on_gpu) / 1e3
            )

    def _is_of_torch(self, function: Any) -> bool:
        torch, name = self._torch, function.__name__
        is_method = isinstance(getattr(function, "__self__", None), torch.Tensor)
        return is_method or any(getattr(m, name, None) is function for m in (torch, torch._C._nn))

    def _read_values(self, frame: Any, place: Place) -> None:
        """Of the variables that the last line has set or changed. A line in a loop is sampled."""
        for name, value in list(frame.f_locals.items()):
            is_tensor = isinstance(value, self._torch.Tensor)
            if is_tensor or type(value) in (int, float):
                # An optimiser of torch 1 changes a tensor without raising its version.
                is_cheap = not is_tensor or value.requires_grad or value.numel() < 1000
                version = self._digest(value) if is_cheap else (id(value), value._version)
                if self._versions.get((frame.f_code, name)) != version:
                    self._versions[frame.f_code, name] = version
                    self._add_value(place, name, value)

    def _read_result(self, name: str, result: Any) -> None:
        first = flattened(result)[:1]
        if self._place and first and isinstance(first[0], self._torch.Tensor):
            self._add_value(self._place, name, first[0])

    def _add_value(self, place: Place, name: str, value: Any) -> None:
        self._times[place, name] = times = self._times[place, name] + 1
        if len(self._values) < _MOST_VALUES and (times <= _OFTEN or not times & (times - 1)):
            sums = self._digest(value)
            self._values.append(dict(_frame(place), name=name, number=times, sums=sums))

    def _digest(self, value: Any) -> List[float]:
        """The sum of its sizes, and that of its first half, which tells where they are."""
        with contextlib.suppress(Exception):
            if isinstance(value, self._torch.Tensor):
                flat = value.detach().reshape(-1).double().abs()
                sums = [flat.sum().item(), flat[: (flat.numel() + 1) // 2].sum().item()]
            else:
                sums = [float(value)]
            return [each if abs(each) < 1e300 else 1e300 for each in sums]
        return []

    def _note(self) -> None:
        self._wrappers.remove()
        sys.settrace(None)
        sys.setprofile(None)
        for place in (each for each in self._costs if self._runs[each] < _RUNS_OF_A_LOOP):
            self._costs[place][3:] = 0.0, 0.0
        costliest = sorted(self._costs, key=lambda place: -sum(map(abs, self._costs[place])))
        lines = []
        for place in costliest[:_MOST_LINES]:
            own = self._functions[place]
            cost = dict(zip(_FIELDS, self._costs[place]))
            lines.append(
                dict(_frame(place), operator=max(own, key=own.__getitem__, default=None), **cost)
            )
        endings.note(lines=lines, values=self._values)


def _frame(place: Place) -> Dict[str, Any]:
    return {"frame": dict(zip(("file", "line", "function"), place))}
