"""A project with the lock of uv, Poetry or PDM, or with a pylock.toml."""

from collections import Counter
from pathlib import Path

from runner.model.text_files import shown
from runner.stacks.environments.files import read_listing
from runner.stacks.environments.listing import Entry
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
    counts = Counter(entry.name for entry in listing.entries)
    for entry in (each for each in listing.entries if not each.package.fixed):
        version, marker = entry.package.version, entry.marker or None
        if entry.name == "torch":
            cuda = cuda_in(version) or cuda_in(entry.package.link or "")
            build = CudaStatement(cuda, origin, "build") if cuda else None
            own = TorchStatement(origin, f"=={version.partition('+')[0]}", build, marker)
            requirements.locked_torches.append(own)
        elif counts[entry.name] == 1 or marker:  # else two extras each have their own
            has_marker = counts[entry.name] > 1 or not manifest
            locked.add(_line(entry, has_marker), origin)
    if not requirements.python:
        requirements.add(f"python{listing.python_hint or ''}", origin)
    requirements.sources.logins += listing.sources.logins
    if manifest:
        requirements.hold(locked.packages)
    else:
        requirements.packages += locked.packages


def _line(entry: Entry, has_marker: bool) -> str:
    package = entry.package
    text = f"{entry.name} @ {package.link}" if package.link else f"{entry.name}=={package.version}"
    return f"{text} ; {entry.marker}" if entry.marker and has_marker else text
