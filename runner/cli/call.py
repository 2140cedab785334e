"""One call of a command: its flags, what they select, and how it shows its result."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from runner.model.errors import CudamatrixError
from runner.model.events import Event
from runner.model.secrets import Masker
from runner.model.workload import Workload
from runner.views.console import make_console
from runner.views.document import Document
from runner.views.progress import ProgressView
from runner.views.renderers import terminal

if TYPE_CHECKING:
    from runner.cli.selection import Selection
    from runner.context import Context

OK, NOT_AS_EXPECTED, HOST_LACKS, INCONCLUSIVE, INTERRUPTED = 0, 1, 3, 4, 130


@dataclass(frozen=True)
class Call:
    arguments: Namespace
    progress: ProgressView
    masker: Masker
    """All that is printed goes through it."""

    @cached_property
    def context(self) -> "Context":
        from runner.cli.selection import project_of, recipes_of
        from runner.context import Context
        from runner.model.settings import Settings
        from runner.stacks.indexes.sources import Sources

        settings = Settings.from_environment()
        folders = project_of(self.arguments), recipes_of(self.arguments)
        return Context(*folders, settings, Sources(settings.cache), self.progress)

    @cached_property
    def selection(self) -> "Selection":
        from runner.cli.selection import Selection

        return Selection(self.arguments, self.context)

    def with_flags(self, flags: Mapping[str, object]) -> "Call":
        return replace(self, arguments=Namespace(**{**vars(self.arguments), **flags}))

    def workloads(self) -> list[Workload]:
        workloads = self.selection.workloads()
        for workload in workloads:
            self.masker.learn_workload(workload)
        return workloads

    def learn_secrets_of_matrix(self) -> None:
        """For showing stored results, which need no matrix and outlive its scripts."""
        from runner.cli.selection import DEFAULT_MATRIX
        from runner.stacks.matrix.entries import read_matrix

        with suppress(CudamatrixError):
            entries = read_matrix(self.arguments.matrix or DEFAULT_MATRIX)
            for entry in entries.content.workloads:
                given = entry.model_dump(include={"command", "args", "setup", "env", "match"})
                name = entry.name or entry.script or ""
                self.masker.learn_workload(Workload(name=name, folder=entries.folder, **given))

    def show(self, as_json: object, document: Document) -> None:
        self.progress.pause()
        if self.arguments.json:
            print(json.dumps(self.masker.in_json(as_json), indent=2))
        else:
            terminal.render(document, make_console(sys.stdout, self.masker))

    def show_now(self, document: Document) -> None:
        """For a finding that comes before the result. With --json, that alone goes to stdout."""
        self.progress.pause()
        console = make_console(sys.stderr if self.arguments.json else sys.stdout, self.masker)
        console.print()
        terminal.render(document, console)
        console.print()

    def announce_device(self) -> None:
        devices = self.selection.devices
        for gpu in devices.gpus:
            self.progress(Event("notice", f"GPU {gpu.index}: {gpu}."))
        if not (devices.targets[0].on_gpu if devices.is_cluster else devices.gpus):
            text = f"No GPU: {devices.why_none}. This runs on the CPU, and is no GPU result."
            self.progress(Event("warning", text))
