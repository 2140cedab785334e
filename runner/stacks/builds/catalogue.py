"""The builds that exist, kept as data. scripts/refresh_catalogue.py brings it up to date."""

import csv
import io
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from packaging.version import Version

from runner.model.stack import Build, Framework, StackRequest
from runner.model.versions import numbers

BUILDS_FILE = Path(__file__).parent / "data" / "builds.csv"
CUDNN_FILE = Path(__file__).parent / "data" / "cudnn.csv"
_LIST_COLUMNS = ("pythons", "sass", "ptx")


@cache
def builds() -> tuple[Build, ...]:
    with BUILDS_FILE.open(newline="", encoding="utf-8") as file:
        return tuple(_from_row(row) for row in csv.DictReader(file))


@cache
def cudnn_releases(package: str) -> tuple[str, ...]:
    """The versions of one of NVIDIA's cuDNN wheels, oldest first."""
    with CUDNN_FILE.open(newline="", encoding="utf-8") as file:
        rows = {row["package"]: row["versions"] for row in csv.DictReader(file)}
    return tuple(rows.get(package, "").split())


def framework_of(package: str) -> Framework | None:
    """The framework that a package of this normalised name is, if it is one."""
    if package == "torch":
        return "torch"
    return "mxnet" if re.fullmatch(r"mxnet(-cu.*|-mkl)?", package) else None


def wheels_like(build: Build) -> list[Build]:
    """Of the same package and release, with any CUDA."""
    return [b for b in builds() if (b.package, b.version) == (build.package, build.version)]


def in_order(found: Iterable[Build]) -> list[Build]:
    return sorted(
        found,
        key=lambda b: (b.framework, Version(b.version), numbers(b.cuda or ""), b.source, b.package),
    )


def to_csv(found: Iterable[Build]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(Build.model_fields), lineterminator="\n")
    writer.writeheader()
    for build in in_order(found):
        row = build.model_dump(mode="json", exclude_defaults=True)
        writer.writerow({k: " ".join(v) if k in _LIST_COLUMNS else v for k, v in row.items()})
    return text.getvalue()


def _from_row(row: dict[str, str]) -> Build:
    return Build.model_validate(
        {
            key: value.split() if key in _LIST_COLUMNS else value
            for key, value in row.items()
            if value
        }
    )


def family_of(request: StackRequest) -> list[Build]:
    """The builds of its framework: conda-forge's if it asks for those, else the wheels."""
    on_conda = request.source == "conda-forge"
    return [
        build
        for build in builds()
        if build.framework == request.framework and (build.source == "conda-forge") == on_conda
    ]
