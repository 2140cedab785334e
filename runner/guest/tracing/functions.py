"""The tracer for torch before 1.13, which sees calls of torch's C functions by a profile hook.

It misses operators such as `a @ b`, and all that happens inside a backward pass. The hook is not
given a call's arguments, so it takes the tensors of the torch function that makes the call.
"""

import atexit
import sys
import threading
from typing import Any, Optional

from .. import frames
from .calls import Call
from .recorder import Recorder

_NO_KERNEL = frozenset(("dim", "size", "numel", "stride", "is_contiguous", "is_floating_point"))


def start(torch: Any, recorder: Recorder) -> None:
    thread = threading.local()

    def on_event(frame: Any, event: str, function: Any) -> None:
        if event == "c_call":
            call = _call_of(function, frame, torch)
            if call:
                thread.running = function, call, recorder.begin(call)
        elif event.startswith("c_") and vars(thread).get("running", (None,))[0] == function:
            _, call, record = vars(thread).pop("running")
            assert call
            if event == "c_exception":
                recorder.fail(call, record, "")  # the hook is not given the exception either
            else:
                _wait(recorder, call, record)

    threading.setprofile(on_event)
    sys.setprofile(on_event)
    atexit.register(sys.setprofile, None)  # or it would outlive the modules that it uses


def _wait(recorder: Recorder, call: Call, record: Any) -> None:
    try:
        recorder.wait_for_gpu()
    except RuntimeError:
        recorder.fail(call, record, "")
        raise
    recorder.end(record)


def _call_of(function: Any, frame: Any, torch: Any) -> Optional[Call]:
    name, owner = getattr(function, "__name__", "_"), getattr(function, "__self__", None)
    is_method = isinstance(owner, torch.Tensor)
    homes = (torch._C._VariableFunctions, torch._C._nn)
    is_torchs = is_method or any(getattr(home, name, None) == function for home in homes)
    if not is_torchs or name in _NO_KERNEL or name.startswith("__"):
        return None
    code, arguments = frame.f_code, [("self", owner)] if is_method else []
    if not is_method and frames.is_framework(code.co_filename) and frame.f_back:
        arguments = [(key, frame.f_locals.get(key)) for key in code.co_varnames[: code.co_argcount]]
    return Call("aten::" + name, arguments)
