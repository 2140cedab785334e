"""Looking up releases one by one, whatever they depend on."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date

from runner.model.versions import with_last_patch
from runner.stacks.indexes import uv
from runner.stacks.indexes.sources import Sources


def check_index(sources: Sources, python: str) -> None:
    """Raises soon if there is no network, ahead of work that would take long to find that out."""
    python, patience = with_last_patch(python), {"UV_HTTP_RETRIES": "1"}
    with suppress(uv.Unsatisfiable):
        uv.resolve(sources, ["pip"], "--no-deps", python=python, variables=patience)


def look_up(
    sources: Sources,
    wanted: Mapping[str, str],
    python: str,
    day: date | None = None,
    most_missing: float = float("inf"),
    *,
    only_wheels: bool = False,
) -> dict[str, uv.Pin]:
    """For each name, the newest release on that day that fits its specifier and that Python.

    A name that has none is left out. With more of those than `most_missing`, all are.
    """
    left, python = dict(wanted), with_last_patch(python)
    options = [uv.LINUX, "--no-deps", *([uv.not_after(day)] if day else [])]
    options += ["--only-binary=:all:"] * only_wheels
    while left and len(wanted) - len(left) <= most_missing:
        try:
            lines = [name + specifier for name, specifier in left.items()]
            return {pin.name: pin for pin in uv.resolve(sources, lines, *options, python=python)}
        except uv.Unsatisfiable as error:
            asked = re.findall(r"you require ([a-z0-9-]+)|`([a-z0-9-]+)[=`]", str(error))
            if not (name := next((n for pair in asked for n in pair if n in left), None)):
                raise
            del left[name]
    return {}
