"""The lock files of uv, Poetry and PDM, and pylock.toml."""

import re
from collections import defaultdict
from typing import Any

from runner.guest.install import without_login
from runner.model.environment import Package
from runner.model.errors import BadInput
from runner.model.requirement import is_plain_address
from runner.stacks.environments.frameworks import cuda_tag
from runner.stacks.environments.installed import EDITABLE, FROM_A_FOLDER
from runner.stacks.environments.listing import Listing
from runner.stacks.project.statements import NO_CUDA, cuda_in

Json = dict[str, Any]
_MOST_RELEASES = 20  # of one package


def read_lock(lock: Json, listing: Listing) -> None:
    """All its groups and extras count as installed, since it does not say which were."""
    packages = lock.get("package") or lock["packages"]
    asked = lock.get("requires-python") or lock.get("metadata", {}).get("python-versions")
    listing.is_complete, listing.python_hint = True, asked and _specifier(asked)
    needed_when = _markers_of_dependents(packages)
    releases = defaultdict(list)
    for each in packages:
        releases[each["name"]].append(each)
    for each in packages:
        if "virtual" not in each.get("source", {}):
            name, own = each["name"], each.get("marker") or each.get("markers")
            conditions = [
                list(own.values()) if isinstance(own, dict) else [own],
                each.get("resolution-markers", [None]),
                needed_when.get(name, [None]),
                [None if own else _python_marker(each, releases[name][:_MOST_RELEASES])],
            ]
            either = (" or ".join(f"({text})" for text in c) for c in conditions if all(c))
            listing.add(name, _package(each, listing), " and ".join(f"({e})" for e in either))


def _specifier(text: str) -> str:
    """Poetry has its own spelling. Of several ranges, only the oldest Python is kept."""
    oldest = re.match(r"\s*(?:\^|~(?!=)|(?=\d))(\d+\.\d+)", text)
    is_plain = not oldest and "|" not in text and text.strip() != "*"
    return text if is_plain else f">={oldest[1]}" if oldest else ""


def _python_marker(package: Json, releases: list[Json]) -> str | None:
    """An old Poetry says only which Pythons each release runs on. The newest that fits is taken."""

    def oldest(release: Json) -> int:
        found = re.search(r">=\s*3\.(\d+)", release.get("python-versions", ""))
        return int(found[1]) if found else 0

    if len(releases) < 2 or not any(map(oldest, releases)):
        return None
    end = min((minor for minor in map(oldest, releases) if minor > oldest(package)), default=99)
    return f"python_version >= '3.{oldest(package)}' and python_version < '3.{end}'"


def _markers_of_dependents(packages: list[Json]) -> dict[str, list[str | None]]:
    """uv notes on each dependency when it is needed."""
    found = defaultdict(list)
    for package in packages:
        groups = [package.get(key, {}) for key in ("optional-dependencies", "dev-dependencies")]
        own = package.get("dependencies")
        lists = [own if isinstance(own, list) else [], *(x for g in groups for x in g.values())]
        for dependency in (each for listed in lists for each in listed if isinstance(each, dict)):
            found[dependency["name"]].append(dependency.get("marker"))
    return found


def _package(package: Json, listing: Listing) -> Package:
    source, version = package.get("source", {}), str(package.get("version", ""))
    if "editable" in source or package.get("develop"):
        return Package(version=version, fixed=EDITABLE)
    if {"directory", "path"} & {*source, *package, source.get("type")} or "file" in source.values():
        return Package(version=version, fixed=FROM_A_FOLDER)
    index = source.get("registry") or package.get("index") or source.get("url") or ""
    if package["name"] == "torch" and "+" not in version and (cuda := cuda_in(str(index))):
        version += f"+{cuda}" if cuda == NO_CUDA else cuda_tag(cuda)
    link = _link(package, source)
    if link and not is_plain_address(link := without_login(listing.sources.keep_login(link))):
        raise BadInput(f"{listing.label}: the address of {package['name']} cannot be fetched.")
    return Package(version=version, link=link)


def _link(package: Json, source: Json) -> str | None:
    if "git" in source:
        address, _, commit = source["git"].partition("#")
        inner = re.search(r"subdirectory=[^&]+", address)
        return f"git+{address.partition('?')[0]}@{commit}" + (f"#{inner[0]}" if inner else "")
    if source.get("type") == "git":
        address = re.sub(r"^git@([^:/]+):", r"ssh://git@\1/", source["url"])
        return f"git+{address}@{source['resolved_reference']}"
    if "vcs" in package:
        return f"git+{package['vcs']['url']}@{package['vcs']['commit-id']}"
    link = source.get("url") if source.get("type") in (None, "url") else None
    return str(link or package.get("archive", {}).get("url") or "") or None
