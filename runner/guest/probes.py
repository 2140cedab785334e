"""What a script with probes calls: which statements ran, and code for the values that it saw."""

import contextlib
import math
import re
import sys
from typing import Any, Set

from .endings import note

_MOST_ITEMS, _LONGEST = 8, 300
_noted: Set[int] = set()


def probe(number: int, value: Any = ...) -> Any:
    """Only the first call with a number counts."""
    if number not in _noted:
        _noted.add(number)
        code = ""
        with contextlib.suppress(Exception):
            code = _code_for(value)
        note(probe=[number, code if len(code) <= _LONGEST else ""])
    return value


def _code_for(value: Any) -> str:
    """Raises for what has no plain form. Other text than a device's name might be a secret."""
    kind, torch = type(value), sys.modules.get("torch")
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return repr(value)
    if kind in (list, tuple) and len(value) <= _MOST_ITEMS:
        items = ", ".join(map(_code_for, value))
        return "[%s]" % items if kind is list else "(%s%s)" % (items, "," * (len(value) == 1))
    if kind is str or (torch and kind is torch.device):
        return repr(re.findall(r"^(?:cpu|cuda(?::\d+)?)$", str(value))[0])
    if torch and kind is torch.Tensor:
        return _tensor(value)
    raise TypeError(kind)


def _tensor(value: Any) -> str:
    """An odd layout may be the fault itself, so the code that makes it has to stay."""
    if not value.is_contiguous() or value.storage_offset():
        raise ValueError("not plain")
    dtype, device, shape = str(value.dtype), value.device.type, tuple(value.shape)
    options = ", dtype=" + dtype if dtype not in ("torch.float32", "torch.int64") else ""
    options += ", device=%r" % device if device != "cpu" else ""
    if not value.is_floating_point():
        low, high = int(value.min()), int(value.max())
        return "torch.randint(%d, %d, %r%s)" % (low, high + 1, shape, options)
    options += ", requires_grad=True" * value.requires_grad
    return "torch.randn(%s%s)" % (", ".join(map(str, shape)) or "()", options)
