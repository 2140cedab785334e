"""Choosing the versions of pip packages as they were in a framework's own time."""

import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runner.stacks.indexes import uv
from runner.stacks.indexes.sources import Sources

_LATER_BY_YEARS = (0, 1, 2, 4)
_FAR_FUTURE = date(9999, 1, 1)
_ONLY_WHEELS = ("--only-binary=:all:",)
# Where one of these has no wheel of the time, a later wheel is likelier to work than a build.
_HARD_TO_BUILD = """
    grpcio h5py llvmlite lxml matplotlib numba numpy opencv-contrib-python opencv-python pandas
    opencv-python-headless pillow pyarrow scikit-image scikit-learn scipy sentencepiece spacy
    tokenizers torch torchaudio torchvision triton
"""
NEVER_BUILT = tuple(f"--only-binary={name}" for name in _HARD_TO_BUILD.split())


@dataclass(frozen=True)
class GivenPackage:
    """A package that comes from elsewhere. Others must fit it, and never replace it."""

    version: str
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class PipProblem:
    python: str
    requirements: Sequence[str]
    as_of: date | None
    given: Mapping[str, GivenPackage] = field(default_factory=dict)
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    links: Sequence[str] = ()
    interpreter: str = sys.executable
    """Runs the setup.py of a source package."""
    may_build: bool = False
    """Whether a source archive of the time comes before a later wheel."""


def solve(sources: Sources, problem: PipProblem) -> list[uv.Pin]:
    """The packages to install besides the given ones."""
    with _resolver(sources, problem) as resolve:
        options, pins = _first_that_fits(resolve, problem)
        if not problem.as_of or not any(pin.uploaded for pin in pins):  # a mirror without dates
            return pins

        # Hold back each package that is younger than `as_of`, and can be held back.
        asked_for = [canonicalize_name(Requirement(text).name) for text in problem.requirements]
        settled = _pinned(problem) | {pin.name for pin in pins if pin.link}
        while late := [p for p in pins if p.name not in settled and _is_after(p, problem.as_of)]:
            pin = min(late, key=lambda pin: pin.name not in asked_for)
            settled.add(pin.name)
            for cutoff in _cutoffs(problem):
                if _is_after(pin, cutoff):
                    held = [*options, _cutoff_for(pin.name, cutoff)]
                    with suppress(uv.Unsatisfiable):
                        options, pins = held, resolve(*held)
                        break
        return pins


def is_solvable(sources: Sources, problem: PipProblem) -> bool:
    with suppress(uv.Unsatisfiable), _resolver(sources, problem) as resolve:
        resolve()
        return True
    return False


@contextmanager
def _resolver(sources: Sources, problem: PipProblem) -> Iterator[Callable[..., list[uv.Pin]]]:
    with _stand_ins(problem.given) as stand_ins:

        def resolve(*options: str) -> list[uv.Pin]:
            pins = uv.resolve(
                sources,
                [*problem.requirements, *problem.links],
                uv.LINUX,
                *options,
                python=problem.python,
                constraints=[*problem.constraints, *stand_ins],
                overrides=problem.overrides,
                interpreter=problem.interpreter,
            )
            return [pin for pin in pins if pin.name not in problem.given]

        yield resolve


def _first_that_fits(
    resolve: Callable[..., list[uv.Pin]], problem: PipProblem
) -> tuple[list[str], list[uv.Pin]]:
    """As early as can be, and with as little to build. A pinned version is taken from any time."""
    usual = NEVER_BUILT if problem.may_build else _ONLY_WHEELS
    pinned = [_cutoff_for(name, _FAR_FUTURE) for name in sorted(_pinned(problem))]
    dated = ([*usual, *pinned, uv.not_after(day)] for day in _cutoffs(problem))
    for options in (*dated, *map(list, dict.fromkeys([usual, _ONLY_WHEELS]))):
        with suppress(uv.Unsatisfiable):
            return options, resolve(*options)
    return [], resolve()


def _pinned(problem: PipProblem) -> set[str]:
    return {
        canonicalize_name(requirement.name)
        for requirement in map(Requirement, [*problem.requirements, *problem.constraints])
        if any(s.operator.startswith("==") and "*" not in s.version for s in requirement.specifier)
    }


def _cutoffs(problem: PipProblem) -> list[date]:
    first = problem.as_of
    return [first + timedelta(days=365 * years) for years in _LATER_BY_YEARS] if first else []


def _cutoff_for(name: str, day: date) -> str:
    return uv.not_after(day).replace("=", f"-package={name}=")


def _is_after(pin: uv.Pin, day: date) -> bool:
    return pin.uploaded is None or pin.uploaded > day


@contextmanager
def _stand_ins(given: Mapping[str, GivenPackage]) -> Iterator[list[str]]:
    """Constraints that bind each given package to an empty wheel with its name and needs."""
    with tempfile.TemporaryDirectory(prefix="cudamatrix-") as folder:
        constraints = []
        for name, package in given.items():
            stem = f"{name.replace('-', '_')}-{package.version}"
            path = Path(folder, f"{stem}-py3-none-any.whl")
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {package.version}"]
            lines += [f"Requires-Dist: {requirement}" for requirement in package.requires]
            with zipfile.ZipFile(path, "w") as wheel:
                wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
                wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
                wheel.writestr(f"{stem}.dist-info/RECORD", "")
            constraints.append(f"{name} @ {path.as_uri()}")
        yield constraints
