"""Which GPUs a compiled library has code for, from the headers of its fat binaries."""

import mmap
import struct
from typing import Any, Iterator, List, Set, Tuple

Target = Tuple[str, str]
"""`sass` or `ptx`, and a capability such as 7.5 or 9.0a."""

_MAGIC = struct.pack("<I", 0xBA55ED50)
_KINDS = {1: "ptx", 2: "sass"}
_SUFFIXES = ((1 << 20, "a"), (1 << 21, "f"))
_ELF_64_LITTLE = b"\x7fELF\x02\x01"
_SMALLEST_ENTRY = 48


def modules_in(path: str) -> List[Set[Target]]:
    """The targets of each module. A file that is damaged, or has no GPU code, has none."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            modules = (_modules(data, start, end) for start, end in sections(data, b".nv_fatbin"))
            return [targets for section in modules for targets in section if targets]
    except (OSError, ValueError, OverflowError, struct.error):
        return []


def sections(data: Any, wanted: bytes) -> Iterator[Tuple[int, int]]:
    """Where each section of this name starts and ends in an ELF file."""
    if data[: len(_ELF_64_LITTLE)] != _ELF_64_LITTLE:
        return
    table, size, count, names_index = struct.unpack_from("<Q10xHHH", data, 40)
    (names,) = struct.unpack_from("<Q", data, table + names_index * size + 24)
    for index in range(count):
        name, start, length = struct.unpack_from("<I20xQQ", data, table + index * size)
        if data[names + name : names + name + len(wanted) + 1] == wanted + b"\0":
            yield start, start + length


def _modules(data: Any, position: int, end: int) -> Iterator[Set[Target]]:
    while True:
        position = data.find(_MAGIC, position, end)  # past the padding between modules
        if position < 0:
            return
        header, length = struct.unpack_from("<HQ", data, position + 6)
        first = position + max(header, len(_MAGIC))
        position = first + length
        yield set(_targets(data, first, min(position, end)))


def _targets(data: Any, position: int, end: int) -> Iterator[Target]:
    while position + _SMALLEST_ENTRY <= end:
        kind, header, length, number, flags = struct.unpack_from("<H2xIQ12xI8xQ", data, position)
        if header < _SMALLEST_ENTRY:
            return
        if kind in _KINDS:
            suffix = next((letter for bit, letter in _SUFFIXES if flags & bit), "")
            yield _KINDS[kind], "%d.%d%s" % (number // 10, number % 10, suffix)
        position += header + length
