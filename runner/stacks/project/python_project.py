"""The dependencies in pyproject.toml, setup.py or setup.cfg. Nothing is run."""

import ast
import configparser
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli

from runner.model.errors import BadInput
from runner.model.text_files import read_text, shown
from runner.model.versions import numbers
from runner.stacks.project.packages import ProjectRequirements, parse
from runner.stacks.project.pyproject_sources import PackageSources, address_of

Table = dict[str, Any]
_NAME = re.compile(r"[\w.-]*")


def find(folder: Path) -> Path | None:
    """The file that lists the dependencies of the package in `folder`."""
    for path in (folder / "pyproject.toml", folder / "setup.py", folder / "setup.cfg"):
        with _as_bad_input(path):
            lines = _lines(path) if path.is_file() else ()
            names = [(_name_in(text), extra) for text, extra in lines]
            if any(name == "torch" if extra else name != "python" for name, extra in names):
                return path
    return None


def read_toml(path: Path) -> Table:
    with _as_bad_input(path):
        return tomli.loads(read_text(path))


def read(
    path: Path,
    requirements: ProjectRequirements,
    extras: Sequence[str] = (),
    *,
    with_dev: bool = False,
) -> None:
    """Of the extras that are not asked for, only what they say of torch is read."""
    with _as_bad_input(path):
        document = read_toml(path) if path.suffix == ".toml" else {}
        sources, places = PackageSources(document, path.parent, shown(path)), _places(path)
        sources.add_indexes(requirements)
        wanted, torches = {None, *extras, *["dev group"] * with_dev}, []
        for text, extra in _lines(path):
            if extra not in wanted and _name_in(text) != "torch":
                continue
            origin = f"{shown(path)}:{places.get(_name_in(text), 1)}"
            requirement = parse(text, origin)
            if _name_in(text) == "torch":
                own = None if extra in wanted else (extra or "").removesuffix(" group")
                torches += sources.torches(requirement, own, origin)
            if extra in wanted:
                _add(text, origin, sources, requirements)
        if path.suffix == ".py" and _arguments_of_setup(path).get("install_requires", ()) is None:
            why = "its list is computed and it is never run"
            requirements.leave_out(f"the packages of {shown(path)}. Give them with --pip", why)
    # Plain lines are taken together with those of other files, and with torchvision's.
    if not all(each.is_fallback and not each.extra for each in torches):
        requirements.torches += torches


def _add(
    text: str, origin: str, sources: PackageSources, requirements: ProjectRequirements
) -> None:
    requirement = parse(text, origin)
    folder = sources.folder_of(requirement.name) if _name_in(text) != "torch" else None
    if folder is None:
        requirements.add(sources.with_address(text, requirement), origin)
    elif (folder := Path(os.path.abspath(folder))) not in requirements.local:
        requirements.local[folder] = origin
        if found := find(folder):
            read(found, requirements, sorted(requirement.extras))


@contextmanager
def _as_bad_input(path: Path) -> Iterator[None]:
    try:
        yield
    except tomli.TOMLDecodeError as error:
        raise BadInput(f"{shown(path)} is not TOML: {error}. Correct it.") from error
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError, configparser.Error):
        raise BadInput(
            f'{shown(path)}: write its dependencies as a list of texts, like ["numpy<1.20"].'
        ) from None


def _name_in(text: str) -> str:
    found = _NAME.match(text)
    assert found
    return found[0].lower()


def _places(path: Path) -> dict[str, int]:
    """The first line on which each name begins a text, or has a value."""
    found: dict[str, int] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        is_a_label = re.match(r"\s*(#|(name|description|keywords)\b)", line)
        for name in (
            ()
            if is_a_label
            else re.findall(r"""(?:^\s*(?:requires-)?(?=\w)|["'])([\w.-]*)""", line)
        ):
            found.setdefault(name.lower(), number)
    return found


def _lines(path: Path) -> list[tuple[str, str | None]]:
    """Each with the extra or the group that it belongs to."""
    if path.suffix == ".toml":
        found = list(_in_pyproject(read_toml(path)))
    else:
        found = [(text, None) for text in (_in_setup_py if path.suffix == ".py" else _in_cfg)(path)]
    return [(text.strip(), extra) for text, extra in found if text.strip()[:1] not in ("", "#")]


def _in_pyproject(document: Table) -> Iterator[tuple[str, str | None]]:
    project, tools = document.get("project", {}), document.get("tool", {})
    listed = [] + project.get("dependencies", [])  # noqa: RUF005  (a text is refused)
    if "requires-python" in project:
        yield "python" + project["requires-python"], None
    yield from ((text, None) for text in listed)
    for extra, texts in project.get("optional-dependencies", {}).items():
        yield from ((text, extra) for text in texts)
    groups = {"dev": tools.get("uv", {}).get("dev-dependencies", [])}
    for group, texts in (*groups.items(), *document.get("dependency-groups", {}).items()):
        yield from ((text, f"{group} group") for text in texts if isinstance(text, str))
    poetry = tools.get("poetry", {})
    yield from _in_poetry({} if listed else poetry.get("dependencies", {}), None)
    for group, table in poetry.get("group", {}).items():
        yield from _in_poetry(table.get("dependencies", {}), f"{group} group")


def _in_poetry(dependencies: Table, group: str | None) -> Iterator[tuple[str, str | None]]:
    for name, value in dependencies.items():
        for choice in value if isinstance(value, list) else [value]:
            table = {"version": choice} if isinstance(choice, str) else choice
            yield from_table(name, table), "an extra" if table.get("optional") else group


def from_table(name: str, table: Table) -> str:
    """A requirement, from Poetry's or pixi's form of one."""
    name += f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    if "git" in table or "url" in table:
        name += f" @ {address_of(table)}"
    else:
        name += ",".join(_limits(table.get("version")))
    markers = [f"({table['markers']})"] if "markers" in table else []
    markers += [f"sys_platform == '{table['platform'].lower()}'"] if "platform" in table else []
    for limit in _limits(table.get("python")):
        version = limit.lstrip("<>=!~")
        markers.append(f"python_full_version {limit.removesuffix(version)} '{version}'")
    return f"{name} ; {' and '.join(markers)}" if markers else name


def _in_cfg(path: Path) -> list[str]:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read_string(read_text(path))
    lines = settings.get("options", "install_requires", fallback="").splitlines()
    python = settings.get("options", "python_requires", fallback="")
    return [*lines, f"python{python}"] if python else lines


def _limits(constraint: str | None) -> Iterator[str]:
    for part in (constraint or "*").rpartition("|")[2].replace(" ", "").split(","):
        if part.startswith(("^", "~")) and not part.startswith("~="):
            release = numbers(part[1:]) or (0,)
            first = next((n for n, number in enumerate(release) if number), len(release) - 1)
            place = first if part[0] == "^" else min(1, len(release) - 1)
            yield f">={part[1:]}"
            yield "<" + ".".join(map(str, (*release[:place], release[place] + 1)))
        elif part != "*":
            yield f"=={part}" if part[:1].isdigit() else part


def _in_setup_py(path: Path) -> list[str]:
    given = _arguments_of_setup(path)
    listed, python = given.get("install_requires") or [], given.get("python_requires")
    lines = listed.splitlines() if isinstance(listed, str) else list(listed)
    return [*lines, f"python{python}"] if python else lines


def _arguments_of_setup(path: Path) -> dict[str, Any]:
    """Those that are written out, in the call or under a name. A computed one is None."""
    given: dict[str, Any] = {}
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nodes = list(ast.walk(ast.parse(read_text(path))))
        assigned = [(n.targets[0], n.value) for n in nodes if isinstance(n, ast.Assign)]
        named = {ast.unparse(target): value for target, value in assigned}
        # Of a list that is built up in steps, any one step would be the wrong list.
        names = Counter(ast.unparse(target) for target, _ in assigned)
        names.update(ast.unparse(n.target) for n in nodes if isinstance(n, ast.AugAssign))
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg in (
                "install_requires",
                "python_requires",
            ):
                name, given[node.arg] = ast.unparse(node.value), None
                with suppress(ValueError, TypeError):
                    if names[name] < 2:
                        given[node.arg] = ast.literal_eval(named.get(name, node.value))
    return given
