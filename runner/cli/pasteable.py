"""Command lines for the user to paste, which select what this one did."""

import re
from argparse import Namespace
from collections.abc import Sequence
from copy import copy
from pathlib import Path

from runner.cli.flag_entries import flag_of
from runner.cli.flags import STACK_FLAGS, STACK_VALUES, seeks_range
from runner.cli.parser import program
from runner.cli.workload_choice import command_of
from runner.execution.variant import Variant
from runner.investigations.cells import Cell, Run
from runner.model.secrets import Masker
from runner.model.stack import Stack
from runner.model.text_files import shown
from runner.model.workload import Workload

_STACKS = ("matrix", *STACK_FLAGS, *STACK_VALUES)
_CONDITIONS = ("project", "setup", "mount", "network", "timeout", "survive", "match")
_SYMPTOM = ("symptom", "metric", "against", "tolerance", "min_change")
_PLACE = ("isolation", "engine", "device", "gpu", "executor", "partition", "gpu_type", "sbatch")
_FOUND = ("nan", "numbers")  # the symptoms that show unasked
_REPEATED = ("script", "setup")


class Pasteable:
    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments

    def log(self, trial_id: str) -> str:
        return _line("log", trial_id[:8], *self._flags("matrix"))

    def mitigate(self, stack: Stack, workload: Workload) -> str:
        words = [stack.id, *self._flags("matrix", "requirements", "confidence", "rarest")]
        return _line("mitigate", *words, *self._only(workload))

    def at_length(self, baseline: Variant) -> str:
        """`mitigate` on the same stack, and on what a diagnosis has made of the workload."""
        own, workload = copy(self._arguments), baseline.bundle.workload
        own.survive = f"{baseline.survive:g}s" if baseline.survive else own.survive
        own.symptom = own.symptom or (workload.symptom if workload.symptom in _FOUND else None)
        stack = [own.stack] if own.stack else []
        return _line("mitigate", *stack, *self._flags(*_STACKS), *Pasteable(own)._only(workload))

    def again(self) -> str:
        """This command, as it resumes."""
        words = self._arguments.words
        split = words.index("--") if "--" in words else len(words)
        own = [word for word in words[:split] if word != "--fresh"]
        own += ["--force"] * bool(self._arguments.output and "--force" not in own)
        return _line(*own, *words[split:])

    def bisect_for(self, symptom: str, workload: Workload) -> str:
        """This bisect again."""
        own = copy(self._arguments)
        own.symptom, own.as_of = symptom, own.dates
        words = Pasteable(own)._flags(*_STACKS, "package", "stack", "good", "bad")
        return _line("bisect", *words, *Pasteable(own)._only(workload))

    def _only(self, workload: Workload) -> list[str]:
        """The end of a line that runs this one workload as it ran here."""
        rest = self._arguments.rest
        scripts = [s for s in self._arguments.script or () if Path(s).stem == workload.name]
        is_the_command = command_of(self._arguments) and workload.command in (tuple(rest), rest[0])
        chosen = ["--script", scripts[0]] if scripts else ["--workload", workload.name]
        words = [] if is_the_command else chosen
        words += ["--test", workload.test] if workload.test else []
        words += self._flags("seconds") if "--seconds" in workload.args else []
        return words + self._ending(
            [] if command_of(self._arguments) and not is_the_command else rest
        )

    def _ending(self, rest: Sequence[str]) -> list[str]:
        return self._flags(*_CONDITIONS, *_SYMPTOM, *_PLACE) + (["--", *rest] if rest else [])

    def _flags(self, *names: str) -> list[str]:
        words = []
        for name in names:
            flag, value = flag_of(name), getattr(self._arguments, name, None)
            if name in _REPEATED:
                words += [word for each in value or () for word in (flag, each)]
            elif isinstance(value, list | bool):
                words += [flag, *value] if isinstance(value, list) else [flag] * value
            elif value not in (None, "auto"):
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
        return words


class AfterRun(Pasteable):
    def replay(self, run: Run, cell: Cell, seed: int) -> str:
        oldest = seeks_range(self._arguments)
        words = [*["--stack", cell.stack.id] * (not oldest), "--trials", "1", "--seed", str(seed)]
        words += ["--probe", "off"] if cell.stack.id in run.probes else []
        words += ["--torch", f"{cell.stack.version}", "--cuda", f"{cell.stack.cuda}"] * oldest
        stacks = self._flags(*(n for n in _STACKS if not (oldest and n in ("torch", "cuda"))))
        return _line("run", *stacks, *words, *self._held_to(run)._only(cell.workload))

    def _held_to(self, run: Run) -> "AfterRun":
        """That one GPU, or that one node."""
        arguments = copy(self._arguments)
        if run.gpu and arguments.gpu:
            arguments.gpu = [str(run.gpu.index)]
        if run.partition and run.is_placed:
            arguments.partition, arguments.gpu_type = [run.partition], None
            own = (text for text in arguments.sbatch or () if not text.startswith("nodelist="))
            arguments.sbatch = [*own, f"nodelist={run.host}"]
        return AfterRun(arguments)

    def between(self, good: Cell, bad: Cell, symptom: str | None = None) -> str:
        ends = [("--good", good.stack), ("--bad", bad.stack)]
        words = [word for flag, stack in ends for word in (flag, _as_an_end(stack))]
        own = copy(self._arguments)
        own.symptom, own.against = symptom or own.symptom, None
        return _line("bisect", *words, *self._flags("matrix"), *Pasteable(own)._only(bad.workload))

    def all_on(self, run: Run) -> str:
        return self._held_to(run).longer(run, max(cell.workload.trials for cell in run.cells))

    def longer(self, run: Run, trials: int) -> str:
        words = [*self._flags(*_STACKS, "stack", "workload", "seconds", "probe", "script", "test")]
        words += ["--trials", str(trials)]
        if run.left_out:
            ran = dict.fromkeys(cell.stack.id for cell in run.cells if cell.trials)
            words += ["--stack", *ran]
        return _line("run", *words, *self._ending(self._arguments.rest))

    def check(self) -> str:
        return _line("check", *self._flags(*_STACKS, "project", "stack"))


def _as_an_end(stack: Stack) -> str:
    request = stack.request
    if request.image and not request.adds_packages:
        return request.image if re.search("[:/@]", request.image) else f"{request.image}:latest"
    return shown(Path(request.env)) if request.env else stack.id


def _line(*words: str) -> str:
    masker = Masker()
    masker.learn_command(words)
    return f"{program()} {masker.command_line(words)}"
