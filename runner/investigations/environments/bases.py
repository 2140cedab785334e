"""Making a variant of any environment: a stack with its framework, under its other packages."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from runner.building.packages import PackageCache
from runner.execution.trials import Trials
from runner.execution.variant import Variant
from runner.model.environment import Environment, Package
from runner.model.errors import BadInput
from runner.model.stack import Stack, StackRequest
from runner.model.versions import truncate
from runner.stacks.environments.commands import changed_packages, changed_variables
from runner.stacks.environments.frameworks import (
    cuda_of,
    framework_in,
    is_cuda_package,
    is_part_of_framework,
    request_for,
)
from runner.stacks.environments.resolving import python_on_host
from runner.stacks.indexes.sources import Sources
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES
from runner.workloads.bundle import WorkloadBundle

Resolve = Callable[[StackRequest], Stack]
METHOD = "other packages"


def stack_for(
    environment: Environment, resolve: Resolve, sources: Sources, cuda: str | None = None
) -> Stack:
    """Where no recipe has its framework, that is a package like any other, on a bare Python."""
    if request := request_for(environment):
        pip = tuple(name for name in DOMAIN_LIBRARIES if name in environment.packages)
        with suppress(BadInput):
            stack = resolve(request.model_copy(update={"pip": pip, "cuda": request.cuda or cuda}))
            if stack.build:
                return stack
    python = python_on_host(sources, str(environment.python))
    return resolve(StackRequest(env=str(Path(python).parents[1])))


class Bases:
    """Holds the stacks that a search has opened, with what each of them contains."""

    def __init__(
        self,
        trials: Trials,
        bundle: WorkloadBundle,
        resolve: Resolve,
        packages: PackageCache,
        sources: Sources,
    ) -> None:
        """Any of the command's bundles will do, since it only lends its sandbox."""
        self.trials, self.packages, self.sources = trials, packages, sources
        self._bundle, self._resolve = bundle, resolve
        self.stacks: dict[str, Stack] = {}
        self.contents: dict[str, Environment] = {}
        self.compared: set[str] | None = None
        """With two ends: the packages of either, of which a set-up may add no version."""

    def add(self, stack: Stack) -> Environment:
        """Builds it if need be."""
        if stack.id not in self.contents:
            self.contents[stack.id] = self.trials.environment(Variant(stack, self._bundle))
            self.stacks[stack.id] = stack
        return self.contents[stack.id]

    def placed(self, environment: Environment, cuda: str | None = None) -> Environment:
        """With a stack that has its Python and framework. One that is open already comes first."""
        if environment.stack:
            return environment
        fitting = (base for base in self.contents.values() if _provides(base, environment, cuda))
        base = next(fitting, None)
        base = base or self.add(stack_for(environment, self._resolve, self.sources, cuda))
        return on_base(environment, base)

    def swapped(self, environment: Environment) -> dict[str, Package | None]:
        """One that cannot be installed is left as the stack has it."""
        base = self.contents[str(environment.stack)]
        return {
            name: package
            for name, package in changed_packages(base, environment).items()
            if not (package or base.packages[name]).fixed
            or (package and package.path and name not in base.packages)  # its link can be copied
        }

    def rebuilt(self, environment: Environment) -> Environment:
        """On a stack that holds nothing of the user's own installation."""
        stack = stack_for(environment, self._resolve, self.sources)
        return on_base(environment, self.add(stack))

    def as_published(self, environment: Environment, names: Iterable[str]) -> Environment:
        """With the index's builds of these packages."""
        own, python = environment.packages, str(environment.python)
        names = (name for name in names if name in own and not is_part_of_framework(name))
        return environment.with_packages(
            {n: self.packages.as_published(n, own[n], python) for n in names}
        )

    def variant(self, environment: Environment, bundle: WorkloadBundle) -> Variant:
        """Raises `StackUnavailable` if one of its packages cannot be had."""
        stack, base = self.stacks[str(environment.stack)], self.contents[str(environment.stack)]
        packages = {
            name: self.packages.folder(name, package, str(base.python)) if package else None
            for name, package in self.swapped(environment).items()
        }
        if self.compared and bundle.workload.setup:
            packages |= dict.fromkeys(
                self.compared - environment.packages.keys() - base.packages.keys()
            )
        changed = changed_variables(base, environment)
        env = {name: value for name, value in changed.items() if name not in bundle.workload.env}
        is_exact = bool(packages) or self.compared is not None
        method = METHOD if packages or env or (is_exact and bundle.workload.setup) else None
        if packages and stack.build:  # or each trial would compile the swapped packages anew
            env["PYTHONDONTWRITEBYTECODE"] = None
        return Variant(
            stack,
            bundle,
            env,
            packages if is_exact else None,
            method=method,
            is_users_environment=True,
        )


def _provides(base: Environment, environment: Environment, cuda: str | None) -> bool:
    name = framework_in(environment)
    if truncate(base.python or "", 2) != truncate(environment.python or "", 2):
        return False
    if name is None or name not in base.packages:
        return name is None
    is_other_cuda = cuda and cuda_of(base) not in (None, truncate(cuda, 2))
    return base.packages[name].is_same(environment.packages[name]) and not is_other_cuda


def on_base(environment: Environment, base: Environment) -> Environment:
    """The base's build stands for the same release. It brings CUDA if none of that is listed."""
    name, packages = framework_in(environment) or "", environment.packages
    tag = environment.versions.get(name, "").partition("+")[2]

    def is_the_bases(own: str) -> bool:
        if own not in packages:
            return is_cuda_package(own) and not any(n.startswith("nvidia-cu") for n in packages)
        release, _, its_tag = packages[own].version.partition("+")
        is_alike = release == base.packages[own].version.partition("+")[0] and its_tag == tag
        return is_alike and (own == name or own in DOMAIN_LIBRARIES)

    taken = {n: p for n, p in base.packages.items() if is_part_of_framework(n) and is_the_bases(n)}
    known = {
        n: base.packages[n]
        for n, package in packages.items()
        if n in base.packages and base.packages[n].is_same(package)
    }
    variables = base.variables if environment.variables is None else environment.variables
    update = {"stack": base.stack, "python": base.python, "variables": variables}
    return environment.with_packages({**known, **taken}).model_copy(update=update)
