"""Installing the two ends of a comparison, as exactly as their files allow."""

from collections.abc import Sequence

from runner.building.packages import NotInstallable
from runner.investigations.environments.result import Comparison
from runner.model.environment import Environment, Package
from runner.model.events import Event
from runner.model.units import abridged, count
from runner.model.versions import numbers
from runner.stacks.environments.ends import End, settle
from runner.stacks.environments.listing import Listing
from runner.stacks.environments.pins import required_by
from runner.stacks.environments.resolving import fresh_install

_TOOLS = ("setuptools", "wheel")


def note(result: Comparison, text: str) -> None:
    result.notes.append(text)
    result.judge.emit(Event("notice", text))


def install_ends(result: Comparison, ends: Sequence[End]) -> None:
    """Sets the result's two environments."""
    bases, gpu = result.judge.bases, result.run.gpu
    held = [bases.add(end.stack) for end in ends if end.stack]
    for text in settle(ends, bases.sources, held[0].python if held else None):
        note(result, text)
    listings = [end.listing for end in ends if end.listing]
    saved = next((each.variables for each in listings if each.variables is not None), None)
    found = []
    for end in ends:
        if end.stack:
            own = bases.add(end.stack)
            card = {"gpu": gpu.name, "driver": gpu.driver} if gpu else {}
            update: dict[str, object] = {"machine": own.machine | card}
            if end.listing and end.listing.variables is not None:
                update = {"machine": end.listing.machine, "variables": end.listing.variables}
            found.append(own.model_copy(update=update))
        else:
            assert end.listed
            if end.listed.variables is None:
                end.listed = end.listed.model_copy(update={"variables": saved})
            found.append(_installed(end, listings, result))
    good, bad = found
    result.good, result.bad = good, bad
    bases.compared = {*good.packages, *bad.packages}
    for label, own in zip(result.labels, found, strict=True):
        base = bases.contents[str(own.stack)].packages
        lacking = [f"{n} ({p.fixed})" for n, p in own.packages.items() if p.fixed and n not in base]
        stand_ins = [
            f"{n} {base[n]}"
            for n, p in own.packages.items()
            if p.fixed and n in base and not base[n].fixed
        ]
        if stand_ins:
            note(result, f"{label} runs with {abridged(stand_ins)}, since its own cannot be had.")
        if lacking:
            note(result, f"{label} runs without {abridged(lacking)}. --project adds your own code.")


def _installed(end: End, listings: Sequence[Listing], result: Comparison) -> Environment:
    listing, listed = end.listing, end.listed
    assert listing
    assert listed
    environment = _fetched(listed, end, listings, result)
    is_open = not (listing.is_complete or listing.is_loose or end.day)
    other = next((each for each in listings if each is not listing), None)
    if is_open and (missing := _missing_unless_frozen(environment, listed, other)):
        note(
            result,
            f"{end.label} leaves out {count(len(missing), 'package')} that its own require, such "
            f"as {missing[0]}. So it is installed as a file of requirements would be today.",
        )
        fresh = fresh_install(result.judge.bases.sources, listing, str(listed.python))
        fresh = fresh.model_copy(update={"variables": listed.variables})
        environment = _fetched(fresh, end, listings, result)
    return environment


def _fetched(
    listed: Environment, end: End, listings: Sequence[Listing], result: Comparison
) -> Environment:
    """On its stack. A package that cannot be had is marked, and left out."""
    bases, listing = result.judge.bases, end.listing
    assert listing
    environment = bases.placed(listed, listing.cuda)
    base = bases.contents[str(environment.stack)].packages
    unlisted = ["pip", *(_TOOLS if _hides_tools(listing, listings, environment) else ())]
    environment = environment.with_packages(
        {name: base.get(name) for name in unlisted if name not in environment.packages}
    )
    wanted = {name: each for name, each in bases.swapped(environment).items() if each}
    found: dict[str, Package | None] = {}
    for name, each in bases.packages.fetch_all(wanted, str(environment.python), end.label).items():
        if isinstance(each, NotInstallable):
            result.judge.emit(Event("warning", f"{name} {wanted[name]}: {each}"[:400], end.label))
            each = wanted[name].model_copy(update={"fixed": "not installable here"})
        found[name] = each
    return environment.with_packages(found)


def _hides_tools(listing: Listing, listings: Sequence[Listing], own: Environment) -> bool:
    """`pip freeze` did until Python 3.12, unless the other file shows them without --all."""
    shows_them = any(
        entry.name == "setuptools" and not (each.lists_pip or each.is_complete or each.is_loose)
        for each in listings
        for entry in each.entries
    )
    return not (listing.is_complete or shows_them) and numbers(own.python or "") < (3, 12)


def _missing_unless_frozen(
    own: Environment, listed: Environment, other: Listing | None
) -> list[str]:
    """A freeze has nearly all that its packages require, and one that has gone stays gone."""
    packages = [own.packages[name] for name in listed.packages]
    needed = {name for each in packages for name in required_by(each, own.python)}
    needed -= {"pip", *_TOOLS}
    missing = sorted(needed - own.packages.keys())
    only_others = {entry.name for entry in other.entries} - own.packages.keys() if other else set()
    has_lost_one = len(missing) == 1 and only_others == {*missing}
    return missing if len(needed) <= 3 * len(missing) and not has_lost_one else []
