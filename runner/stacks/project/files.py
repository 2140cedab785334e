"""Which of a project's files go into its copy."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from runner.model.text_files import read_text

IGNORE_FILE = ".cudamatrixignore"
_NEVER = {".hg", ".svn", ".cudamatrix", "__pycache__", ".ipynb_checkpoints"}
_RECORD = re.compile(r"(torch|mxnet|image-).*-[0-9a-f]{8}\.json")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "bin/activate_this.py")

Rules = tuple[tuple[Path, GitIgnoreSpec], ...]
"""Each with the folder that it speaks from. The last to speak of a file decides."""


def project_files(project: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """Folders, files and links, in a fixed order."""
    own, tracked = _rules(project, IGNORE_FILE), _tracked(project)
    for_docker = _rules(project, ".dockerignore", is_anchored=True)

    def is_ignored(path: Path, for_git: Rules) -> bool:
        if (said := _verdict(path, own)) is not None:
            return said
        if ".git" in path.relative_to(project).parts:
            return path.name == ".git"  # or it has been let in
        return bool(_verdict(path, for_docker) or (_verdict(path, for_git) and path not in tracked))

    def walk(folder: Path, for_git: Rules) -> Iterator[Path]:
        for_git += _rules(folder, ".gitignore")
        for path in sorted(folder.iterdir()):
            if path in left_out or _is_no_part(path) or is_ignored(path, for_git):
                continue
            if path.is_symlink() or not path.is_dir():
                yield path
            elif (inner := list(walk(path, for_git))) or path.name not in ("dockerfiles", "images"):
                yield from (path, *inner)

    return walk(project, _rules(project, ".git/info/exclude"))


def _is_no_part(path: Path) -> bool:
    """Tools' own folders, and the recipes and records that cudamatrix writes."""
    is_recipe = path.parent.name == "dockerfiles" and os.path.exists(path / "lock.json")
    is_environment = any(os.path.exists(path / mark) for mark in _ENVIRONMENT_MARKS)
    is_record = path.parent.name == "images" and _RECORD.fullmatch(path.name)
    return bool(path.name in _NEVER or is_recipe or is_record or is_environment)


def _rules(folder: Path, name: str, *, is_anchored: bool = False) -> Rules:
    if not os.path.isfile(folder / name):
        return ()
    lines = []
    for line in read_text(folder / name).splitlines():
        if is_anchored and line.strip() and not line.startswith("#"):
            mark, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
            line = f"{mark}/{os.path.normpath(pattern.strip()).lstrip('/')}"
        with suppress(ValueError):  # git passes over a malformed line too
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return ((folder, GitIgnoreSpec.from_lines(lines)),)


def _verdict(path: Path, rules: Rules) -> bool | None:
    ending = "/" if path.is_dir() and not path.is_symlink() else ""
    said = (spec.check_file(f"{path.relative_to(at)}{ending}").include for at, spec in rules[::-1])
    return next((verdict for verdict in said if verdict is not None), None)


def _tracked(project: Path) -> set[Path]:
    """With their folders. What is committed counts, whatever .gitignore says."""
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(project), "ls-files", "-z"]
    try:
        listing = subprocess.run(command, capture_output=True).stdout
    except OSError:
        return set()
    files = [project / os.fsdecode(name) for name in listing.split(b"\0") if name]
    return {*files, *(folder for file in files for folder in file.parents)}
