"""A project and its mounts as they are now, and a digest that changes when they do."""

import hashlib
import os
import re
import tarfile
import tempfile
import weakref
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from runner.engines.file_states import digest_of, files_in
from runner.guest.workspace import PROJECT
from runner.model.base import digest
from runner.model.errors import BadInput, HostProblem
from runner.model.text_files import shown
from runner.model.units import format_size
from runner.model.workload import Mount, Workload
from runner.stacks.project.files import IGNORE_FILE, project_files

MAX_PROJECT_BYTES = 2_000_000_000
_DIGITS = re.compile(r"[\d_-]")


class Snapshot:
    def __init__(self, workload: Workload) -> None:
        self.archive = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.archive.close)
        self.names: set[str] = set()
        self._content = hashlib.sha256()
        mounts = workload.sandbox.mounts
        data = [_state_of(mount) for mount in mounts]
        try:
            with tarfile.open(fileobj=self.archive, mode="w") as archive:
                if project := workload.project:
                    mounted = [project / os.path.normpath(mount.target) for mount in mounts]
                    left_out = {*workload.not_copied, *mounted, *(m.source for m in mounts)}
                    for path in _within_limit(project, list(project_files(project, left_out))):
                        self._add(archive, path, project)
        except OSError as error:
            if error.filename is None:
                raise HostProblem(
                    f"Cannot copy the project to TMPDIR: {error.strerror}."
                ) from error
            raise BadInput(
                f"Cannot read {error.filename}: {error.strerror}. To leave it out, list it in "
                f"{IGNORE_FILE}."
            ) from error
        self.digest = digest([self._content.hexdigest(), data, workload.setup])

    def __getstate__(self) -> dict[str, object]:
        """A job on another machine gets the archive as a file of its own."""
        return {"names": self.names, "digest": self.digest}

    def _add(self, archive: tarfile.TarFile, path: Path, project: Path) -> None:
        name = path.relative_to(project).as_posix()
        entry = tarfile.TarInfo(f"{PROJECT}/{name}")
        entry.mtime = int(path.lstat().st_mtime)
        entry.mode = 0o755 if path.lstat().st_mode & 0o100 else 0o644
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            if not target.is_relative_to(project):
                return  # a way out of the copy. It takes a mount
            entry.type, entry.linkname = tarfile.SYMTYPE, os.path.relpath(target, path.parent)
            archive.addfile(entry)
        elif path.is_dir():
            entry.type = tarfile.DIRTYPE
            archive.addfile(entry)
        elif path.is_file():
            with path.open("rb") as file:
                for chunk in iter(lambda: file.read(1 << 20), b""):
                    self._content.update(chunk)
                entry.size = file.tell()
                file.seek(0)
                archive.addfile(entry, file)
        self._content.update(ascii([name, entry.mode, entry.size, entry.linkname]).encode())
        self.names.add(name)


def _within_limit(project: Path, paths: Sequence[Path]) -> Sequence[Path]:
    sizes: Counter[str] = Counter()
    for path in paths:
        sizes[path.relative_to(project).parts[0]] += path.lstat().st_size
    if sizes.total() > MAX_PROJECT_BYTES:
        name, size = sizes.most_common(1)[0]
        raise BadInput(
            f"The project is {format_size(sizes.total())}, and at most "
            f"{format_size(MAX_PROJECT_BYTES)} is copied. {shown(project / name)} has "
            f"{format_size(size)}: add it to `mounts` (--mount), or list it in {IGNORE_FILE}."
        )
    return paths


def _state_of(mount: Mount) -> str | None:
    """What trials find in a writable mount is known only after the set-up."""
    if mount.writable and not mount.source.exists():
        _refuse_if_mistyped(mount)
        return None
    try:
        mount.source.stat()
    except OSError as error:
        raise BadInput(f"Cannot mount {mount.source}: {error.strerror}. Check its path.") from error
    return None if mount.writable else digest_of(files_in(mount.source))


def _refuse_if_mistyped(mount: Mount) -> None:
    """A missing folder for outputs is made, unless its name is all but that of another."""
    name, parent = mount.source.name, mount.source.parent
    others = {path.name for path in parent.glob("*") if path.is_dir()} | {Path(mount.target).name}
    unlike = (other for other in others if _DIGITS.sub("", other) != _DIGITS.sub("", name))
    if close := get_close_matches(name, list(unlike), n=1, cutoff=0.85):
        raise BadInput(
            f"There is no folder {shown(mount.source)} to mount. Did you mean {close[0]}? "
            "If not, make it first."
        )
