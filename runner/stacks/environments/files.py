"""Reading a file that lists an environment. Its content tells its format, whatever its name."""

import json
import re
from pathlib import Path
from typing import Any

import tomli

from runner.model.environment import Package
from runner.model.errors import BadInput
from runner.model.lock import Lock
from runner.model.text_files import read_text, shown
from runner.stacks.environments import freezes, locks, snapshots
from runner.stacks.environments.installed import EDITABLE
from runner.stacks.environments.listing import Listing
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.requirement_files import read_conda_environment, read_requirements
from runner.stacks.yaml_files.document import read_document

MOST_MEGABYTES = 20  # a lock lists every wheel of every platform
_TOML_LOCK = re.compile(r"(?m)^\[\[packages?\]\]")
_JSON = re.compile(r"\s*(\{|\[\s*[{\]])")


def read_listing(path: Path) -> Listing:
    text, listing = read_text(path, MOST_MEGABYTES), Listing(shown(path))
    try:
        if _JSON.match(text):
            _read_json(json.loads(text), listing)
        elif _TOML_LOCK.search(text):
            locks.read_lock(tomli.loads(text), listing)
        elif re.search(r"(?m)^dependencies:", text):
            _read_conda_file(path, listing)
        elif path.suffix.lower() in (".toml", ".py"):
            freezes.add_requirements(read_requirements([path]), listing)
        else:
            freezes.read_list(text, path, listing)
    except (json.JSONDecodeError, tomli.TOMLDecodeError) as error:
        raise BadInput(f"{listing.label} is damaged: {error}. Write it anew.") from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise BadInput(
            f"{listing.label} is no freeze, lock or snapshot that cudamatrix knows. "
            "Run `pip freeze --all` or `cudamatrix snapshot` in that environment."
        ) from None
    if not (listing.entries or listing.requirements or listing.unversioned):
        raise BadInput(f"{listing.label} lists no package. Write it with `pip freeze --all`.")
    return listing


def _read_json(document: Any, listing: Listing) -> None:
    listing.is_complete = True
    if isinstance(document, list):
        for each in document:
            if "build_string" in each:
                name, build = each["name"], each["build_string"]
                freezes.add_conda_package(name, each["version"], build, listing)
            else:
                fixed = EDITABLE if "editable_project_location" in each else None
                listing.add(each["name"], Package(version=each["version"], fixed=fixed))
    elif snapshots.KEY in document:
        snapshots.read_snapshot(document, listing)
    else:
        _read_own_lock(Lock.model_validate(document), listing)


def _read_own_lock(lock: Lock, listing: Listing) -> None:
    listing.python, listing.cuda = lock.version_of("python"), str(lock.inputs.get("cuda") or "")
    for each in (package for layer in lock.layers for package in layer.pip):
        listing.add(each.name, Package(version=each.version, link=each.url))


def _read_conda_file(path: Path, listing: Listing) -> None:
    """`conda env export` names each package's build, and a file written by hand does not."""
    read_conda_environment(path, requirements := ProjectRequirements())
    document: Any = read_document(path).data
    exact = [entry.split("=") for entry in document["dependencies"] if isinstance(entry, str)]
    if exact and all(len(parts) == 3 and all(parts) for parts in exact):
        listing.is_complete = True
        requirements.packages = [line for line in requirements.packages if ".*" not in line.text]
        freezes.add_requirements(requirements, listing)
        for name, version, build in exact:
            freezes.add_conda_package(name.rpartition("::")[2], version, build, listing)
    else:
        freezes.add_requirements(requirements, listing)
