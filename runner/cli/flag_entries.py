"""Flags as the entries of a matrix, so that both are checked by the same rules."""

from collections.abc import Sequence
from pathlib import Path

from runner.stacks.matrix.entries import Entries
from runner.stacks.matrix.schema import MatrixFile, validate


def flag_of(key: object) -> str:
    return "--mount" if key == "mounts" else f"--{key}".replace("_", "-")


def from_flags(data: dict[str, object]) -> Entries:
    def where(place: Sequence[str | int]) -> str:
        return flag_of(place[2]) if len(place) > 2 else ""

    return Entries(validate(MatrixFile, data, where), Path.cwd(), where)
