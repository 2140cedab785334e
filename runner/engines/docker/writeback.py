"""Getting a build's files onto the disk while it runs.

Each time Docker unmounts an overlay, it waits until that whole file system is written out: twice
for each layer, with the processors idle. Writing all along leaves it little to wait for.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_INTERVAL = 0.1  # seconds


@contextmanager
def writing_back(folder: Path) -> Iterator[None]:
    """Keeps the file system of `folder` flushed, if this user can open any part of it."""
    done = threading.Event()
    if (descriptor := _open_file_system(folder)) is not None:
        threading.Thread(target=_flush_until, args=(done, descriptor), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _open_file_system(folder: Path) -> int | None:
    """Docker's own folder is for root alone, but one above it will do."""
    for candidate in (folder, *folder.parents):
        with suppress(OSError):
            if candidate.stat().st_dev == folder.stat().st_dev:
                return os.open(candidate, os.O_RDONLY)
    return None


def _flush_until(done: threading.Event, descriptor: int) -> None:
    while not done.wait(_INTERVAL):
        _flush(descriptor)
    os.close(descriptor)


def _flush(descriptor: int) -> None:
    ctypes.CDLL(None).syncfs(descriptor)
