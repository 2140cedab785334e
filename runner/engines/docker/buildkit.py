"""What the SDK lacks for BuildKit: reading its progress, and freeing its cache."""

import base64
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from runner.engines.docker.client import Api

Json = dict[str, Any]

# Field numbers in BuildKit's control.proto: of StatusResponse, of Vertex, and of VertexLog.
_VERTEXES, _LOGS = 1, 3
_NAME, _STARTED = 3, 5
_TEXT = 4
_VARINT, _WITH_LENGTH, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_IDS_AT_ONCE = 100


@dataclass
class Trace:
    begun: list[str] = field(default_factory=list)
    """Instructions that run, have run or were cached. Each may be reported many times."""
    output: bytes = b""


def trace_in(message: Json) -> Trace:
    if message.get("id") != "moby.buildkit.trace":
        return Trace()
    status = _fields(base64.b64decode(message.get("aux") or ""))
    vertexes = (vertex for vertex in map(_fields, status[_VERTEXES]) if vertex[_STARTED])
    return Trace(
        begun=[name.decode(errors="replace") for vertex in vertexes for name in vertex[_NAME]],
        output=b"".join(text for log in status[_LOGS] for text in _fields(log)[_TEXT]),
    )


def _fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """The texts and inner messages of a protocol buffer. Numbers are passed over."""
    found, at = defaultdict(list), 0
    while at < len(message):
        key, at = _varint(message, at)
        number, kind = divmod(key, 8)
        if kind == _VARINT:
            _, at = _varint(message, at)
        elif kind == _WITH_LENGTH:
            size, at = _varint(message, at)
            found[number].append(message[at : at + size])
            at += size
        else:
            at += _FIXED_SIZES.get(kind, len(message))
    return found


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for at in range(start, len(data)):
        value |= (data[at] & 0x7F) << 7 * (at - start)
        if data[at] < 0x80:
            return value, at + 1
    return value, len(data)


def prune(api: Api, mark: str) -> int:
    """Frees what is cached of builds that ran a command with `mark`, where no image holds it.

    Removing an image leaves its layers in that cache. Returns the bytes freed.
    """
    # Without the type, the daemon would also weigh every volume.
    usage = api._result(api._get(api._url("/system/df"), params={"type": "build-cache"}), True)
    ids, freed = _lineage(usage.get("BuildCache") or [], mark), 0
    for start in range(0, len(ids), _IDS_AT_ONCE):
        pattern = "|".join(ids[start : start + _IDS_AT_ONCE])
        freed += api.prune_builds(filters={"id": pattern})["SpaceReclaimed"]
    return freed


def _lineage(records: list[Json], mark: str) -> list[str]:
    """The marked records, the copies on top of them, and all below them: each before its parent."""
    parents = {record["ID"]: _parent_of(record) for record in records}
    marked = {record["ID"] for record in records if mark in record["Description"]}
    copies = {
        record["ID"]
        for record in records
        if parents[record["ID"]] in marked and re.search("COPY|^fileop", record["Description"])
    }
    depths: dict[str, int] = {}
    for top in marked | copies:
        chain = [top]
        while (parent := parents[chain[-1]]) in parents:
            chain.append(parent)
        depths.update({name: depth for depth, name in enumerate(reversed(chain))})
    return sorted(depths, key=lambda name: -depths[name])


def _parent_of(record: Json) -> str:
    """The key has changed with the API's versions, and in some it begins with a space."""
    several = record.get("Parents") or record.get(" Parents") or [""]
    return str(record.get("Parent") or several[0])
