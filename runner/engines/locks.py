"""Locks between processes and threads. The kernel frees each when its holder ends, in any way."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from runner.model.errors import HostProblem
from runner.model.events import OnLine
from runner.model.gpu import Gpu

# Not TMPDIR, which differs between the users and the jobs that share a GPU.
_EVERYONES = Path("/tmp")
_POLL, _POLLS_A_REPORT = 0.02, 25


@contextmanager
def locked(
    path: Path, while_waiting: Callable[[], None], *, shared: bool = False
) -> Iterator[None]:
    descriptor = _open(path)
    try:
        polls = 0
        while not try_lock(descriptor, shared=shared):
            polls += 1
            if polls % _POLLS_A_REPORT == 0:
                while_waiting()
            time.sleep(_POLL)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, *, shared: bool = False, or_else: bool = True) -> bool:
    """`or_else` is the answer on a file system that has no locks, as some clusters' have not."""
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return or_else
    return True


def _open(path: Path) -> int:
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, flags | os.O_RDWR | os.O_CREAT)
        except PermissionError:
            if not path.exists():
                raise
            return os.open(path, flags | os.O_RDONLY)  # another user's
    except OSError as error:
        cure = "" if path.parent == _EVERYONES else " Name another folder in CUDAMATRIX_CACHE."
        raise HostProblem(f"Cannot write to {path}: {error.strerror}.{cure}") from error
    with suppress(OSError):
        os.fchmod(descriptor, 0o644)
    return descriptor


@contextmanager
def turn_on(gpu: Gpu | None, on_wait: OnLine) -> Iterator[None]:
    """Holds the GPU against every other cudamatrix on this machine."""

    def hold(kind: str, gpu: Gpu) -> AbstractContextManager[None]:
        waiting = f"Waiting for GPU {gpu.index}, which another cudamatrix holds"
        return locked(_EVERYONES / f"cudamatrix-{gpu.uuid}.{kind}", lambda: on_wait(waiting))

    with ExitStack() as held:
        if gpu:
            with hold("queue", gpu):  # or the holder could take it straight back
                held.enter_context(hold("lock", gpu))
        yield
