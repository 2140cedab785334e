"""What every workflow needs."""

from dataclasses import dataclass
from pathlib import Path

from runner.model.errors import CudamatrixError, host_problem
from runner.model.events import Emit
from runner.model.settings import Settings
from runner.stacks.indexes.sources import Sources


@dataclass(frozen=True)
class Context:
    project: Path
    """The folder that gets the results."""
    recipes: Path
    settings: Settings
    sources: Sources
    emit: Emit

    def as_problem(self, error: Exception) -> CudamatrixError:
        """Whatever goes wrong with one stack, even a bug of ours, must not stop the others."""
        if isinstance(error, CudamatrixError):
            return error
        if isinstance(error, OSError) and error.errno:
            return host_problem(error)
        return CudamatrixError(
            self.sources.redact(f"A bug in cudamatrix; please report it: {error!r}")
        )
