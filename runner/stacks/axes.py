"""The stacks to bisect: one thing varies, and all else is held still where it can be.

To add an axis, write a function that gives a request for each of its values, and name it in `AXES`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from runner.model.errors import BadInput, HostProblem
from runner.model.events import Emit, Event
from runner.model.stack import Build, Stack, StackRequest
from runner.model.versions import is_within, numbers, truncate
from runner.stacks.builds import catalogue
from runner.stacks.builds.resolve import (
    PREFERRED_PYTHONS,
    NeverBuilt,
    Resolver,
    can_compile,
    fit_to_hint,
)
from runner.stacks.indexes.published import published
from runner.stacks.indexes.sources import Sources
from runner.stacks.locking import pip_rules

Requests = dict[str, StackRequest]
"""By the value of what varies, oldest first."""


@dataclass(frozen=True)
class VersionRange:
    """The range to search: from the first `old`.x to the last `new`.x.

    `name` is a key of `AXES`, or with `is_package` the name of a package.
    """

    name: str
    old: str
    new: str
    is_package: bool = False

    def pick(self, versions: Iterable[str]) -> list[str]:
        old, new = sorted((self.old, self.new), key=Version)
        inside = (
            version
            for version in set(versions)
            if Version(old) <= Version(version)
            and (Version(version) <= Version(new) or is_within(version, new))
        )
        return sorted(inside, key=Version)


@dataclass(frozen=True)
class Axis:
    """Two or more stacks, oldest first, each with its value of the thing called `name`."""

    name: str
    values: Sequence[str]
    stacks: Sequence[Stack]

    @property
    def is_of_releases(self) -> bool:
        return self.name in ("torch", "mxnet")


@dataclass(frozen=True)
class AxisMaker:
    """Turns a request and a range into stacks that exist. It builds and runs nothing."""

    resolver: Resolver
    sources: Sources
    can_start: Callable[[Build], bool]
    """Whether this GPU and driver can load the build at all."""
    emit: Emit

    def make(self, base: StackRequest, span: VersionRange) -> Axis:
        requests = AXES["package" if span.is_package else span.name](self, base, span)
        stacks, skipped = {}, []
        for value, request in requests.items():
            try:
                stacks[value] = self.resolver.resolve(request)
            except NeverBuilt as error:
                skipped.append(error)
        if len(stacks) < 2:
            found = f"only {next(iter(stacks))} fits" if stacks else "nothing fits"
            raise BadInput(
                f"From {span.name} {span.old} to {span.new}, {found}, and a search needs two. "
                + (str(skipped[0]) if skipped else "Give a wider range.")
            )
        for reason in dict.fromkeys(map(str, skipped)):
            self.emit(Event("notice", f"Skipped: {reason}"))
        return Axis(span.name, list(stacks), list(stacks.values()))

    def each_release(self, base: StackRequest, first: str, last: str | None) -> list[Stack]:
        """One build of each release, with the packages of its own time."""
        family = catalogue.family_of(base)
        newest = max((build.version for build in family), key=Version)
        stacks = []
        for release in _without_posts(
            VersionRange("", first, last or newest), {b.version for b in family}
        ):
            build = self.build_of(base, release)
            with suppress(NeverBuilt):
                held = {"version": release, "cuda": build.cuda if build else base.cuda}
                stacks.append(self.resolver.resolve(base.model_copy(update=held)))
        if not stacks:
            raise BadInput(f"No release from {first} to {last or newest} fits. Give a wider range.")
        return stacks

    def resolve(self, request: StackRequest) -> Stack:
        """A further stack for the search. One that cannot start here could tell nothing."""
        stack = self.resolver.resolve(request)
        if stack.build and stack.build.sass and not self.can_start(stack.build):
            raise NeverBuilt(f"{stack.build} cannot start on this GPU.")
        return stack

    def build_of(self, base: StackRequest, release: str | None) -> Build | None:
        """The project's, or the one that pip gives, unless it cannot start here."""
        builds = (b for b in catalogue.family_of(base) if b.version == release)
        return max(
            (b for b in builds if not base.cuda or is_within(b.cuda or "", base.cuda)),
            key=lambda b: (
                self.can_start(b),
                fit_to_hint(b, base),
                b.source == "pypi",
                numbers(b.cuda or ""),
            ),
            default=None,
        )

    def held_still(self, base: StackRequest) -> Stack:
        """With its release and CUDA settled, so that they cannot follow what varies."""
        stack = self.resolver.resolve(base)
        if stack.problem:
            raise HostProblem(stack.problem)
        if stack.build is None:
            return stack
        build = None if base.version == "auto" else self.build_of(base, stack.version)
        held = {"version": stack.version, "cuda": build.cuda if build else stack.cuda}
        return self.resolver.resolve(base.model_copy(update=held))


def _releases(maker: AxisMaker, base: StackRequest, span: VersionRange) -> Requests:
    known = {build.version for build in catalogue.family_of(base)}
    newest = max(map(numbers, known), default=())
    if base.framework == "torch" and max(numbers(span.old), numbers(span.new)) > newest:
        with suppress(BadInput, HostProblem):
            offered = published(
                maker.sources, "torch", base.python or PREFERRED_PYTHONS["torch"][-1]
            )
            known |= {v for v in offered if numbers(v) > newest and "+" not in v}
    releases = _without_posts(span, known)
    builds = {release: maker.build_of(base, release) for release in releases}
    python = _common_python(maker, [build for build in builds.values() if build], base)
    as_of = base.as_of or pip_rules.usual_as_of(builds[releases[-1]] if releases else None)
    return {
        release: base.model_copy(
            update={
                "version": release,
                "cuda": build.cuda if build else base.cuda,
                "python": python if build and _suits(python, build) else base.python,
                "as_of": None if as_of == pip_rules.usual_as_of(build) else as_of,
            }
        )
        for release, build in builds.items()
    }


def _cudas(maker: AxisMaker, base: StackRequest, span: VersionRange) -> Requests:
    def in_span(request: StackRequest) -> list[Build]:
        own = (b for b in catalogue.family_of(request) if is_within(b.version, base.version or ""))
        inside = [b for b in own if span.pick([b.cuda or "0"])]
        counts = Counter(build.version for build in inside)
        release = max(
            counts, key=lambda v: (counts[v] > 1, v == base.version, Version(v)), default=None
        )
        return [build for build in inside if build.version == release]

    _refuse_existing(base, span)
    if base.version == "auto":
        base = base.model_copy(update={"version": maker.resolver.resolve(base).version})
    on_conda = base.model_copy(update={"source": "conda-forge"})
    if len(in_span(base)) < 2 <= len(in_span(on_conda)):
        notice = "No two wheels have those CUDAs, so conda-forge's builds are used."
        maker.emit(Event("notice", notice))
        base = on_conda
    builds = sorted(in_span(base), key=lambda build: numbers(build.cuda or ""))
    python = _common_python(maker, builds, base)
    return {
        build.cuda or "": base.model_copy(
            update={
                "version": build.version,
                "cuda": build.cuda,
                "python": python if _suits(python, build) else base.python,
            }
        )
        for build in builds
    }


def _cudnns(maker: AxisMaker, base: StackRequest, span: VersionRange) -> Requests:
    _refuse_existing(base, span)
    stack = maker.held_still(base)
    if not (stack.build and stack.build.cudnn_package):
        raise BadInput(
            f"{stack.build} has its cuDNN built in, so that cannot vary. "
            "Use torch 1.13 or later, where it is a package."
        )
    known = (truncate(each, 3) for each in catalogue.cudnn_releases(stack.build.cudnn_package))
    return {cudnn: stack.request.model_copy(update={"cudnn": cudnn}) for cudnn in span.pick(known)}


def _pythons(maker: AxisMaker, base: StackRequest, span: VersionRange) -> Requests:
    _refuse_existing(base, span)
    stack = maker.held_still(base)
    pythons = span.pick(stack.build.pythons if stack.build else ())
    return {python: stack.request.model_copy(update={"python": python}) for python in pythons}


def _package_versions(maker: AxisMaker, base: StackRequest, span: VersionRange) -> Requests:
    if base.env:
        raise BadInput("An `env` stack is used as it is. Give --torch or --image instead.")
    stack, name = maker.held_still(base), canonicalize_name(span.name)
    others = [text for text in base.pip if canonicalize_name(Requirement(text).name) != name]
    return {
        version: stack.request.model_copy(update={"pip": (*others, f"{name}=={version}")})
        for version in span.pick(published(maker.sources, name, stack.python))
    }


AXES: dict[str, Callable[[AxisMaker, StackRequest, VersionRange], Requests]] = {
    "torch": _releases,
    "mxnet": _releases,
    "cuda": _cudas,
    "cudnn": _cudnns,
    "python": _pythons,
    "package": _package_versions,
}


def _refuse_existing(base: StackRequest, span: VersionRange) -> None:
    if base.image or base.env:
        raise BadInput(f"An existing stack has its own {span.name}. Give --torch instead.")


def _without_posts(span: VersionRange, known: set[str]) -> list[str]:
    """A .post release is the same code again."""
    return span.pick(v for v in known if v == truncate(v, 3) or truncate(v, 3) not in known)


def _suits(python: str | None, build: Build) -> bool:
    return python in build.pythons and can_compile(build, python)


def _common_python(maker: AxisMaker, builds: Sequence[Build], base: StackRequest) -> str | None:
    """The one that most of them have."""
    if base.python or not builds:
        return base.python
    counts = Counter(
        python for build in builds for python in maker.resolver.pythons_for(build, base)
    )
    preferred = PREFERRED_PYTHONS[builds[0].framework]
    return max(counts, key=lambda python: (counts[python], python in preferred, numbers(python)))
