"""Where a pyproject.toml has uv, Poetry or PDM take its packages from."""

from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.statements import CudaStatement, TorchStatement, cuda_in, pin_in_address

Table = dict[str, Any]


class PackageSources:
    def __init__(self, document: Table, folder: Path, origin: str) -> None:
        tools, self._folder, self._origin = document.get("tool", {}), folder, origin
        self._uv, self._poetry = tools.get("uv", {}), tools.get("poetry", {})
        self._pdm = tools.get("pdm", {})
        self._indexes = [
            each for tool in (self._poetry, self._pdm) for each in tool.get("source", ())
        ]
        self._indexes += self._uv.get("index", ())
        given = {**self._poetry.get("dependencies", {}), **self._uv.get("sources", {})}
        for group in self._poetry.get("group", {}).values():
            given = group.get("dependencies", {}) | given
        self._by_package = {canonicalize_name(name): each for name, each in given.items()}

    def _of(self, name: str) -> list[Table]:
        given = self._by_package.get(canonicalize_name(name), [])
        return [e for e in (given if isinstance(given, list) else [given]) if isinstance(e, dict)]

    def add_indexes(self, requirements: ProjectRequirements) -> None:
        """One that is only for the packages that name it says nothing of torch by itself."""
        named = {s.get("index", s.get("source")) for n in self._by_package for s in self._of(n)}
        for index in (each for each in self._indexes if "url" in each):
            is_explicit = index.get("explicit") or index.get("priority") == "explicit"
            if not is_explicit or (index.get("name") in named and not cuda_in(index["url"])):
                kind = "index_url" if index.get("default") else "extra_index_urls"
                is_first = index in self._uv.get("index", ())  # uv looks no further than that
                requirements.add_index(kind, index["url"], self._origin, is_first=is_first)
        for settings in (self._uv, self._uv.get("pip", {})):
            for url in settings.get("extra-index-url", ()):
                requirements.add_index("extra_index_urls", url, self._origin, is_first=True)
            for url in settings.get("find-links", ()):
                requirements.add_index("find_links", url, self._origin)
            if "index-url" in settings:
                requirements.add_index("index_url", settings["index-url"], self._origin)
            if cuda := cuda_in("+" + settings.get("torch-backend", "")):
                requirements.cudas.append(CudaStatement(cuda, self._origin, "index"))

    def folder_of(self, name: str) -> Path | None:
        """Of a package that lies among the project's files."""
        for source in self._of(name):
            if "path" in source:
                return self._folder / str(source["path"])
            if source.get("workspace"):
                patterns = self._uv.get("workspace", {}).get("members", ())
                members = [each for pattern in patterns for each in self._folder.glob(pattern)]
                wanted = canonicalize_name(name)
                return next(
                    (m for m in members if canonicalize_name(m.name) == wanted), self._folder
                )
        return None

    def with_address(self, text: str, requirement: Requirement) -> str:
        """An index may have a stranger's package of the same name."""
        own = (each for each in self._of(requirement.name) if not each.get("marker"))
        source = next((each for each in own if {"git", "url"} & {*each}), None)
        if not source or requirement.url or requirement.name == "torch":
            return text
        extras = f"[{','.join(requirement.extras)}]" if requirement.extras else ""
        marker = f" ; {requirement.marker}" if requirement.marker else ""
        return f"{requirement.name}{extras} @ {address_of(source)}{marker}"

    def torches(self, asked: Requirement, extra: str | None, origin: str) -> list[TorchStatement]:
        """The ways in which one line has torch installed. The last is with no source of its own."""
        urls = {index.get("name"): index.get("url", "") for index in self._indexes}
        specifier = ",".join(str(each).partition("+")[0] for each in asked.specifier)
        ways = []
        for source in self._of("torch"):
            address = source.get("url") or urls.get(source.get("index") or source.get("source"), "")
            condition = source.get("extra") or source.get("group") or extra
            if (cuda := cuda_in(address)) and extra in (None, condition):
                markers = (asked.marker, source.get("marker") or source.get("markers"))
                marker = " and ".join(f"({each})" for each in markers if each)
                build = CudaStatement(cuda, origin, "index")
                pin = pin_in_address(address) or specifier
                ways.append(TorchStatement(origin, pin, build, marker, condition))
        cuda = cuda_in(asked.url or str(asked.specifier))
        tagged = CudaStatement(cuda, origin, "build") if cuda else None
        pin = pin_in_address(asked.url or "") or specifier
        return [*ways, TorchStatement(origin, pin, tagged, str(asked.marker or ""), extra, True)]


def address_of(source: Table) -> str:
    if "git" not in source:
        return str(source["url"])
    ref = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
    inner = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"git+{source['git'].removeprefix('git+')}{ref}{inner}"
