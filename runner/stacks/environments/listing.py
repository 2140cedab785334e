"""What a file says of an environment, before its Python is known."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from runner.model.environment import Environment, Package
from runner.model.errors import BadInput
from runner.model.versions import truncate, with_last_patch
from runner.stacks.indexes.sources import ProjectSources
from runner.stacks.project.packages import MOST_PACKAGES, is_installable

_LINUX = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "extra": "",
}
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,200}", re.ASCII)


_parsed = lru_cache(maxsize=64)(Marker)


def applies(marker: str | Marker | None, python: str) -> bool:
    """On Linux with that Python. A marker that cannot be read is taken to apply."""
    versions = {
        "python_version": truncate(python, 2),
        "python_full_version": with_last_patch(python),
    }
    with suppress(ValueError, KeyError, RecursionError):
        return not marker or _parsed(str(marker)).evaluate(_LINUX | versions)
    return True


def is_version(text: str) -> bool:
    with suppress(InvalidVersion):
        return bool(Version(text))
    return False


@dataclass(frozen=True)
class Entry:
    name: str
    package: Package
    marker: str | None = None


@dataclass
class Listing:
    """A listing is a freeze, a lock, a snapshot or a set of requirements."""

    label: str
    entries: list[Entry] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    """The lines as a fresh install takes them, those of the entries included."""
    is_loose: bool = False
    """Some line allows several versions."""
    is_complete: bool = False
    """Its format lists all that was installed. A file of pins may or may not."""
    constraints: list[str] = field(default_factory=list)
    unversioned: dict[str, date | None] = field(default_factory=dict)
    """What conda installed and pip lists with no version, and when conda built it."""
    python: str | None = None
    python_hint: str | None = None
    """A version specifier."""
    cuda: str | None = None
    variables: dict[str, str] | None = None
    machine: dict[str, str] = field(default_factory=dict)
    sources: ProjectSources = field(default_factory=ProjectSources)
    is_from_conda: bool = False
    lists_pip: bool = False

    def add(self, name: str, package: Package, marker: str | None = None) -> None:
        if not _NAME.fullmatch(name):
            raise BadInput(f"{self.label}: {name[:80]!r} is no name of a package. Correct it.")
        if len(self.entries) >= MOST_PACKAGES:
            raise BadInput(f"{self.label} has over {MOST_PACKAGES:,} packages. List fewer.")
        if not (package.link or package.fixed or is_version(package.version)):
            package = Package(version=package.version[:80], fixed="in no index by that version")
        if is_installable(name := canonicalize_name(name)):
            self.entries.append(Entry(name, package, marker))

    def environment(self, python: str) -> Environment:
        packages: dict[str, Package] = {}
        for entry in (each for each in self.entries if applies(each.marker, python)):
            if not packages.setdefault(entry.name, entry.package).is_same(entry.package):
                raise BadInput(
                    f"{self.label} lists {entry.name} twice, as {packages[entry.name]} and "
                    f"{entry.package}. Keep the one that is installed."
                )
        return Environment(
            python=python, packages=packages, variables=self.variables, machine=self.machine
        )
