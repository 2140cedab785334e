"""What to ask pip's index for, so that other packages work with a stack's framework."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runner.model.stack import Build, Stack
from runner.model.versions import numbers
from runner.stacks.builds.catalogue import framework_of
from runner.stacks.locking.pip_lock import GivenPackage, PipProblem

DOMAIN_LIBRARIES = ("torchvision", "torchaudio")
CUDA_WHEEL = re.compile(r"nvidia-.*|cuda-toolkit")
# Long enough for the matching torchvision, short enough to miss the NumPy 2 after torch 2.2.2.
_GRACE = timedelta(days=30)


def as_of(stack: Stack, build: Build | None) -> date | None:
    return stack.request.as_of or usual_as_of(build)


def usual_as_of(build: Build | None) -> date | None:
    return build.released + _GRACE if build and build.released else None


def by_name(requirements: Iterable[str]) -> dict[str, Requirement]:
    return {canonicalize_name(r.name): r for r in map(Requirement, requirements)}


def domain_libraries(stack: Stack, build: Build) -> dict[str, str]:
    """The releases that match this torch, of torchvision and torchaudio, that were asked for."""
    wanted = by_name(stack.request.pip)
    matching = {name: getattr(build, name) for name in DOMAIN_LIBRARIES if name in wanted}
    return {
        name: release
        for name, release in matching.items()
        if release and release in wanted[name].specifier
    }


def problems_for_build(
    stack: Stack, python: str, given: Mapping[str, GivenPackage]
) -> Iterator[PipProblem]:
    """What we would like, and then only what the user asked for."""
    build = stack.build
    assert build
    # `===` passes over a mirror's 2.1.0+cpu or +cu118, which `==2.1.0` would accept.
    framework = "torch" if "torch" in given else f"{build.package}==={build.version}"
    asked = [framework, *stack.request.pip, *_domain_library_pins(stack, build, given)]
    # Few releases declare these two, though most use them and break on much newer ones.
    implied = [] if build.source == "conda-forge" else ["numpy", "setuptools"]
    limits = _known_limits(build)
    problem = _problem(stack, python, asked + implied, as_of(stack, build), given)
    problem = replace(problem, overrides=_cudnn_override(stack))
    yield _limited(problem, limits)
    named = by_name([*stack.request.pip, *stack.request.constraints])
    kept = [limit for limit in limits if Requirement(limit).name not in named]
    if kept != limits:
        yield _limited(problem, kept)
    yield _limited(replace(problem, requirements=asked), kept)


def _problem(
    stack: Stack, python: str, asked: list[str], day: date | None, given: Mapping[str, GivenPackage]
) -> PipProblem:
    request = stack.request
    may_build = bool(request.links or by_name(request.pip).keys() - set(DOMAIN_LIBRARIES))
    return PipProblem(
        python, asked, day, given, request.constraints, links=request.links, may_build=may_build
    )


def _limited(problem: PipProblem, limits: Iterable[str]) -> PipProblem:
    return replace(problem, constraints=[*problem.constraints, *limits])


def problems_for_image(
    stack: Stack, build: Build | None, python: str, installed: Mapping[str, GivenPackage]
) -> Iterator[PipProblem]:
    """First keep all that the image has and `pip` allows; then only its framework and CUDA."""
    wanted = by_name(stack.request.pip)
    fixed = {n: p for n, p in installed.items() if framework_of(n) or CUDA_WHEEL.fullmatch(n)}
    kept = fixed | {
        name: package
        for name, package in installed.items()
        if name not in wanted or wanted[name].specifier.contains(package.version, prereleases=True)
    }
    asked = [*stack.request.pip, *(_domain_library_pins(stack, build, kept) if build else [])]
    yield _problem(stack, python, asked, as_of(stack, build), kept)
    freer = _problem(stack, python, asked, as_of(stack, build), fixed)
    yield _limited(freer, _known_limits(build) if build else [])


def _domain_library_pins(
    stack: Stack, build: Build, given: Mapping[str, GivenPackage]
) -> list[str]:
    matching = domain_libraries(stack, build).items()
    return [f"{name}==={release}" for name, release in matching if name not in given]


def _known_limits(build: Build) -> list[str]:
    """Breaks that dates avoid, but a later `as_of` or a mirror without dates would let in."""
    if build.framework == "mxnet":
        return ["numpy<1.24"]  # np.bool
    limits = {"numpy<2": (2, 3), "setuptools<70": (2, 2), "pillow<7": (1, 4)}
    limits["transformers>=2"] = (1, 3)  # the name held something else before
    return [limit for limit, cured_in in limits.items() if numbers(build.version) < cured_in]


def _cudnn_override(stack: Stack) -> list[str]:
    package = stack.build and stack.build.cudnn_package
    if not stack.replaces_cudnn or not package or not package.startswith("nvidia-"):
        return []
    return [f"{package}=={stack.cudnn}.*"]
