"""What the index says of a listing: which Python it is for, and what a fresh install would get."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date

from runner.model.environment import Environment, Package
from runner.model.errors import BadInput
from runner.model.versions import allows, is_within, numbers, truncate, with_last_patch
from runner.stacks.builds import catalogue
from runner.stacks.environments.frameworks import is_part_of_framework
from runner.stacks.environments.listing import Listing
from runner.stacks.indexes import conda, uv
from runner.stacks.indexes.releases import look_up
from runner.stacks.indexes.sources import Sources
from runner.stacks.locking import source_packages
from runner.stacks.locking.pip_lock import NEVER_BUILT

_LOCAL_TAG = re.compile(r"(?<=\d)\+[\w.]+")
_MISSING_COSTS = 5  # as many packages that would have to be built


def possible_pythons(listing: Listing) -> list[str]:
    """Those that its framework was built for and that it allows, the oldest first."""
    if listing.python:
        return [truncate(listing.python, 2)]
    own = [entry for entry in listing.entries if catalogue.framework_of(entry.name)]
    releases = [(entry.name, entry.package.version.partition("+")[0]) for entry in own]
    builds = [
        build
        for build in catalogue.builds()
        if any(build.package == name and is_within(build.version, v) for name, v in releases)
    ]
    pythons = sorted(
        {p for build in builds or catalogue.builds() for p in build.pythons}, key=numbers
    )
    with suppress(ValueError):
        return [python for python in pythons if allows(listing.python_hint, python)] or pythons
    return pythons


def likeliest_pythons(sources: Sources, listing: Listing) -> list[str]:
    """Those for which the most of its pins have a wheel, the likeliest first."""
    pythons, costs = possible_pythons(listing), dict[str, int]()
    for python in reversed(pythons if len(pythons) > 1 else ()):
        packages = listing.environment(python).packages
        pins = {
            name: f"=={each.version}"
            for name, each in packages.items()
            if not (each.link or each.fixed or "+" in each.version or is_part_of_framework(name))
        }
        most_missing = min(costs.values(), default=float("inf")) / _MISSING_COSTS
        found = look_up(sources, pins, python, most_missing=most_missing)
        to_build = sum(pin.is_source for pin in found.values())
        costs[python] = _MISSING_COSTS * (len(pins) - len(found)) + to_build
    best = [python for python in pythons if costs.get(python, 0) == min(costs.values(), default=0)]
    # Before 3.8, hardly any environment did without this backport.
    is_new = all(entry.name != "importlib-metadata" for entry in listing.entries)
    return sorted(best, key=lambda python: numbers(python) < (3, 8 if is_new else 7))


def python_on_host(sources: Sources, python: str) -> str:
    """The program of that Python, fetched from conda-forge if need be."""
    packages = conda.lock(sources, [f"python {truncate(python, 2)}.*", "pip"])
    return source_packages.python_for_metadata(sources, packages)


def fresh_install(
    sources: Sources, listing: Listing, python: str, day: date | None = None
) -> Environment:
    """What its requirements gave on that day. Pins that contradict each other are all kept."""
    tagged = listing.environment(python).packages
    lines = [line if "://" in line else _LOCAL_TAG.sub("", line) for line in listing.requirements]
    pinned = [f"{n}=={p.version.partition('+')[0]}" for n, p in tagged.items() if _is_pin(p)]
    try:
        pins = _resolve(
            sources, lines + pinned, listing.constraints, pinned, with_last_patch(python), day
        )
    except uv.Unsatisfiable as error:
        when = f" as of {day}" if day else ""
        raise BadInput(
            f"{listing.label} cannot be installed{when} with Python {python}. Check its lines, "
            f"and give --python if that is the wrong one. {error}"
        ) from error
    found = {pin.name: Package(version=pin.version, link=pin.link) for pin in pins}
    return listing.environment(python).with_packages({**found, **tagged})


def _is_pin(package: Package) -> bool:
    return not (package.link or package.fixed)


def _resolve(
    sources: Sources,
    lines: Sequence[str],
    constraints: Sequence[str],
    pinned: Sequence[str],
    python: str,
    day: date | None,
) -> list[uv.Pin]:
    options = [uv.LINUX, *NEVER_BUILT, *([uv.not_after(day)] if day else [])]
    with suppress(uv.Unsatisfiable):
        return uv.resolve(sources, lines, *options, python=python, constraints=constraints)
    # An old setup.py may need its own Python to tell what it depends on.
    interpreter = python_on_host(sources, python)
    return uv.resolve(
        sources,
        lines,
        *options,
        python=python,
        constraints=constraints,
        overrides=pinned,
        interpreter=interpreter,
    )


def release_days(
    sources: Sources, environment: Environment, names: Iterable[str]
) -> dict[str, date]:
    """Of those that the index has, and has a date for."""
    packages = {name: environment.packages[name] for name in names}
    pins = {name: f"=={p.version.partition('+')[0]}" for name, p in packages.items() if _is_pin(p)}
    found = look_up(sources, pins, str(environment.python))
    return {name: pin.uploaded for name, pin in found.items() if pin.uploaded}
