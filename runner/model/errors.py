"""The errors that users see. Each message names the cause and the cure."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

Scope = Literal["variant", "stack", "workload", "command"]
"""What an error stops: one workload in one stack, all of a stack, all of a workload, or all."""


class CudamatrixError(Exception):
    exit_code = 70
    scope: Scope = "variant"
    status: Literal["error", "unavailable"] = "error"
    """What this makes of a stack that it concerns."""


class BadInput(CudamatrixError):
    """A flag, a setting or a file is wrong."""

    exit_code = 2
    scope = "command"


class HostProblem(CudamatrixError):
    """This machine lacks something, or its engine broke. Says nothing about any stack."""

    exit_code = 3


class PassingFault(HostProblem):
    """It may well work at the next attempt."""


class StackUnavailable(CudamatrixError):
    """One stack could not be fetched, built or set up. That is not a failing stack."""

    exit_code = 3
    status = "unavailable"


class StackMismatch(CudamatrixError):
    """A stack holds something other than what was asked for, so its results would mislead."""

    exit_code = 3


class WorkloadLacks(CudamatrixError):
    """A trial lacked a file, a program, the network or the time, which says nothing of a stack."""

    exit_code = 3
    mount: Path | None = None
    """The user's file or folder that holds what it lacked."""

    def __init__(self, message: str, is_everywhere: bool = False) -> None:
        """With `is_everywhere`, every stack would lack the same, so no other need be built."""
        super().__init__(message)
        self.scope = "workload" if is_everywhere else "variant"


def host_problem(error: OSError) -> HostProblem:
    """For a refusal by the system that nothing nearer has put into words."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    cure = (
        "Make room there and in TMPDIR, and run again." if is_full else "Mend that, and run again."
    )
    return HostProblem(
        f"{error.filename or 'This machine says'}: {error.strerror or error}. {cure}"
    )


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else all of them."""
    choices = list(choices)
    close = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
