"""Where the flags say that trials run: on which GPUs, or on which part of a cluster."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from runner.cli.flag_entries import flag_of
from runner.context import Context
from runner.diagnosis.gpu_names import card_named
from runner.engines.gpus import HostGpus, find_gpus
from runner.model.errors import BadInput, HostProblem
from runner.model.gpu import Card, Gpu

if TYPE_CHECKING:
    from runner.engines.choice import EngineChoice
    from runner.engines.slurm import Target

_FOR_SLURM = ("partition", "gpu_type", "sbatch")


class Devices:
    def __init__(
        self, arguments: Namespace, context: Context, images: Callable[[], Sequence[str] | None]
    ) -> None:
        """`images` gives those that the stacks name, or None if all run in place."""
        self._arguments, self._context, self._images = arguments, context, images
        self.is_cluster = getattr(arguments, "executor", None) == "slurm"
        if arguments.device == "cpu" and (name := _first_given(arguments, "gpu", "gpu_type")):
            raise BadInput(f"{name} and --device cpu contradict each other. Keep one.")
        if not self.is_cluster and (name := _first_given(arguments, *_FOR_SLURM)):
            raise BadInput(f"{name} is for a cluster. Add --executor slurm.")
        if self.is_cluster and (name := _first_given(arguments, "gpu", "oldest", "newest")):
            cure = "Give --gpu-type" if name == "--gpu" else "Run it inside a job, with srun"
            raise BadInput(f"{name} does not go with --executor slurm. {cure}.")
        if self.is_cluster and arguments.engine == "docker":
            raise BadInput("Slurm jobs use the local engine. Leave --engine out.")

    def check(self) -> None:
        """That there is a GPU, where the flags ask for one."""
        arguments = self._arguments
        flag = (
            "--device gpu"
            if arguments.device == "gpu"
            else _first_given(arguments, "strict", "gpu")
        )
        if not flag or arguments.device == "cpu":
            return
        if not (self.targets[0].on_gpu if self.is_cluster else self.gpus):
            cure = (
                "Add --device cpu to accept that"
                if flag == "--strict"
                else "Run the `doctor` command"
            )
            raise HostProblem(f"{flag} needs a GPU, and {self.why_none}. {cure}.")

    @cached_property
    def _host(self) -> HostGpus:
        from runner.engines.docker.address import is_remote

        if self._arguments.device == "cpu":
            return HostGpus(why_none="--device cpu was given")
        if self.is_cluster:
            return HostGpus(why_none="Slurm lists none there")
        if not is_remote() or (images := self._images()) is None:
            return find_gpus()
        from runner.engines.choice import gpus_for

        context, choice = self._context, vars(self._arguments).get("engine", "auto")
        return gpus_for(choice, images, context.settings, context.sources, context.emit)

    @cached_property
    def gpus(self) -> list[Gpu]:
        return self._host.choose(self._arguments.gpu or ())

    @property
    def gpu(self) -> Gpu | None:
        """For a command that can use only one."""
        if len(self.gpus) > 1:
            raise BadInput(
                f"That is {len(self.gpus)} GPUs, and only a plain `run` compares cards. Give one, "
                f"as in --gpu {self.gpus[0].index}; a second cudamatrix can use another meanwhile."
            )
        return next(iter(self.gpus), None)

    @property
    def why_none(self) -> str:
        return self._host.why_none

    @property
    def engine(self) -> "EngineChoice":
        """Only Docker can reach the GPUs of a Docker host."""
        choice: EngineChoice = self._arguments.engine
        return "docker" if self.gpus and self._host.remote else choice

    @cached_property
    def cards(self) -> list[Card]:
        """As far as they are known beforehand."""
        cards = [gpu.card for gpu in self.gpus]
        for name in getattr(self._arguments, "gpu_type", None) or ():
            with suppress(BadInput):
                cards.append(card_named(name.replace("_", " ")))
        return list(dict.fromkeys(cards))

    @cached_property
    def targets(self) -> "list[Target]":
        from runner.engines.slurm import choose_targets, read_partitions

        arguments = self._arguments
        names = _split(arguments.partition or [os.environ.get("SBATCH_PARTITION", "")])
        types = _split(arguments.gpu_type or ())
        return choose_targets(read_partitions(), names, types, arguments.device == "cpu")

    @cached_property
    def sbatch_options(self) -> dict[str, str | bool]:
        from runner.engines.slurm import OWN_OPTIONS

        options: dict[str, str | bool] = {}
        for text in self._arguments.sbatch or ():
            if not (match := re.fullmatch(r"-*([a-z][a-z-]+)(?:=([ -~]+))?", text)):
                raise BadInput(f"--sbatch takes options like mem=32G or exclusive, not {text!r}.")
            if any(own.startswith(match[1]) for own in OWN_OPTIONS):
                raise BadInput(f"--sbatch cannot set {match[1]}, which cudamatrix does itself.")
            options[match[1]] = match[2] or True
        return options


def _first_given(arguments: Namespace, *names: str) -> str | None:
    return next((flag_of(name) for name in names if getattr(arguments, name, None)), None)


def _split(texts: Sequence[str]) -> list[str]:
    return [name for text in texts for name in text.split(",") if name]
