import pytest

from runner.diagnosis.compatibility import suits
from runner.stacks.builds.resolve import Resolver
from runner.stacks.indexes.sources import Sources
from runner.stacks.matrix.entries import read_matrix, resolve_stacks
from runner.stacks.matrix.workloads import read_workloads


class Matrix:
    """Reads matrix files from text, on a machine with this GPU."""

    def __init__(self, folder):
        self.path, self.notices, self.gpu = folder / "matrix.yaml", [], None

    def entries(self, text):
        self.path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_matrix(self.path)

    def stacks(self, text):
        resolver = Resolver(
            Sources(self.path.parent), lambda build: suits(build, self.gpu and self.gpu.card)
        )
        return resolve_stacks(self.entries(text), resolver, lambda e: self.notices.append(e.text))

    def ids(self, entry):
        return [stack.id for stack in self.stacks(f"stacks:\n  - {entry}")]

    def workloads(self, text):
        return read_workloads(self.entries(text))


@pytest.fixture
def matrix(tmp_path):
    return Matrix(tmp_path)
