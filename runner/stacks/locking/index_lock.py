"""The part of a stack that comes from PyTorch's own wheel index."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from runner.model.events import Emit, Progress
from runner.model.lock import PipPackage
from runner.model.stack import Build, Stack
from runner.model.units import format_size
from runner.model.versions import truncate
from runner.stacks.indexes import uv
from runner.stacks.indexes.sources import Sources
from runner.stacks.indexes.torch_index import IndexWheel, TorchIndex, expected_wheel
from runner.stacks.indexes.web import Unreachable, Web
from runner.stacks.locking.domain_libraries import DomainLibraries
from runner.stacks.locking.pip_lock import GivenPackage

_NO_HASH = "No hash: PyTorch's index could not be reached. The first fetch adds one."


@dataclass(frozen=True)
class LockedWheel:
    package: PipPackage
    requires: tuple[str, ...]

    @property
    def given(self) -> GivenPackage:
        return GivenPackage(self.package.version, self.requires)


class IndexLocker:
    def __init__(self, sources: Sources, emit: Emit = lambda event: None) -> None:
        self._sources, self._emit = sources, emit
        self._index = TorchIndex(sources)
        self._locked: dict[IndexWheel, LockedWheel] = {}

    def lock(self, web: Web, stack: Stack, *, must_hash: bool) -> list[LockedWheel]:
        build, python = stack.build, truncate(stack.python or "", 2)
        if not (build and build.cuda and build.source == "pytorch"):
            return []
        try:
            wheels = [self._index.torch(web, build.version, build.cuda, python)]
            wheels += DomainLibraries(self._sources, web, self._index, stack).from_index()
            for wheel in wheels:
                if wheel not in self._locked:
                    self._locked[wheel] = self._read(web, wheel, Progress(self._emit, stack.id))
            return [self._locked[wheel] for wheel in wheels]
        except Unreachable:
            if must_hash:
                raise
        package = _package(expected_wheel(build.version, build.cuda, python), note=_NO_HASH)
        return [LockedWheel(package, self._likely_needs(web, build, python))]

    def _read(self, web: Web, wheel: IndexWheel, progress: Progress) -> LockedWheel:
        url, sha256 = self._index.url(wheel), wheel.sha256
        if sha256 is None:
            sha256, file = self._download(web, wheel, progress)
            url = file.as_uri()
        with web.wheel(url) as contents:
            package = _package(wheel, sha256=[sha256], size=contents.size)
            return LockedWheel(package, tuple(contents.requirements()))

    def _download(self, web: Web, wheel: IndexWheel, progress: Progress) -> tuple[str, Path]:
        """Its hash, and the file, which lies where the local engine's installer looks first."""
        progress.begin(f"Downloading {wheel.file_name}, for which the index gives no hash")
        archives = self._sources.cache.parent.absolute() / "downloads/archives"
        archives.mkdir(parents=True, exist_ok=True)

        def save(chunk: bytes) -> None:
            file.write(chunk)
            progress.detail(format_size(file.tell()))

        with tempfile.TemporaryDirectory(dir=archives) as scratch:
            new = Path(scratch, wheel.file_name)
            with new.open("wb") as file:
                sha256 = web.sha256(self._index.url(wheel), save)
            (archives / sha256).mkdir(exist_ok=True)
            return sha256, new.replace(archives / sha256 / wheel.file_name)

    def _likely_needs(self, web: Web, build: Build, python: str) -> tuple[str, ...]:
        """What PyPI's build of the same release needs, less the libraries of its own CUDA."""
        release = f"torch=={truncate(build.version, 3)}"
        try:
            (on_pypi,) = uv.resolve(self._sources, [release], uv.LINUX, "--no-deps", python=python)
        except uv.Unsatisfiable:
            return ()
        with web.wheel(on_pypi.files[0].url) as contents:
            return tuple(
                r for r in contents.requirements() if not r.startswith(("nvidia-", "cuda-"))
            )


def _package(wheel: IndexWheel, **more: object) -> PipPackage:
    known = {"name": wheel.project, "version": str(wheel.version)}
    return PipPackage.model_validate(
        {**known, "torch_index_file": f"{wheel.folder}/{wheel.file_name}", **more}
    )
