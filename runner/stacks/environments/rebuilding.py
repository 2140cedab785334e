"""An environment as a stack that can be built anywhere: its framework, and a pin for the rest."""

from dataclasses import dataclass

from runner.model.environment import Environment
from runner.model.errors import BadInput
from runner.model.stack import StackRequest
from runner.stacks.environments.frameworks import framework_in, request_for
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES

_INSTALLERS = ("pip", "wheel", "uv")  # a stack has its own


@dataclass(frozen=True)
class Rebuild:
    request: StackRequest
    requirements: str
    """The text of a requirements file."""
    left_out: dict[str, str]
    """Why each of these packages cannot be installed elsewhere."""


def rebuild_of(environment: Environment, label: str, cuda: str | None = None) -> Rebuild:
    name, request = framework_in(environment), request_for(environment)
    if name is None:
        raise BadInput(f"{label} has neither torch nor MXNet, so no stack can be made of it.")
    if request is None:
        raise BadInput(
            f"{label} has {name} {environment.versions[name]}, which is no release for CUDA and "
            "cannot be rebuilt. Put it in an image, `run --image` that, and share it."
        )
    lines, left_out = [], {}
    for each, package in environment.packages.items():
        if package.fixed:
            left_out[each] = package.fixed
        elif each in DOMAIN_LIBRARIES:  # the stack picks the build that goes with its torch
            lines.append(f"{each}=={package.version.partition('+')[0]}\n")
        elif each not in (name, *_INSTALLERS):
            lines.append(f"{each} @ {package.link}\n" if package.link else f"{each}=={package}\n")
    request = request.model_copy(update={"cuda": request.cuda or cuda})
    return Rebuild(request, "".join(lines), left_out)
