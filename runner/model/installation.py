"""What can be wrong with an installed environment, and would be right in a clean rebuild of it."""

from typing import Literal

from runner.model.base import Record


class ShadowedLibrary(Record):
    """A wheel's CUDA library, and the file of that name which a variable puts ahead of it."""

    name: str
    package: str
    own: str
    other: str
    variable: Literal["LD_LIBRARY_PATH", "LD_PRELOAD"]
    entry: str
    """The part of the variable that leads to the other file."""
    was_loaded: bool


class ChangedFiles(Record):
    """A package whose files are not those that it installed."""

    package: str
    file: str
    files: int
    overwritten_by: str | None


class BrokenExtension(Record):
    package: str
    file: str
    error: str


class Installation(Record):
    """What the probe saw inside one stack."""

    python: str
    has_cuda: bool | None = None
    """Whether its torch was built with CUDA. None if it has none that can be imported."""
    torch_file: str | None = None
    shadowed: tuple[ShadowedLibrary, ...] = ()
    changed: tuple[ChangedFiles, ...] = ()
    extensions: tuple[BrokenExtension, ...] = ()
