"""Which lines of the user's have made the tensors that are alive."""

import collections
import contextlib
from typing import Any, Dict, Iterable, Tuple

from .. import frames
from ..endings import note
from .calls import storage_of

_LEAST_STEP = 32 << 20  # bytes
_MOST_LINES = 8


class Memory:
    """Also notes its account whenever that has grown, since the kernel kills without warning."""

    def __init__(self) -> None:
        from torch.multiprocessing.reductions import StorageWeakRef

        self._weak = StorageWeakRef
        self._storages: Dict[int, Tuple[Any, int, Tuple[str, str, int]]] = {}
        self._bytes_added = self._count_added = self._bytes_noted = 0

    def add(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            with contextlib.suppress(Exception):  # a sparse tensor has no storage
                storage = storage_of(tensor)
                if storage._cdata not in self._storages:
                    size, line = storage.nbytes(), _line()
                    key = (tensor.device.type, *line)
                    self._storages[storage._cdata] = self._weak(storage), size, key
                    self._bytes_added += size
                    self._count_added += 1
        has_many = 2 * self._count_added > len(self._storages) + 10000
        if has_many or self._bytes_added > max(_LEAST_STEP, self._bytes_noted // 8):
            self.note(only_if_grown=True)

    def note(self, only_if_grown: bool = False) -> None:
        alive = {key: each for key, each in self._storages.items() if not each[0].expired()}
        self._storages, self._bytes_added, self._count_added = alive, 0, 0
        sizes: Any = collections.Counter()
        counts: Any = collections.Counter()
        for _, size, key in alive.values():
            sizes[key] += size
            counts[key] += 1
        if not only_if_grown or sum(sizes.values()) > self._bytes_noted * 1.05:
            self._bytes_noted = sum(sizes.values())
            note(
                memory=[
                    dict(zip(("device", "file", "line"), key), bytes=size, tensors=counts[key])
                    for key, size in sizes.most_common(_MOST_LINES)
                ]
            )


def _line() -> Tuple[str, int]:
    """An empty name stands for a backward pass, which runs no line of the user's."""
    stack = frames.current()
    own = [frame for frame in stack if frames.is_users(frame["file"])] or stack
    return (own[-1]["file"], own[-1]["line"]) if own else ("", 0)
