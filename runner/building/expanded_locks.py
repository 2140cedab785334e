"""Putting `${VARIABLE}` back into the locks that the first release wrote with its value."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.model.errors import StackUnavailable
from runner.model.files import write_atomically
from runner.model.lock import Lock, PipPackage
from runner.model.secret_forms import is_secret_parameter
from runner.recipes.folder import is_of_first_release
from runner.recipes.recipe import LOCK_FILE, read_lock
from runner.stacks.indexes.addresses import Addresses, address_in


def restore_variables(root: Path, addresses: Addresses) -> Iterator[Path]:
    """Rewrites each such lock under `root`, with all its pins, and yields its path."""
    for path in sorted(root.glob(f"*/{LOCK_FILE}")) if addresses.filled else ():
        with suppress(StackUnavailable):
            lock = read_lock(path.parent)
            is_old = lock and lock.version == 1 and is_of_first_release(path.parent)
            if lock and is_old and (restored := _restored(lock, addresses)):
                write_atomically(path, restored.to_text())
                yield path


def _restored(lock: Lock, addresses: Addresses) -> Lock | None:
    then, links = Addresses(), []
    for link in lock.inputs.get("links", ()):
        address = address_in(link)
        fitting = (w for w in addresses.filled if _pattern(w, addresses).fullmatch(address))
        if written := next(fitting, None):
            then.filled[written] = address
        links.append(link.replace(address, written or address))
    if not then.filled:
        return None

    def restore(package: PipPackage) -> PipPackage:
        written = package.url and then.for_lock(package.url, links)
        return package.model_copy(update={"url": written or package.url})

    layers = (
        each.model_copy(update={"pip": tuple(map(restore, each.pip))}) for each in lock.layers
    )
    inputs = lock.inputs | {"links": sorted(links)}
    return lock.model_copy(update={"version": 2, "inputs": inputs, "layers": tuple(layers)})


def _pattern(written: str, addresses: Addresses) -> re.Pattern[str]:
    """The address as it is fetched today, but with any token, since that may have been renewed."""
    pattern = re.escape(addresses.filled[written])
    for name, value in addresses.values.items():
        if value and is_secret_parameter(name) and f"${{{name}}}" in written:
            pattern = pattern.replace(re.escape(value), "[^/&#]+")
    return re.compile(f"{pattern}|{re.escape(addresses.filled[written])}")
