"""The real builds that a reported stack may have been, and what that takes assuming."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from runner.diagnosis.gpu_names import recognise
from runner.model.bug_report import NOT_BUILT, ReportedStack
from runner.model.gpu import Card
from runner.model.prediction import Contents
from runner.model.stack import Build
from runner.model.versions import is_within, numbers, truncate
from runner.stacks.builds import catalogue

_CONDA_BUILD = re.compile(r"conda-bld[/\\]pytorch_(1\d{9})\d{3}\b")
_DAYS_TO_RELEASE = range(-1, 15)  # from conda's build to PyPI's upload


@dataclass(frozen=True)
class Candidate:
    build: Build
    assumptions: tuple[str, ...] = ()
    is_listed: bool = True
    """False for a build that the report states and the catalogue lacks."""


def cards_of(stack: ReportedStack) -> list[Card]:
    """The machine's, the one that is named first leading."""
    name, capability = stack.get("gpu"), stack.get("capability")
    first = recognise(name) if name else None
    if first is None and capability:
        first = Card(name or f"capability {capability} GPU", capability)
    cards = filter(None, [first, *(recognise(said.value) for said in stack.other_gpus)])
    return [replace(c, driver=stack.get("driver"), on_windows="os" in stack.said) for c in cards]


def contents_of(build: Build, stack: ReportedStack) -> Contents:
    """The catalogue's kernels are those of the Linux wheels. Any other build has its own."""
    on_a_jetson = any(card.name.startswith("Jetson") for card in cards_of(stack))
    if on_a_jetson or stack.get("variant") == "source":
        return Contents(build.framework, build.version, stack.get("cuda"))
    is_that_wheel = not {"os", "variant"} & stack.said.keys()
    return Contents.of(build) if is_that_wheel else replace(Contents.of(build), kernels=None)


def candidates(stack: ReportedStack) -> list[Candidate]:
    """The likeliest first."""
    if stack.get("framework") in NOT_BUILT:
        return []
    family = [
        build
        for build in catalogue.builds()
        if build.framework == stack.get("framework") and build.source != "conda-forge"
    ]
    version, assumed = _release(stack, family)
    builds = [build for build in family if build.version == version]
    # For one CUDA, the matrix file takes MXNet's build with MKL.
    by_cuda = {b.cuda or "": b for b in sorted(builds, key=lambda b: b.package.endswith("mkl"))}
    cuda = stack.get("cuda")
    if cuda in by_cuda:
        return [Candidate(by_cuda[cuda], assumed)]
    found = [] if not builds else _by_default(stack, by_cuda, assumed)
    if cuda and stack.get("version"):
        stated = Build(
            framework="mxnet" if stack.get("framework") == "mxnet" else "torch",
            version=stack.said["version"].value,
            cuda=cuda,
            source="pypi",
            package="",
            pythons=(),
        )
        found.insert(0, Candidate(stated, is_listed=False))
    return found


def _release(stack: ReportedStack, family: list[Build]) -> tuple[str | None, tuple[str, ...]]:
    stated, name = stack.get("version"), stack.get("framework")
    if stated is None:
        return _release_by_date(stack, family)
    versions = {build.version for build in family}
    if stated in versions:
        return stated, ()
    plain = truncate(stated + ".0" * (len(numbers(stated)) == 2), 3)
    series = sorted((v for v in versions if is_within(v, truncate(stated, 2))), key=numbers)
    version = plain if plain in versions else next(iter(series), None)
    return version, (f"{name} {stated} is taken as {version}.",)


def _release_by_date(
    stack: ReportedStack, family: list[Build]
) -> tuple[str | None, tuple[str, ...]]:
    for line in stack.lines:
        if match := _CONDA_BUILD.search(line.text):
            day = datetime.fromtimestamp(int(match[1]), timezone.utc).date()
            near = (b for b in family if b.released and (b.released - day).days in _DAYS_TO_RELEASE)
            if build := next(near, None):
                why = f"a path on {line.place} dates its build to {day}"
                return build.version, (f"The release is taken as {build.version}, since {why}.",)
    return None, ()


def _by_default(
    stack: ReportedStack, by_cuda: dict[str, Build], assumed: tuple[str, ...]
) -> list[Candidate]:
    usual = next((b for b in by_cuda.values() if b.source == "pypi"), next(iter(by_cuda.values())))
    name, stated = f"{usual.framework} {usual.version}", stack.get("cuda")
    named = [said.value for said in stack.loose_cudas if said.value != stack.get("driver_cuda")]
    if usual.framework == "mxnet":  # it takes its CUDA from the system
        named += filter(None, [stack.get("toolkit")])
    fitting = [by_cuda[c] for cuda in named for c in by_cuda if is_within(c, cuda)]
    found = [
        Candidate(build, (*assumed, f"The CUDA {build.cuda} named is taken as the build's."))
        for build in dict.fromkeys(fitting)
    ]
    if found:
        return found
    if stack.get("variant") in ("cpu", "rocm", "source"):
        why = f"The report's is a {stack.get('variant')} build, which no stack can be"
    elif stated:
        why = f"No wheel of {name} with CUDA {stated} is known"
    elif named:
        why = (
            f"{name} was never built with CUDA {named[0]}, so that is the system's or the driver's"
        )
    else:
        why = "The build's CUDA is not stated"
    return [
        Candidate(usual, (*assumed, f"{why}. PyPI's build, with CUDA {usual.cuda}, is assumed."))
    ]
