"""Command lines for the user to paste, which select what this one did."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from runner.cli.parser import STACK_FLAGS, program
from runner.model.stack import Stack
from runner.model.workload import Workload
from runner.workflows.cells import Cell, Run

_STACKS = ("matrix", *STACK_FLAGS, "source")
_CONDITIONS = ("timeout", "match", "engine", "device", "gpu")


class Pasteable:
    def __init__(self, arguments: Namespace, rest_is_command: bool) -> None:
        self._arguments, self._rest_is_command = arguments, rest_is_command

    def log(self, trial_id: str) -> str:
        return _line("log", trial_id[:8], *self._flags("matrix"))

    def mitigate(self, stack: Stack, workload: Workload) -> str:
        words = [stack.id, *self._flags("matrix", "confidence", "rarest")]
        return _line("mitigate", *words, *self._only(workload))

    def _only(self, workload: Workload) -> list[str]:
        """The end of a line that runs this one workload as it ran here."""
        rest = self._arguments.rest
        scripts = [s for s in self._arguments.script or () if Path(s).stem == workload.name]
        is_the_command = self._rest_is_command and workload.command in (tuple(rest), rest[0])
        chosen = ["--script", scripts[0]] if scripts else ["--workload", workload.name]
        words = [] if is_the_command else chosen
        words += self._flags("seconds") if "--seconds" in workload.args else []
        return words + self._ending(rest if is_the_command or not self._rest_is_command else [])

    def _ending(self, rest: Sequence[str]) -> list[str]:
        return self._flags(*_CONDITIONS) + (["--", *rest] if rest else [])

    def _flags(self, *names: str) -> list[str]:
        words = []
        for name in names:
            flag, value = f"--{name.replace('_', '-')}", getattr(self._arguments, name)
            if isinstance(value, list):
                words += [flag, *value]
            elif value not in (None, "auto"):
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
        return words


class AfterRun(Pasteable):
    def __init__(self, arguments: Namespace, rest_is_command: bool, run: Run) -> None:
        super().__init__(arguments, rest_is_command)
        self._run = run

    def replay(self, cell: Cell, seed: int) -> str:
        words = ["--stack", cell.stack.id, "--trials", "1", "--seed", str(seed)]
        words += ["--probe", "off"] if cell.stack.id in self._run.probes else []
        return _line("run", *self._flags(*_STACKS), *words, *self._only(cell.workload))

    def longer(self, trials: int) -> str:
        words = [*self._flags(*_STACKS, "stack", "workload", "seconds", "probe")]
        words += ["--trials", str(trials)]
        for script in self._arguments.script or ():
            words += ["--script", script]
        if self._run.left_out:
            ran = dict.fromkeys(cell.stack.id for cell in self._run.cells if cell.trials)
            words += ["--stack", *ran]
        return _line("run", *words, *self._ending(self._arguments.rest))

    def check(self) -> str:
        return _line("check", *self._flags(*_STACKS, "stack"))


def _line(*words: str) -> str:
    return f"{program()} {shlex.join(words)}"
