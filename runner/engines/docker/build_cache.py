"""Freeing cudamatrix's part of BuildKit's cache, which the daemon's filters cannot pick out."""

import re
from typing import Any

from runner.engines.docker.client import Api, connect
from runner.model.versions import numbers

Json = dict[str, Any]

_IDS_AT_ONCE = 100
_LAST_API_WITH_RECORDS = "1.51"  # later ones deprecate `BuildCache` in the answer of `df`


def prune(api: Api, mark: str, *, has_no_images: bool = False) -> int:
    """Frees what is cached of builds that ran a command with `mark`, where no image holds it.

    Removing an image leaves its layers in that cache. Returns the bytes freed.
    """
    records = _cache_records(api)
    lineage, freed = _own_and_below(records, mark), 0
    if has_no_images:  # containerd's store takes what a failed build left for an image's
        own = _own(records, mark)
        freed += _prune(api, [name for name in lineage if name in own], even_if_held=True)
    return freed + _prune(api, lineage, even_if_held=False)


def _cache_records(api: Api) -> list[Json]:
    with connect(min(api.api_version, _LAST_API_WITH_RECORDS, key=numbers)) as older:
        return older.df().get("BuildCache") or []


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


def _own_and_below(records: list[Json], mark: str) -> list[str]:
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
