"""Asking conda-forge, through rattler: for old Pythons, CUDA toolkits and its own torch builds.

rattler is imported on first use, since that is slow, and Windows on ARM has no build of it.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

from runner.model.errors import StackUnavailable
from runner.model.lock import CondaPackage
from runner.stacks.indexes.local_faults import raise_if_local
from runner.stacks.indexes.sources import Sources

if TYPE_CHECKING:
    from rattler import Gateway, RepoDataRecord

T = TypeVar("T")

_TIMEOUT = 900  # seconds; a mirror without shards has hundreds of megabytes of index
_PLATFORMS: Final = ("linux-64", "noarch")
# Fixed, so that a lock does not depend on the machine that made it. No driver is too old here.
_VIRTUAL_PACKAGES = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28", "__cuda": "99"}


def solve(sources: Sources, specs: Sequence[str]) -> list[RepoDataRecord]:
    import rattler.exceptions

    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), "0")
        for name, version in _VIRTUAL_PACKAGES.items()
    ]
    try:
        return _ask(
            sources,
            lambda gateway, channel: rattler.solve(
                [channel], specs, gateway, _PLATFORMS, virtual_packages=virtual
            ),
        )
    except rattler.exceptions.SolverError as error:
        reason = " ".join(str(error).split())[:600]
        raise StackUnavailable(f"conda-forge has no {', '.join(specs)}: {reason}") from error


def search(sources: Sources, spec: str) -> list[RepoDataRecord]:
    """The packages that match, oldest first."""
    found = _ask(
        sources,
        lambda gateway, channel: gateway.query([channel], _PLATFORMS, [spec], recursive=False),
    )
    records = [record for subdir in found for record in subdir]
    return sorted(records, key=lambda record: (record.version, record.build_number, record.build))


def needs(record: RepoDataRecord) -> set[str]:
    return {dependency.split()[0] for dependency in record.depends}


def closure(records: Iterable[RepoDataRecord], roots: Iterable[str]) -> set[str]:
    """The names in `roots`, and all that they need."""
    by_name = {record.name.normalized: record for record in records}
    found: set[str] = set()
    pending = set(roots)
    while pending := (pending - found) & by_name.keys():
        found |= pending
        pending = {name for parent in pending for name in needs(by_name[parent])}
    return found


def lock(sources: Sources, specs: Sequence[str]) -> list[CondaPackage]:
    """The packages that meet `specs`, by name."""
    return sorted(map(locked, solve(sources, specs)), key=lambda package: package.name)


def locked(record: RepoDataRecord) -> CondaPackage:
    if record.sha256 is None:
        raise StackUnavailable(f"The conda-forge mirror gives no SHA-256 for {record.file_name}.")
    return CondaPackage(
        name=record.name.normalized,
        version=str(record.version),
        file=f"{record.subdir}/{record.file_name}",
        sha256=record.sha256.hex(),
        size=record.size,
    )


@contextmanager
def _trusting(bundle: str) -> Iterator[None]:
    """rattler's only source of certificates. Other threads see it too, so nothing else changes."""
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = bundle
    try:
        yield
    finally:
        os.environ.pop("SSL_CERT_FILE")
        os.environ.update({} if before is None else {"SSL_CERT_FILE": before})


@cache
def _pause_at_exit() -> None:
    """rattler's threads cannot be joined, and crash if Python ends just as they answer."""
    atexit.register(time.sleep, 0.05)


def _ask(sources: Sources, question: Callable[[Gateway, str], Awaitable[T]]) -> T:
    import rattler.exceptions

    _pause_at_exit()
    channel = sources.settings["conda_channel"] or "conda-forge"

    async def answer() -> T:
        # rattler writes the channel's address into its cache, so with a login none is kept.
        kept = sources.cache / "conda" if sources.redact(channel) == channel else Path(scratch)
        gateway = rattler.Gateway(cache_dir=kept)
        return await asyncio.wait_for(question(gateway, channel), _TIMEOUT)

    with (
        tempfile.TemporaryDirectory(prefix="cudamatrix-") as scratch,
        sources.client_environment() as environment,
        _trusting(environment["SSL_CERT_FILE"]),
    ):
        try:
            return asyncio.run(answer())
        except (rattler.exceptions.GatewayError, OSError, asyncio.TimeoutError) as error:
            said = sources.redact(" ".join(str(error).split()))
            raise_if_local(said, sources.cache.parent, scratch)
            reason = said[:400] or "timed out"
            raise StackUnavailable(
                f"conda-forge cannot be reached ({reason}). "
                "Name a mirror in CUDAMATRIX_CONDA_CHANNEL."
            ) from error
