"""The packages of an environment that its workload needs, for somebody else to install."""

from collections.abc import Iterable

from runner.model.environment import Environment
from runner.stacks.environments.frameworks import is_part_of_framework
from runner.stacks.environments.pins import required_by


def with_only(environment: Environment, names: Iterable[str]) -> Environment:
    """These, the framework, and all that they require."""
    packages = environment.packages
    kept = [*dict.fromkeys([*names, *filter(is_part_of_framework, packages)])]
    for name in kept:  # which grows
        kept += [n for n in required_by(packages.get(name), environment.python) if n not in kept]
    return environment.with_packages(dict.fromkeys(packages.keys() - {*kept}))
