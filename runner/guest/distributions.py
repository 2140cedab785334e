"""The packages in a folder such as site-packages, read from their metadata. None is imported."""

import base64
import contextlib
import csv
import hashlib
import json
import os
import re
import sys
from itertools import takewhile
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional, Tuple

Json = Dict[str, Any]

_METADATA = {
    ".dist-info": "METADATA",
    ".egg-info": "PKG-INFO",
    ".egg": "EGG-INFO/PKG-INFO",
}


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def site_folders() -> List[Path]:
    """Those of this Python, in the order in which it looks."""
    return [Path(each) for each in sys.path if each.endswith("-packages") and os.path.isdir(each)]


def sha256_of(path: Path) -> str:
    """As a wheel's record has it."""
    found = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            found.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(found.digest()).decode().rstrip("=")


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    return ""


class Distribution:
    """One installed package. `path` is its metadata's entry in the folder of packages."""

    def __init__(self, path: Path) -> None:
        self.path = self._info = path
        if path.suffix == ".egg-link":
            project = path.parent / _text(path).partition("\n")[0]
            self._info = next(project.glob("*.egg-info"), path)
        inner = self._info / _METADATA.get(self._info.suffix, "")
        lines = _text(inner if self._info.is_dir() else self._info).splitlines()
        self._headers = [line.partition(":")[::2] for line in takewhile(bool, lines)]
        self.name = canonical("".join(self._values("Name")[:1]))
        self.version = "".join(self._values("Version")[:1])

    def _values(self, header: str) -> List[str]:
        return [value.strip() for name, value in self._headers if name == header]

    @property
    def installer(self) -> str:
        return _text(self._info / "INSTALLER").strip()

    def requires(self) -> List[str]:
        of_an_egg = _text(self._info / "requires.txt").splitlines()
        unconditional = takewhile(lambda line: not line.startswith("["), of_an_egg)
        return self._values("Requires-Dist") or list(filter(None, unconditional))

    def record(self) -> List[Tuple[str, str, str]]:
        """Each file that it installed among the packages, with its hash and size if known."""
        rows = [(*row, "", "") for row in csv.reader(_text(self._info / "RECORD").splitlines())]
        listed = _text(self._info / "installed-files.txt").splitlines()
        rows += [(os.path.normpath(os.path.join(self.path.name, name)), "", "") for name in listed]
        return [(row[0], row[1], row[2]) for row in rows if not row[0].startswith(("..", "/"))]

    def files(self) -> List[str]:
        """Where no list was kept, whole folders stand for their files."""
        recorded = [name for name, _, _ in self.record() if name]
        modules = _text(self._info / "top_level.txt").split() or [self.name.replace("-", "_")]
        return recorded or [self.path.name, *modules, *(name + ".py" for name in modules)]

    def origin(self) -> Json:
        """What pip noted, if it did not take the package from an index."""
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(_text(self._info / "direct_url.json")))
        return {"dir_info": {"editable": True}} if self.path.suffix == ".egg-link" else {}

    def programs(self) -> List[Path]:
        rows = csv.reader(_text(self._info / "RECORD").splitlines())
        return [
            self.path.parent / row[0] for row in rows if row and re.match(r"(\.\./)+bin/", row[0])
        ]

    def content(self) -> Optional[str]:
        """A digest that tells two builds of one version apart, and an edited one from either."""
        own = [row for row in self.record() if row[1] and ".dist-info/" not in row[0]]
        own = [row for row in own if not re.match(r"bin/|.*\.pyc$", row[0])]
        installed = (self._info / "RECORD").stat().st_mtime_ns if own else 0
        hashes = sorted((row[0], self._hash(*row, since=installed)) for row in own)
        return hashlib.sha256(ascii(hashes).encode()).hexdigest()[:16] if hashes else None

    def _hash(self, name: str, recorded: str, size: str, since: int) -> str:
        """Only a file that may have changed is read."""
        path = "%s/%s" % (self.path.parent, name)
        with contextlib.suppress(OSError):
            seen = os.stat(path)
            is_untouched = seen.st_mtime_ns <= since and size in (str(seen.st_size), "")
            return recorded if is_untouched else sha256_of(Path(path))
        return ""

    def describe(self) -> Json:
        tops = {re.split("[/.]", name)[0] for name in self.files() if "-info" not in name}
        return {
            "version": self.version,
            "requires": self.requires(),
            "modules": sorted(filter(str.isidentifier, tops - {"__pycache__", "bin"})),
            "origin": self.origin(),
            "installer": self.installer,
            "content": self.content(),
            "path": str(self.path),
        }


def all_in(folders: Iterable[Path]) -> List[Distribution]:
    paths = (path for folder in folders for path in sorted(folder.iterdir()))
    found = (Distribution(path) for path in paths if path.suffix in (*_METADATA, ".egg-link"))
    return [each for each in found if each.name and each.version]


def by_name(folders: Iterable[Path]) -> Dict[str, Distribution]:
    """Of two with one name, the first is the one that is imported."""
    return {each.name: each for each in reversed(all_in(folders))}


def versions() -> Dict[str, str]:
    return {name: each.version for name, each in by_name(site_folders()).items()}


def describe_environment() -> Json:
    system = re.search(r'(?m)^PRETTY_NAME="?([^"\n]*)', _text(Path("/etc/os-release")))
    return {
        "python": "%d.%d.%d" % sys.version_info[:3],
        "system": system and system.group(1),
        "packages": {name: each.describe() for name, each in by_name(site_folders()).items()},
        "variables": dict(os.environ),
    }
