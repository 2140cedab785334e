"""A project with the lock of uv, Poetry or PDM, or with a pylock.toml."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.model.text_files import shown
from runner.stacks.declared.choice import PYTHONS
from runner.stacks.environments.files import read_listing
from runner.stacks.environments.listing import Entry, applies
from runner.stacks.project import python_project
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.requirement_files import read_into
from runner.stacks.project.statements import CudaStatement, TorchStatement, cuda_in

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")


def read_locked(path: Path, requirements: ProjectRequirements) -> None:
    """Its pyproject.toml says which packages are wanted, and the lock gives their versions."""
    listing, origin, locked = read_listing(path), shown(path), ProjectRequirements()
    manifest = python_project.find(path.parent)
    if manifest:
        read_into(manifest, requirements, path.parent, with_dev=True)
    by_name = defaultdict(list)
    for entry in (each for each in listing.entries if not each.package.fixed):
        by_name[entry.name].append(entry)
    requirements.locked_torches += [_torch(each, origin) for each in by_name.pop("torch", ())]
    for entries in by_name.values():
        # One that only an extra needs is held too, which does no harm where it is not installed.
        first, *others = entries
        is_of_an_extra = "extra" in (first.marker or "") and not (others or first.package.link)
        for line in [_line(first)] if is_of_an_extra and manifest else _by_python(entries):
            locked.add(line, origin)
    if not requirements.python:
        requirements.add(f"python{listing.python_hint or ''}", origin)
    requirements.sources.logins += listing.sources.logins
    if manifest:
        requirements.hold(locked.packages)
    else:
        requirements.packages += locked.packages


def _torch(entry: Entry, origin: str) -> TorchStatement:
    release, cuda = entry.package.version.partition("+")[0], cuda_in(_line(entry))
    build = CudaStatement(cuda, origin, "build") if cuda else None
    return TorchStatement(origin, f"=={release}", build, entry.marker)


def _line(entry: Entry) -> str:
    package = entry.package
    return f"{entry.name} @ {package.link}" if package.link else f"{entry.name}=={package.version}"


def _by_python(entries: Sequence[Entry]) -> Iterator[str]:
    """A lock's own markers can fill pages. Where two extras each have a release, none is held."""
    fitting = {p: [each for each in entries if applies(each.marker, p)] for p in PYTHONS}
    for entry in entries:
        if own := [python for python in PYTHONS if fitting[python] == [entry]]:
            marker = f" ; python_version >= '{own[0]}' and python_version <= '{own[-1]}'"
            yield _line(entry) + marker * (len(own) < len(PYTHONS))
