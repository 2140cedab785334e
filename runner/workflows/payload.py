"""Turning a workload into what is sent to a stack: a command line, and the files that it needs."""

import ast
import copy
import os
import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.engines.session import GUEST_PACKAGE
from runner.guest.startup import FRAMEWORKS
from runner.guest.workloads import parameters
from runner.model.base import digest
from runner.model.errors import BadInput
from runner.model.trial import TrialSpec
from runner.model.units import format_size
from runner.model.workload import Workload
from runner.workflows.snapshot import Snapshot

MAX_BYTES = 32_000_000
DEFAULT_TIMEOUT = 600.0
_BUILTIN_ALLOWANCE = 300.0  # beyond its `seconds`, for starting CUDA and the last checks
_WHAT_IT_TESTS = {"builtin", "args", "env", "timeout", "survive", "match"}
_PLAIN_PYTHON = re.compile(r"python3?( +[\w.,:/=+-]+)+")
_CODE = (".py", ".sh")


def is_written_for(workload: Workload, framework: str | None) -> bool:
    return not workload.builtin or framework in parameters.BUILTINS[workload.builtin].frameworks


class Payload:
    """Read once, so that every stack runs the same code even if the user edits it meanwhile."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._files: dict[str, bytes] = {}
        self._setup_env = workload.env
        has_workspace = workload.project or workload.setup or workload.sandbox.mounts
        self.snapshot = Snapshot(workload) if has_workspace else None
        self._setup = "\n".join(map(self._shell_line, workload.setup))
        self._argv = () if workload.builtin else self._users_argv()
        self.workaround: str | None = None
        settings = workload.model_dump(mode="json", include=_WHAT_IT_TESTS)
        self.digest = digest([settings, self._spec(argv=self._argv, deadline=0).model_dump_json()])

    def varied(self, workaround: str | None = None, **changes: object) -> "Payload":
        """The same files and command line, with other settings."""
        other = copy.copy(self)
        other.workload, other.workaround = self.workload.model_copy(update=changes), workaround
        return other

    def spec(self, framework: str | None, on_gpu: bool) -> TrialSpec:
        workload, argv, timeout = self.workload, self._argv, DEFAULT_TIMEOUT
        if workload.builtin:
            argv = ("python", "-m", f"{GUEST_PACKAGE}.workloads", framework or "", workload.builtin)
            argv += workload.args
            options = parameters.parse(workload.builtin, workload.args, on_gpu)
            timeout = getattr(options, "seconds", 0) + _BUILTIN_ALLOWANCE
        deadline = workload.survive or workload.timeout or timeout
        fork_from = framework if workload.isolation == "fork" else None
        return self._spec(
            argv=argv, deadline=deadline, env=workload.env, keep=workload.match, fork_from=fork_from
        )

    def setup_spec(self, deadline: float) -> TrialSpec:
        """The same for every variation."""
        argv = ("sh", "-c", 'exec "$(command -v bash || echo sh)" -ec "$0"', self._setup)
        return self._spec(argv=argv, deadline=deadline, env=self._setup_env, is_setup=True)

    def _spec(self, **fields: Any) -> TrialSpec:
        workspace = self.snapshot.digest if self.snapshot else None
        return TrialSpec(files=self._files, workspace=workspace, **fields)

    def _users_argv(self) -> tuple[str, ...]:
        workload = self.workload
        args = tuple(map(self._send_if_file, workload.args))
        if workload.script:
            interpreter = "bash" if workload.script.suffix == ".sh" else "python"
            return (interpreter, "./" + self._send(workload.script), *args)
        if isinstance(workload.command, tuple):
            program, *rest = map(self._send_if_file, workload.command)
            return (*(["python"] if program.endswith(".py") else []), program, *rest, *args)
        text = self._shell_line(workload.command or "")
        if _PLAIN_PYTHON.fullmatch(text.strip()):  # a shell would only stand in the way of a fork
            return (*text.split(), *args)
        return ("sh", "-c", f"{text.rstrip()} {shlex.join(args)}".rstrip())

    def _shell_line(self, text: str) -> str:
        for word in _shell_words(text):
            text = text.replace(word, self._send_if_file(word))
        return text

    def first_not_sent(self, path: Path) -> Path:
        """The highest folder on the way to `path` that a trial does not have."""
        sent = {*self._files, *(self.snapshot.names if self.snapshot else ())}
        had = {".", "..", *sent, *(str(folder) for name in sent for folder in Path(name).parents)}
        return next((each for each in (*path.parents[::-1], path) if str(each) not in had), path)

    def _is_mounted(self, path: Path) -> bool:
        folder, path = self.workload.folder, Path(os.path.abspath(path))
        places = (os.path.abspath(folder / m.target) for m in self.workload.sandbox.mounts)
        return any(map(path.is_relative_to, places))

    def _send_if_file(self, word: str) -> str:
        """`word`, or what stands for it in the stack. A file that it names goes along."""
        flag, equals, name = word.rpartition("=")
        path, project = self.workload.folder / name, self.workload.project
        if project and os.path.isabs(name) and path.is_relative_to(project):
            name = f"./{path.relative_to(project)}"  # in the copy, not the original
            word = f"{flag}{equals}{name}"
        if self._is_mounted(path) or (project and path.suffix not in _CODE):
            return word
        if not name or not os.path.isfile(path):
            for module in _module_files(name, self.workload.folder):  # as in `python -m name`
                self._send(module)
            return word
        if not os.path.isabs(name) and ".." not in Path(name).parts:
            self._send(path)
            return word
        # Other files outside the folder are the host's own business, such as /dev/null.
        return f"{flag}{equals}./{self._send(path)}" if path.suffix in _CODE else word

    def _send(self, path: Path) -> str:
        path, folder = Path(os.path.abspath(path)), self.workload.folder
        root = folder if path.is_relative_to(folder) else path.parent
        self._add(path, root, [path.parent, root])
        return path.relative_to(root).as_posix()

    def _add(self, path: Path, root: Path, import_folders: list[Path]) -> None:
        name = path.relative_to(root).as_posix()
        is_copied = self.snapshot and name in self.snapshot.names
        if is_copied and root != self.workload.project:
            raise BadInput(f"{path} would hide the project's own {name}. Rename one.")
        if is_copied or name in self._files:
            return
        try:
            if path.stat().st_size + sum(map(len, self._files.values())) > MAX_BYTES:
                raise BadInput(
                    f"With {path}, workload {self.workload.name} would send over "
                    f"{format_size(MAX_BYTES)} into each trial. Reproduce it on less data."
                )
            self._files[name] = path.read_bytes()
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
        if path.suffix == ".sh":
            for word in _shell_words(self._files[name].decode(errors="replace")):
                self._send_if_file(word)
        for module in _imports(self._files[name]) if path.suffix == ".py" else ():
            for folder in import_folders:
                for found in _module_files(module, folder):
                    self._add(found, root, import_folders)


def _shell_words(text: str) -> list[str]:
    words: list[str] = []
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # the shell will say what is wrong with its quotes
        words.extend(lexer)
    return list(dict.fromkeys(words))


def _imports(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def _module_files(module: str, folder: Path) -> list[Path]:
    """The user's own module, or their whole package. Never a torch that would hide the stack's."""
    top = module.partition(".")[0]
    if not top.isidentifier() or top in FRAMEWORKS or len(top) > 100:
        return []
    if (folder / f"{top}.py").is_file():
        return [folder / f"{top}.py"]
    # A package needs no __init__.py, so any folder with code on the way to the module will do.
    parts = [part for part in module.split(".") if part.isidentifier()]
    on_the_way = (folder.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1))
    is_package = any(any(inner.glob("*.py")) for inner in on_the_way)
    return sorted((folder / top).rglob("*.py")) if is_package else []
