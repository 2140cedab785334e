"""pixi's manifest and lock, for Linux."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml

from runner.model.errors import BadInput
from runner.model.text_files import read_text, shown
from runner.stacks.environments.files import MOST_MEGABYTES
from runner.stacks.project import conda_names, python_project
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.statements import CudaStatement, cuda_in

Table = dict[str, Any]
_PLATFORMS = ("linux-64", "linux", "unix")
_CONDA_FILE = re.compile(r"([\w.-]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)$")
_PIP_FILE = re.compile(r"/([\w.-]+?)-(\d[^-/]*?)(?:-[^/]*\.whl|\.tar\.gz|\.zip)(?:#.*)?$")


def manifest_in(path: Path) -> Table:
    """Empty for a pyproject.toml that is not pixi's."""
    document = python_project.read_toml(path)
    return document if path.name == "pixi.toml" else document.get("tool", {}).get("pixi", {})


def read_pixi(path: Path, requirements: ProjectRequirements) -> None:
    try:
        manifest = manifest_in(path)
        name, features = _environment(manifest)
        for table in _tables(manifest, features):
            _read_table(table, shown(path), requirements)
        if path.name == "pyproject.toml":
            python, origin = requirements.python, requirements.python_origin
            python_project.read(path, requirements)
            requirements.add(f"python{python or ''}", origin)
        if name != "default":
            requirements.choice.notes.append(f"Of pixi's environments, this takes `{name}`.")
        if (lock := path.with_name("pixi.lock")).is_file():
            _read_lock(lock, name, requirements)
    except (AttributeError, KeyError, TypeError, yaml.YAMLError, RecursionError):
        raise BadInput(f"{shown(path)} or its lock is not as pixi writes it. Correct it.") from None


def _environment(manifest: Table) -> tuple[str, list[str]]:
    """The default one, unless that lacks torch, or has it only for the CPU and another does not."""
    listed = {"default": [], **manifest.get("environments", {})}
    features = {n: e.get("features", []) if isinstance(e, dict) else e for n, e in listed.items()}

    def rank(name: str) -> tuple[bool, bool]:
        text = str(list(_tables(manifest, features[name], with_others=False)))
        return "torch" in text, not re.search(r"cpuonly|pytorch-cpu|/cpu|'cpu", text)

    best = max(features, key=rank)
    return best, features[best]


def _tables(manifest: Table, features: list[str], with_others: bool = True) -> Iterator[Table]:
    for own in (manifest, *(manifest.get("feature", {}).get(name, {}) for name in features)):
        for table in (own, *(own.get("target", {}).get(each, {}) for each in _PLATFORMS)):
            keys = ("dependencies", "pypi-dependencies", *["pypi-options"] * with_others)
            yield {key: table.get(key, {}) for key in keys}


def _read_table(table: Table, origin: str, requirements: ProjectRequirements) -> None:
    for name, value in table["dependencies"].items():
        version = value if isinstance(value, str) else value.get("version", "*")
        build = f" {value['build']}" if isinstance(value, dict) and "build" in value else ""
        conda_names.add(requirements, f"{name} {version}{build}", origin)
    for name, value in table["pypi-dependencies"].items():
        own = {"version": value} if isinstance(value, str) else value
        if "path" not in own:
            requirements.add(python_project.from_table(name, own), origin)
        if name == "torch" and (cuda := cuda_in(own.get("index", ""))):
            requirements.cudas.append(CudaStatement(cuda, origin, "index"))
    options = table["pypi-options"]
    for url in options.get("extra-index-urls", ()):
        requirements.add_index("extra_index_urls", url, origin)
    if "index-url" in options:
        requirements.add_index("index_url", options["index-url"], origin)


def _read_lock(path: Path, environment: str, requirements: ProjectRequirements) -> None:
    """Only its list of addresses is read. Each file's name has its version and its build."""
    head = read_text(path, MOST_MEGABYTES).partition("\npackages:")[0]
    environments = yaml.load(head, yaml.BaseLoader)["environments"]
    locked, origin = ProjectRequirements(), shown(path)
    for entry in environments.get(environment, {}).get("packages", {}).get("linux-64", ()):
        if found := _CONDA_FILE.search(entry.get("conda", "")):
            with suppress(BadInput):  # a library whose version pip could not read
                conda_names.add(locked, f"{found[1]}=={found[2]}={found[3]}", origin)
        elif found := _PIP_FILE.search(unquote(entry.get("pypi", ""))):
            locked.add(f"{found[1]}=={found[2]}", origin)
    if any(each.name == "torch" for each in locked.packages):
        requirements.cudas, requirements.has_condas_torch = locked.cudas, locked.has_condas_torch
        requirements.torches = []
    requirements.add(f"python{locked.python or ''}", origin)
    requirements.hold(locked.packages)
