"""The command lines that a result offers to paste. The command line's own package writes them."""

from typing import Protocol

from runner.investigations.cells import Cell, Run
from runner.model.stack import Stack
from runner.model.workload import Workload


class Commands(Protocol):
    def log(self, trial_id: str) -> str: ...

    def bisect_for(self, symptom: str, workload: Workload) -> str: ...

    def mitigate(self, stack: Stack, workload: Workload) -> str: ...


class RunCommands(Commands, Protocol):
    def replay(self, run: Run, cell: Cell, seed: int) -> str: ...

    def longer(self, run: Run, trials: int) -> str: ...

    def between(self, good: Cell, bad: Cell, symptom: str | None = None) -> str: ...

    def all_on(self, run: Run) -> str: ...

    def check(self) -> str: ...
