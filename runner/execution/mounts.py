"""Giving trials mounts in which they see nothing of each other and harm nothing of the user's.

A trial writes to a copy of a writable mount, and what it has written is then moved to the source.
A read-only mount is copied only where the engine cannot protect it.
"""

import os
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from runner.building.queue import BuiltStack
from runner.context import Context
from runner.engines.file_states import digest_of
from runner.engines.session import Session
from runner.execution.outputs import File, Outputs
from runner.guest.workspace import OWNER_FILE, remove
from runner.model.errors import WorkloadLacks
from runner.model.events import Event
from runner.model.gpu import Gpu
from runner.model.owners import is_gone, this_process
from runner.model.text_files import shown
from runner.model.units import format_size
from runner.model.workload import Mount, Sandbox
from runner.store.results import RESULTS_FOLDER

MOST_COPIED = 2_000_000_000
_LEAST_SIZE = 20_000  # what each file counts for, so that at most 100,000 are copied
_LARGEST_LIVE_FILE = 10_000_000
_NO_NAMESPACE = "This machine allows no mount namespace, so the local engine cannot protect"

State = tuple[int, ...]


def writable_digests(sandbox: Sandbox, context: Context) -> list[str]:
    """Of what trials find in the writable mounts."""
    found = []
    for mount in (mount for mount in sandbox.mounts if mount.writable):
        files = Outputs(mount.source, context.settings.cache).users_files()
        found.append(digest_of((str(p), s) for p, s in files if not stat.S_ISDIR(s.st_mode)))
    return found


class MountCopy:
    """One mount's copy. Its path stays the same while the stack is open."""

    def __init__(self, mount: Mount, folder: Path, context: Context) -> None:
        self.mount, self.path, self._emit = mount, folder / mount.source.name, context.emit
        self._outputs = Outputs(mount.source, context.settings.cache)
        self._pristine: dict[Path, State] = {}
        self._delivered: dict[Path, tuple[State, Path]] = {}
        self._has_told = False
        self.linked = self._too_large()
        """The entries at the top of the source that trials only get to read."""
        folder.mkdir()
        (self.path.mkdir if mount.source.is_dir() else self.path.touch)()

    def _files(self) -> Iterator[File]:
        return self._outputs.users_files() if self.mount.writable else self._outputs.all_files()

    def _too_large(self) -> list[Path]:
        sizes: Counter[Path] = Counter()
        source = self.mount.source
        for path, seen in self._files():
            top = source.joinpath(*path.relative_to(source).parts[:1])
            sizes[top] += max(seen.st_size, _LEAST_SIZE)
        largest, total = [], sizes.total()
        for path, size in sizes.most_common():
            if total > MOST_COPIED:
                largest.append(path)
                total -= size
        return largest

    def reset(self) -> None:
        """Bring the copy back to the user's own files."""
        self._withdraw(list(self._delivered))
        found = dict(self._states())
        for path in found:
            if path != self.path and found[path] != self._pristine.get(path):
                remove(path)
        if not self._pristine or any(found.get(p) != s for p, s in self._pristine.items()):
            self._fill(is_changed=found[self.path] != self._pristine.get(self.path))
            self._pristine = dict(self._states())

    def _fill(self, *, is_changed: bool) -> None:
        source, linked = self.mount.source, set(self.linked)
        for path, seen in self._files():
            copy = self.path / path.relative_to(source)
            if linked.intersection(path.parents) or (os.path.lexists(copy) and path != source):
                continue
            if path in linked:
                copy.symlink_to(path)
            elif stat.S_ISDIR(seen.st_mode):
                copy.mkdir(exist_ok=True)
            elif stat.S_ISLNK(seen.st_mode):
                copy.symlink_to(os.path.relpath(os.path.realpath(path), path.parent))
            elif stat.S_ISREG(seen.st_mode) and (path != source or is_changed):
                shutil.copy2(path, copy)

    def changes(self) -> Iterator[tuple[Path, State]]:
        return ((p, state) for p, state in self._states() if state != self._pristine.get(p))

    def first_change(self) -> Path | None:
        """As the user knows it."""
        gone = (path for path in self._pristine if not os.path.lexists(path))
        path = next((path for path, _ in self.changes()), None) or next(gone, None)
        return path and self._original(path)

    def deliver(self, *, is_final: bool) -> None:
        """While the trial runs, small files are delivered too, so that logs can be followed."""
        changes = dict(self.changes()) if self._pristine else {}
        self._withdraw([path for path in self._delivered if path not in changes])
        for path, state in changes.items():
            is_special = not any(f(state[0]) for f in (stat.S_ISREG, stat.S_ISDIR, stat.S_ISLNK))
            is_due = is_final or max(state[1:2], default=0) <= _LARGEST_LIVE_FILE
            if is_due and not is_special and self._delivered.get(path, [None])[0] != state:
                with suppress(FileNotFoundError):
                    self._deliver(path, state, is_moved=is_final and path != self.path)
        if is_final:
            self._delivered.clear()

    def _deliver(self, path: Path, state: State, *, is_moved: bool) -> None:
        original = self._original(path)
        place = self._outputs.add(path, original, is_final=is_moved)
        self._delivered[path] = state, place
        if place != original and not self._has_told:
            self._has_told = True
            text = f"{shown(original)} is yours, so what trials write to it is in {shown(place)}."
            self._emit(Event("notice", text))

    def _withdraw(self, paths: Sequence[Path]) -> None:
        for path in paths:
            self._outputs.withdraw(self._delivered.pop(path)[1])

    def _original(self, path: Path) -> Path:
        return self.mount.source / path.relative_to(self.path)

    def _states(self) -> Iterator[tuple[Path, State]]:
        inner = (
            Path(top, n) for top, folders, files in os.walk(self.path) for n in folders + files
        )
        for path in (self.path, *inner):
            with suppress(FileNotFoundError):
                seen = path.lstat()
                written = () if stat.S_ISDIR(seen.st_mode) else (seen.st_size, seen.st_ctime_ns)
                yield path, (stat.S_IFMT(seen.st_mode), *written)


@contextmanager
def open_with_mounts(
    built: BuiltStack,
    gpu: Gpu | None,
    sandbox: Sandbox,
    context: Context,
    *,
    is_setup: bool = False,
) -> Iterator[tuple[Session, list[MountCopy]]]:
    """A set-up writes to the sources themselves, since what it makes there is for every trial."""
    for mount in sandbox.mounts:
        if not mount.source.exists():
            mount.source.mkdir(parents=True, exist_ok=True)
            context.emit(Event("notice", f"Made the folder {shown(mount.source)}, to mount it."))
    with ExitStack() as closer:

        def copy(mount: Mount) -> MountCopy:
            return MountCopy(mount, closer.enter_context(_scratch(context)) / "mount", context)

        copies = [copy(mount) for mount in sandbox.mounts if mount.writable and not is_setup]
        with built.engine.open(built.installed, gpu, _using(copies, sandbox)) as session:
            if session.keeps_read_only or not sandbox.mounts:
                yield session, copies
                return
        copies += [copy(mount) for mount in sandbox.mounts if not mount.writable]
        _refuse_unprotected(copies)
        with built.engine.open(built.installed, gpu, _using(copies, sandbox)) as session:
            yield session, copies


def _using(copies: Sequence[MountCopy], sandbox: Sandbox) -> Sandbox:
    mounts = {mount.target: mount for mount in sandbox.mounts}
    for each in copies:
        source, target = each.mount.source, each.mount.target
        if each.linked and (source.is_file() or Path(target) == source):
            raise WorkloadLacks(
                f"Each trial gets a copy of a writable mount, of up to {format_size(MOST_COPIED)}, "
                f"and {shown(source)} holds more. Mount it without :rw, and give the outputs a "
                "folder of their own."
            )
        mounts[target] = each.mount.model_copy(update={"copy_at": each.path})
        if each.linked:
            mounts[str(source)] = Mount(source=source, target=str(source))
    return sandbox.model_copy(update={"mounts": tuple(mounts.values())})


def _refuse_unprotected(copies: Sequence[MountCopy]) -> None:
    for each in copies:
        source = shown(each.mount.source)
        if each.mount.is_absolute:
            raise WorkloadLacks(
                f"{_NO_NAMESPACE} {source} at its own path. Give it a place in the working folder, "
                f"as in --mount {source}:data, or use --engine docker."
            )
        if each.linked:
            raise WorkloadLacks(
                f"{_NO_NAMESPACE} {source}, and it is too large to copy. Use --engine docker, or "
                "leave the mount out and give the script that folder's absolute path."
            )


@contextmanager
def _scratch(context: Context) -> Iterator[Path]:
    """Beside the results, where Docker can reach it, and most likely on the outputs' own disk."""
    top = context.project / RESULTS_FOLDER / "mounts"
    top.mkdir(parents=True, exist_ok=True)
    for owner in top.glob(f"*/{OWNER_FILE}"):
        with suppress(OSError):
            if is_gone(owner.read_text()):
                remove(owner.parent)
    folder = Path(os.path.realpath(tempfile.mkdtemp(dir=top)))
    try:
        (folder / OWNER_FILE).write_text(this_process())
        yield folder
    finally:
        remove(folder)
