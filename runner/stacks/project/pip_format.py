"""requirements.txt, as pip reads it."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from runner.model.errors import BadInput
from runner.model.requirement import VARIABLE
from runner.model.secrets import without_secrets
from runner.model.text_files import read_text, shown
from runner.stacks.project import conda_names, python_project
from runner.stacks.project.packages import ProjectRequirements, parse

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_INDEXES = {
    "-i": "index_url",
    "--index-url": "index_url",
    "--extra-index-url": "extra_index_urls",
    "-f": "find_links",
    "--find-links": "find_links",
    "--trusted-host": "trusted_hosts",
}
_HARMLESS = ("--require-hashes", "--prefer-binary", "--use-feature")
_NOT_FOLLOWED = ("--no-binary", "--only-binary", "--pre", "--no-index")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")
# What comes before an address in the same word: a name and @, or an option.
_BEFORE_ADDRESS = re.compile(r"""^(?:[\w.-]*(?:\[.*?\]|[\w,]*\])?@|--[a-z-]+=|-[a-z]=?)?["']?""")


class PipReader:
    def __init__(self, requirements: ProjectRequirements, root: Path) -> None:
        """Paths of packages start from `root`, where pip would be run."""
        self._requirements, self._root = requirements, root
        self._written: str | None = None
        """The address on the line being read, if it has variables."""
        self._seen: set[tuple[Path, bool]] = set()

    def read(self, path: Path, *, is_constraint: bool = False) -> None:
        if (path.resolve(), is_constraint) not in self._seen:
            self._seen.add((path.resolve(), is_constraint))
            for number, line in logical_lines(read_text(path)):
                self.read_line(line, f"{shown(path)}:{number}", path.parent, is_constraint)

    def read_line(self, line: str, origin: str, folder: Path, is_constraint: bool = False) -> None:
        filled = _filled(line, origin)
        addresses = [w for w in line.split() if "${" in w and _is_address(_filled(w, origin))]
        values = {name: os.environ[name] for name in VARIABLE.findall(" ".join(addresses))}
        self._requirements.sources.addresses.values |= values
        self._written = _address_in(addresses[0]) if addresses else None
        try:
            self._read_line(filled, origin, folder, is_constraint)
        except BadInput as error:
            if filled == line or "${" in str(error) or not str(error).startswith(f"{origin}: "):
                raise
            # Its own words would quote the values.
            raise BadInput(
                f"{origin}: {without_secrets(line)[:200]!r} is not a requirement that can be "
                "followed once its variables are filled in. Check the line, and their values."
            ) from None
        except (ValueError, OSError, RecursionError):
            raise BadInput(f"{origin}: this holds no valid address or path. Correct it.") from None

    def _read_line(self, line: str, origin: str, folder: Path, is_constraint: bool) -> None:
        if option := _OPTION.fullmatch(line):
            self._read_option(option[1], option[2], origin, folder, is_constraint)
            return
        text, *options = re.split(r"\s+(?=--)", line)
        for ignored in (option for option in options if not option.startswith("--hash")):
            self._requirements.leave_out(
                f"{ignored.partition('=')[0]} at {origin}", "an option of pip"
            )
        self._read_package(text, origin, is_constraint)

    def _read_option(
        self, flag: str, rest: str, origin: str, folder: Path, is_constraint: bool
    ) -> None:
        if flag in ("-e", "--editable"):
            self._read_package(rest.strip("\"'"), origin, is_constraint)
        elif flag in _NOT_FOLLOWED:
            self._requirements.leave_out(f"{flag} at {origin}", "an option of pip")
        elif flag in ("-r", "--requirement", "-c", "--constraint"):
            included = folder / rest.removeprefix("file:").strip("\"'").replace("\\", "/")
            if not included.is_file():
                raise BadInput(
                    f"{origin}: there is no file {without_secrets(rest)}. Correct the line, or "
                    "save the file beside this one."
                )
            self.read(included, is_constraint=is_constraint or flag in ("-c", "--constraint"))
        elif flag in _INDEXES and rest:
            value, *more = _words(rest, origin)
            is_path = flag != "--trusted-host" and "://" not in value
            place = str(folder / value) if is_path else value
            self._requirements.add_index(_INDEXES[flag], place, origin)
            if more:
                self.read_line(shlex.join(more), origin, folder, is_constraint)
        elif flag not in _HARMLESS:
            raise BadInput(f"{origin}: pip takes no such line as `{flag}`. Correct or remove it.")

    def _read_package(self, text: str, origin: str, is_constraint: bool) -> None:
        named = re.fullmatch(r"([\w.-]+\s*(?:\[.*?\])?)\s*@\s*(file:\S+|\.\S*)(\s+;.*)?", text)
        if named:
            # An environment that conda filled lists each package by where it was once built.
            path = self._root / unquote(urlsplit(named[2]).path)
            if path.exists():
                self._read_local(path, "", origin)
            else:
                self._requirements.add(named[1] + (named[3] or ""), origin)
        elif re.match(r"[a-z+]+://|git\+", text) and not text.startswith("file:"):
            self._read_address(text, origin)
        elif re.match(r"[./~]|file:|[\w.-]+/", text) or re.fullmatch(r"[\w.+-]+\.whl", text):
            place, _, extras = text.removeprefix("file:").partition("#egg=")[0].partition("[")
            self._read_local(self._root / os.path.expanduser(place), extras.rstrip("]"), origin)
        elif re.fullmatch(r"[\w.-]+=\d[^=]*(=.+)?", text):  # from `conda list --export`
            conda_names.add(self._requirements, text, origin)
        else:
            self._requirements.add(text, origin, is_constraint=is_constraint, written=self._written)

    def _read_address(self, text: str, origin: str) -> None:
        address, _, marker = text.partition("; ")
        address, _, fragment = address.strip().partition("#")
        address = _in_todays_spelling(address)
        options = dict(parse_qsl(fragment))
        name = re.sub(r"(-\d.*|==.*)$", "", options.pop("egg", ""))
        if address.endswith(".whl"):
            name = address.rpartition("/")[2].partition("-")[0]
        address += f"#{urlencode(options, safe='/')}" if options else ""
        named = parse(f"{name}; {marker}" if marker else name, origin) if name else None
        self._requirements.add_link(address, origin, named, self._written)

    def _read_local(self, path: Path, extras: str, origin: str) -> None:
        path = Path(os.path.abspath(path))
        if not (path.is_dir() or (path.is_file() and path.name.endswith(_ARCHIVES))):
            raise BadInput(
                f"{origin}: there is no package at {shown(path)}. If it is a submodule, run "
                "`git submodule update --init`; otherwise correct the line."
            )
        if re.match(r"(torch(vision|audio)?)-\d", path.name):
            self._requirements.add(
                "==".join(path.name.split("-")[:2]).removesuffix(".tar.gz"), origin
            )
            return
        self._requirements.local[path] = origin
        if found := python_project.find(path):
            python_project.read(found, self._requirements, re.findall(r"[\w.-]+", extras))


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    first, pending = 0, ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        first = first if pending else number
        pending += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        elif pending.strip():
            yield first, " ".join(pending.split())
            pending = ""


def _is_address(word: str) -> bool:
    return bool(re.search(r"(?<!file)://|git\+", word))


def _address_in(word: str) -> str:
    return _in_todays_spelling(_BEFORE_ADDRESS.sub("", word).rstrip(";\"'"))


def _in_todays_spelling(address: str) -> str:
    """GitHub has closed git://, and git+git@host:path was pip's own spelling of ssh."""
    address = re.sub(r"^(git\+)?git://", "git+https://", address)
    return re.sub(r"^git\+git@([^:/]+):", r"git+ssh://git@\1/", address)


def _filled(text: str, origin: str) -> str:
    return VARIABLE.sub(lambda found: _variable(found[1], origin), text)


def _variable(name: str, origin: str) -> str:
    if name not in os.environ:
        raise BadInput(f"{origin}: the variable {name} is not set. Export it.")
    return os.environ[name]


def _words(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise BadInput(f"{origin}: a quotation mark is not closed.") from None
