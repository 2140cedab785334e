"""Finding a project's files of packages, and reading each in its own format."""

from collections.abc import Sequence
from pathlib import Path

from runner.model.errors import BadInput
from runner.model.text_files import shown
from runner.stacks.project import conda_names, python_project
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.pip_format import PipReader
from runner.stacks.yaml_files.document import read_document

CONDA_FILES = ("environment.yml", "environment.yaml", "env.yml", "env.yaml", "conda.yaml")


def discover(project: Path) -> list[Path]:
    """The one file that its README would most likely say to install from."""
    if (project / "requirements.txt").is_file():
        return [project / "requirements.txt"]
    found = next((project / name for name in CONDA_FILES if (project / name).is_file()), None)
    found = found or python_project.find(project)
    return [found] if found else list(project.glob("requirements.in"))


def read_requirements(paths: Sequence[Path], project: Path | None = None) -> ProjectRequirements:
    requirements = ProjectRequirements()
    for path in paths:
        read_into(path, requirements, project)
    return requirements


def read_into(
    path: Path, requirements: ProjectRequirements, project: Path | None, *, with_dev: bool = False
) -> None:
    root = project if project and path.is_relative_to(project) else path.parent
    if path.suffix.lower() in (".yml", ".yaml"):
        read_conda_environment(path, requirements)
    elif path.suffix.lower() in (".toml", ".py", ".cfg"):
        python_project.read(path, requirements, with_dev=with_dev)
        if (path.parent / "src").is_dir():  # its package cannot be imported in place
            requirements.local[path.parent] = shown(path)
    else:
        PipReader(requirements, root).read(path)


def read_conda_environment(path: Path, requirements: ProjectRequirements) -> None:
    document = read_document(path)
    document.path = Path(shown(path))
    listed = document.data.get("dependencies") if isinstance(document.data, dict) else None
    if not isinstance(listed, list):
        raise BadInput(f"{document.path} is no conda environment: it lists no `dependencies`.")
    reader = PipReader(requirements, path.parent)
    for index, entry in enumerate(listed):
        place = ("dependencies", index)
        lines = entry.get("pip") or [] if isinstance(entry, dict) and "pip" in entry else None
        if isinstance(entry, str):
            conda_names.add(requirements, entry, document.where(place))
        elif isinstance(lines, list):
            for number, line in enumerate(lines):
                reader.read_line(str(line), document.where((*place, "pip", number)), path.parent)
        elif entry is not None:
            raise BadInput(f"{document.where(place)}: expected a package, or a list under `pip:`.")
