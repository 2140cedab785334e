"""Which of a project's pins have no wheel for a Python."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from packaging.utils import canonicalize_name

from runner.model.base import digest
from runner.model.errors import CudamatrixError
from runner.model.files import write_atomically
from runner.model.stack import StackRequest
from runner.stacks.indexes.releases import look_up
from runner.stacks.indexes.sources import Sources

_PIN = re.compile(r"([\w.-]+)(?:\[.*\])?(==[\w.*]+)")
_MOST_MISSING = 25


def pythons_with_wheels(
    sources: Sources, request: StackRequest, usual: str, others: Sequence[str]
) -> list[str]:
    """Those of `others` that lack the fewest wheels, if they lack fewer than `usual`.

    The answer is kept, so that a stack has the same Python with no network.
    """
    pins = {str(canonicalize_name(f[1])): f[2] for f in map(_PIN.fullmatch, request.origins) if f}
    others = [python for python in others if python != usual]
    if not (pins and others):
        return []
    path = sources.cache / "pythons" / digest([pins, usual, others])
    with suppress(OSError, ValueError):
        return list(json.loads(path.read_text()))
    try:
        better = _better(sources, pins, usual, others)
    except CudamatrixError:
        return []  # locking it will say what is wrong with the index
    with suppress(CudamatrixError):
        write_atomically(path, json.dumps(better))
    return better


def _better(
    sources: Sources, pins: Mapping[str, str], usual: str, others: Sequence[str]
) -> list[str]:
    def missing(wanted: Mapping[str, str], python: str) -> dict[str, str]:
        found = look_up(sources, wanted, python, most_missing=_MOST_MISSING, only_wheels=True)
        return {name: pin for name, pin in wanted.items() if name not in found}

    lacking = missing(pins, usual)
    rest = {name: pin for name, pin in pins.items() if name not in lacking}
    counts = {python: len(missing(lacking, python)) for python in others if lacking}
    counts = {p: n + len(missing(rest, p)) for p, n in counts.items() if n < len(lacking)}
    fewest = min(counts.values(), default=len(lacking))
    return [python for python in counts if counts[python] == fewest < len(lacking)]
