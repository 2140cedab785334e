"""A notebook's cells, and the packages that they install."""

from pathlib import Path

from runner.guest.notebooks import cells_in, install_lines
from runner.model.errors import BadInput
from runner.model.text_files import read_text, shown
from runner.stacks.project.install_commands import read_installs
from runner.stacks.project.packages import ProjectRequirements

MOST_MEGABYTES = 100  # most of one is its pictures


def read_cells(path: Path) -> list[tuple[int, str]]:
    try:
        return cells_in(read_text(path, MOST_MEGABYTES))
    except ValueError as error:
        raise BadInput(f"{shown(path)} is no notebook: {error}. Save it from Jupyter.") from None


def read_notebook(path: Path, requirements: ProjectRequirements) -> None:
    for number, source in read_cells(path):
        for line in install_lines(source):
            origin = f"{shown(path)}, cell {number}"
            read_installs(line, origin, path.parent, requirements, reads_files=True)
