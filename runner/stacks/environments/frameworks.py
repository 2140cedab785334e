"""The part of an environment that a stack provides: its framework, with what comes along."""

import re

from runner.model.environment import Environment
from runner.model.stack import StackRequest
from runner.model.versions import truncate
from runner.stacks.builds.catalogue import framework_of
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES

_CUDA_PACKAGE = re.compile(r"(pytorch-)?triton|nvidia-(?!ml-|dali).*|cuda-(toolkit|bindings)")
_CUDA_TAG = re.compile(r"[+-]cu(\d+)(\d)")


def is_cuda_package(name: str) -> bool:
    return bool(_CUDA_PACKAGE.fullmatch(name))


def is_part_of_framework(name: str) -> bool:
    """These change together, so another release of them takes another stack."""
    return bool(framework_of(name) or name in DOMAIN_LIBRARIES or is_cuda_package(name))


def framework_in(environment: Environment) -> str | None:
    """The name of its package. torch comes before MXNet."""
    return max(filter(framework_of, environment.packages), default=None)


def cuda_tag(cuda: str) -> str:
    return "+cu" + cuda.replace(".", "")


def cuda_of(environment: Environment) -> str | None:
    """None if nothing in the list of packages says."""
    name, versions = framework_in(environment) or "", environment.versions
    if tag := _CUDA_TAG.search(f"{name} {versions.get(name)}"):
        return f"{tag[1]}.{tag[2]}"
    runtimes = [versions[name] for name in versions if name.startswith("nvidia-cuda-runtime")]
    return truncate(runtimes[0], 2) if len(runtimes) == 1 else None


def request_for(environment: Environment) -> StackRequest | None:
    """None if it has no framework, or a build that is no release for CUDA."""
    if (name := framework_in(environment)) is None:
        return None
    package = environment.packages[name]
    release, _, tag = package.version.partition("+")
    if not re.fullmatch(r"[\d.]+(post\d+)?", release) or (tag and not tag.startswith("cu")):
        return None
    return StackRequest(
        framework=framework_of(name),
        version=release,
        cuda=cuda_of(environment),
        python=environment.python and truncate(environment.python, 2),
    )
