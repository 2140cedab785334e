"""This process's temporary files, and removing the files and processes of a killed one."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.guest.workspace import OWNER_FILE, OWNER_VARIABLE, remove
from runner.model.owners import is_gone, this_process


@contextmanager
def temporary_folder() -> Iterator[None]:
    """Every temporary file goes into one folder, which says whose it is."""
    remove_leftovers()
    # Killed just as it made or removed its folder. A live one writes its name before this ends.
    unowned = [folder for folder in _folders() if not os.path.exists(folder / OWNER_FILE)]
    before, folder = tempfile.tempdir, Path(tempfile.mkdtemp(prefix="cudamatrix-"))
    try:
        (folder / OWNER_FILE).write_text(this_process())
        tempfile.tempdir = str(folder)
        yield
    finally:
        tempfile.tempdir = before
        remove(folder)
        for left in unowned:
            with suppress(OSError):
                left.rmdir()  # only if it is empty


def remove_leftovers(mark: str | None = None) -> None:
    """What belongs to a process that is gone, or to the agent with this mark."""
    for folder in _folders():
        with suppress(OSError, UnicodeError):
            written = (folder / OWNER_FILE).read_text()
            if written == mark or is_gone(written.partition("#")[0]):
                _kill_marked(written)
                remove(folder)


def _folders() -> Iterator[Path]:
    """This user's."""
    temporary = Path(tempfile.gettempdir())
    temporary = temporary.parent if (temporary / OWNER_FILE).exists() else temporary
    for folder in temporary.glob("cudamatrix-*"):
        with suppress(OSError):
            if hasattr(os, "getuid") and folder.lstat().st_uid == os.getuid():
                yield folder


def _kill_marked(mark: str) -> None:
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"{OWNER_VARIABLE}={mark}".encode() in path.read_bytes().split(b"\0"):
                os.kill(int(path.parent.name), signal.SIGKILL)
