"""The kernel that faulted, as a core dump, compute-sanitizer or an assertion names it."""

import ctypes
import re
from collections.abc import Sequence
from contextlib import suppress

from runner.model.findings import Frame

_DUMPED_STACK = re.compile(r"coredump: Stack trace.*\n((?:.*coredump:\s+#\d+.*\n)+)")
_SANITIZED = re.compile(r"(?m)^=========\s+at (?:0x\w+ in )?(?:\S+:\d+:)?(.+?)(?:\+0x\w+.*)?$")
_PYTHON_FRAME = re.compile(r"(?m)^=========\s+Host Frame: ?(\S+) in (.+\.py):(\d+)$")
_ASSERTED = re.compile(r"(?m)^\S+\.cuh?:\d+: (.+?): block: \[.*Assertion")
_IS_NO_KERNEL = re.compile(r"^(__assertfail|operator\(\)|lambda )")
# Inductor fuses small operators into a template, and a bad address is most likely an index's.
_TEMPLATES = re.compile(r"flex_attention|flex_decoding|::(\w*mm|convolution\w*)$")
_INDEXING = re.compile(r"::_?(unsafe_)?(index|embedding|gather|scatter|nll_loss|take)")


def kernel_in(log: str) -> str | None:
    """Demangled."""
    if dumped := _DUMPED_STACK.search(log):
        # The kernel is the outermost frame, and the others are device functions that it called.
        return demangled(dumped[1].splitlines()[-1].split()[4])
    found = (match[1] for pattern in (_SANITIZED, _ASSERTED) if (match := pattern.search(log)))
    return next((name for name in found if not _IS_NO_KERNEL.search(name)), None)


def launch_frames(log: str) -> list[Frame]:
    """The Python frames that launched the kernel, by compute-sanitizer, which gives no folders."""
    first_error = log.partition("Saved host backtrace")[2].partition("========= \n")[0]
    found = _PYTHON_FRAME.findall(first_error)
    return [Frame(file=file, line=int(line), function=name) for name, file, line in found][::-1]


def demangled(name: str) -> str:
    """The name as it is, if it is no mangled one."""
    with suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        if name.startswith("_Z") and (text := demangle(name.encode(), None, None, None)):
            return str(text.decode())
    return name


def short_name(kernel: str) -> str:
    """Without its return type, namespaces, template arguments and parameters."""
    bare = re.split(r"[<(]", re.sub(r"\(anonymous namespace\)|<unnamed>", "", kernel))[0]
    return bare.rpartition("::")[2].rpartition(" ")[2] or kernel


def main_operator(kernel: str, fused: Sequence[str]) -> str | None:
    """Of those in one compiled kernel. None where nothing sets one apart."""
    pattern = _TEMPLATES if "_tem_" in kernel else _INDEXING
    found = list(fused) if len(fused) == 1 else list(filter(pattern.search, fused))
    if len(set(found)) != 1:
        return None
    return found[0] if "::" in found[0] else f"higher_order::{found[0]}"
