"""From a resolved stack to its lock."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import get_args

from packaging.utils import canonicalize_name
from packaging.version import Version

from runner.model.errors import StackUnavailable
from runner.model.events import Emit
from runner.model.lock import CondaPackage, Layer, LayerName, Lock, PipPackage
from runner.model.stack import Build, Stack
from runner.stacks.builds import catalogue
from runner.stacks.indexes import uv
from runner.stacks.indexes.sources import Sources
from runner.stacks.indexes.web import Web, open_web
from runner.stacks.locking import (
    conda_lock,
    conflicts,
    pip_lock,
    pip_rules,
    source_packages,
    toolchain,
)
from runner.stacks.locking.conda_lock import CondaPart
from runner.stacks.locking.index_lock import IndexLocker
from runner.stacks.locking.pip_lock import GivenPackage, PipProblem

# What old source packages take for granted.
_FOR_SETUP_PY = ("wheel", "cython")
# Releases with the same CUDA toolkit differ in these, and patch releases do not.
_CHANGES_WITH_TORCH = re.compile(r"triton|nvidia-(cudnn|nccl|cusparselt|nvshmem|nvjitlink).*")


def inputs_of(stack: Stack) -> dict[str, str | list[str]]:
    request = stack.request
    inputs: dict[str, str | list[str] | None] = {
        **stack.facts.model_dump(exclude={"id"}),
        "source": stack.source,
        "image": request.image,
        "pip": list(request.pip),
        "links": list(request.links),
        "constraints": list(request.constraints),
        "system": list(request.system),
        "nvcc": "true" if request.nvcc else None,
        "as_of": request.as_of.isoformat() if request.as_of else None,
    }
    return {key: value for key, value in inputs.items() if value}


class Locker:
    def __init__(self, sources: Sources, emit: Emit) -> None:
        self._sources = sources
        self._index = IndexLocker(sources, emit)

    def lock(self, stack: Stack, python: Layer | None = None) -> Lock:
        """Resolve all but the compiler. `python` is a layer to share, if conda gives no more."""
        nvcc = [toolchain.nvcc_layer(self._sources, stack)] if stack.request.nvcc else []
        return self._lock(stack, python, unhashed=None).with_layers(*nvcc)

    def add_hashes(self, stack: Stack, unhashed: Lock) -> Lock:
        """Read the wheels on PyTorch's index, and move other pins only if those demand it."""
        toolchains = (layer for layer in unhashed.layers if layer.toolchain)
        return self._lock(stack, unhashed.layers[0], unhashed).with_layers(*toolchains)

    def _lock(self, stack: Stack, python: Layer | None, unhashed: Lock | None) -> Lock:
        layers = self._layers(stack, python, unhashed)
        # A torchvision that only came along with another package must match torch as well.
        locked = {package.name for layer in layers for package in layer.pip}
        unnamed = (
            locked.intersection(pip_rules.DOMAIN_LIBRARIES)
            - pip_rules.by_name(stack.request.pip).keys()
        )
        if unnamed:
            request = stack.request.model_copy(
                update={"pip": (*stack.request.pip, *sorted(unnamed))}
            )
            layers = self._layers(stack.model_copy(update={"request": request}), python, unhashed)
        return _lock_of(stack, stack.build, layers)

    def _layers(
        self, stack: Stack, python: Layer | None, unhashed: Lock | None
    ) -> tuple[Layer, ...]:
        assert stack.build
        if python and conda_lock.gives_only_python(stack):
            conda = CondaPart({"python": list(python.conda)})
        else:
            conda = conda_lock.solve(self._sources, stack)
        with open_web(self._sources) as web:
            wheels = self._index.lock(web, stack, must_hash=unhashed is not None)
            given = _as_given(conda.python_packages) | {w.package.name: w.given for w in wheels}
            problems = list(pip_rules.problems_for_build(stack, conda.python, given))
            if unhashed:
                held = (p for layer in unhashed.layers for p in layer.pip if p.name not in given)
                pins = [f"{p.name}==={p.version}" for p in held if not p.url]
                problems.insert(0, replace(problems[0], constraints=pins))
            if problems[0].may_build:
                own = source_packages.python_for_metadata(self._sources, conda.layers["python"])
                problems = [replace(problem, interpreter=own) for problem in problems]
            packages = self._solve(web, stack, problems)
        packages += [wheel.package for wheel in wheels]
        return self._in_layers(stack, conda.layers, packages)

    def lock_additions(self, stack: Stack, python: str, installed: Mapping[str, str]) -> Lock:
        """Resolve an image's `pip` on top of the packages that it has."""
        given = _as_given(installed)
        release = "torch", Version(given["torch"].version).base_version if "torch" in given else ""
        build = next((b for b in catalogue.builds() if (b.package, b.version) == release), None)
        with open_web(self._sources) as web:
            problems = list(pip_rules.problems_for_image(stack, build, python, given))
            packages = self._solve(web, stack, problems)
        layers = self._in_layers(stack, {}, packages) or (Layer(name="packages"),)
        return _lock_of(stack, build, layers)

    def _solve(self, web: Web, stack: Stack, problems: Sequence[PipProblem]) -> list[PipPackage]:
        """The answer to the first that has one."""
        for problem in problems:
            try:
                pins = pip_lock.solve(self._sources, problem)
            except uv.Unsatisfiable as error:
                said = str(error)
                continue
            if any(pin.is_source for pin in pins):
                with suppress(uv.Unsatisfiable):
                    helped = replace(problem, requirements=[*problem.requirements, *_FOR_SETUP_PY])
                    pins = pip_lock.solve(self._sources, helped)
            try:
                return [_hashed(pin, web) for pin in pins]
            except StackUnavailable as error:  # a file's address may be signed
                raise type(error)(self._sources.redact(str(error))) from None
        can_have = partial(self._can_have, stack, problems[-1])
        raise StackUnavailable(
            f"Its packages could not be resolved. {conflicts.explain(stack, said, can_have)}"
        )

    def _can_have(self, stack: Stack, problem: PipProblem, kept: Sequence[str]) -> bool:
        request = stack.request
        dropped = {*request.pip, *request.links, *request.constraints} - set(kept)

        def rest(texts: Iterable[str]) -> list[str]:
            return [text for text in texts if text not in dropped]

        fewer = replace(
            problem,
            requirements=rest(problem.requirements),
            links=rest(problem.links),
            constraints=rest(problem.constraints),
        )
        return pip_lock.is_solvable(self._sources, fewer)

    def _in_layers(
        self, stack: Stack, conda: Mapping[LayerName, list[CondaPackage]], pip: list[PipPackage]
    ) -> tuple[Layer, ...]:
        def layer(name: LayerName) -> Layer:
            own = sorted((p for p in pip if _layer_of(p, stack) == name), key=lambda p: p.name)
            return Layer(
                name=name,
                conda=tuple(conda.get(name, ())),
                pip=tuple(own),
                apt=stack.request.system if name == "system" else (),
                build_tools=source_packages.build_tools(self._sources, own),
            )

        return tuple(each for each in map(layer, get_args(LayerName)) if each.packages or each.apt)


def _lock_of(stack: Stack, build: Build | None, layers: tuple[Layer, ...]) -> Lock:
    return Lock(
        version=2 if stack.request.has_variables else 1,
        stack=stack.id,
        inputs=inputs_of(stack),
        as_of=pip_rules.as_of(stack, build),
        layers=layers,
    )


def _layer_of(package: PipPackage, stack: Stack) -> LayerName:
    if not stack.build or package.is_source:
        return "packages"
    if stack.replaces_cudnn and package.name == stack.build.cudnn_package:
        return "cudnn"
    if _CHANGES_WITH_TORCH.fullmatch(package.name):
        return "libraries"
    if pip_rules.CUDA_WHEEL.fullmatch(package.name):
        return "cuda"
    return "framework" if package.name == stack.build.package else "packages"


def _hashed(pin: uv.Pin, web: Web) -> PipPackage:
    return PipPackage(
        name=pin.name,
        version=pin.version,
        url=pin.link,
        is_source=pin.is_source,
        sha256=tuple(sorted({file.sha256 or web.sha256(file.url) for file in pin.files})),
        size=pin.files[0].size if pin.files else None,
    )


def _as_given(versions: Mapping[str, str]) -> dict[str, GivenPackage]:
    given = {}
    for name, version in versions.items():
        with suppress(ValueError):  # not a name or version that pip could be asked for
            given[str(canonicalize_name(name, validate=True))] = GivenPackage(str(Version(version)))
    return given
