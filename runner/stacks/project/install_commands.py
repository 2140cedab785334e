"""The packages that a line for a shell installs, as in a Dockerfile or a notebook."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from runner.model.errors import BadInput
from runner.stacks.project import conda_names
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.pip_format import PipReader

_SEPARATOR = re.compile(r"&&?|\|\|?|;")
_INSTALLER = re.compile(r"(?:\S*/)?(?:(?P<pip>pip[\d.]*)|conda|(?:micro)?mamba)")
_READ = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "-r", "--requirement")
_TAKES_A_VALUE = re.compile(
    r"-[cCeinptfr]|--(channel|name|prefix|target|root|python|constraint|editable|file|proxy|timeout"
    r"|default-timeout|retries|cache-dir|trusted-host|(no|only)-binary|upgrade-strategy|platform"
    r"|config-settings|progress-bar|use-(feature|deprecated)|index-strategy|root-user-action)"
)


def read_installs(
    line: str, origin: str, folder: Path, requirements: ProjectRequirements, *, reads_files: bool
) -> None:
    """What only the shell could fill in or find is left out, with a notice."""
    reader = PipReader(requirements, folder)
    for is_pip, words in _install_commands(line):
        for flag, word in _arguments(words):
            if flag and not (is_pip and flag in _READ and (reads_files or "-r" not in flag)):
                continue
            try:
                if re.search(r"[$`{]", word):
                    raise BadInput(word)
                if is_pip:
                    reader.read_line(f"{flag} {word}".strip(), origin, folder)
                else:
                    conda_names.add(requirements, word, origin)
            except BadInput:
                requirements.leave_out(f"a word at {origin}", "only a shell could follow it")


def _install_commands(line: str) -> Iterator[tuple[bool, list[str]]]:
    words: list[str] = []
    with suppress(ValueError):
        words = shlex.split(
            re.sub(r";(?=\s+[\w/]+\s)(?!\s+\w+_\w+\s)|&&", " && ", line), comments=True
        )
    for is_separator, group in groupby(words, lambda word: bool(_SEPARATOR.fullmatch(word))):
        command = [] if is_separator else list(group)
        verb = next((n for n, word in enumerate(command) if word in ("install", "create")), 0)
        if found := next(filter(None, map(_INSTALLER.fullmatch, command[:verb])), None):
            yield bool(found["pip"]), command[verb + 1 :]


def _arguments(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each with the flag that it belongs to, if any."""
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if re.match(r"[\d&]?>", word):
            return
        if not word.startswith("-"):
            yield "", word
        elif equals or flag in _READ or _TAKES_A_VALUE.fullmatch(flag):
            yield flag, value if equals else next(rest, "")
