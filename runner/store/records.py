"""The records of shared images, one file each under images/."""

import json
from pathlib import Path

from pydantic import ValidationError

from runner.model.errors import BadInput
from runner.model.files import check_replaceable, write_atomically
from runner.model.known_good import RECORD_VERSION, KnownGood
from runner.model.lock import one_package_a_line
from runner.model.text_files import read_text, shown
from runner.store.parsing import parse_stored

RECORDS_FOLDER = "images"


def parse_record(text: str, where: str) -> KnownGood:
    try:
        document = json.loads(text)
        if document["version"] > RECORD_VERSION:
            raise BadInput(f"{where} was written by a newer cudamatrix. Upgrade to read it.")
        return parse_stored(KnownGood, text)
    except (ValueError, ValidationError, KeyError, TypeError, RecursionError) as error:
        raise BadInput(f"{where} is damaged, or is no record of an image. Get it again.") from error


def read_record(path: Path) -> KnownGood:
    return parse_record(read_text(path), shown(path))


def record_paths(project: Path) -> list[Path]:
    """The folder may hold the user's own images and their annotations too."""
    return sorted((project / RECORDS_FOLDER).glob("*-" + "[0-9a-f]" * 8 + ".json"))


def path_of(record: KnownGood, project: Path) -> Path:
    return project / RECORDS_FOLDER / f"{record.name}.json"


def check_place(record: KnownGood, path: Path) -> None:
    """Only an earlier record of the same image may be there."""
    check_replaceable(path, lambda: read_record(path).content == record.content, "Move it away.")


def write_record(record: KnownGood, path: Path) -> None:
    check_place(record, path)
    write_atomically(path, one_package_a_line(record.document(), depth=5))
