"""Reading a small text file, however an editor or a shell saved it."""

import io
import json
import os
from pathlib import Path

from runner.model.errors import BadInput

MAX_BYTES = 1_000_000


def shown(path: Path) -> str:
    """From the current folder, if it lies there."""
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)


def read_text(path: Path, megabytes: int = 1) -> str:
    """Of a file in a Windows code page, the ASCII is kept, and each other letter becomes U+FFFD."""
    try:
        with path.open("rb") as file:
            data = file.read(megabytes * MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > megabytes * MAX_BYTES:
        raise BadInput(
            f"{path} is over {megabytes} MB, which is too large. Shorten it, or check its name."
        )
    encoding = json.detect_encoding(data)  # YAML has JSON's rule
    return io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read()
