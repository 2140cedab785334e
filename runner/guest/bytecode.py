"""Keeping bytecode for an environment that has none and can get none.

Without it, each trial would compile torch anew, which takes longer than many a script.
"""

import os
import sys
from typing import Iterable, Mapping

VARIABLE, OFF = "CUDAMATRIX_BYTECODE", "off"
"""It holds the folder."""


def is_lacking(packages: Iterable[str], environment: Mapping[str, str]) -> bool:
    is_off = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    return any(
        is_off or not os.access(each, os.W_OK)
        for each in packages
        if os.path.exists(each + "/__init__.py") and not os.path.exists(each + "/__pycache__")
    )


def keep() -> None:
    """In this process, unless its Python is older than 3.8 or has a folder for it already."""
    if os.environ.get(VARIABLE, OFF) != OFF and getattr(sys, "pycache_prefix", "") is None:
        vars(sys).update(pycache_prefix=os.environ[VARIABLE], dont_write_bytecode=False)
