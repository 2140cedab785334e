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


def prune(api: Api, mark: str, *, has_no_images: bool = False) -> int:
    """Frees what is cached of builds that ran a command with `mark`, where no image holds it.

    Removing an image leaves its layers in that cache. Returns the bytes freed.
    """
    records = _cache_records(api)
    lineage, freed = _lineage(records, mark), 0
    if has_no_images:  # containerd's store takes what a failed build left for an image's
        own = _own(records, mark)
        freed += _prune(api, [name for name in lineage if name in own], even_if_held=True)
    return freed + _prune(api, lineage, even_if_held=False)


def _cache_records(api: Api) -> list[Json]:
    # Without the type, the daemon would also weigh every volume.
    params = {"type": "build-cache", "verbose": "1"}
    usage = api._result(api._get(api._url("/system/df"), params=params), True)
    since_api_1_52 = (usage.get("BuildCacheUsage") or {}).get("Items")
    return since_api_1_52 or usage.get("BuildCache") or []


def _prune(api: Api, ids: list[str], *, even_if_held: bool) -> int:
    batches = (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE))
    pruned = (api.prune_builds({"id": "|".join(batch)}, all=even_if_held) for batch in batches)
    return sum(each["SpaceReclaimed"] for each in pruned)


def _own(records: list[Json], mark: str) -> set[str]:
    """The marked records, and the copies just above and below them."""
    marked = {r["ID"]: _parent_of(r) for r in records if mark in r["Description"]}
    copies = (record for record in records if re.search("COPY|^fileop", record["Description"]))
    below = set(marked.values())
    return {*marked, *(c["ID"] for c in copies if c["ID"] in below or _parent_of(c) in marked)}


def _lineage(records: list[Json], mark: str) -> list[str]:
    """Our own records and all below them: each before its parent."""
    parents = {record["ID"]: _parent_of(record) for record in records}
    depths: dict[str, int] = {}
    for top in _own(records, mark):
        chain = [top]
        while (parent := parents[chain[-1]]) in parents:
            chain.append(parent)
        depths.update({name: depth for depth, name in enumerate(reversed(chain))})
    return sorted(depths, key=lambda name: -depths[name])


def _parent_of(record: Json) -> str:
    """The key has changed with the API's versions, and in some it begins with a space."""
    several = record.get("Parents") or record.get(" Parents") or [""]
    return str(record.get("Parent") or several[0])
