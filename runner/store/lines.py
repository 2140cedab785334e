"""Results as JSON Lines, which is how they travel: from a Slurm job, or from a colleague."""

import json
import os
from collections.abc import Iterator
from typing import IO, NamedTuple

from runner.model.errors import BadInput
from runner.model.stored import StoredResult, TestedStack
from runner.model.trial import TrialResult
from runner.store.parsing import parse_stored

LINES_VERSION = 2
SUFFIX = ".jsonl"
BEGUN, FINISHED = ".begun", ".finished"
"""Beside a job's lines: the state of its run at those two times."""
_FORMAT = "cudamatrix-results"
_LONGEST_LINE = 64 << 20

Stored = TrialResult | TestedStack | StoredResult
_KEYS: dict[type[Stored], str] = {
    TrialResult: "trial",
    TestedStack: "stack",
    StoredResult: "answer",
}


class Row(NamedTuple):
    record: Stored
    text: str
    """Its JSON as it was stored, with any fields that a later version has added."""


class LineWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._write(json.dumps({"format": _FORMAT, "version": LINES_VERSION}))

    def add(self, record: Stored) -> None:
        self.add_row(Row(record, record.model_dump_json()))

    def add_row(self, row: Row) -> None:
        self._write(f'{{"{_KEYS[type(row.record)]}": {row.text}}}')

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def _write(self, line: str) -> None:
        self._file.write(line.encode() + b"\n")
        self._file.flush()


def read_lines(file: IO[bytes], *, is_growing: bool = False) -> Iterator[Stored]:
    return (row.record for row in read_rows(file, is_growing=is_growing))


def read_rows(file: IO[bytes], *, is_growing: bool = False) -> Iterator[Row]:
    """From where the file stands. One that is growing is left at the start of its half line."""
    while line := file.readline(_LONGEST_LINE):
        start = file.tell() - len(line)
        if is_growing and not line.endswith(b"\n"):
            file.seek(start)
            return
        if not start:
            _check_header(line, file.name)
        elif line.strip():
            try:
                rows = _rows_of(line)
            except (ValueError, RecursionError):
                what = "is damaged" if line.endswith(b"\n") else "was cut short"
                raise BadInput(f"{file.name} {what} at byte {start}. Get a new copy.") from None
            yield from rows


def _rows_of(line: bytes) -> list[Row]:
    """No row for a kind of record that a later version has added."""
    found = json.loads(line)
    if not isinstance(found, dict):
        raise ValueError("not an object")
    texts = {kind: compact(found[key]) for kind, key in _KEYS.items() if found.get(key) is not None}
    return [Row(parse_stored(kind, text), text) for kind, text in texts.items()]


def compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def version_in(header: bytes) -> int | None:
    """None unless it is the first line of such a file."""
    try:
        found = json.loads(header)
        return int(found["version"]) if found["format"] == _FORMAT else None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None


def _check_header(line: bytes, name: str) -> None:
    if (version := version_in(line)) is None:
        raise BadInput(f"{name} holds no results. `report --output NAME{SUFFIX}` writes them.")
    if version > LINES_VERSION:
        raise BadInput(f"{name} was written by a newer cudamatrix. Upgrade to read it.")
