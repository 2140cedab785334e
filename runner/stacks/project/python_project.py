"""The dependencies in pyproject.toml, in Poetry's part of it, or in setup.py. Nothing is run."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli

from runner.model.errors import BadInput
from runner.model.text_files import read_text, shown
from runner.model.versions import numbers
from runner.stacks.project.packages import ProjectRequirements


def find(folder: Path) -> Path | None:
    """The file that lists the dependencies of the package in `folder`."""
    for path in (folder / "pyproject.toml", folder / "setup.py"):
        if path.is_file() and any(_requirements(path, ())):
            return path
    return None


def read(path: Path, requirements: ProjectRequirements, extras: Sequence[str] = ()) -> None:
    lines = read_text(path).splitlines()
    for text in _requirements(path, extras):
        name = text.translate(dict.fromkeys(map(ord, "<>=!~;[@"), " ")).partition(" ")[0]
        starts = (f'"{name}', f"'{name}", f"\n{name} ")
        found = (n for n, line in enumerate(lines, 1) if any(s in f"\n{line}" for s in starts))
        requirements.add(text, f"{shown(path)}:{next(found, 1)}")


def _requirements(path: Path, extras: Sequence[str]) -> list[str]:
    try:
        found = _in_setup_py(path) if path.suffix == ".py" else _in_pyproject(path, extras)
        return [text.strip() for text in found if text.strip()]
    except tomli.TOMLDecodeError as error:
        raise BadInput(f"{shown(path)} is not TOML: {error}. Correct it.") from error
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise BadInput(
            f'{shown(path)}: write its dependencies as a list of texts, like ["numpy<1.20"].'
        ) from None


def _in_pyproject(path: Path, extras: Sequence[str]) -> Iterator[str]:
    document = tomli.loads(read_text(path))
    project, poetry = document.get("project", {}), document.get("tool", {}).get("poetry", {})
    listed = [] + project.get("dependencies", [])  # noqa: RUF005  (a text is refused)
    listed += [text for e in extras for text in project.get("optional-dependencies", {}).get(e, [])]
    if listed and "requires-python" in project:
        yield "python" + project["requires-python"]
    yield from listed
    for name, value in () if listed else poetry.get("dependencies", {}).items():
        for choice in value if isinstance(value, list) else [value]:
            table = {"version": choice} if isinstance(choice, str) else choice
            if not (table.get("optional") or "path" in table):
                yield _from_poetry(name, table)


def _from_poetry(name: str, table: dict[str, Any]) -> str:
    name += f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    if "git" in table:
        ref = next((f"@{table[key]}" for key in ("rev", "tag", "branch") if key in table), "")
        name += f" @ git+{table['git']}{ref}"
    else:
        name += f" @ {table['url']}" if "url" in table else ",".join(_limits(table.get("version")))
    markers = [f"({table['markers']})"] if "markers" in table else []
    for limit in _limits(table.get("python")):
        version = limit.lstrip("<>=!~")
        markers.append(f"python_full_version {limit.removesuffix(version)} '{version}'")
    return f"{name} ; {' and '.join(markers)}" if markers else name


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
    """Only a list that is written out, in the call or under a name."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nodes = list(ast.walk(ast.parse(read_text(path))))
        named = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg == "install_requires":
                listed = ast.literal_eval(named.get(ast.unparse(node.value), node.value))
                return listed.splitlines() if isinstance(listed, str) else list(listed)
    return []
