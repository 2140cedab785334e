"""The files that outlast a trial: a project after its set-up, the driver's cache, saved inputs."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Dict, Iterable, Iterator, Optional, Tuple

OWNER_VARIABLE, OWNER_FILE = "CUDAMATRIX_OWNER", ".owner"
TREE = "tree"
PROJECT = "up/project"  # one folder down, so that ../data is the trial's own too
_LARGEST_SCRIPT = 1 << 20


class Workspace:
    def __init__(self, home: Path) -> None:
        self.archive, self._root = home / "tree.tar", home / TREE
        self.project, self.home = self._root / PROJECT, self._root / "home"
        self.links: Dict[str, str] = {}
        self._venv, self._origin = self._root / "venv", self._root / "origin"
        self._pristine: Dict[str, Tuple[int, ...]] = {}

    @property
    def python(self) -> Optional[Path]:
        """That of the set-up's own environment, which lies over the stack's."""
        return self._venv / "bin/python" if self._venv.exists() else None

    @property
    def site_packages(self) -> Optional[Path]:
        return next(self._venv.glob("lib/python*/site-packages"), None)

    def restore(self) -> None:
        """Most trials only add files, and removing those is much quicker than unpacking."""
        found = dict(_states(self._root))
        if self._pristine and all(found.get(p) == state for p, state in self._pristine.items()):
            for path in found.keys() - self._pristine.keys():
                remove(Path(path))
            return
        empty(self._root, keeping=self.project)
        self.project.mkdir(parents=True, exist_ok=True)
        self.home.mkdir()
        unpack(self.archive, self._root)
        self._relocate()
        for link, source in self._linked():
            remove(link)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
        self._pristine = dict(_states(self._root))

    def add_environment(self, folders: Iterable[Path]) -> None:
        """So that `pip install` works in a set-up, and leaves the stack as it is."""
        subprocess.check_output([sys.executable, "-m", "venv", "--without-pip", str(self._venv)])
        lines = "".join("import site; site.addsitedir(%a)\n" % str(folder) for folder in folders)
        assert self.site_packages
        (self.site_packages / "zz_stack.pth").write_text(lines)

    def pack(self) -> None:
        for link, _ in self._linked():
            remove(link)
        self._origin.write_bytes(bytes(self._root))
        _pack(self._root, self.archive)

    def _linked(self) -> Iterator[Tuple[Path, str]]:
        for target, source in sorted(self.links.items()):
            place = self.home / target[2:] if target.startswith("~/") else self.project / target
            yield Path(os.path.normpath(str(place))), source

    def _relocate(self) -> None:
        """Scripts and editable installs hold the path at which the set-up ran."""
        if not (self._origin.exists() and self.site_packages):
            return
        old, new = self._origin.read_bytes(), bytes(self._root)
        for path in [*self._venv.glob("bin/*"), *self.site_packages.iterdir()]:
            if not path.is_symlink() and path.is_file() and path.stat().st_size < _LARGEST_SCRIPT:
                content = path.read_bytes()
                if old in content and b"\0" not in content:
                    path.write_bytes(content.replace(old, new))
        for name, _ in _states(self._root):
            target = os.fsencode(os.readlink(name)) if os.path.islink(name) else b""
            if target.startswith(old):
                os.unlink(name)
                os.symlink(new + target[len(old) :], os.fsencode(name))


class PtxCache:
    """What the driver has compiled. It is carried over when each trial has a new container."""

    def __init__(self, home: Path) -> None:
        self.archive, self.folder = home / "ptx.tar", home / "ptx"

    def restore(self) -> None:
        self.folder.mkdir(exist_ok=True)
        if self.archive.exists():
            unpack(self.archive, self.folder)
            self.archive.unlink()

    def pack(self) -> None:
        _pack(self.folder, self.archive)


class SavedInputs:
    """The tensors that the tracer has saved of the last call that failed."""

    def __init__(self, home: Path) -> None:
        self.archive = home / "inputs.zip"

    def pack(self) -> None:
        """It is one file already."""


def _pack(folder: Path, path: Path) -> None:
    with tarfile.open(str(path), "w") as archive:
        archive.add(str(folder), ".")


def unpack(path: Path, folder: Path) -> None:
    with tarfile.open(str(path)) as archive:
        vars(archive)["extraction_filter"] = lambda member, path: member  # it is our own
        vars(archive)["chown"] = lambda *arguments, **more: None
        archive.extractall(str(folder))


def _states(folder: Path) -> Iterator[Tuple[str, Tuple[int, ...]]]:
    for parent, folders, files in os.walk(str(folder)):
        for path in (os.path.join(parent, name) for name in folders + files):
            with contextlib.suppress(OSError):
                seen = os.lstat(path)
                written = () if stat.S_ISDIR(seen.st_mode) else (seen.st_size, seen.st_ctime_ns)
                yield path, (seen.st_mode, *written)


def empty(folder: Path, keeping: Path) -> None:
    """`keeping` stays as an empty folder, since a template's working folder must not be removed."""
    if folder.is_symlink() or not folder.is_dir():
        remove(folder)
        return
    folder.chmod(0o755)
    for path in folder.iterdir():
        if path == keeping or path in keeping.parents:
            empty(path, keeping)
        else:
            remove(path)


def remove(path: Path) -> None:
    """Also a folder that a trial made read-only, and never what a link leads to."""
    with contextlib.suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
            return
        path.chmod(0o700)
        for parent, folders, _ in os.walk(str(path)):
            for inner in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(inner):
                    os.chmod(inner, 0o700)
    shutil.rmtree(str(path), ignore_errors=True)
