"""torchvision and torchaudio, which are built for one CUDA and refuse a torch with another."""

import re
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from runner.model.errors import StackUnavailable
from runner.model.stack import Build, Stack
from runner.model.versions import truncate
from runner.stacks.builds import catalogue
from runner.stacks.indexes import uv
from runner.stacks.indexes.sources import Sources
from runner.stacks.indexes.torch_index import IndexWheel, TorchIndex
from runner.stacks.indexes.web import Web, Wheel
from runner.stacks.locking import pip_rules

_CHECKS_CUDA = re.compile(r"\w+/(__init__|_?extension|_extension/utils)\.py")


class DomainLibraries:
    """Of a stack whose torch comes from PyTorch's own index."""

    def __init__(self, sources: Sources, web: Web, index: TorchIndex, stack: Stack) -> None:
        assert stack.build
        self._sources, self._web, self._index = sources, web, index
        self._stack, self._build = stack, stack.build
        self._python = truncate(stack.python or "", 2)

    def from_index(self) -> list[IndexWheel]:
        """Those that the stack asks for, less any whose build on PyPI will do."""
        wanted = pip_rules.by_name(self._stack.request.pip)
        names = (name for name in pip_rules.DOMAIN_LIBRARIES if name in wanted)
        return list(filter(None, (self._choose(name, wanted[name].specifier) for name in names)))

    def _choose(self, name: str, allowed: SpecifierSet) -> IndexWheel | None:
        cuda = self._build.cuda or ""
        if usual := pip_rules.domain_libraries(self._stack, self._build).get(name):
            if wheel := self._index.find(self._web, name, usual, cuda, self._python):
                return wheel
            if not self._wrong_cuda_on_pypi(f"{name}==={usual}"):
                return None
        if constraint := pip_rules.by_name(self._stack.request.constraints).get(name):
            allowed &= constraint.specifier
        listed = self._index.wheels(self._web, name, cuda)
        if wheel := self._newest_for_this_torch(w for w in listed if w.version in allowed):
            return wheel
        wanted = f"{name}=={usual}" if usual else f"{name}{allowed}"
        if wrong := self._wrong_cuda_on_pypi(wanted):
            raise StackUnavailable(
                f"PyTorch's index has no {wanted} for {self._build}. PyPI's is built for CUDA "
                f"{wrong}, and would not load. Choose another `cuda`, or another {name}."
            )
        return None

    def _newest_for_this_torch(self, wheels: Iterable[IndexWheel]) -> IndexWheel | None:
        by_release = {
            Version(wheel.release): wheel for wheel in wheels if wheel.suits(self._python)
        }
        for release in sorted(by_release, reverse=True):
            with self._web.wheel(self._index.url(by_release[release])) as contents:
                torch = pip_rules.by_name(contents.requirements()).get("torch")
            local = f"{self._build.version}+{by_release[release].folder}"
            if torch is None or local in torch.specifier:
                return by_release[release]
        return None

    def _wrong_cuda_on_pypi(self, requirement: str) -> str | None:
        """The CUDA of that build, if it would not load beside this torch."""
        try:
            (pin,) = uv.resolve(
                self._sources, [requirement], uv.LINUX, "--no-deps", python=self._python
            )
        except uv.Unsatisfiable:
            return None  # resolving the whole stack will say so
        if pin.is_source:
            return None
        with self._web.wheel(pin.files[0].url) as wheel:
            cuda = _cuda_of(wheel, pin.name, self._build)
            parts = 2 if _needs_same_minor(wheel) else 1
        is_wrong = cuda and truncate(cuda, parts) != truncate(self._build.cuda or "", parts)
        return cuda if is_wrong else None


def _cuda_of(wheel: Wheel, name: str, torch: Build) -> str | None:
    """None if it holds no CUDA code."""
    files = wheel.archive.namelist()
    text = wheel.archive.read(path).decode() if (path := f"{name}/version.py") in files else ""
    if tagged := re.search(r"\+cu(\d+)(\d)\b", text):
        return f"{tagged[1]}.{tagged[2]}"
    if "cuda = " in text and "+cpu" not in text:  # an old one, built as PyPI's torch was
        return next((b.cuda for b in catalogue.wheels_like(torch) if b.source == "pypi"), None)
    return None


def _needs_same_minor(wheel: Wheel) -> bool:
    """Later releases complain only of `different CUDA major versions`."""
    files = filter(_CHECKS_CUDA.fullmatch, wheel.archive.namelist())
    return any(b"different CUDA versions" in wheel.archive.read(file) for file in files)
