"""Single packages, each installed once into a folder of its own, from which overlays are made."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from runner.context import Context
from runner.guest import distributions
from runner.model.base import digest
from runner.model.environment import Package
from runner.model.errors import StackUnavailable
from runner.model.events import Progress
from runner.model.versions import truncate, with_last_patch
from runner.stacks.environments.installed import package_from
from runner.stacks.environments.resolving import python_on_host
from runner.stacks.indexes import uv
from runner.stacks.locking.pip_lock import NEVER_BUILT

PACKAGES_FOLDER = "packages"
_AT_ONCE = 6
_YEAR = timedelta(days=365)


class NotInstallable(StackUnavailable):
    """The fault is the package's, and not the network's or the disk's."""


class PackageCache:
    def __init__(self, context: Context) -> None:
        self._context, self._sources = context, context.sources
        self._root = context.settings.cache / PACKAGES_FOLDER
        self._failed: dict[Path, NotInstallable] = {}

    def folder(self, name: str, package: Package, python: str) -> Path:
        python = truncate(python, 2)
        can_copy = package.path and (package.fixed or f"/python{python}/" in package.path)
        key = digest([name, str(package), python, can_copy and package.content])[:12]
        folder = self._root / f"{name}-{re.sub(r'[^0-9a-z.]', '', package.version)[:40]}-{key}"
        if folder in self._failed:
            raise self._failed[folder]
        if not folder.exists():
            self._root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._root, prefix=".") as scratch:
                new = Path(scratch, "site-packages")
                try:
                    if can_copy:
                        _copy(Path(str(package.path)), new)
                    else:
                        self._install(name, package, python, new)
                except NotInstallable as error:
                    self._failed[folder] = error
                    raise
                with suppress(OSError):  # another cudamatrix was quicker
                    new.rename(folder)
        return folder

    def described(self, name: str, package: Package, python: str) -> Package:
        """With its version, what it requires and its modules, as its files have them."""
        found = distributions.by_name([self.folder(name, package, python)])
        if name not in found:
            raise NotInstallable(f"{package} holds no package called {name}.")
        own = package_from(found[name].describe())
        known = {"version": package.version or own.version}
        return package.model_copy(update=known | {"requires": own.requires, "modules": own.modules})

    def as_published(self, name: str, package: Package, python: str) -> Package:
        """What its index has by that version, where that is not what was installed."""
        if package.content and not (package.link or package.fixed):
            with suppress(StackUnavailable):
                published = Package(version=package.version)
                found = distributions.by_name([self.folder(name, published, python)])[name]
                if found.content() != package.content:
                    own = self.described(name, published, python)
                    return own.model_copy(update={"content": found.content()})
        return package

    def fetch_all(
        self, packages: Mapping[str, Package], python: str, subject: str
    ) -> dict[str, Package | NotInstallable]:
        def fetch(name: str) -> Package | NotInstallable:
            try:
                return self.described(name, packages[name], python)
            except NotInstallable as error:
                return error

        progress, found = (
            Progress(self._context.emit, subject),
            dict[str, Package | NotInstallable](),
        )
        assert self._sources.settings  # read once, before the threads
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            progress.begin("Fetching packages")
            for name, result in zip(packages, pool.map(fetch, packages), strict=True):
                found[name] = result
                progress.detail(f"{len(found)} of {len(packages)}")
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def _install(self, name: str, package: Package, python: str, target: Path) -> None:
        if package.fixed:
            raise NotInstallable(f"It is {package.fixed}.")
        # `===` passes over a mirror's 2.1.0+cpu, which `==2.1.0` would accept.
        exactly = "===" if name.startswith("torch") else "=="
        line = f"{name} @ {package.link}" if package.link else f"{name}{exactly}{package.version}"
        tag = re.search(r"\+(cpu|cu\d+)$", package.version)
        try:
            with suppress(uv.Unsatisfiable):
                if not package.link or package.link.endswith(".whl"):
                    return uv.install(self._sources, line, target, python)
            if tag and not package.link:
                index = f"{self._sources.torch_index}/{tag[1]}"
                return uv.install(self._sources, line, target, python, index=index)
            if f"--only-binary={name}" in NEVER_BUILT:
                raise uv.Unsatisfiable(f"It has no wheel for Python {python}.")
            self._build(line, python, target)
        except StackUnavailable as error:
            if isinstance(error, uv.Unsatisfiable) or package.link or tag:
                raise NotInstallable(str(error)) from error
            raise

    def _build(self, line: str, python: str, target: Path) -> None:
        """With today's tools, or else with those of its own time."""
        (pin,) = uv.resolve(self._sources, [line], "--no-deps", python=with_last_patch(python))
        builder = python_on_host(self._sources, python)
        try:
            uv.install(self._sources, line, target, python, builder=builder)
        except uv.Unsatisfiable:
            if not pin.uploaded:
                raise
            uv.install(
                self._sources, line, target, python, builder=builder, day=pin.uploaded + _YEAR
            )


def _copy(metadata: Path, target: Path) -> None:
    """Never a link, through which a trial could change the user's own files."""
    found = distributions.Distribution(metadata)
    files = {name: metadata.parent / name for name in found.files()}
    for name, source in (files | {f"bin/{path.name}": path for path in found.programs()}).items():
        if os.path.isfile(source):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target / name)
