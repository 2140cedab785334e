"""Add new builds from PyPI, PyTorch's index and conda-forge to the catalogue.

No row is ever removed, so a source that is down or partly mirrored loses nothing. `sass`, `ptx`
and a statically linked `cudnn` cannot be read from an index: fill those in from release notes.
"""

import re
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta

from runner.model.errors import CudamatrixError
from runner.model.files import write_atomically
from runner.model.settings import Settings
from runner.model.stack import Build
from runner.model.versions import numbers
from runner.stacks.builds import catalogue, discovery
from runner.stacks.indexes import uv
from runner.stacks.indexes.sources import Sources
from runner.stacks.indexes.torch_index import TorchIndex
from runner.stacks.indexes.web import Web, open_web

# MXNet is retired, so this list is final.
MXNET_PACKAGES = [
    *(f"mxnet-cu{cuda}{mkl}" for cuda in (80, 90, 91, 92, 100, 101, 102) for mkl in ("", "mkl")),
    *(f"mxnet-cu{cuda}" for cuda in range(110, 118)),
]
Key = tuple[str, str, str | None, bool]


def key_of(build: Build) -> Key:
    """PyPI's build is on PyTorch's index too, and is listed once."""
    return build.package, build.version, build.cuda, build.source == "conda-forge"


class Refresh:
    def __init__(self, sources: Sources, web: Web) -> None:
        self.sources, self.web = sources, web
        self.builds = {key_of(build): build for build in catalogue.builds()}

    def add(self, build: Build) -> None:
        if key_of(build) not in self.builds:
            print(f"new: {build} ({build.source})", flush=True)
            self.builds[key_of(build)] = build

    def known(self, package: str) -> dict[str, Build]:
        found = self.builds.values()
        return {b.version: b for b in found if b.package == package and b.source == "pypi"}

    def releases(self, package: str, oldest: str) -> Iterator[uv.Pin]:
        """Those with Linux wheels, newest first."""
        ceiling = ""
        while pin := discovery.newest_on_pypi(self.sources, f"{package}>={oldest}{ceiling}"):
            if pin.files:
                yield pin
            ceiling = f",<{pin.version}"

    def torch_on_pypi(self) -> None:
        for pin in self.releases("torch", oldest="1"):
            if pin.version not in self.known("torch"):
                self.add(self.with_domain_libraries(discovery.pypi_torch(self.web, pin)))

    def with_domain_libraries(self, build: Build) -> Build:
        """The torchvision and torchaudio of its day that accept this torch."""
        assert build.released
        cutoff = build.released + timedelta(days=30)
        found = {}
        for name in ("torchvision", "torchaudio"):
            options = (
                uv.LINUX,
                f"--only-binary={name}",
                f"--exclude-newer-package={name}={cutoff}",
            )
            wanted = [f"torch==={build.version}", name]
            try:
                pins = uv.resolve(self.sources, wanted, *options, python=build.pythons[1] + ".9")
            except uv.Unsatisfiable:
                continue
            found[name] = next(pin.version for pin in pins if pin.name == name)
        return build.model_copy(update=found)

    def torch_on_its_own_index(self) -> None:
        index = TorchIndex(self.sources)
        on_pypi = self.known("torch")
        front_page = self.web.text(self.sources.torch_index + "/") or ""
        cudas = {f"{a}.{b}" for a, b in re.findall(r"\bcu(\d+)(\d)\b", front_page)}
        cudas |= {build.cuda for build in self.builds.values() if build.cuda}
        for cuda in sorted(cudas, key=numbers):
            for release in {wheel.release for wheel in index.wheels(self.web, "torch", cuda)}:
                if release in on_pypi and ("torch", release, cuda, False) not in self.builds:
                    build = discovery.index_torch(self.web, index, cuda, release)
                    assert build
                    self.add(discovery.like_its_release(build, [on_pypi[release]]))

    def torch_on_conda_forge(self) -> None:
        for build in discovery.conda_forge_torch(self.sources):
            self.add(build)

    def mxnet(self) -> None:
        for package in MXNET_PACKAGES:
            for pin in self.releases(package, oldest="1.3"):
                if pin.version not in self.known(package):
                    self.add(self.mxnet_build(pin))

    def mxnet_build(self, pin: uv.Pin) -> Build:
        with self.web.wheel(pin.files[0].url) as wheel:
            name = next(n for n in wheel.archive.namelist() if n.endswith("mxnet/libmxnet.so"))
            with wheel.archive.open(name) as library:
                head = b""  # up to the names of the libraries that it needs
                while b"\0libcudart.so" not in head and (chunk := library.read(1 << 22)):
                    head = head[-1024:] + chunk
                head += library.read(1 << 16)
        cudnn = re.search(rb"\0libcudnn\.so\.(\d+)\0", head)
        cuda = re.sub(r"\D", "", pin.name)
        return Build(
            framework="mxnet",
            version=pin.version,
            cuda=f"{cuda[:-1]}.{cuda[-1]}",
            source="pypi",
            package=pin.name,
            # Before 1.5 it needs a NumPy that ends at Python 3.7.
            pythons=("3.6", "3.7") + ("3.8", "3.9") * (numbers(pin.version) >= (1, 5)),
            released=pin.uploaded,
            cudnn=cudnn[1].decode() if cudnn else None,
            cudnn_package="cudnn" if cudnn else None,
            needs_nccl=b"\0libnccl.so" in head,
        )

    def cudnn_wheels(self) -> None:
        lines = ["package,versions"]
        for package in sorted({build.cudnn_package or "" for build in self.builds.values()}):
            if package.startswith("nvidia-"):
                versions = {pin.version for pin in self.releases(package, oldest="8")}
                versions.update(catalogue.cudnn_releases(package))
                lines.append(f"{package},{' '.join(sorted(versions, key=numbers))}")
        write_atomically(catalogue.CUDNN_FILE, "\n".join(lines) + "\n")


def main() -> int:
    sources = Sources(Settings.from_environment().cache)
    status = 0
    with open_web(sources) as web:
        refresh = Refresh(sources, web)
        steps: list[Callable[[], None]] = [
            refresh.torch_on_pypi,
            refresh.torch_on_its_own_index,
            refresh.torch_on_conda_forge,
            refresh.mxnet,
            refresh.cudnn_wheels,
        ]
        for step in steps:
            try:
                step()
            except CudamatrixError as error:
                print(f"not refreshed: {step.__name__}: {error}", file=sys.stderr)
                status = 1
            write_atomically(catalogue.BUILDS_FILE, catalogue.to_csv(refresh.builds.values()))
    return status


if __name__ == "__main__":
    sys.exit(main())
