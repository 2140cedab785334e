"""Giving stacks and workloads what a project's files of packages ask for, and saying so."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from runner.model.errors import BadInput
from runner.model.events import Emit, Event
from runner.model.stack import Stack
from runner.model.text_files import shown
from runner.model.units import abridged
from runner.model.versions import allows
from runner.model.workload import Workload
from runner.stacks.declared.files import files_in, read_project
from runner.stacks.indexes.sources import Sources
from runner.stacks.matrix.entries import Entries
from runner.stacks.matrix.schema import StackEntry, located
from runner.stacks.project.packages import ProjectRequirements


class ProjectPackages:
    def __init__(
        self,
        projects: Sequence[Path],
        notebooks: Sequence[Path],
        cuda: str | None,
        sources: Sources,
        emit: Emit,
    ) -> None:
        """`cuda` chooses among the builds of torch that a project offers."""
        self._projects, self._sources, self._emit = projects, sources, emit
        self._notebooks, self._cuda = notebooks, cuda
        self._read: dict[tuple[Path, ...], ProjectRequirements] = {}

    def given_to(self, entries: Entries) -> Entries:
        requirements = {}
        for index, entry in enumerate(entries.content.stacks):
            try:
                files = self.files_of(entry, entries.folder)
            except BadInput as error:
                raise located(entries.where(("stacks", index, "requirements")), error) from error
            if files:
                requirements[index] = self.read(files)
                self._tell(files, requirements[index], entry)
        return replace(entries, requirements=requirements)

    def files_of(self, entry: StackEntry | None, folder: Path) -> list[Path]:
        """A stack that names none takes those of the workloads' project."""
        if entry and entry.requirements is not None:
            return [self._find(n, folder) for n in entry.requirements if n.lower() != "none"]
        if entry and entry.env:
            return []
        found = [files[0] for files in self._declaring if files]
        if len(found) > 1:
            raise BadInput(
                f"The workloads' projects each list packages: {', '.join(map(shown, found))}. "
                "Name those to install in the stack's `requirements`."
            )
        return [*found, *self._notebooks]

    @cached_property
    def _declaring(self) -> list[list[Path]]:
        return list(map(files_in, self._projects))

    def _find(self, name: str, folder: Path) -> Path:
        places = [start / os.path.expanduser(name) for start in (folder, *self._projects)]
        if found := next(filter(os.path.isfile, places), None):
            return found.parent.resolve() / found.name
        raise BadInput(f"There is no file {places[0]}. Check its path, or give `none`.")

    def read(self, files: Sequence[Path]) -> ProjectRequirements:
        """Once, however many stacks have these files."""
        if (key := tuple(files)) not in self._read:
            others = next((each[1:] for each in self._declaring if each[:1] == [files[0]]), [])
            project = next(iter(self._projects), None)
            self._read[key] = read_project(files, project, others, self._cuda)
            self._sources.include(self._read[key].sources)
        return self._read[key]

    def _tell(
        self, files: Sequence[Path], requirements: ProjectRequirements, entry: StackEntry
    ) -> None:
        has_packages = requirements.packages or requirements.local
        lines = [f"Packages: from {', '.join(map(shown, files))}."] if has_packages else []
        framework = "torch" if entry.torch else "mxnet" if entry.mxnet else None
        overridden = [f"{w.text} ({w.origin})" for w in requirements.overridden(framework)]
        if [release.partition("+")[0] for release in entry.torch] == [requirements.choice.torch]:
            lines += requirements.choice.notes
        elif overridden:
            own = f"{framework or 'framework'}, with the packages that match it,"
            lines.append(f"Each stack's own {own} overrides {abridged(overridden, 4)}.")
        lines += [
            f"Left out, as {why}: {abridged(what, 100)}."
            for why, what in requirements.left_out.items()
        ]
        lines += [
            f"Left out, since it lies in no `project`: {shown(path)} ({origin})."
            for path, origin in requirements.local.items()
            if not any(map(path.is_relative_to, self._projects))
        ]
        for line in lines:
            self._emit(Event("notice", line))


def choices_made(stack: Stack) -> Iterator[str]:
    """Where a project's files have decided its stack, and where it could not be as they ask."""
    request, origins = stack.request, stack.chosen_from
    values = {"torch": f"torch {stack.version}", "cuda": f"CUDA {stack.cuda}"}
    values["python"] = f"Python {stack.python}"
    if "torch" in origins:
        parts = (f"{value} ({origins.get(key, 'the default')})" for key, value in values.items())
        yield f"Stack: {', '.join(parts)}."
    elif origins:
        yield f"From the project: {', '.join(f'{values[k]} ({o})' for k, o in origins.items())}."
    asked = {"cuda": f"CUDA {request.cuda_hint}", "python": f"Python {request.python_hint}"}
    is_met = {"cuda": "cuda" in origins, "python": allows(request.python_hint, stack.python or "")}
    for key in (key for key in asked if key in request.hint_origins and not is_met[key]):
        if stack.build and not getattr(request, key):
            wish = asked[key].replace("==", "").replace(".*", "")
            yield (
                f"{request.hint_origins[key]} asks for {wish}. "
                f"torch {stack.version} has no wheel for that, so it has {values[key]}."
            )


def with_own_packages(workload: Workload, requirements: Sequence[ProjectRequirements]) -> Workload:
    """Those among its project's files are installed in its set-up, so an edit rebuilds nothing."""
    project, installs = workload.project, []
    for path in dict.fromkeys(path for each in requirements for path in each.local):
        if project and path.is_relative_to(project):
            words = ["pip", "install", "--no-deps", *["-e"] * path.is_dir()]
            plain = shlex.join([*words, f"./{path.relative_to(project)}"])
            installs.append(f"{plain} --no-build-isolation || {plain}")
    return workload.model_copy(update={"setup": (*installs, *workload.setup)})
