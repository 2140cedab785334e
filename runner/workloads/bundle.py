"""Turning a workload into what is sent to a stack: a command line, and the files that it needs."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

from runner.engines.session import GUEST_PACKAGE
from runner.guest import bytecode
from runner.guest.pytest_results import TEST_VARIABLE
from runner.guest.unrun import runner_of_tests
from runner.guest.watcher import CHECKS_VARIABLE
from runner.guest.workloads import parameters
from runner.model.base import digest
from runner.model.errors import BadInput
from runner.model.stack import Stack
from runner.model.trial import TrialSpec
from runner.model.workload import Sandbox, Workload
from runner.stacks.matrix.patterns import for_search
from runner.workloads import scripts
from runner.workloads.notebooks import check_has_code
from runner.workloads.sent_files import SentFiles
from runner.workloads.snapshot import Snapshot

DEFAULT_TIMEOUT = 600.0
OTHER_SCRIPT = "shrunk_script.py"
_BUILTIN_ALLOWANCE = 300.0  # beyond its `seconds`, for starting CUDA and the last checks
_WHAT_IT_TESTS = {"builtin", "args", "env", "timeout", "survive", "match"}
_OF_A_SYMPTOM = {"symptom", "metric", "tolerance", "min_change", "checks_operators"}
_PLAIN_PYTHON = re.compile(r"python3?( +[\w.,:/=+-]+)+")
_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_CODE = (".py", ".sh")
# People write their commands for bash. It notes how the programs of its last pipeline ended.
_SHELL = 'command -v bash >/dev/null && exec bash -c "$1$0"; exec sh -c "$0"'
_NOTE_PIPE = """trap 'echo ${PIPESTATUS[@]} >"$CUDAMATRIX_REPORT.pipe"' EXIT; """


def is_written_for(workload: Workload, framework: str | None) -> bool:
    return not workload.builtin or framework in parameters.BUILTINS[workload.builtin].frameworks


def may_run_in(workload: Workload, stack: Stack) -> bool:
    """As far as is known before the stack is opened."""
    return not stack.framework or is_written_for(workload, stack.framework)


class WorkloadBundle:
    """A bundle is a workload with its command line and the content of its files.

    The files are read once, so every stack runs the same code even if the user edits it meanwhile.
    `digest` changes whenever they or the workload's settings do.
    """

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        has_workspace = workload.project or workload.setup or workload.sandbox.mounts
        self.snapshot = Snapshot(workload) if has_workspace else None
        self.sent = SentFiles(workload, self.snapshot.names if self.snapshot else set())
        self._setup = "\n".join(map(self._shell_line, workload.setup))
        self._argv = () if workload.builtin else self._users_argv()
        self._replaced: tuple[str, ...] = ()
        self.not_sent = self.sent.mentioned_but_not_sent()
        self.digest = self._digest()

    def _digest(self) -> str:
        workload = self.workload
        settings = workload.model_dump(mode="json", include=_WHAT_IT_TESTS)
        settings |= {"test": workload.test} if workload.test else {}
        if workload.symptom != "crash":
            settings |= workload.model_dump(include=_OF_A_SYMPTOM)
        files = {name: digest(content.hex()) for name, content in self.sent.contents.items()}
        return digest([settings, self._argv, files, self.snapshot and self.snapshot.digest])

    def with_settings(self, workload: Workload) -> "WorkloadBundle":
        """With another symptom or deadline, and the files as they were first read."""
        changed = copy(self)
        changed.workload = workload
        changed.digest = changed._digest()
        return changed

    @property
    def file_names(self) -> set[str]:
        """Of all the user's files that a trial has, from its working folder."""
        return {*self.sent.contents, *(self.snapshot.names if self.snapshot else ())}

    @property
    def runs_pytest(self) -> bool:
        return any(re.search(r"(^|[\s/])py\.?test($|\s)", word) for word in self._argv)

    @property
    def script(self) -> tuple[str, list[str]] | None:
        """The file and its arguments, if the command is no more than Python running that."""
        program, *words = (word for word in self._argv or [""] if word != "-u")
        name = os.path.normpath(words[0]) if words else ""
        is_plain = _PYTHON.fullmatch(program) and name in self.sent.modules
        return (name, list(self._argv[self._argv.index(words[0]) + 1 :])) if is_plain else None

    def with_files(self, texts: Mapping[str, str]) -> "WorkloadBundle":
        """These take the place of the user's own, in trials only."""
        changed = copy(self)
        changed.sent, changed._replaced = copy(self.sent), tuple(texts)
        changed.sent.contents = self.sent.contents | {n: text.encode() for n, text in texts.items()}
        changed.digest = digest([self.digest, dict(texts)])
        return changed

    def with_script(self, text: str, *, is_alone: bool = False) -> "WorkloadBundle":
        """Runs this from beside its own `script`. Alone it has none of the user's files."""
        assert self.script
        name = os.path.join(os.path.dirname(self.script[0]), OTHER_SCRIPT)
        changed = self.with_files({name: text})
        changed._argv = ("python", name)
        changed.digest = digest([changed.digest, is_alone])
        if is_alone:
            bare = {"project": None, "setup": (), "sandbox": Sandbox()}
            changed.workload = self.workload.model_copy(update=bare)
            changed.snapshot, changed.sent.contents = None, {name: text.encode()}
        return changed

    def spec(self, workload: Workload, framework: str | None, on_gpu: bool) -> TrialSpec:
        """`workload` is the bundle's own, or that with a variant's settings."""
        argv, timeout = self._argv, DEFAULT_TIMEOUT
        if workload.builtin:
            argv = ("python", "-m", f"{GUEST_PACKAGE}.workloads", framework or "", workload.builtin)
            argv += workload.args
            options = parameters.parse(workload.builtin, workload.args, on_gpu)
            timeout = getattr(options, "seconds", 0) + _BUILTIN_ALLOWANCE
        return self._spec(
            argv=argv,
            deadline=workload.survive or workload.timeout or timeout,
            looks_for_hang=bool(workload.survive or not (workload.timeout or workload.builtin)),
            env=workload.env | _for_the_guest(workload, on_gpu),
            reads_numbers=workload.symptom == "numbers" and not workload.checks_operators,
            keep=for_search(pattern) if (pattern := workload.match or workload.metric) else None,
            fork_from=framework if workload.isolation == "fork" else None,
            not_sent=() if workload.project else self.not_sent,  # what it ignores is a choice
        )

    def setup_spec(self, deadline: float) -> TrialSpec:
        """The same for every variant."""
        argv = ("sh", "-c", 'exec "$(command -v bash || echo sh)" -ec "$0"', self._setup)
        return self._spec(argv=argv, deadline=deadline, env=self.workload.env, is_setup=True)

    def _spec(self, **fields: Any) -> TrialSpec:
        workspace = self.snapshot.digest if self.snapshot else None
        files = self.sent.contents
        return TrialSpec(files=files, replaced=self._replaced, workspace=workspace, **fields)

    def _users_argv(self) -> tuple[str, ...]:
        workload = self.workload
        args = tuple(map(self._send_if_file, workload.args))
        if workload.script:
            return (*_program_for(workload.script), "./" + self._send(workload.script), *args)
        if isinstance(workload.command, tuple):
            words = workload.command
            if words[0].endswith((".py", ".ipynb")):
                words = (*_program_for(workload.folder / words[0]), *words)
            self._refuse_what_would_not_run(list(words))
            return (*map(self._send_if_file, words), *args)
        self._refuse_what_would_not_run(list(scripts.shell_words(workload.command or "")))
        text = self._shell_line(workload.command or "")
        if _PLAIN_PYTHON.fullmatch(text.strip()):  # a shell would only stand in the way of a fork
            return (*text.split(), *args)
        text = f"{text.rstrip()} {shlex.join(args)}".rstrip()
        return ("sh", "-c", _SHELL, text, _NOTE_PIPE if "|" in text else "")

    def _refuse_what_would_not_run(self, words: list[str]) -> None:
        """Python reads a notebook or a file of tests without a word, and runs nothing of it."""
        for place, word in enumerate(words):
            after = words[place + 1 :] if _PYTHON.fullmatch(word) else ()
            name = next((w for w in after if w in ("-m", "-c") or not w.startswith("-")), "")
            if name.endswith(".ipynb"):
                raise BadInput(
                    f"`{word} {name}` would run none of its cells. Give --script {name}."
                )
            program = _program_for(self.workload.folder / name)
            if "-m" in program:
                raise BadInput(
                    f"`{word} {name}` would run none of the tests in that file. "
                    f"Use `{shlex.join([*program, name])}`."
                )

    def _shell_line(self, text: str) -> str:
        def replaced(found: re.Match[str]) -> str:
            with suppress(ValueError):  # the shell will say what is wrong with its quotes
                (word,) = shlex.split(found[0])
                if (new := self._send_if_file(word)) != word:
                    return scripts.rewritten(found[0], word, new)
            return found[0]

        return scripts.SHELL_WORD.sub(replaced, text)

    def _send_if_file(self, word: str) -> str:
        """`word`, or what stands for it in the stack. A file that it names goes along."""
        flag, equals, name = word.rpartition("=")
        name, colons, test = name.partition("::")  # as in `pytest test_a.py::test_b`
        path, project = self.workload.folder / name, self.workload.project
        if project and os.path.isabs(name) and path.is_relative_to(project):
            name = f"./{path.relative_to(project)}"  # in the copy, not the original
        self.sent.mention(word)
        is_outside = os.path.isabs(name) or ".." in Path(name).parts
        if self.sent.is_mounted(path) or (project and path.suffix not in _CODE):
            pass
        elif not name or not os.path.isfile(path):
            self.sent.add_module(name)  # as in `python -m name`
        elif not is_outside:
            self._send(path)
        elif path.suffix in _CODE:  # other files out there are the host's own, such as /dev/null
            name = f"./{self._send(path)}"
        return f"{flag}{equals}{name}{colons}{test}"

    def _send(self, path: Path) -> str:
        is_new = not self.sent.has(path)
        name = self.sent.add(path)
        if is_new and path.suffix == ".sh":
            for word in scripts.shell_words(self.sent.contents[name].decode(errors="replace")):
                self._send_if_file(word)
        return name


def _program_for(script: Path) -> tuple[str, ...]:
    if script.suffix == ".ipynb":
        check_has_code(script)
        return "python", "-m", f"{GUEST_PACKAGE}.run_notebook"
    if script.suffix == ".sh":
        return ("bash",)
    runner = runner_of_tests(script)
    return ("python", "-m", runner) if runner else ("python",)


def _for_the_guest(workload: Workload, on_gpu: bool) -> dict[str, str]:
    options = {"checks": "cuda" if on_gpu else "cpu", "tolerance": workload.tolerance}
    checks = workload.checks_operators and json.dumps(options | {"follows_forward": True})
    variables = {CHECKS_VARIABLE: checks, TEST_VARIABLE: workload.test}
    if workload.is_timed:  # or only the first trial would pay for compiling a late import
        variables[bytecode.VARIABLE] = bytecode.OFF
    return {name: value for name, value in variables.items() if value}
