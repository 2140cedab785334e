"""From a request to a build that really exists, with its CUDA, cuDNN and Python."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import PurePath
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from runner.model.base import digest
from runner.model.errors import BadInput, StackUnavailable
from runner.model.stack import Build, Stack, StackRequest
from runner.model.versions import agree, allows, is_within, numbers, truncate
from runner.stacks.builds import catalogue
from runner.stacks.indexes.sources import Sources

if TYPE_CHECKING:
    from runner.stacks.builds.discovery import UnlistedTorch

# Each spans many releases, so Python stays the same across a comparison where it can.
PREFERRED_PYTHONS = {"torch": ("3.7", "3.11"), "mxnet": ("3.6",)}
# These releases have a wheel for a Python on which their `torch.compile` refuses to run.
_CANNOT_COMPILE = {("2.0", "3.11"), ("2.2", "3.12"), ("2.3", "3.12"), ("2.5", "3.13")}
_NEAREST_SHOWN = 4


class NeverBuilt(BadInput):
    """A combination that does not exist. In a list it is skipped; alone it is refused."""


class Resolver:
    def __init__(self, sources: Sources, suits_gpu: Callable[[Build], bool]) -> None:
        self._sources = sources
        self._suits_gpu = suits_gpu

    def resolve(self, request: StackRequest) -> Stack:
        if request.image or request.env:
            return Stack(id=_id_of_existing(request), request=request)
        try:
            build = self._choose_build(request)
        except StackUnavailable as error:
            return Stack(
                id=f"{request.framework}{request.version}" + _part("cuda", request.cuda),
                framework=request.framework,
                version=request.version,
                cuda=request.cuda,
                request=request,
                problem=f"It is not in the catalogue, and could not be looked up. {error}",
            )
        request = request.model_copy(update={"pip": _other_packages(request.pip, build)})
        cudnn, python = _choose_cudnn(build, request.cudnn), self._choose_python(build, request)
        name = build.framework + build.version + _part("cuda", build.cuda) + _part("cudnn", cudnn)
        name += f"-py{python}" + ("-conda" if build.source == "conda-forge" else "")
        return Stack(
            id=name + "-nvcc" * request.nvcc + _suffix(request),
            framework=build.framework,
            version=build.version,
            cuda=build.cuda,
            cudnn=cudnn,
            python=python,
            request=request,
            build=build,
            chosen_from=_chosen_from(request, build, python),
        )

    def _choose_python(self, build: Build, request: StackRequest) -> str:
        if request.python:
            return request.python
        if not build.pythons:
            raise NeverBuilt(f"{build} has no wheel for a Python that cudamatrix knows.")
        return _preferred_python(build, self.pythons_for(build, request))

    def pythons_for(self, build: Build, request: StackRequest) -> Sequence[str]:
        """Those that suit the project, and for which the most of its pins have a wheel."""
        suitable = suitable_pythons(build, request)
        if not (suitable and request.origins):
            return suitable
        from runner.stacks.builds.wheels import pythons_with_wheels  # late: it loads uv

        others = suitable if "python" in request.hint_origins else build.pythons
        usual = _preferred_python(build, suitable)
        return pythons_with_wheels(self._sources, request, usual, others) or suitable

    def _choose_build(self, request: StackRequest) -> Build:
        on_conda = request.source == "conda-forge"
        family = catalogue.family_of(request)
        if not family:
            raise BadInput(
                f"conda-forge has no CUDA build of {request.framework}. Remove `source`."
            )
        if request.version == "auto":
            return self._control(request, family)
        releases = _releases(family, request)
        if not _fitting(releases, request) and _may_be_unlisted(request):
            try:
                releases += self._look_up(request, releases, family)
            except StackUnavailable as error:
                if on_conda or _is_of_newest(request, family):
                    raise
                # Most such misses are real, so a list goes on without them, as it does online.
                known = _never_built(request, releases, family, is_sure=False)
                raise NeverBuilt(f"{known} Others could not be looked up. {error}") from error
        fitting = _fitting(releases, request)
        if not fitting:
            raise NeverBuilt(_never_built(request, releases, family))
        return max(fitting, key=lambda build: _preference(build, request))

    @cached_property
    def _unlisted(self) -> "UnlistedTorch":
        from runner.stacks.builds.discovery import (
            UnlistedTorch,  # late: most commands never need it
        )

        return UnlistedTorch(self._sources)

    def _look_up(
        self, request: StackRequest, releases: list[Build], family: Sequence[Build]
    ) -> list[Build]:
        assert request.version
        if request.source == "conda-forge":
            return self._unlisted.on_conda_forge(request.version)
        is_new = not releases or _is_of_newest(request, family)
        found = self._unlisted.on_pypi(request.version) if is_new else []
        known = releases + found  # PyPI gets every release, so with none there is no such one
        on_pypi = _fitting(
            [b for b in known if b.source == "pypi"], StackRequest(cuda=request.cuda)
        )
        if known and request.cuda and not on_pypi:
            found += self._unlisted.on_index(request.version, request.cuda, known)
        return found

    def _control(self, request: StackRequest, family: Sequence[Build]) -> Build:
        fitting = _fitting(family, request)
        if not fitting:
            raise NeverBuilt(_never_built(request, family, family))
        suitable = list(filter(self._suits_gpu, fitting))
        if not suitable:
            raise NeverBuilt(
                f"No known build of {request.framework} suits this GPU and driver, so `auto` has "
                "none to choose. Name a version."
            )
        return max(suitable, key=lambda b: (Version(b.version), b.source == "pypi", _cuda(b)))


def _cuda(build: Build) -> tuple[int, ...]:
    return numbers(build.cuda or "")


def _releases(family: Iterable[Build], request: StackRequest) -> list[Build]:
    return [build for build in family if is_within(build.version, request.version or "")]


def _fitting(builds: Iterable[Build], request: StackRequest) -> list[Build]:
    return [
        build
        for build in builds
        if (not request.cuda or is_within(build.cuda or "", request.cuda))
        and (not request.python or truncate(request.python, 2) in build.pythons)
        and (not request.cudnn or _can_have_cudnn(build, request.cudnn))
    ]


def _can_have_cudnn(build: Build, cudnn: str) -> bool:
    if not build.cudnn:
        return False
    return agree(truncate(build.cudnn, 1) if build.cudnn_package else build.cudnn, cudnn)


def fit_to_hint(build: Build, request: StackRequest) -> tuple[bool, bool, int]:
    """The project's CUDA, or else the nearest of its major, or else at least no older major."""
    if request.cuda or not request.cuda_hint:
        return False, False, 0
    (major, minor), (own_major, own_minor) = (
        (*numbers(each), 0, 0)[:2] for each in (request.cuda_hint, build.cuda or "0")
    )
    distance = abs(2 * (own_minor - minor) - 1) if "." in request.cuda_hint else 0
    is_same = own_major == major
    return is_same, own_major >= major, -(0 if own_minor == minor else distance) * is_same


def _preference(build: Build, request: StackRequest) -> tuple[object, ...]:
    return (
        fit_to_hint(build, request),
        build.source == "pypi" and not request.cuda,
        build.version == request.version,  # 1.4.0 itself before 1.4.0.post0
        Version(build.version),
        build.source == "pypi",
        _cuda(build),
        build.package.endswith("mkl"),
    )


def _may_be_unlisted(request: StackRequest) -> bool:
    """The catalogue has every wheel of torch 1.x."""
    is_old = numbers(request.version or "") < (2,)
    return request.framework == "torch" and (request.source == "conda-forge" or not is_old)


def _is_of_newest(request: StackRequest, family: Sequence[Build]) -> bool:
    return numbers(request.version or "")[:2] >= max(numbers(b.version)[:2] for b in family)


def _never_built(
    request: StackRequest, releases: Sequence[Build], family: Sequence[Build], is_sure: bool = True
) -> str:
    name = f"{request.framework} {request.version}"
    if request.source == "conda-forge":
        name = f"conda-forge's {name}"
    if not releases:
        versions = _nearest({build.version for build in family}, request.version or "")
        return f"No CUDA build of {name} is known. The nearest are {', '.join(versions)}."
    with_cuda = _fitting(releases, StackRequest(cuda=request.cuda))
    if not with_cuda:
        cudas = sorted({build.cuda or "unknown" for build in releases}, key=numbers)
        lacks = "was never built" if is_sure else "is not known to be built"
        message = f"{name} {lacks} with CUDA {request.cuda}, only {', '.join(cudas)}."
        others = {build.version for build in _fitting(family, StackRequest(cuda=request.cuda))}
        if others:
            nearest = ", ".join(_nearest(others, request.version or "")[:2])
            message += f" Nearest with CUDA {request.cuda}: {request.framework} {nearest}."
        return message
    if not _fitting(with_cuda, StackRequest(python=request.python)):
        pythons = sorted({python for build in with_cuda for python in build.pythons}, key=numbers)
        return f"{name} has no build for Python {request.python} here, only {', '.join(pythons)}."
    build = max(with_cuda, key=lambda build: _preference(build, request))
    if build.cudnn_package:
        return f"{build} needs cuDNN {truncate(build.cudnn or '', 1)}, not {request.cudnn}."
    return (
        f"{build} has cuDNN {build.cudnn or 'of its own'} built in, so it cannot be given cuDNN "
        f"{request.cudnn}. Remove `cudnn`, or use torch 1.13 or later, where it is a package."
    )


def _nearest(versions: Iterable[str], wanted: str) -> list[str]:
    """The versions on either side of `wanted`, in order of release rather than of arithmetic."""
    ordered = sorted(versions, key=Version)
    place = sum(numbers(version) < numbers(wanted) for version in ordered) - 0.5
    closest = sorted(range(len(ordered)), key=lambda index: abs(index - place))
    return [ordered[index] for index in closest[:_NEAREST_SHOWN]]


def _chosen_from(request: StackRequest, build: Build, python: str) -> dict[str, str]:
    hint = request.python_hint or ""
    holds = {
        "torch": True,
        "cuda": request.cuda_hint and is_within(build.cuda or "", request.cuda_hint),
        "python": allows(hint, python)
        and (hint.startswith("==") or python != _preferred_python(build, build.pythons)),
    }
    found = {key: origin for key, origin in request.hint_origins.items() if holds[key]}
    if not request.python and python != _preferred_python(build, suitable_pythons(build, request)):
        found["python"] = "the wheels of its pins"
    return found


def _preferred_python(build: Build, pythons: Sequence[str]) -> str:
    preferred = PREFERRED_PYTHONS[build.framework]
    if numbers(build.version) < (2,):  # 1.13 has a wheel for 3.11, which its neighbours lack
        preferred = preferred[:1]
    otherwise = pythons[0] if can_compile(build, preferred[-1]) else pythons[-1]
    return next((python for python in preferred if python in pythons), otherwise)


def can_compile(build: Build, python: str | None) -> bool:
    return build.framework != "torch" or (truncate(build.version, 2), python) not in _CANNOT_COMPILE


def suitable_pythons(build: Build, request: StackRequest) -> Sequence[str]:
    """Those that the project asks for, or else the nearest."""
    fits = partial(allows, request.python_hint)
    is_too_old = any(fits(f"3.{minor}") for minor in range(30)) and not any(
        fits(f"3.{minor}") for python in build.pythons for minor in range(numbers(python)[1] + 1)
    )
    nearest = build.pythons[-1:] if is_too_old else build.pythons[:1]
    fitting = list(filter(fits, build.pythons))
    return [python for python in fitting if can_compile(build, python)] or fitting or nearest


def _choose_cudnn(build: Build, wanted: str | None) -> str | None:
    if not wanted or not build.cudnn_package or is_within(build.cudnn or "", truncate(wanted, 3)):
        return build.cudnn
    known = catalogue.cudnn_releases(build.cudnn_package)
    if matching := [release for release in known if is_within(release, wanted)]:
        return truncate(matching[-1], 3)
    if known and numbers(wanted) < numbers(known[-1]):
        nearest = dict.fromkeys(truncate(release, 3) for release in _nearest(known, wanted))
        raise NeverBuilt(
            f"There is no cuDNN {wanted} for CUDA {build.cuda}. The nearest: {', '.join(nearest)}."
        )
    return wanted


def _other_packages(pip: Iterable[str], build: Build) -> tuple[str, ...]:
    """The requirements besides the framework, which `pip` may name but never replace."""
    others = set()
    for text in pip:
        requirement = Requirement(text)
        if catalogue.framework_of(canonicalize_name(requirement.name)) != build.framework:
            others.add(text)
        elif build.version not in requirement.specifier:
            raise BadInput(
                f"pip: {text} would replace {build.framework} {build.version}. "
                f"Remove it, and choose the version with `{build.framework}`."
            )
    return tuple(sorted(others))


def _part(name: str, value: str | None) -> str:
    return f"-{name}{value}" if value else ""


def _suffix(request: StackRequest) -> str:
    inputs = [sorted(request.pip), str(request.as_of)]
    inputs += map(sorted, filter(None, [request.links, request.constraints, request.system]))
    return f"-{digest(inputs)[:6]}" if inputs != [[], "None"] else ""


def _id_of_existing(request: StackRequest) -> str:
    place = request.image or request.env or ""
    words = re.sub(r"[^a-z0-9.]+", "-", PurePath(place).name.lower())[:60].strip("-.")
    kind = "image" if request.image else "env"
    return "-".join(filter(None, [kind, words, digest(place)[:6]])) + _suffix(request)
