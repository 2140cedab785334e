"""Which devices, stacks and workloads the flags and the matrix file add up to."""

import os
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from runner.cli.active_environment import active_environment
from runner.cli.devices import Devices
from runner.cli.flag_entries import flag_of, from_flags
from runner.cli.flags import STACK_FLAGS, STACK_VALUES, seeks_range
from runner.cli.project_packages import ProjectPackages, choices_made, with_own_packages
from runner.cli.workload_choice import choose_workloads, command_of
from runner.context import Context
from runner.diagnosis.compatibility import suits
from runner.diagnosis.gpu_names import card_named
from runner.model.errors import BadInput, HostProblem, suggest
from runner.model.events import Event
from runner.model.gpu import Card
from runner.model.lock import Lock
from runner.model.stack import Build, Stack, StackRequest, starts_id
from runner.model.units import parse_duration
from runner.model.workload import Workload
from runner.recipes.recipe import RECIPES_FOLDER, read_lock
from runner.stacks.builds import catalogue
from runner.stacks.builds.resolve import Resolver
from runner.stacks.environments.frameworks import cuda_tag
from runner.stacks.matrix import values
from runner.stacks.matrix.entries import Entries, read_matrix, resolve_stacks
from runner.stacks.matrix.schema import GpuEntry, StackEntry, located, validate
from runner.stacks.matrix.workloads import project_at, read_workloads
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.statements import StackChoice
from runner.store.results import RESULTS_FOLDER
from runner.workloads.notebooks import tools_for

DEFAULT_MATRIX = Path("matrix.yaml")
_STACK_ID = r"[a-z0-9][a-z0-9.-]{0,200}"
_FILE_NAME = re.compile(r"[./~].*|.*\.(txt|in|lock|json|toml|ya?ml)")
_GIVE_TORCH = "Give one, as in --torch 2.6, or --torch auto for the newest."
_IN_PLACE = ("run", "diagnose", "locate", "shrink", "mitigate", "snapshot")
_KINDS = ("torch", "mxnet", "image", "env")


def is_an_environment(path: Path) -> bool:
    return os.path.isdir(path) or (path.name.startswith("python") and os.access(path, os.X_OK))


def project_of(arguments: Namespace) -> Path:
    matrix: Path = getattr(arguments, "matrix", None) or DEFAULT_MATRIX
    return matrix.absolute().parent


def recipes_of(arguments: Namespace) -> Path:
    """With no matrix of its own, a folder that is only tried or diagnosed is left as git has it."""
    here, project = project_of(arguments), getattr(arguments, "project", None)
    is_guest = project and here.is_relative_to(os.path.realpath(os.path.expanduser(project)))
    is_guest = is_guest or (arguments.command == "diagnose" and not os.path.isdir(RECIPES_FOLDER))
    has_matrix = getattr(arguments, "matrix", None) or DEFAULT_MATRIX.exists()
    return here / (RESULTS_FOLDER if is_guest and not has_matrix else "") / RECIPES_FOLDER


class Selection:
    def __init__(self, arguments: Namespace, context: Context) -> None:
        self._arguments, self._context = arguments, context
        self.devices = Devices(arguments, context, self._images)
        self.devices.check()

    def with_flags(self, flags: Mapping[str, object]) -> "Selection":
        return Selection(Namespace(**{**vars(self._arguments), **flags}), self._context)

    def _images(self) -> list[str] | None:
        if all(os.path.isdir(vars(self._arguments).get(end) or "") for end in ("good", "bad")):
            return None
        if not self.has_files_stacks:
            kinds = [name for name in _KINDS if getattr(self._arguments, name)]
            return None if kinds == ["env"] else self._arguments.image or []
        entries = self._file.content.stacks if self._file else ()
        if self._takes_active_environment or (entries and all(entry.env for entry in entries)):
            return None
        return [image for entry in entries for image in entry.image]

    @cached_property
    def _file(self) -> Entries | None:
        path = self._arguments.matrix
        return read_matrix(path or DEFAULT_MATRIX) if path or DEFAULT_MATRIX.exists() else None

    @cached_property
    def _packages(self) -> ProjectPackages:
        if self._arguments.project:
            projects = [project_at(self._arguments.project, Path.cwd())]
        else:
            projects = self._projects_in_file()
        cuda = next(iter(self._arguments.cuda or ()), None)
        with suppress(ValueError):  # the stack's own entry will say what is wrong with it
            cuda = cuda and values.cuda(cuda)
        sources, notebooks = self._context.sources, self._notebooks(projects)
        return ProjectPackages(projects, notebooks, cuda, sources, self._context.emit)

    def _notebooks(self, projects: Sequence[Path]) -> list[Path]:
        """Those that the workloads run, whose own cells install packages."""
        words, folder = self._workload_words
        paths = (start / w for w in words if w.endswith(".ipynb") for start in (folder, *projects))
        return list(dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path)))

    @cached_property
    def _workload_words(self) -> tuple[list[str], Path]:
        """Of their scripts and commands, with the folder that paths start from."""
        scripts, rest = getattr(self._arguments, "script", None) or [], self._arguments.rest
        if scripts or (rest and not rest[0].startswith("-")) or not self._file:
            return [*scripts, *" ".join(() if scripts else rest).split(), *rest[:1]], Path.cwd()
        entries = self._file.content.workloads
        commands = [[e.command] if isinstance(e.command, str) else e.command or () for e in entries]
        words = " ".join(word for command in commands for word in command).split()
        return [*words, *(entry.script for entry in entries if entry.script)], self._file.folder

    def _projects_in_file(self) -> list[Path]:
        """Whichever workloads are chosen of it, so that a stack keeps its id."""
        has_own = getattr(self._arguments, "script", None) or self._arguments.rest
        if (has_own and not self.has_files_stacks and not self._arguments.matrix) or not self._file:
            return []
        named = (entry.project for entry in self._file.content.workloads if entry.project)
        places = (os.path.realpath(self._file.folder / os.path.expanduser(name)) for name in named)
        return list(map(Path, dict.fromkeys(filter(os.path.isdir, places))))

    def stacks(self, wanted: Sequence[str] | None, card: Card | None = None) -> list[Stack]:
        """`auto` stands for the build that suits `card`, or else this machine's GPU."""
        entries = self.stack_entries()
        entries.check_size(self._count_workloads())
        stacks = self._resolve(entries, card)
        if not wanted:
            return stacks
        chosen = {stack.id for text in wanted for stack in _named(text, stacks)}
        return [stack for stack in stacks if stack.id in chosen]

    def _count_workloads(self) -> int:
        """0 for a command that runs none."""
        return len(self.workloads()) if self._arguments.command == "run" else 0

    @property
    def has_files_stacks(self) -> bool:
        return not any(getattr(self._arguments, name, None) for name in _KINDS)

    def cards_in_file(self) -> list[Card]:
        cards = []
        for index, entry in enumerate(self._file.content.gpus if self._file else ()):
            try:
                cards.append(card_named(entry.name, entry.driver))
            except BadInput as error:
                assert self._file
                raise located(self._file.where(("gpus", index)), error) from error
        return list(dict.fromkeys(cards))

    def cards_to_check(self) -> list[Card]:
        """Those that the flags name, or this machine's, or else those in the matrix file."""
        arguments = self._arguments
        if arguments.gpu_model and arguments.gpu:
            raise BadInput("--gpu and --gpu-model each choose the GPU. Keep one.")
        cards = [card_named(name) for name in arguments.gpu_model or ()]
        cards = cards or self.devices.cards or self.cards_in_file()
        if not cards:
            raise HostProblem(
                f"There is no GPU to predict for: {self.devices.why_none}. "
                'Name one, as in --gpu-model "RTX 3090" --driver 470.86.'
            )
        if arguments.driver is not None:
            given = {"name": "flags", "driver": arguments.driver}
            driver = validate(GpuEntry, given, lambda place: "--driver").driver
            cards = [replace(card, driver=driver) for card in cards]
        return list(dict.fromkeys(cards))

    def probe_seconds(self, default: float) -> float | None:
        text = self._arguments.probe
        try:
            return default if text is None else None if text == "off" else parse_duration(text)
        except ValueError as error:
            raise BadInput(f"--probe: {error} `off` runs without a probe.") from error

    def one_stack(self, wanted: str | None) -> Stack:
        """It may also be one that an earlier command made from flags, named by its whole id."""
        folders = (self._context.project / inner / RECIPES_FOLDER for inner in ("", RESULTS_FOLDER))
        is_id = wanted and re.fullmatch(_STACK_ID, wanted)  # anything else could be a path
        locks = (read_lock(folder / str(wanted)) for folder in folders if is_id)
        if lock := next(filter(None, locks), None):
            request = _request_of(lock)
            if request.has_variables:
                self._requirements()  # only the user's own files can fill them in
            return self.resolver().resolve(request)
        stacks = self.stacks([wanted] if wanted else None)
        if len(stacks) > 1:
            raise BadInput(
                f"That fits several stacks. Name one of: {', '.join(s.id for s in stacks)}."
            )
        return stacks[0]

    def stack_named(self, text: str) -> Stack:
        """An environment's folder, an image with its tag, or a stack's id or name."""
        kind, path = "env", Path(os.path.expanduser(text))
        if not is_an_environment(path):
            if _FILE_NAME.fullmatch(text):
                raise BadInput(f"There is no file or folder {text}. Check its path.")
            try:
                return self.one_stack(text)
            except BadInput as error:
                if not re.search("[:/@]", text):
                    raise BadInput(
                        f"{text} is no file, folder or stack. An image needs its tag, as in "
                        f"{text}:latest." + f" {error}" * ("several" in str(error))
                    ) from error
            kind = "image"
        entries = from_flags({"stacks": [{kind: str(path) if kind == "env" else text}]})
        return self.resolver().resolve(entries.requests(0)[0])

    def resolver(self, card: Card | None = None) -> Resolver:
        def suits_all(build: Build) -> bool:
            cards: Sequence[Card | None] = [card] if card else self.devices.cards or [None]
            return all(suits(build, each) for each in cards)

        return Resolver(self._context.sources, suits_all)

    def _resolve(self, entries: Entries, card: Card | None = None) -> list[Stack]:
        stacks = resolve_stacks(entries, self.resolver(card), self._context.emit)
        for line in (line for stack in stacks for line in choices_made(stack)):
            self._context.emit(Event("notice", line))
        return stacks

    def stack_entries(self) -> Entries:
        entries = self._packages.given_to(self._bare_entries())
        return replace(entries, tools=tools_for(*self._workload_words))

    def _bare_entries(self) -> Entries:
        flags = {name: getattr(self._arguments, name) for name in (*STACK_FLAGS, *STACK_VALUES)}
        flags = {name: value for name, value in flags.items() if value}
        if getattr(self._arguments, "catalogue", False):
            if flags:
                flag = flag_of(next(iter(flags)))
                raise BadInput(f"--catalogue takes every build. Remove it, or {flag}.")
            return from_flags({"stacks": list(map(_entry_for, catalogue.builds()))})
        is_open = flags or not (self._takes_active_environment or self.names_stacks)
        if self.has_files_stacks and is_open:
            flags |= {"torch": pin} if (pin := self.starting_release()) else {}
        if kinds := [name for name in _KINDS if name in flags]:
            shared = {name: value for name, value in flags.items() if name not in kinds}
            return from_flags({"stacks": [{kind: flags[kind], **shared} for kind in kinds]})
        if flags:
            flag = flag_of(next(iter(flags)))
            raise BadInput(f"{flag} describes a stack, so it needs --torch as well.")
        if self._takes_active_environment:
            return from_flags({"stacks": [{"env": self._active_environment}]})
        if self._file is None and (self._arguments.project or seeks_range(self._arguments)):
            choices = [each.choice for each in self._requirements()]
            why = [text for each in choices for text in (each.why_open, *each.notes) if text]
            raise BadInput(
                " ".join(["The project pins no torch to start from.", *why, _GIVE_TORCH])
            )
        if self._file is None:
            raise BadInput(
                "There is no matrix.yaml here. Name one with --matrix, or give --torch 1.6."
            )
        return self._file

    @property
    def _takes_active_environment(self) -> bool:
        """Where nothing names a stack. `run --project` starts from the torch that that pins."""
        arguments = self._arguments
        if arguments.command not in _IN_PLACE or arguments.matrix or arguments.stack:
            return False
        if (
            arguments.command in ("run", "mitigate")
            and arguments.project
            and self.starting_release()
        ):
            return False
        if not self.has_files_stacks or seeks_range(arguments):
            return False
        if arguments.command == "snapshot":
            return True
        # A file's stacks cannot be meant by a command that takes only one, if there are several.
        has_own = arguments.script or command_of(arguments)
        if self._file and self._file.content.stacks:
            return arguments.command != "run" and bool(has_own) and self._count_file_stacks() > 1
        return True

    def _count_file_stacks(self) -> int:
        assert self._file
        return sum(len(self._file.requests(n)) for n in range(len(self._file.content.stacks)))

    @cached_property
    def _active_environment(self) -> str:
        runs_nothing = self._arguments.command == "snapshot"
        command = () if runs_nothing else command_of(self._arguments) or ()
        found = active_environment(command.split() if isinstance(command, str) else command)
        if not (found.has_framework or runs_nothing or command or self._arguments.script):
            raise BadInput(
                f"There is no matrix.yaml here, and no torch in {found.folder}. Activate an "
                "environment that has it, name a matrix with --matrix, or give --torch 1.6."
            )
        lacks = "" if found.has_framework else " It has no torch."
        self._context.emit(
            Event("notice", f"Stack: the active environment, {found.folder}.{lacks}")
        )
        return found.folder

    def starting_release(self) -> str | None:
        choice = next((each.choice for each in self._requirements()), StackChoice())
        if seeks_range(self._arguments):
            return choice.oldest or ("1.0" if self._arguments.oldest else None)
        if choice.is_ambiguous:
            raise BadInput(str(choice.why_open))
        # With its tag, a build that the catalogue lacks is looked up, and none stands in for it.
        cuda = choice.cuda if not self._arguments.cuda else None
        is_exact = choice.torch and cuda and cuda.kind in ("build", "index")
        return f"{choice.torch}{cuda_tag(cuda.cuda)}" if cuda and is_exact else choice.torch

    def _requirements(self) -> list[ProjectRequirements]:
        """Of each set of files that a stack may have, also where the stack is named by its id."""
        named = self._arguments.requirements
        entries = self._file if self.has_files_stacks and not named else None
        entries = (
            from_flags({"stacks": {"torch": "1", "requirements": named}}) if named else entries
        )
        stacks: list[StackEntry | None] = list(entries.content.stacks if entries else ())
        folder = entries.folder if entries else Path.cwd()
        sets = {tuple(self._packages.files_of(entry, folder)): 0 for entry in stacks or [None]}
        return [self._packages.read(files) for files in sets if files]

    def workloads(self) -> list[Workload]:
        has_own = self._arguments.script or command_of(self._arguments)
        file = None if has_own and not self._arguments.workload else self._file
        workloads = choose_workloads(self._arguments, file)
        if not any(workload.project for workload in workloads):
            return workloads
        ours = (self._arguments.matrix or DEFAULT_MATRIX, self._context.settings.cache)
        not_copied, requirements = (
            {"not_copied": tuple(path.resolve() for path in ours)},
            self._requirements(),
        )
        return [with_own_packages(w, requirements).model_copy(update=not_copied) for w in workloads]

    def files_workloads(self) -> list[str]:
        return [workload.name for workload in read_workloads(self._file)] if self._file else []

    def is_the_file(self, entries: Entries) -> bool:
        return self._file is not None and entries.content is self._file.content

    @property
    def names_stacks(self) -> bool:
        return not self.has_files_stacks or bool(self._file and self._file.content.stacks)


def _entry_for(build: Build) -> dict[str, object]:
    source = "conda-forge" if build.source == "conda-forge" else "wheel"
    return {build.framework: build.version, "cuda": build.cuda, "source": source}


def _request_of(lock: Lock) -> StackRequest:
    entry = dict(lock.inputs)
    from_files = {key: tuple(entry.pop(key, ())) for key in ("links", "constraints")}
    if entry.pop("source", None) == "conda-forge":
        entry["source"] = "conda-forge"
    if "framework" in entry:
        entry[str(entry.pop("framework"))] = entry.pop("version", "")
    return from_flags({"stacks": [entry]}).requests(0)[0].model_copy(update=from_files)


def _named(text: str, stacks: Sequence[Stack]) -> list[Stack]:
    exact = [stack for stack in stacks if text in (stack.id, stack.request.name)]
    start = text.lower().replace("pytorch", "torch")
    found = exact or [s for s in stacks if starts_id(start, s.id) or s.label.startswith(text + "/")]
    if not found:
        raise BadInput(f"There is no stack {text}. {suggest(text, (s.label for s in stacks))}")
    return found
