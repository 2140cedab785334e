"""The lists that pip and conda print, and files of requirements."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timezone
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runner.model.environment import Package
from runner.model.errors import BadInput
from runner.model.text_files import shown
from runner.model.versions import truncate
from runner.stacks.environments.frameworks import is_part_of_framework
from runner.stacks.environments.installed import EDITABLE, FROM_A_FOLDER
from runner.stacks.environments.listing import Listing
from runner.stacks.project import conda_names
from runner.stacks.project.packages import ProjectRequirements, is_installable
from runner.stacks.project.pip_format import PipReader, logical_lines

_TABLE = re.compile(r"(?m)^[#\s]*(Package|(?P<conda>Name))[ \t]+Version\b.*$")
_OF_CONDA = re.compile(r"(?m)^# packages in environment at ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# What comes along when a list is copied from a terminal or from a post.
_NOT_OF_THE_LIST = re.compile(
    r"[-─═\s]+$|```|\[notice\]|(WARNING|DEPRECATION|ERROR|Note|warning):|You (should|are) "
    r"|Using Python |List of packages in |@EXPLICIT"
    r"|(\([\w./-]+\) )?\S{0,200} ?[$>!%]( ?(python3? -m|uv))? ?(pip3?|conda|mamba) "
    r"|(\([\w./-]+\) )?\S{0,200} ?[$>%]$"
)
_EDITABLE = re.compile(r"(?:-e|--editable)[ =]+(?!git\+|https?:)(.+)")
# pip names an editable install only in the comment above it.
_EDITABLE_NAME = re.compile(r"#.*[Ee]ditable.*\(([\w.-]+)==([^)\s]+)\)")
_FROM_A_FILE = re.compile(r"([\w.-]+) ?@ ?file:(\S+)")
_VERSION_IN_FILE = re.compile(r"/[\w.]+-(\d[\w.!+]*?)(-[^/]*\.whl|\.tar\.gz|\.zip)(#.*)?$")
_OF_CONDAS_BUILD = re.compile(
    r"_1\d{9,12}/work|/(croot|conda-bld|feedstock_root|concourse)/|^/*tmp/build/"
)
_CONDA_FILE = re.compile(r"https?://\S+/([\w.-]+)-([^-/]+)-([^-/]+)\.(conda|tar\.bz2)")
_CONDA_EXPORT = re.compile(r"(?:\S+::)?([\w.-]+)=(\d[^=]*)=(\S+)")


def read_list(text: str, path: Path, listing: Listing) -> None:
    text = _COLOUR.sub("", text).replace("\N{NO-BREAK SPACE}", " ")
    if (header := _TABLE.search(text)) or _OF_CONDA.search(text):
        start = header.end() if header else 0
        rows = "\n" * text.count("\n", 0, start) + text[start:]
        _read_table(rows, not header or bool(header["conda"]), listing)
    else:
        _read_lines(text, path, listing)


def _own_lines(text: str) -> Iterable[tuple[int, str]]:
    return (each for each in logical_lines(text) if not _NOT_OF_THE_LIST.match(each[1]))


def _read_table(text: str, is_condas: bool, listing: Listing) -> None:
    listing.is_complete = True
    for number, line in _own_lines(text):
        name, version, *more = *line.split(), ""
        if not version:
            raise BadInput(f"{listing.label}:{number}: {name[:80]!r} has no version. Correct it.")
        if is_condas:
            add_conda_package(name, version, more[0], listing)
        elif not name.startswith(("-", "~")):  # what an interrupted pip left behind
            place = next((word for word in more if "/" in word), "-packages")
            is_editable = not place.endswith("-packages")
            listing.add(name, Package(version=version, fixed=EDITABLE if is_editable else None))


def add_conda_package(name: str, version: str, build: str, listing: Listing) -> None:
    """The wheel of the same release stands in for it."""
    listing.is_from_conda = True
    if name == "python":
        listing.python = version
    elif name in ("cudatoolkit", "pytorch-cuda", "cuda-version"):
        listing.cuda = truncate(version, 2) if name == "pytorch-cuda" else listing.cuda or version
    elif build in ("pypi_0", "<pip>", "dev_0"):
        fixed = EDITABLE if build == "dev_0" else None
        listing.entries = [e for e in listing.entries if e.name != canonicalize_name(name)]
        listing.add(name, Package(version=version, fixed=fixed))
    elif pip_name := conda_names.on_pip(name, build):
        if pip_name == "torch" and (cuda := re.search(r"cuda(\d+)\.(\d)|cuda(\d+)(\d)", build)):
            listing.cuda = ".".join(filter(None, cuda.groups()))
        if all(entry.name != canonicalize_name(pip_name) for entry in listing.entries):
            listing.add(pip_name, Package(version=version))


def _read_lines(text: str, path: Path, listing: Listing) -> None:
    requirements, raw = ProjectRequirements(), ["", *text.splitlines()]
    reader = PipReader(requirements, path.parent)
    for number, line in _own_lines(text):
        if found := _EDITABLE.fullmatch(line):
            named = _EDITABLE_NAME.match(raw[number - 1])
            name, version = named.groups() if named else (_name_of_folder(found[1], path), "")
            listing.add(name, Package(version=version, fixed=EDITABLE))
        elif found := _FROM_A_FILE.fullmatch(line):
            _add_from_file(found[1], unquote(found[2]), listing)
        elif found := _CONDA_EXPORT.fullmatch(line) or _CONDA_FILE.match(line):
            listing.is_complete = True
            add_conda_package(found[1], found[2], found[3], listing)
        else:
            reader.read_line(line, f"{shown(path)}:{number}", path.parent)
    add_requirements(requirements, listing)


def _name_of_folder(place: str, path: Path) -> str:
    folder = place.partition("#egg=")[2] or (path.parent / place.partition("[")[0]).resolve().name
    return re.sub(r"[^A-Za-z0-9]+", "-", folder).strip("-") or "project"


def _add_from_file(name: str, place: str, listing: Listing) -> None:
    """An index may have a stranger's package of the same name as the user's own."""
    version, name = _VERSION_IN_FILE.search(place), canonicalize_name(name)
    if not (_OF_CONDAS_BUILD.search(place) or (version and is_part_of_framework(name))):
        listing.add(name, Package(version=version[1] if version else "", fixed=FROM_A_FOLDER))
    elif version:
        listing.add(name, Package(version=version[1]))
    elif is_installable(name):
        listing.unversioned[name] = _day_of_build(place)


def _day_of_build(place: str) -> date | None:
    """conda-build puts the time, in milliseconds, into the name of its folder."""
    found = re.search(r"_(1\d{9})(\d{3})?(/|$)", place)
    return datetime.fromtimestamp(int(found[1]), timezone.utc).date() if found else None


def add_requirements(requirements: ProjectRequirements, listing: Listing) -> None:
    listing.sources, listing.python_hint = requirements.sources, requirements.python
    listing.lists_pip = any("pip" in names for names in requirements.left_out.values())
    listing.constraints += [line.text for line in requirements.constraints]
    for folder in requirements.local:
        listing.add(_name_of_folder(str(folder), folder), Package(version="", fixed=EDITABLE))
    for line in requirements.packages:
        listing.requirements.append(line.text)
        if line.name is None:
            listing.is_loose = True
            continue
        address, _, marker = line.text.partition("; ")
        if line.is_link:
            link = address.partition("@")[2].strip()
            version = _VERSION_IN_FILE.search(unquote(link))
            listing.add(
                line.name, Package(version=version[1] if version else "", link=link), marker
            )
        elif pin := re.fullmatch(r"===?([^,*]+)", str(Requirement(address).specifier)):
            listing.add(line.name, Package(version=pin[1]), marker)
        else:
            listing.is_loose = True
