"""Making one script of a script and the user's own modules. A trial has to check it."""

import ast
from collections.abc import Mapping
from copy import deepcopy
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from runner.reduction.syntax import Function, blocks, name_bound_by, names_bound, or_pass

Target = tuple[str, str | None]
"""A module's file and one of its names, or None for the module itself."""
_MAIN_GUARD = ("__name__ == '__main__'", "'__main__' == __name__")
_MOST_LINKS = 20


def folded(main: str, files: Mapping[str, ast.Module]) -> ast.Module:
    """`files` are by their paths from the working folder."""
    folder = _Folder(main, files)
    folder.add(main)
    return ast.Module([*folder.futures.values(), *folder.body], [])


class _Folder:
    def __init__(self, main: str, files: Mapping[str, ast.Module]) -> None:
        self._main, self._files = main, files
        self.body: list[ast.stmt] = []
        self.futures: dict[str, ast.stmt] = {}
        self._own: dict[str, dict[str, str]] = {}
        """By file: the name in the script of each global that it defines."""
        self._imported: dict[str, dict[str, Target]] = {}
        self._starred: dict[str, list[str]] = {}
        self._libraries: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def add(self, file: str) -> None:
        if file in self._own:
            return
        self._imported[file], self._starred[file] = {}, []
        body = deepcopy(self._files.get(file, ast.Module([], []))).body
        if file != self._main:
            body = [
                e for e in body if ast.unparse(getattr(e, "test", ast.Pass())) not in _MAIN_GUARD
            ]
        self._own[file] = {name: self._free(name) for name in _globals_defined(body)}
        for statement in body:
            holder = ast.Module([statement], [])
            for place in blocks(holder):
                kept = [each for each in getattr(*place) if self._is_kept(each, file)]
                setattr(*place, or_pass(kept, place))
            self.body += _Renamer(self, file).visit(holder).body

    def _free(self, name: str) -> str:
        choices = (f"{name}_{number}" if number > 1 else name for number in count(1))
        self._taken.add(free := next(each for each in choices if each not in self._taken))
        return free

    def _is_kept(self, statement: ast.stmt, file: str) -> bool:
        """An import of the user's own module gives way to that module's code."""
        if isinstance(statement, ast.Import):
            statement.names = [e for e in statement.names if not self._import(e, file)]
            self._keep_apart(statement.names, "", file)
            return bool(statement.names)
        if not isinstance(statement, ast.ImportFrom):
            return True
        if statement.module == "__future__":
            self.futures[ast.unparse(statement)] = statement
            return False
        starts = [PurePosixPath(file).parents[statement.level - 1]] if statement.level else None
        modules = self._load(statement.module or "", starts)
        for alias in statement.names if modules else ():
            if alias.name == "*":
                self._starred[file].append(modules[-1])
                continue
            if not self.resolve(modules[-1], alias.name) and modules[-1].endswith("__init__.py"):
                self._load(alias.name, [PurePosixPath(modules[-1]).parent])
            self._imported[file][name_bound_by(alias)] = modules[-1], alias.name
        self._keep_apart([] if modules else statement.names, f"{statement.module}.", file)
        return not modules

    def _keep_apart(self, aliases: list[ast.alias], origin: str, file: str) -> None:
        """Two files may give one name to different libraries, as they do with `F`."""
        for alias in (each for each in aliases if each.name != "*" and (origin or each.asname)):
            name, meaning = name_bound_by(alias), origin + alias.name
            if name not in self._own[file]:
                if (name, meaning) not in self._libraries:
                    self._libraries[name, meaning] = self._free(name)
                self._own[file][name] = self._libraries[name, meaning]
            alias.asname = None if (own := self._own[file][name]) == alias.name else own

    def _import(self, alias: ast.alias, file: str) -> bool:
        if modules := self._load(alias.name, None):
            self._imported[file][name_bound_by(alias)] = modules[-1 if alias.asname else 0], None
        return bool(modules)

    def _load(self, dotted: str, starts: list[PurePosixPath] | None) -> list[str]:
        """Adds each module on the way to this one, and returns their files."""
        parts = dotted.split(".") if dotted else []
        for start in starts or [PurePosixPath(self._main).parent, PurePosixPath()]:
            depths = range(1, len(parts) + 1) if parts else [0]
            found = [self._file_at(start.joinpath(*parts[:depth])) for depth in depths]
            if all(found) and self._main not in found:
                for file in found:
                    self.add(file)
                return found
        return []

    def _file_at(self, path: PurePosixPath) -> str:
        if f"{path}.py" in self._files:
            return f"{path}.py"
        is_package = any(PurePosixPath(file).is_relative_to(path) for file in self._files)
        return str(path / "__init__.py") if is_package else ""

    def resolve(self, file: str, name: str, links: int = 0) -> Target | None:
        """Follows imports to a module, or to a name in the script."""
        if links > _MOST_LINKS:
            return None
        if name in self._own[file]:
            return file, self._own[file][name]
        source, inner = self._imported[file].get(name, (None, None))
        if source and (source, inner) != (file, name):
            return (source, None) if inner is None else self.member(source, inner, links + 1)
        starred = (self.resolve(each, name, links + 1) for each in reversed(self._starred[file]))
        return next(filter(None, starred), None)

    def member(self, module: str, name: str, links: int = 0) -> Target:
        """A name that it got from a library is the same throughout the script."""
        inner = module.endswith("__init__.py") and self._file_at(
            PurePosixPath(module).parent / name
        )
        otherwise = (inner, None) if inner and inner in self._own else (module, name)
        return self.resolve(module, name, links) or otherwise


def _globals_defined(body: list[ast.stmt]) -> list[str]:
    names, pending = [], list[ast.AST](body)
    for node in pending:
        if isinstance(node, Function | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return list(dict.fromkeys(names))


class _Renamer(ast.NodeTransformer):
    def __init__(self, folder: _Folder, file: str) -> None:
        self._folder, self._file, self._local = folder, file, set[str]()
        self._depth = 0

    def _target(self, node: ast.expr) -> Target | None:
        if isinstance(node, ast.Name) and node.id not in self._local:
            return self._folder.resolve(self._file, node.id)
        if isinstance(node, ast.Attribute) and (outer := self._target(node.value)):
            return self._folder.member(outer[0], node.attr) if outer[1] is None else None
        return None

    def _renamed(self, name: str) -> str:
        target = self._folder.resolve(self._file, name)
        return (target and target[1]) or name

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name | ast.Attribute) and (target := self._target(node)):
            if target[1] in self._local:
                return ast.parse(f"globals()[{target[1]!r}]", mode="eval").body
            return ast.Name(target[1], node.ctx) if target[1] else node
        if isinstance(node, ast.Global):
            node.names = list(map(self._renamed, node.names))
        local, depth = self._local, self._depth
        if isinstance(node, Function | ast.ClassDef):
            node.name = node.name if depth else self._renamed(node.name)
            self._depth += 1
        if isinstance(node, Function | ast.Lambda):
            shared = {n for e in ast.walk(node) if isinstance(e, ast.Global) for n in e.names}
            inner = (names_bound(each) for each in ast.iter_child_nodes(node))
            imported = {name_bound_by(e) for e in ast.walk(node) if isinstance(e, ast.alias)}
            self._local = local | (set().union(*inner) - shared - imported)
        self.generic_visit(node)
        self._local, self._depth = local, depth
        return node
