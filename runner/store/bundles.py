"""A file of shared images: what `docker save` writes, and after its end the records and a hash.

So `docker load` reads it too, and any change to it shows before anything is loaded.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.model.errors import BadInput, HostProblem
from runner.model.files import replacing
from runner.model.known_good import KnownGood
from runner.store.records import parse_record

_VERSION = 1
_FOOTER = re.compile(rb"\ncudamatrix-images (\d{4}) (\d{16}) ([0-9a-f]{64})\n")
_FOOTER_BYTES = 106
_END_OF_TAR = bytes(1024)
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Bundle:
    path: Path
    records: list[KnownGood]
    sha256: str
    """Of the whole file."""
    tar_bytes: int

    def tar(self) -> Iterator[bytes]:
        return _chunks(self.path, self.tar_bytes)


def write_bundle(path: Path, tar: Iterable[bytes], records: Sequence[KnownGood]) -> str:
    """Returns the file's SHA-256."""
    sha256, tail = hashlib.sha256(), b""
    with replacing(path) as file:

        def write(data: bytes) -> None:
            file.write(data)
            sha256.update(data)

        for chunk in tar:
            write(chunk)
            tail = (tail + chunk[-len(_END_OF_TAR) :])[-len(_END_OF_TAR) :]
        if tail != _END_OF_TAR:
            raise HostProblem("Docker ended the images half-way. Check its disk, and save again.")
        tar_bytes = file.tell()
        write("".join(json.dumps(record.document()) + "\n" for record in records).encode())
        write(f"\ncudamatrix-images {_VERSION:04} {tar_bytes:016} {sha256.hexdigest()}\n".encode())
    return sha256.hexdigest()


def is_bundle(path: Path) -> bool:
    return _footer(path) is not None


def read_bundle(path: Path) -> Bundle:
    changed = BadInput(
        f"{path} has changed since `share save` wrote it, is cut short, or is another kind of "
        "file. Nothing was loaded. Copy it again."
    )
    if not (footer := _footer(path)):
        raise changed
    if int(footer[1]) > _VERSION:
        raise BadInput(f"{path} was written by a newer cudamatrix. Upgrade to read it.")
    sha256, end = hashlib.sha256(), path.stat().st_size - _FOOTER_BYTES
    for chunk in _chunks(path, end):
        sha256.update(chunk)
    tar_bytes = int(footer[2])
    if sha256.hexdigest() != footer[3].decode() or not 0 < end - tar_bytes < 1 << 28:
        raise changed
    with path.open("rb") as file:
        file.seek(tar_bytes)
        lines = file.read(end - tar_bytes).decode(errors="replace").splitlines()
    sha256.update(footer[0])
    records = [parse_record(line, str(path)) for line in lines]
    return Bundle(path, records, sha256.hexdigest(), tar_bytes)


def _footer(path: Path) -> re.Match[bytes] | None:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _FOOTER_BYTES))
            return _FOOTER.fullmatch(file.read())
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error


def _chunks(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK, size - file.tell())):
            yield chunk
