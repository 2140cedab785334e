"""Finding the files that declare a project's stack, and reading each in its own format."""

import re
from collections.abc import Sequence
from pathlib import Path

from runner.model.errors import BadInput
from runner.model.text_files import read_text, shown
from runner.stacks.declared import pixi
from runner.stacks.declared.choice import choose
from runner.stacks.declared.dockerfiles import read_dockerfile
from runner.stacks.declared.locks import LOCKS, read_locked
from runner.stacks.environments.files import MOST_MEGABYTES
from runner.stacks.project import python_project, requirement_files
from runner.stacks.project.notebooks import read_notebook
from runner.stacks.project.packages import ProjectRequirements

_DOCKERFILES = ("Dockerfile", "docker/Dockerfile", ".devcontainer/Dockerfile")
_PYTHON_VERSION = ".python-version"
_HAS_TORCH = re.compile(r'(?m)^name = "torch"')


def files_in(project: Path) -> list[Path]:
    """The one that its packages come from is the first. The others may say more of its stack."""

    def existing(*names: str) -> list[Path]:
        return [project / name for name in names if (project / name).is_file()]

    usual = requirement_files.discover(project)
    locks = existing(*LOCKS)
    # A lock may be only of a project's tools, beside the real requirements.txt.
    full = [each for each in locks if _HAS_TORCH.search(read_text(each, MOST_MEGABYTES))]
    of_pixi = [each for each in existing("pixi.toml", "pyproject.toml") if _is_pixis(each)]
    if not usual or usual == [python_project.find(project)]:
        full = full or locks
    first = [*full[:1], *of_pixi[:1]] if full or existing("pixi.lock") else []
    first += [*usual, *of_pixi] if usual != existing("pyproject.toml") else [*of_pixi, *usual]
    others = existing("requirements.txt", *requirement_files.CONDA_FILES, "pyproject.toml")
    last = [*existing(*_DOCKERFILES)[:1], *existing(_PYTHON_VERSION, "setup.py")]
    found = list(dict.fromkeys([*first, *locks, *(others if first else ()), *last]))
    if found and found[0].name in LOCKS:  # which has read it already
        found = [each for each in found if each.name != "pyproject.toml"]
    return found


def _is_pixis(path: Path) -> bool:
    return path.name == "pixi.toml" or bool(re.search(r"(?m)^\[tool\.pixi", read_text(path)))


def read_project(
    files: Sequence[Path],
    project: Path | None,
    others: Sequence[Path] = (),
    cuda: str | None = None,
) -> ProjectRequirements:
    """`others` give no packages. `cuda` chooses among the builds that a project offers."""
    requirements, besides = ProjectRequirements(), []
    for path in files:
        _read(path, requirements, project)
    for path in others:
        try:
            _read(path, own := ProjectRequirements(), project)
            besides.append(own)
            requirements.choice.notes += own.choice.notes
        except BadInput as error:
            requirements.choice.notes.append(f"{shown(path)} was not compared. {error}")
    choose(requirements, besides, cuda)
    return requirements


def _read(path: Path, requirements: ProjectRequirements, project: Path | None) -> None:
    if path.suffix == ".lock" or re.fullmatch(r"pylock.*\.toml", path.name):
        if path.name == "pixi.lock":
            pixi.read_pixi(next(filter(_is_pixis, path.parent.glob("p*.toml")), path), requirements)
        elif re.search(r"(?m)^\[\[packages?\]\]", read_text(path, MOST_MEGABYTES)):
            read_locked(path, requirements)
        else:  # such as Rye's requirements.lock
            requirement_files.read_into(path, requirements, project)
    elif path.suffix == ".toml" and _is_pixis(path):
        pixi.read_pixi(path, requirements)
    elif "dockerfile" in path.name.lower():
        read_dockerfile(path, requirements)
    elif path.suffix == ".ipynb":
        read_notebook(path, requirements)
    elif path.name == _PYTHON_VERSION:
        _read_python_version(path, requirements)
    else:
        requirement_files.read_into(path, requirements, project)


def _read_python_version(path: Path, requirements: ProjectRequirements) -> None:
    """It may also hold the name of one of pyenv's environments."""
    if found := re.search(r"(?m)^\s*(?:c?python[-@]?)?(3\.\d+)(?![\da-z])", read_text(path)):
        requirements.add(f"python=={found[1]}.*", shown(path))
