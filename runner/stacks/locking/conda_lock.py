"""The part of a stack that comes from conda-forge: its Python, and for some stacks much more."""

import re
from dataclasses import dataclass, field

from runner.model.errors import StackUnavailable
from runner.model.lock import CondaPackage, LayerName
from runner.model.stack import Stack
from runner.model.versions import numbers
from runner.stacks.indexes import conda
from runner.stacks.indexes.sources import Sources
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES, by_name

_CUDA_LIBRARY = re.compile(
    r"cuda.*|cudnn|nccl|(lib)?magma.*|libcu(blas|dnn|dss|fft|file|rand|solver|sparse).*|libnv.*"
)
_DRIVER_STUB = "cuda-driver-dev_linux-64 12.0.*"


@dataclass(frozen=True)
class CondaPart:
    layers: dict[LayerName, list[CondaPackage]]
    python_packages: dict[str, str] = field(default_factory=dict)
    """What it installs that pip must leave alone, by name on PyPI."""

    @property
    def python(self) -> str:
        return next(
            package.version for package in self.layers["python"] if package.name == "python"
        )


def gives_only_python(stack: Stack) -> bool:
    return stack.framework == "torch" and stack.source != "conda-forge"


def specs_of(stack: Stack) -> list[str]:
    build = stack.build
    assert build
    specs = [f"python {stack.python}.*", "pip"]
    if gives_only_python(stack):
        return specs
    if build.source == "conda-forge":
        assert build.cuda
        specs.append(f"pytorch =={build.version} cuda{build.cuda.replace('.', '')}*")
        specs += [name for name in DOMAIN_LIBRARIES if name in by_name(stack.request.pip)]
    # Left free, the solver takes the newest toolkit of the same major.
    toolkit = "cudatoolkit" if numbers(build.cuda or "") < (12,) else "cuda-version"
    specs.append(f"{toolkit} {build.cuda}.*")
    if build.cudnn_package and stack.cudnn:
        specs.append(f"cudnn {stack.cudnn}.*")
    return specs + ["nccl"] * build.needs_nccl


def solve(sources: Sources, stack: Stack) -> CondaPart:
    records = sorted(conda.solve(sources, specs_of(stack)), key=lambda r: r.name.normalized)
    for_python = conda.closure(records, ["python", "pip"]) - {"setuptools"}
    part = CondaPart({"python": [], "cuda": [], "framework": []})
    for record in records:
        name = record.name.normalized
        if name == "setuptools" and stack.source != "conda-forge":
            continue  # one of the right age comes from pip, and this would not uninstall cleanly
        layer = _layer_of(name, for_python, stack)
        part.layers[layer].append(conda.locked(record))
        if layer == "framework" and "python" in conda.needs(record):
            part.python_packages["torch" if name == "pytorch" else name] = str(record.version)
    if stack.framework == "mxnet":
        part.layers["cuda"].append(driver_stub(sources))
    return part


def _layer_of(name: str, for_python: set[str], stack: Stack) -> LayerName:
    if name in for_python:
        return "python"
    return "cuda" if stack.source != "conda-forge" or _CUDA_LIBRARY.fullmatch(name) else "framework"


def driver_stub(sources: Sources) -> CondaPackage:
    """Taken without what it depends on, which is another CUDA's toolkit."""
    found = conda.search(sources, _DRIVER_STUB)
    if not found:
        raise StackUnavailable(f"The conda-forge mirror has no {_DRIVER_STUB}. Use a whole one.")
    return conda.locked(found[-1])
