"""The shell commands that turn one environment into another."""

import re
import shlex

from runner.guest.install import TORCH_INDEX
from runner.model.environment import Environment, Package
from runner.model.versions import truncate
from runner.stacks.environments.frameworks import framework_in, is_cuda_package
from runner.stacks.environments.pins import unmet

_FOR_ONE_CUDA = re.compile(r"(nvidia-.+)-cu\d+")


def changed_packages(old: Environment, new: Environment) -> dict[str, Package | None]:
    """As `new` has them, with None for one that is gone."""
    pairs = {n: (old.packages.get(n), new.packages.get(n)) for n in old.packages | new.packages}
    return {n: b for n, (a, b) in sorted(pairs.items()) if not (a and b and a.is_same(b))}


def changed_variables(old: Environment, new: Environment) -> dict[str, str | None]:
    before, after = old.variables or {}, new.variables or {}
    return {n: after.get(n) for n in sorted(before | after) if before.get(n) != after.get(n)}


def commands_between(old: Environment, new: Environment) -> list[str]:
    commands, pip, python = [], "pip", truncate(new.python or "", 2)
    if python != truncate(old.python or "", 2):
        pip = f"venv{python}/bin/pip"
        commands += ["pip freeze --all > packages.txt", f"python{python} -m venv venv{python}"]
        commands += [f"{pip} install --no-deps -r packages.txt"]
    changed = changed_packages(old, new)
    if framework_in(new) in changed:  # which brings its own CUDA
        replaced = _replaced_by_another_cudas(changed)
        changed = {
            n: each for n, each in changed.items() if n in replaced or not is_cuda_package(n)
        }
    # pip would think another build of the same release installed already.
    before = {name: version.partition("+")[0] for name, version in old.versions.items()}
    gone = [name for name, each in changed.items() if not each or before.get(name) == each.version]
    if gone:
        commands.append(shlex.join([pip, "uninstall", "-y", *gone]))
    if wanted := {name: package for name, package in changed.items() if package}:
        commands.append(shlex.join([pip, "install", *_to_install(wanted, new)]))
    for name, value in changed_variables(old, new).items():
        commands.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
    return commands


def _replaced_by_another_cudas(changed: dict[str, Package | None]) -> set[str]:
    """pip would leave nvidia-cudnn-cu13 installed, and write nvidia-cudnn-cu12 over its files."""
    stems = {name: found[1] for name in changed if (found := _FOR_ONE_CUDA.fullmatch(name))}
    coming = {stem for name, stem in stems.items() if changed[name]}
    return {name for name, stem in stems.items() if stem in coming and not changed[name]}


def _to_install(wanted: dict[str, Package], new: Environment) -> list[str]:
    """pip must not mend a pin that was left broken, but a framework needs its own libraries."""
    has_broken_pin = any(next(unmet(new, name), None) for name in wanted)
    words = ["--no-deps"] * (has_broken_pin and framework_in(new) not in wanted)
    words += [f"{n} @ {p.link}" if p.link else f"{n}=={p.version}" for n, p in wanted.items()]
    tags = {package.version.partition("+")[2] for package in wanted.values() if not package.link}
    for tag in sorted(tag for tag in tags if tag.startswith(("cu", "cpu"))):
        words += ["--extra-index-url", f"{TORCH_INDEX}/{tag}"]
    return words
