"""What trials have written to a writable mount, as opposed to the user's own files there."""

import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.engines.locks import locked
from runner.model.base import digest

_PARTIAL = ".cudamatrix-partial"

File = tuple[Path, os.stat_result]


class Outputs:
    """A list, kept in the cache, of the files and folders that trials have made in one source.

    A file counts as the user's as soon as its size or its time differs from the listed one.
    """

    def __init__(self, source: Path, cache: Path) -> None:
        self._source = source
        self._list = cache / "outputs" / f"{digest(str(source))[:16]}.jsonl"
        self._known: set[str] = set()
        self._offset = 0

    def all_files(self) -> Iterator[File]:
        """With their folders, each of which comes before what it holds."""
        return self._walk(self._source, set(), ())

    def users_files(self) -> Iterator[File]:
        self._read()
        return self._walk(self._source, self._known, ())

    def _walk(self, path: Path, hidden: set[str], followed: tuple[Path, ...]) -> Iterator[File]:
        """A link that leads out of the source stands for what it leads to."""
        with suppress(FileNotFoundError):
            seen, is_ours = path.lstat(), bool(hidden) and _entry(path, path) in hidden
            if stat.S_ISLNK(seen.st_mode) and not is_ours:
                target = Path(os.path.realpath(path))
                if target in followed:
                    return
                if not target.is_relative_to(self._source):
                    seen, followed = path.stat(), (*followed, target)
            names = sorted(os.listdir(path)) if stat.S_ISDIR(seen.st_mode) else ()
            inner = (
                found
                for name in names
                if name != ".cudamatrix" and not name.endswith(_PARTIAL)
                for found in self._walk(path / name, hidden, followed)
            )
            first = next(inner, None)
            if first or not is_ours:
                yield path, seen
            if first:
                yield first
                yield from inner

    def add(self, written: Path, place: Path, *, is_final: bool) -> Path:
        """Put a trial's file at `place`, or beside it if that is the user's. Returns where."""
        with locked(self._list.with_suffix(".lock"), lambda: None):
            self._read()
            if _is_folder(written):
                return self._folder_for(place)
            place = self._folder_for(place.parent) / place.name
            while os.path.lexists(place) and (_is_folder(place) or not self._is_ours(place)):
                place = _beside(place)
            partial = place.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
            if is_final:
                shutil.move(written, partial)
            else:
                shutil.copy2(written, partial, follow_symlinks=False)
            self._note(_entry(place, partial))  # first, so that a kill leaves nothing unlisted
            partial.replace(place)
        return place

    def withdraw(self, place: Path) -> None:
        """For a file that the trial has since removed."""
        with suppress(OSError):
            if self._is_ours(place):
                place.unlink()

    def _folder_for(self, folder: Path) -> Path:
        """It is made if it is missing, and beside a file that is in its way."""
        if folder.is_dir():
            return folder
        folder = self._folder_for(folder.parent) / folder.name
        while os.path.lexists(folder) and not folder.is_dir():
            folder = _beside(folder)
        if not folder.is_dir():
            self._note(json.dumps([str(folder)]))
            folder.mkdir()
        return folder

    def _is_ours(self, path: Path) -> bool:
        return _entry(path, path) in self._known

    def _note(self, entry: str) -> None:
        with self._list.open("a") as file:
            file.write(f"\n{entry}\n")  # a killed process may have left half a line
        self._known.add(entry)

    def _read(self) -> None:
        with suppress(FileNotFoundError), self._list.open("rb") as file:
            file.seek(self._offset)
            new = file.read().rpartition(b"\n")[0]
            self._known.update(new.decode().split("\n"))
            self._offset += len(new)


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.trial{path.suffix}")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _entry(place: Path, file: Path) -> str:
    seen = file.lstat()
    return json.dumps([str(place), *([] if _is_folder(file) else [seen.st_size, seen.st_mtime_ns])])
