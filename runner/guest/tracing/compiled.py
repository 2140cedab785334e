"""Finding the kernel of `torch.compile` that an exception came from. No tracer sees those."""

import contextlib
import inspect
import linecache
import re
import sys
import traceback
from typing import Any, Dict, List, Tuple

from .. import frames
from ..endings import last_steps, note
from .calls import Call, describe
from .recorder import error_line

Json = Dict[str, Any]

# Inductor writes each launch below a comment that lists the operators which it has fused.
_LAUNCH = re.compile(r"\s*(?:\w+ = )?((?:triton|cpp)_\w+)[.(]")
_FUSED = re.compile(r"Original ATen: \[(.*)\]")
_LINES_ABOVE = 4


def watch(torch: Any) -> None:
    show_exception = sys.excepthook

    def note_and_show(kind: Any, error: Any, trace: Any) -> None:
        with contextlib.suppress(Exception):
            _note_kernel(list(traceback.walk_tb(trace)), error, torch)
        show_exception(kind, error, trace)

    sys.excepthook = note_and_show
    last_steps.append(_note_use)


def _note_use() -> None:
    if "torch._inductor.compile_fx" in sys.modules:
        note(has_compiled=True)


def _note_kernel(stack: List[Tuple[Any, int]], error: BaseException, torch: Any) -> None:
    for frame, number in stack:
        path = frame.f_code.co_filename
        launch = frame.f_code.co_name == "call" and _LAUNCH.match(linecache.getline(path, number))
        if launch:
            above = (linecache.getline(path, number - n) for n in range(1, _LINES_ABOVE))
            fused = next(filter(None, map(_FUSED.search, above)), None)
            calls = [(f.f_code.co_filename, f.f_code.co_name) for f, _ in stack]
            note(
                failed_call={
                    "kernel": launch.group(1),
                    "fused": fused.group(1).replace(".", "::").split(", ") if fused else [],
                    "is_backward": any(frames.is_backward_call(*each) for each in calls),
                    "error": error_line(error),
                    **_compiled_call(stack, torch),
                }
            )
            return


def _compiled_call(stack: List[Tuple[Any, int]], torch: Any) -> Json:
    """The call of the compiled function, whose own frames have no true line numbers."""
    outer: List[Json] = []
    for frame, number in stack:
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if frames.is_backward_call(path, function):
            break
        if path.endswith("_dynamo/eval_frame.py") and {"fn", "args"} <= set(frame.f_locals):
            compiled, args, kwargs = (frame.f_locals[key] for key in ("fn", "args", "kwargs"))
            bound = inspect.signature(compiled).bind(*args, **kwargs)
            name = "%s.%s" % (compiled.__module__, getattr(compiled, "__qualname__", "forward"))
            call = Call(name, list(bound.arguments.items()), {"positional": len(args)})
            return {"frames": outer, "call": dict(describe(call, torch)[0], is_compiled=True)}
        if not frames.is_framework(path):
            outer.append({"file": path, "line": number, "function": function})
    return {"frames": []}
