"""Telling this machine's faults from the network's and a package's, in another program's words."""

import errno
import os
import re

from runner.model.errors import HostProblem

_MAKE_ROOM = "Make room, or move CUDAMATRIX_CACHE or TMPDIR to a larger disk"
_MOVE = "Point CUDAMATRIX_CACHE and TMPDIR at folders that you can write to"
_FAULTS = {
    errno.ENOSPC: f"A disk of this machine is full. {_MAKE_ROOM}",
    errno.EDQUOT: f"Your disk quota is used up. {_MAKE_ROOM}",
    errno.EFBIG: "A file is larger than this machine allows. Raise `ulimit -f`",
    errno.EROFS: f"A disk of this machine is read-only. {_MOVE}",
    errno.EIO: "A disk of this machine has failed. See `dmesg`",
    errno.EMFILE: "Too many files are open. Raise `ulimit -n`",
    errno.ENOMEM: "This machine is out of memory. Free some",
}
# A firewall, a git server or a setup.py gives these too, so they count only with a path of ours.
_OF_A_FOLDER = (errno.EACCES, errno.EPERM, errno.ENOTDIR)


def local_fault(said: str, *folders: object) -> HostProblem | None:
    """`said` is an error message without secrets, from a program that writes to `folders`."""
    advice = [text for number, text in _FAULTS.items() if os.strerror(number) in said]
    advice += [f"{each} cannot be written to. {_MOVE}" for each in folders if _refuses(each, said)]
    return HostProblem(f"{advice[0]}, and run again. {said[-400:]}") if advice else None


def raise_if_local(said: str, *folders: object) -> None:
    if fault := local_fault(said, *folders):
        raise fault


def _refuses(folder: object, said: str) -> bool:
    """Rust's messages have the path just before the reason, and Python's just after it."""
    path, reason = re.escape(str(folder)), "|".join(map(os.strerror, _OF_A_FOLDER))
    return bool(re.search(rf"{path}\S*( cause:| Caused by:)? ({reason})|({reason}): '{path}", said))
