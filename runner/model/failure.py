"""Why a trial failed."""

import re
from typing import Literal

from runner.model.base import Record

Cause = Literal[
    "arch_unsupported",
    "driver_too_old",
    "library_mismatch",
    "out_of_memory",
    "device_assert",
    "illegal_access",
    "launch_failure",
    "no_gpu_runtime",
    "shm",
    "hardware",
    "wrong_result",
    "costs_more",
    "timeout",
    "crash",
    "python_error",
    "unknown",
]


class Failure(Record):
    cause: Cause
    summary: str
    """The cause in a few plain words."""
    signature: str
    """The first error without its addresses, paths and sizes: the same for the same fault."""
    line: str
    """That error as it was printed."""
    advice: str
    source: str | None = None
    """Of the advice, where it is the remedy of a known cause."""
    is_inferred: bool = False
    """The cause comes from the prediction, since the error itself names none."""
    place: str | None = None
    """The innermost frame of the user's own code, as "train.py:12", if a traceback shows one."""
    has_started: bool = True
    """False if the command's program or script could not be started at all."""

    @property
    def missing_module(self) -> str | None:
        """The top-level module that Python could not import."""
        found = re.search(r"ModuleNotFoundError: No module named '(\w+)'", self.line)
        return found[1] if found else None
