"""Keeping a trial from changing any file but its own, with the kernel's Landlock."""

import ctypes
import os
import struct
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _BENEATH_PATH, _NO_NEW_PRIVILEGES = 1, 1, 38
# Writing, removing, making, moving and truncating. The last takes version 3, of Linux 6.2.
_EVERY_CHANGE, LEAST_VERSION = 0b111111111110010, 3


def confine() -> bool:
    """This process and its children, for good. Returns whether the system allows it."""
    libc = ctypes.CDLL(None)
    if libc.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) < LEAST_VERSION:
        return False
    rules = libc.syscall(_CREATE_RULESET, struct.pack("Q", _EVERY_CHANGE), 8, 0)
    agents_home = Path(__file__).parents[2]
    for folder in (str(agents_home), os.environ["TMPDIR"], "/dev", "/proc"):
        opened = os.open(folder, os.O_RDONLY)
        libc.syscall(_ADD_RULE, rules, _BENEATH_PATH, struct.pack("=Qi", _EVERY_CHANGE, opened), 0)
        os.close(opened)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    is_confined = libc.syscall(_RESTRICT_SELF, rules, 0) == 0
    os.close(rules)
    return bool(is_confined)
