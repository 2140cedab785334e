"""What to call a mixture, in the progress and in the result."""

from runner.investigations.environments.result import Comparison
from runner.model.environment import Environment
from runner.model.units import abridged
from runner.stacks.builds.catalogue import framework_of
from runner.stacks.environments.commands import changed_packages, changed_variables
from runner.stacks.environments.frameworks import is_cuda_package

_MOST_NAMED = 6


def name_of(environment: Environment, result: Comparison) -> str:
    """By how it differs from the nearer end."""
    ends = [
        (label, end)
        for label, end in zip(result.labels, (result.good, result.bad), strict=True)
        if end
    ]
    changes = [(_changes(end, environment), label) for label, end in reversed(ends)]
    own, label = min(changes, key=lambda each: len(each[0]))
    return f"{label} with {abridged(own, _MOST_NAMED)}" if own else label


def _changes(end: Environment, environment: Environment) -> list[str]:
    # A shortened name keeps its start, and torch brings a Python and many libraries along.
    packages = changed_packages(end, environment)
    named = {name: f"{name} {each}" if each else f"no {name}" for name, each in packages.items()}
    found = [text for name, text in named.items() if framework_of(name)]
    found += [f"Python {environment.python}"] * (environment.python != end.python)
    others = sorted((name for name in named if not framework_of(name)), key=is_cuda_package)
    found += [named[name] for name in others]
    for name, value in changed_variables(end, environment).items():
        found.append(f"{name}={value}" if value else f"no {name}")
    return found or ["the other's installation"] * (environment.stack != end.stack)
