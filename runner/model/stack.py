"""A stack: as requested, as resolved to a real build, and as measured."""

import re
from datetime import date
from typing import Literal

from pydantic import Field

from runner.model.base import Record

Framework = Literal["torch", "mxnet"]
BuildSource = Literal["pypi", "pytorch", "conda-forge"]


class StackRequest(Record):
    """One combination as the user wrote it. What is None gets filled in."""

    framework: Framework | None = None
    version: str | None = None
    """A release, a series such as 1.1, or `auto`."""
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None
    source: Literal["wheel", "conda-forge"] = "wheel"
    pip: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    """Packages by address, without its login, and with each `${VARIABLE}` as it was written."""
    constraints: tuple[str, ...] = ()
    origins: dict[str, str] = Field(default_factory=dict)
    """The file and line that each of those three came from."""
    python_hint: str | None = None
    """The Pythons that suit the project, as a version specifier."""
    cuda_hint: str | None = None
    """The CUDA that the project asks for. It yields where no such build exists."""
    hint_origins: dict[str, str] = Field(default_factory=dict)
    """The file and line at which the project asks for its `torch`, `cuda` and `python`."""
    system: tuple[str, ...] = ()
    nvcc: bool = False
    as_of: date | None = None
    image: str | None = None
    env: str | None = None
    name: str | None = None
    note: str | None = None
    expect: dict[str, str] = Field(default_factory=dict)
    """A status or a cause by workload, where "" stands for all."""

    @property
    def adds_packages(self) -> bool:
        return bool(self.pip or self.links or self.system)

    @property
    def has_variables(self) -> bool:
        return any("${" in link for link in self.links)


class Build(Record):
    """One release of a framework, as built for one CUDA."""

    framework: Framework
    version: str
    cuda: str | None
    source: BuildSource
    package: str
    pythons: tuple[str, ...]
    released: date | None = None
    cudnn: str | None = None
    cudnn_package: str | None = None
    """The package that brings cuDNN, where it is not part of the build itself."""
    needs_nccl: bool = False
    torchvision: str | None = None
    torchaudio: str | None = None
    sass: tuple[str, ...] = ()
    """The capabilities that the framework's own kernels were compiled for, where known."""
    ptx: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.framework} {self.version} with CUDA {self.cuda or 'unknown'}"


class StackFacts(Record):
    """What names a stack in every output."""

    id: str
    framework: str | None = None
    version: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None


class Stack(StackFacts):
    """A request resolved to something that exists."""

    request: StackRequest
    build: Build | None = None
    """None for an `image` or `env` stack, and for one with a `problem`."""
    problem: str | None = None
    """Why the build could not be looked up just now."""
    chosen_from: dict[str, str] = Field(default_factory=dict)
    """What decided its `torch`, `cuda` and `python`, where a project's files did."""

    @property
    def facts(self) -> StackFacts:
        return StackFacts(**{field: getattr(self, field) for field in StackFacts.model_fields})

    @property
    def label(self) -> str:
        return self.request.name or self.id

    @property
    def source(self) -> str:
        if self.build:
            return self.build.source
        return "image" if self.request.image else "env" if self.request.env else "unknown"

    @property
    def is_control(self) -> bool:
        return self.request.version == "auto"

    @property
    def is_fully_listed(self) -> bool:
        """Whether the catalogue knows all the GPU code in it."""
        return bool(self.build and self.build.sass and not self.request.adds_packages)

    @property
    def replaces_cudnn(self) -> bool:
        return self.build is not None and self.cudnn != self.build.cudnn


class Loaded(Record):
    """What one process had loaded once it had imported a framework."""

    framework: str
    version: str
    python: str
    built_for_cuda: str | None = None
    cuda_runtime: str | None = None
    """From the CUDA runtime library itself; None where that is linked statically."""
    cudnn: str | None = None
    libraries: dict[str, str] = Field(default_factory=dict)
    """The paths of the CUDA runtime and cuDNN, where they are shared libraries."""

    def facts(self, stack_id: str) -> StackFacts:
        return StackFacts(
            id=stack_id,
            framework=self.framework,
            version=self.version.partition("+")[0],
            cuda=self.cuda_runtime or self.built_for_cuda,
            cudnn=self.cudnn,
            python=self.python,
        )


def starts_id(text: str, stack_id: str) -> bool:
    """`torch` may be left out, and 1.1 does not start 1.10."""
    return bool(re.match(f"(torch)?{re.escape(text)}(?!(?<=\\d)\\d)", stack_id))
