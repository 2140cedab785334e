"""The workarounds in data/workarounds.toml and the user's own, and which to try first."""

import ast
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

import tomli
from packaging.specifiers import SpecifierSet

from runner.model.errors import BadInput
from runner.model.stack import StackFacts
from runner.model.versions import truncate

_FILE = Path(__file__).parent / "data" / "workarounds.toml"
_VARIABLE = re.compile(r"(?:export +)?([A-Za-z_][A-Za-z0-9_]*)=(.*)", re.DOTALL)
_SLOW = 3  # times; these are kept out of the first groups, since all of a group pays for them


@dataclass(frozen=True)
class Workaround:
    """A workaround is a line of `code`, some variables, or a `rewrite` in `guest.switches`."""

    name: str
    code: str = ""
    holds: str = "True"
    env: dict[str, str] = field(default_factory=dict)
    rewrite: str = ""
    how: str = ""
    torch: str = ""
    cuda: str = ""
    first_for: str = ""
    changes: str = ""
    only_with: str = ""
    choice: str = ""
    slower: float = 1.5
    hides: Literal["races", "bad addresses"] | None = None
    cost: str = ""
    lacks: str = "The workload imports no torch that has this switch."
    is_own: bool = False

    @property
    def line(self) -> str:
        """How to have it without cudamatrix."""
        exports = (f"export {name}={shlex.quote(value)}" for name, value in self.env.items())
        return self.how or self.code or "; ".join(exports)

    def can_change(self, operator: str) -> bool:
        return self.is_own or bool(self.changes and re.search(self.changes, operator))

    def why_not(self, stack: StackFacts, variables: Mapping[str, str]) -> str | None:
        """Returns why it would change nothing in this stack, if that is known beforehand."""
        if self.torch and stack.framework != "torch":
            return "It is a switch of torch's."
        for name, version, wanted in (
            ("torch", stack.version, self.torch),
            ("CUDA", stack.cuda, self.cuda),
        ):
            if wanted and version and truncate(version, 2) not in SpecifierSet(wanted):
                return f"It needs {name}{wanted}."
        if self.env and self.env.items() <= variables.items():
            return "The workload has it already."
        lines = "\n".join(f"{name}={value}" for name, value in variables.items())
        return None if re.search(self.only_with, lines) else self.lacks


@cache
def known_workarounds() -> tuple[Workaround, ...]:
    table = tomli.loads(_FILE.read_text("utf-8"))
    return tuple(Workaround(name, **fields) for name, fields in table.items())


def own_workarounds(texts: Sequence[str]) -> list[Workaround]:
    """Each text sets a variable, as a shell would, or is a Python statement that may use torch."""
    found = []
    for number, text in enumerate(map(str.strip, texts), 1):
        name, variable = f"own-{number}", _VARIABLE.fullmatch(text)
        try:
            if variable:
                env = {variable[1]: " ".join(shlex.split(variable[2]))}
                found.append(Workaround(name, env=env, slower=_SLOW, is_own=True))
            elif _does_something(ast.parse(text)):
                found.append(Workaround(name, code=text, slower=_SLOW, is_own=True))
            else:
                raise ValueError
        except (SyntaxError, ValueError, RecursionError):
            raise BadInput(
                f"--switch {text[:200]!r} is neither a variable, as in NCCL_ALGO=Ring, nor a line "
                "of Python, as in 'torch.backends.cudnn.benchmark = False'."
            ) from None
    return found


def _does_something(module: ast.Module) -> bool:
    """A bare word such as `cudnn-off` is valid Python too."""
    return any(isinstance(node, ast.Call | ast.Assign) for node in ast.walk(module))


def groups_to_try(workarounds: Sequence[Workaround], evidence: str) -> list[list[str]]:
    """Names the sets to try in turn. Each has the ones to prefer first.

    Those that the evidence points to come first and alone, then the quick ones together, then all
    together. Last come the other options of each choice.
    """
    first = [
        w for w in workarounds if w.is_own or (w.first_for and re.search(w.first_for, evidence))
    ]
    ordered = first + [each for each in workarounds if each not in first]
    quick = [each for each in ordered if each in first or each.slower < _SLOW]
    usual, *alternatives = _one_of_each_choice(quick) or [[]]
    groups = [*([each] for each in first), usual, *_one_of_each_choice(ordered)[:1], *alternatives]
    return [[each.name for each in group] for group in groups]


def _one_of_each_choice(workarounds: Sequence[Workaround]) -> list[list[Workaround]]:
    """As many groups as it takes to have every one, since those of one choice undo each other."""
    choices: dict[str, list[Workaround]] = {}
    for each in workarounds:
        choices.setdefault(each.choice or next(iter(each.env), each.name), []).append(each)
    groups = []
    for turn in range(max(map(len, choices.values()), default=0)):
        chosen = [options[min(turn, len(options) - 1)] for options in choices.values()]
        groups.append([each for each in workarounds if each in chosen])
    return groups
