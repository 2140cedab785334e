"""Which of the user's files a trial gets beside a project's copy, and which it may miss."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from runner.guest.unrun import is_named_as_a_test, parsed
from runner.guest.watcher import FRAMEWORKS
from runner.model.errors import BadInput
from runner.model.units import format_size
from runner.model.workload import Workload
from runner.workloads import notebooks, scripts

MAX_BYTES = 32_000_000
_OUTSIDE = "_outside"
_PYTEST_FILES = (
    "conftest.py",
    "__init__.py",
    "pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_MOST_PLACEHOLDERS, _MOST_IN_A_FOLDER, _LONGEST_PATH = 2000, 200, 200
# Where a path in a string stops being plain text, as in data/*.png or runs/{name}.
_VARYING_PART = re.compile(r"[^/]*[*?\[{%$].*", re.DOTALL)
_BY_SUFFIX = re.compile(r"[\w-]*\*[\w-]*\.(?!py$)\w+")
_SETTINGS, _LARGEST_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".cfg", ".ini", ".gin"), 100_000
_WORD = re.compile(r"[\w./*-]+")


class SentFiles:
    def __init__(self, workload: Workload, copied: Collection[str]) -> None:
        """`copied` has the names in the project's copy."""
        self._workload, self._copied = workload, copied
        self.contents: dict[str, bytes] = {}
        """By their paths from the trial's working folder."""
        self.modules: dict[str, bytes] = {}
        """The same for the Python files that the command may import, also those of the copy."""
        self._roots = {workload.folder: Path()}
        """Each folder that files come from, and where it lies in a trial."""
        self._visited: set[Path] = set()
        self._mentioned: set[str] = set()

    def has(self, path: Path) -> bool:
        name = self._name_of(Path(os.path.abspath(path)))
        return name in self.contents or name in self._copied

    def add(self, path: Path) -> str:
        """With the modules that it imports. Returns its path in a trial."""
        path = Path(os.path.abspath(path))
        if not self._name_of(path):  # two outside folders may hold files of one name
            self._roots[path.parent] = Path(_OUTSIDE, str(len(self._roots)))
        root = next(root for root in self._roots if path.is_relative_to(root))
        self._add(path, [path.parent, root])
        if path.suffix == ".py" and is_named_as_a_test(path):
            folders = (folder for folder in path.parents if folder.is_relative_to(root))
            for other in (folder / name for folder in folders for name in _PYTEST_FILES):
                if other.is_file():
                    self._add(other, [other.parent, root])
        return self._name_of(path)

    def add_module(self, name: str) -> None:
        for path in _module_files(name, self._workload.folder):
            self.add(path)

    def _add(self, first: Path, import_folders: list[Path]) -> None:
        pending, imported = [first], set[str]()
        for path in pending:
            name, is_python = self._name_of(path), path.suffix == ".py"
            is_notebook = path.suffix == ".ipynb"
            if path in self._visited or (name in self._copied and not (is_python or is_notebook)):
                continue
            self._visited.add(path)
            content = notebooks.without_outputs(path) if is_notebook else self._read(path)
            is_sent = name not in self._copied
            self.contents |= {name: content} if is_sent else {}
            self.modules |= {name: content} if is_python else {}
            module = notebooks.as_module(path) if is_notebook else parsed(content * is_python)
            is_settings = path.suffix in _SETTINGS and len(content) < _LARGEST_SETTINGS
            words = _WORD.findall(content.decode(errors="replace")) if is_settings else ()
            for text in {*scripts.strings(module), *words}:
                self.mention(text, path.parent)
            new = sorted(set(scripts.imports(module)) - imported)
            imported.update(new)
            found = (p for m in new for folder in import_folders for p in _module_files(m, folder))
            # What a project leaves out stays out, unless a file that was added needs it.
            pending += (each for each in found if is_sent or self.has(each))

    def _read(self, path: Path) -> bytes:
        try:
            if path.stat().st_size + sum(map(len, self.contents.values())) > MAX_BYTES:
                raise BadInput(
                    f"With {path}, workload {self._workload.name} would send over "
                    f"{format_size(MAX_BYTES)} into each trial. Mount its folder with --mount."
                )
            return path.read_bytes()
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from error

    def mention(self, text: str, *folders: Path) -> None:
        """Note a word or a string, which may be a path or a pattern of paths."""
        text = text.rpartition("=")[2] if len(text) < _LONGEST_PATH and "\0" not in text else ""
        name = _VARYING_PART.sub("", text)
        for folder in {self._workload.folder, *folders}:
            if _BY_SUFFIX.fullmatch(text):
                self._mentioned.update(map(str, islice(folder.glob(text), _MOST_IN_A_FOLDER)))
            for form in {name, name.lstrip("/")} if name.strip("./") else ():
                path = os.path.normpath(os.path.join(folder, form))
                if not os.path.isabs(form) and self._name_beside(Path(path)):
                    self._mentioned.add(path)

    def mentioned_but_not_sent(self) -> tuple[str, ...]:
        """The user's files that the code names, and those in the folders that it names.

        A folder with too many to list stands for the rest, with a / at its end.
        """
        found: list[str] = []
        for path in map(Path, filter(os.path.exists, sorted(self._mentioned))):
            files = list(islice(self._unsent_at(path), _MOST_IN_A_FOLDER + 1))
            found += map(self._name_beside, files)
            if len(files) > _MOST_IN_A_FOLDER:
                found += {f"{self._name_beside(folder)}/" for folder in (path, files[-1].parent)}
        return tuple(dict.fromkeys(found))[:_MOST_PLACEHOLDERS]

    def _name_beside(self, path: Path) -> str:
        """Also of a path such as ../data, since the folder above a trial's is its own too."""
        folder = self._workload.folder
        is_beside = folder.parent in path.parents
        return self._name_of(path) or (os.path.relpath(path, folder) if is_beside else "")

    def _unsent_at(self, path: Path) -> Iterator[Path]:
        if self.is_mounted(path) or path.name in (".git", ".cudamatrix", "__pycache__"):
            return
        if not os.path.isdir(path):
            yield from () if self.has(path) else [path]
        elif os.access(path, os.R_OK | os.X_OK) and len(str(path)) < 5 * _LONGEST_PATH:
            for inner in sorted(path.iterdir(), key=lambda each: (each.is_dir(), each)):
                yield from () if inner.is_symlink() and inner.is_dir() else self._unsent_at(inner)

    def is_mounted(self, path: Path) -> bool:
        folder, path = self._workload.folder, Path(os.path.abspath(path))
        places = (os.path.abspath(folder / m.target) for m in self._workload.sandbox.mounts)
        return any(map(path.is_relative_to, places))

    def _name_of(self, path: Path) -> str:
        """Empty for a path outside the folders that files come from."""
        root = next((root for root in self._roots if path.is_relative_to(root)), None)
        return (self._roots[root] / path.relative_to(root)).as_posix() if root else ""

    def original_of(self, name: str) -> Path:
        """The user's file for a path from the trial's working folder."""
        root, place = next(
            (root, place)
            for root, place in reversed(self._roots.items())
            if not place.parts or Path(name).is_relative_to(place)
        )
        return root.joinpath(*Path(name).parts[len(place.parts) :])

    def first_not_sent(self, name: str) -> Path:
        """The user's highest folder on the way to `name` that a trial does not have."""
        sent, path = {*self.contents, *self._copied}, Path(name)
        had = {".", "..", *sent, *(str(folder) for each in sent for folder in Path(each).parents)}
        first = next((each for each in (*path.parents[::-1], path) if str(each) not in had), path)
        return self.original_of(str(first))

    def unsent_module(self, module: str) -> Path | None:
        """A file of the user's that may be this module, wherever the script has put its path."""
        parts = module.split(".")
        folders = list(self._roots)
        for folder in islice(folders, _MOST_PLACEHOLDERS):  # which grows as it is searched
            for path in (folder.joinpath(*parts[:-1], parts[-1] + end) for end in (".py", "")):
                is_code = os.path.isfile(path) or any(path.glob("*.py"))
                if is_code and not self.has(path) and parts[0] not in FRAMEWORKS:
                    return path
            folders += filter(_may_hold_own_code, sorted(folder.glob("[!.]*")))
        return None


def _may_hold_own_code(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta", "__init__.py")
    is_folder = os.path.isdir(folder) and not folder.name.endswith("-packages")
    return is_folder and not any(os.path.exists(folder / mark) for mark in marks)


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
