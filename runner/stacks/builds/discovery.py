"""Reading builds from the indexes themselves: for the catalogue, and for what it lacks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from urllib.parse import unquote

from packaging.version import Version

from runner.model.stack import Build, BuildSource
from runner.model.versions import is_within, numbers, truncate
from runner.stacks.builds import catalogue
from runner.stacks.indexes import conda, uv
from runner.stacks.indexes.sources import Sources
from runner.stacks.indexes.torch_index import PYTHONS, TorchIndex, installs_on
from runner.stacks.indexes.web import Web, Wheel, open_web


def newest_on_pypi(sources: Sources, requirement: str) -> uv.Pin | None:
    """The newest release that fits, with its Linux wheels for every Python."""
    options = ("--no-deps", "--universal", "--only-binary=:all:", "--prerelease=disallow")
    # uv answers for the Python named and all later ones, but only if that first one has a release.
    for python in PYTHONS:
        with suppress(uv.Unsatisfiable):
            pins = uv.resolve(sources, [requirement], *options, python=python)
            pin = max(pins, key=lambda pin: Version(pin.version))
            files = [f for f in pin.files if re.search(r"(linux\w*_x86_64|any)\.whl$", f.url)]
            return uv.Pin(pin.name, pin.version, tuple(files))
    return None


def pypi_torch(web: Web, pin: uv.Pin) -> Build:
    names = [unquote(file.url.rpartition("/")[2]) for file in pin.files]
    with web.wheel(pin.files[0].url) as wheel:
        build = _build_of(wheel, names, pin.version, _cuda_of(wheel), "pypi")
    return build.model_copy(update={"released": pin.uploaded})


def index_torch(web: Web, index: TorchIndex, cuda: str, series: str) -> Build | None:
    """The newest build in `series` that PyTorch's index has for this CUDA."""
    wheels = [w for w in index.wheels(web, "torch", cuda) if is_within(w.release, series)]
    if not wheels:
        return None
    newest = max(wheels, key=lambda wheel: numbers(wheel.release))
    names = [wheel.file_name for wheel in wheels if wheel.release == newest.release]
    with web.wheel(index.url(newest)) as wheel:
        return _build_of(wheel, names, newest.release, cuda, "pytorch")


def _build_of(
    wheel: Wheel, file_names: Sequence[str], version: str, cuda: str | None, source: BuildSource
) -> Build:
    """`wheel` is one of the files that the build has for its Pythons."""
    oldest = re.search(r">=\s*([\d.]+)", wheel.metadata().get("Requires-Python", ""))
    pythons = (p for p in PYTHONS if not oldest or numbers(p) >= numbers(oldest[1])[:2])
    cudnn = re.search(r"(nvidia-cudnn-cu\d+)[ (]*==([\d.]+)", "\n".join(wheel.requirements()))
    return Build(
        framework="torch",
        version=version,
        cuda=cuda,
        source=source,
        package="torch",
        pythons=tuple(p for p in pythons if any(installs_on(name, p) for name in file_names)),
        cudnn=truncate(cudnn[2], 3) if cudnn else None,
        cudnn_package=cudnn[1] if cudnn else None,
    )


def conda_forge_torch(sources: Sources) -> list[Build]:
    groups = defaultdict(list)
    for record in conda.search(sources, "pytorch"):
        if match := re.match(r"cuda(\d+)(\d)\D*py3(\d+)", record.build):
            cuda = f"{match[1]}.{match[2]}"
            groups[str(record.version), cuda].append((f"3.{match[3]}", record))
    return [
        Build(
            framework="torch",
            version=version,
            cuda=cuda,
            source="conda-forge",
            package="pytorch",
            pythons=tuple(python for python in PYTHONS if python in dict(members)),
            released=min((r.timestamp.date() for _, r in members if r.timestamp), default=None),
            cudnn=_major_of_cudnn(members[-1][1].depends),
            cudnn_package="cudnn",
        )
        for (version, cuda), members in groups.items()
    ]


class UnlistedTorch:
    """Looks up the builds that the catalogue lacks."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self._index = sources, TorchIndex(sources)

    def on_conda_forge(self, series: str) -> list[Build]:
        return [b for b in conda_forge_torch(self._sources) if is_within(b.version, series)]

    def on_pypi(self, series: str) -> list[Build]:
        pin = newest_on_pypi(self._sources, f"torch=={series}.*")
        with open_web(self._sources) as web:
            return [pypi_torch(web, pin)] if pin and pin.files else []

    def on_index(self, series: str, cuda: str, releases: Sequence[Build]) -> list[Build]:
        """`releases` are the builds of `series` that are known, with any CUDA."""
        known = {b.cuda for b in (*catalogue.builds(), *releases) if b.cuda}
        cudas = [cuda] if "." in cuda else [each for each in known if is_within(each, cuda)]
        with open_web(self._sources) as web:
            found = [index_torch(web, self._index, each, series) for each in cudas]
        return [like_its_release(build, releases) for build in found if build]


def like_its_release(build: Build, releases: Sequence[Build]) -> Build:
    """With what does not depend on CUDA taken from another build of the same release."""
    other = next((each for each in releases if each.version == build.version), None)
    shared = other.model_dump(include={"released", "torchvision", "torchaudio"}) if other else {}
    return build.model_copy(update=shared)


def _cuda_of(wheel: Wheel) -> str | None:
    names = wheel.archive.namelist()
    text = wheel.archive.read("torch/version.py").decode() if "torch/version.py" in names else ""
    match = re.search(r"""(?m)^cuda\b[^=\n]*=\s*['"](\d+\.\d+)""", text) or re.search(
        r"(?:nvidia-cuda-runtime[\w-]*|cuda-toolkit(?:\[.*?\])?)[ (]*==(\d+\.\d+)",
        "\n".join(wheel.requirements()),
    )
    return match[1] if match else None


def _major_of_cudnn(dependencies: Iterable[str]) -> str | None:
    matches = (re.match(r"(?:lib)?cudnn >=(\d+)", dependency) for dependency in dependencies)
    return next((match[1] for match in matches if match), None)
