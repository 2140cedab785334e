"""What to call a mixture, in the progress and in the result."""

from runner.investigations.environments.result import Comparison
from runner.model.environment import Environment
from runner.model.units import abridged
from runner.stacks.environments.commands import changed_packages, changed_variables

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
    found = [f"Python {environment.python}"] * (environment.python != end.python)
    packages = changed_packages(end, environment).items()
    # NVIDIA's many libraries only follow torch, and would crowd it out of a shortened name.
    for name, package in sorted(packages, key=lambda each: each[0].startswith("nvidia-")):
        found.append(f"{name} {package}" if package else f"no {name}")
    for name, value in changed_variables(end, environment).items():
        found.append(f"{name}={value}" if value else f"no {name}")
    return found or ["the other's installation"] * (environment.stack != end.stack)
