"""Writing a recipe's folder, in which only what cudamatrix wrote is ever replaced or removed."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from runner.model.errors import StackUnavailable
from runner.model.files import keep_out_of_git, write_atomically
from runner.recipes.recipe import LOCK_FILE, Recipe, has_own_checksum, read_lock, refuse_link

# The first release wrote no checksums. It had this installer, and another remark in Dockerfiles.
_FIRST_INSTALLER = "80ddeecd3503b147d5ef58b68e4f0311a135c922c6e735725050669c933077bd"
_FIRST_REMARK = ("To change it, edit a copy.", "Edits here are overwritten.")


def refuse_links(project: Path, folder: Path) -> None:
    """At `folder`, or anywhere between it and `project`."""
    for place in (folder, *folder.parents):
        if place != project and place.is_relative_to(project):
            refuse_link(place)


def write_recipe(recipe: Recipe, folder: Path) -> None:
    refuse_link(folder)
    for name in recipe.files:
        refuse_link(folder / name)
    if foreign := _foreign_files(recipe, folder):
        raise StackUnavailable(
            f"{foreign[0]} was edited, or is not cudamatrix's, and is left as it is. Move it "
            "away, and cudamatrix writes its own. To test an edited Dockerfile, build it and "
            "give that image with --image."
        )
    if recipe.stack.is_control and not folder.exists():
        keep_out_of_git(folder)  # it differs from host to host
    elif not recipe.stack.is_control:
        _remove_own_gitignore(folder)
    for name, content in recipe.files.items():
        write_atomically(folder / name, content)


def remove_recipe(recipe: Recipe, folder: Path) -> None:
    """A folder with an edited file stays whole."""
    if _foreign_files(recipe, folder):
        return
    _remove_own_gitignore(folder)
    for name in recipe.files:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def is_of_first_release(folder: Path) -> bool:
    return not has_own_checksum(_text_of(folder / "Dockerfile"))


def _remove_own_gitignore(folder: Path) -> None:
    path = folder / ".gitignore"
    if not path.is_symlink() and (folder / LOCK_FILE).exists() and _text_of(path) == "*\n":
        path.unlink(missing_ok=True)


def _foreign_files(recipe: Recipe, folder: Path) -> list[Path]:
    paths = (folder / name for name in recipe.files if name != LOCK_FILE)
    return [path for path in paths if os.path.lexists(path) and not _is_ours(path, recipe)]


def _is_ours(path: Path, recipe: Recipe) -> bool:
    text = _text_of(path)
    if has_own_checksum(text) or hashlib.sha256(text.encode()).hexdigest() == _FIRST_INSTALLER:
        return True
    locks = [recipe.lock]
    with suppress(StackUnavailable):
        locks += filter(None, [read_lock(path.parent)])
    as_first_written = (Recipe(recipe.stack, lock).dockerfile() for lock in locks)
    return any(text == each.replace(*_FIRST_REMARK) for each in as_first_written)


def _text_of(path: Path) -> str:
    """With plain line ends, since git may have changed them. Empty if it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            return path.read_text(encoding="utf-8", errors="replace")
    return ""
