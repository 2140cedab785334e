"""The two ends of a comparison, and what those that are files come to."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

from runner.model.environment import Environment, Package
from runner.model.stack import Stack
from runner.model.units import abridged
from runner.model.versions import numbers, truncate
from runner.stacks.environments.listing import Listing
from runner.stacks.environments.resolving import fresh_install, likeliest_pythons
from runner.stacks.indexes.releases import look_up
from runner.stacks.indexes.sources import Sources

_AT_ONCE = 6


@dataclass
class End:
    """An end is a stack or a listing. With both, the listing describes what that stack holds."""

    label: str
    stack: Stack | None = None
    listing: Listing | None = None
    day: date | None = None
    """That of a fresh install. With none, it is today."""
    listed: Environment | None = None
    """What the listing comes to, once its Python is chosen."""


def settle(ends: Sequence[End], sources: Sources, preferred: str | None) -> Iterator[str]:
    """Sets `listed` of each end that has no stack. Yields what had to be assumed."""
    own = [(end, end.listing) for end in ends if end.listing and not (end.stack or end.listed)]
    choices = [_choices(end, listing, sources) for end, listing in own]
    shared = [python for each in choices for python in each if all(python in c for c in choices)]
    assumed: dict[str, list[str]] = {}
    for (end, listing), pythons in zip(own, choices, strict=True):
        fitting = shared or pythons
        python = next((p for p in fitting if p == truncate(preferred or "", 2)), fitting[0])
        if not listing.python:
            assumed.setdefault(python, []).append(listing.label)
        yield from _guess_versions(listing, sources, python)
        if listing.is_loose or end.day:
            end.listed = fresh_install(sources, listing, python, end.day)
        else:
            end.listed = listing.environment(python)
        if listing.is_from_conda:
            yield f"Wheels of the same releases stand in for the conda packages of {end.label}."
    for python, labels in assumed.items():
        files = " and ".join(dict.fromkeys(labels))
        yield f"Python {python} is assumed for {files}. If that is wrong, give --python."


def _choices(end: End, listing: Listing, sources: Sources) -> list[str]:
    """For a fresh install the newest comes first, since it gets the newest packages."""
    pythons = likeliest_pythons(sources, listing)
    if not (listing.is_loose or end.day):
        return pythons
    newest = (end.day or date.today()).year - 2012  # the one of the October before
    existing = [python for python in pythons if numbers(python)[1] <= newest] or pythons
    return sorted(existing, key=numbers, reverse=True)


def _guess_versions(listing: Listing, sources: Sources, python: str) -> Iterator[str]:
    """Each gets the release that was the newest when conda built it."""
    days, listing.unversioned = listing.unversioned, {}
    latest = max(filter(None, days.values()), default=None)

    def guess(name: str) -> Package:
        pin = look_up(sources, {name: ""}, python, days[name] or latest).get(name)
        return Package(version=pin.version) if pin else Package(version="", fixed="in no index")

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for name, package in zip(days, pool.map(guess, days), strict=True):
            listing.add(name, package)
    if days:
        yield (
            f"{listing.label} gives no version for {abridged(list(days), 4)}, so those are guessed "
            "from the day of their build. `pip list` shows them."
        )
