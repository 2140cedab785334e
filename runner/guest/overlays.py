"""Running a trial with other packages than its stack's own, without changing the stack.

An overlay is a virtual environment made of links: to the packages that were swapped in, and to all
of the stack's that stay. Python then finds its `.pth` files, namespace packages and metadata as it
would after a real install, and so does every process that the trial starts.
"""

import hashlib
import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Sequence, Set

from . import distributions
from .workspace import unpack

_LIBRARY = re.compile(r"\.so[.\d]*$")
_BYTECODE = re.compile(r"/__pycache__/([^./]+)\.[^/]*pyc$")
_OF_CUDA = re.compile(r"torch|nvidia[-_]")
_STARTS_PYTHON = re.compile(rb"#!(/bin/sh\n'''exec' )?[^\n]*python")


class Overlays:
    """Holds the packages that a session has been given, and the overlays made of them."""

    def __init__(self, home: Path) -> None:
        self.archive, self._home = home / "package.tar", home
        self._folders: Dict[str, Path] = {}
        """By the path that each has on the host."""

    def pack(self) -> None:
        """Nothing is ever sent back."""

    def take(self, folder: str) -> bool:
        """Takes the archive that was just sent, or else the host's folder if that can be seen."""
        if self.archive.exists():
            self._folders[folder] = self._home / "packages" / os.path.basename(folder)
            unpack(self.archive, self._folders[folder])
            self.archive.unlink()
        elif os.path.isdir(folder):
            self._folders.setdefault(folder, Path(folder))
        return folder in self._folders

    def python_with(self, packages: Dict[str, Optional[str]], set_up: Optional[Path]) -> Path:
        """Each name maps to its folder, or to None if it is hidden. `set_up` only adds others."""
        key = hashlib.sha256(ascii([sorted(packages.items()), set_up]).encode()).hexdigest()
        prefix = self._home / "overlays" / key[:12]
        if not prefix.exists():
            added = [self._folders[folder] for folder in packages.values() if folder]
            own = [*distributions.site_folders(), *filter(None, [set_up])]
            _Links(added, own, set(packages)).make(_new_environment(prefix))
            scripts = [folder / "bin" for folder in added]
            scripts += [set_up.parents[2] / "bin"] if set_up else []
            scripts += [Path(sysconfig.get_path("scripts")), Path(sys.executable).parent]
            _wrap_scripts(scripts, prefix / "bin")
            for program in (path for folder in added for path in folder.glob("bin/*")):
                if not (prefix / "bin" / program.name).exists():
                    (prefix / "bin" / program.name).symlink_to(program)
        return prefix / "bin/python"


def _new_environment(prefix: Path) -> Path:
    """Returns its site-packages. `venv` would take another environment's folder for its home."""
    version = "python%d.%d" % sys.version_info[:2]
    (prefix / "bin").mkdir(parents=True)
    for name in ("python", "python3", version):
        (prefix / "bin" / name).symlink_to(sys.executable)
    home = getattr(sys, "_home", None) or os.path.dirname(sys.executable)
    settings = "home = %s\ninclude-system-site-packages = false\n" % home
    (prefix / "pyvenv.cfg").write_bytes(os.fsencode(settings))
    for path in Path(sys.prefix).iterdir():  # packages look under the prefix for their data
        if path.name not in ("bin", "lib", "lib64", "local", "pyvenv.cfg"):
            (prefix / path.name).symlink_to(path)
    (prefix / "lib64").symlink_to("lib")
    return prefix / "lib" / version / "site-packages"


def _wrap_scripts(folders: Iterable[Path], target: Path) -> None:
    """A script such as torchrun names the Python that it was installed for."""
    for script in (path for folder in folders for path in folder.glob("*")):
        wrapper = target / script.name
        if not wrapper.exists() and script.is_file() and os.access(str(script), os.R_OK):
            with script.open("rb") as file:
                is_python = _STARTS_PYTHON.match(file.read(1000))
            if is_python:
                words = shlex.quote(str(target / "python")), shlex.quote(str(script))
                wrapper.write_bytes(os.fsencode('#!/bin/sh\nexec %s %s "$@"\n' % words))
                wrapper.chmod(0o755)


def _with_folders(paths: Iterable[str]) -> Set[str]:
    found: Set[str] = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found


class _Links:
    """Merges folders of packages. One link stands for a whole folder wherever it can."""

    def __init__(self, added: Sequence[Path], own: Sequence[Path], replaced: Set[str]) -> None:
        self._sources, self._added = [*added, *own], tuple("%s/" % folder for folder in added)
        gone: Set[str] = set()
        kept: Set[str] = set()
        libraries: Set[str] = set()
        first = distributions.by_name(self._sources)
        for each in distributions.all_in(self._sources):
            files = ["%s/%s" % (each.path.parent, name) for name in each.files()]
            is_second = first[each.name].path.parent != each.path.parent
            if is_second or (each.name in replaced and each.path.parent in own):
                gone.update(files)
                continue
            kept.update(files)
            # These wheels find each other's libraries by "..", which would leave a linked folder.
            # One of conda's finds its prefix in that way, and must leave it.
            if each.installer != "conda" and any(
                map(_OF_CUDA.match, [each.name, *each.requires()])
            ):
                libraries.update(map(os.path.dirname, filter(_LIBRARY.search, files)))
        gone, kept = _with_folders(gone), _with_folders(kept)
        self._gone, self._hidden = gone, gone - kept
        self._opened = (gone & kept) | _with_folders(libraries)
        self._own_paths = [os.fsencode(str(folder)) for folder in own]

    def make(self, target: Path) -> None:
        self._merge(list(map(str, self._sources)), str(target))

    def _merge(self, folders: Sequence[str], target: str) -> None:
        os.makedirs(target)
        entries: Dict[str, List[str]] = {}
        for folder in folders:
            for name in os.listdir(folder):
                if self._is_shown(folder + "/" + name):
                    entries.setdefault(name, []).append(folder + "/" + name)
        for name, paths in entries.items():
            inner = self._to_merge(paths)
            # Bytecode beside a swapped module must never be written into the stack.
            if len(inner) > 1 or (inner and (name == "__pycache__" or inner[0] in self._opened)):
                self._merge(inner, target + "/" + name)
            else:
                os.symlink(paths[0], target + "/" + name)

    def _to_merge(self, paths: List[str]) -> List[str]:
        """Swapped-in files go over the stack's. Else a package hides a later one of its name."""
        inner = []
        for path in filter(os.path.isdir, paths):
            inner.append(path)
            if not path.startswith(self._added) and os.path.exists(path + "/__init__.py"):
                break
        return inner

    def _is_shown(self, path: str) -> bool:
        if path.endswith(".pth") and os.path.isfile(path):  # it may bring a whole folder back
            text = Path(path).read_bytes()
            if any(
                re.search(re.escape(own) + b"/?['\"\n]", text + b"\n") for own in self._own_paths
            ):
                return False
        # Bytecode is only checked by its source's size and second, which another release can share.
        if _BYTECODE.sub(r"/\1.py", path) in self._gone and path.endswith(".pyc"):
            return False
        return path not in self._hidden and not path.endswith(("/.lock", "/CACHEDIR.TAG"))
