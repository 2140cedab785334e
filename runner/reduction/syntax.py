"""Questions about a program's syntax tree."""

import ast
import builtins
import re
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Place = tuple[ast.AST, str]
"""A node, and the name of one of its fields."""
_EXIT = re.compile(r"(sys\.|os\._)?exit\(")
_GIVEN = {*vars(builtins), "__file__", "__class__", "__builtins__"}


def statements(node: ast.AST) -> list[ast.stmt]:
    return [each for each in ast.walk(node) if isinstance(each, ast.stmt)]


def blocks(tree: ast.AST) -> Iterator[Place]:
    """Each list of statements, the outer ones first."""
    for node in list(ast.walk(tree)):
        for name in ("body", "orelse", "finalbody"):
            block = getattr(node, name, None)
            if block and isinstance(block, list):
                yield node, name


def or_pass(block: list[ast.stmt], place: Place) -> list[ast.stmt]:
    may_be_empty = place[1] == "orelse" or isinstance(place[0], ast.Module)
    return block if block or may_be_empty else [ast.Pass()]


def expressions(statement: ast.stmt) -> Iterator[tuple[Place, int | None, ast.expr]]:
    """Those that it evaluates itself, the outer ones first, each with its index in a list."""
    pending: list[ast.AST] = [statement]
    for node in pending:
        for name, value in ast.iter_fields(node):
            if name in (
                "decorator_list",
                "returns",
                "annotation",
            ):  # old Pythons allow little there
                continue
            for index, each in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if isinstance(each, ast.expr | ast.keyword) and not isinstance(each, ast.JoinedStr):
                    pending.append(each)
                is_read = isinstance(getattr(each, "ctx", ast.Load()), ast.Load)
                if isinstance(each, ast.expr) and is_read and name != "func":
                    yield (node, name), index, each


def is_a_verdict(statement: ast.stmt) -> bool:
    """The script's own word that something is wrong, which is true of any wrong value."""
    exits = isinstance(statement, ast.Expr) and _EXIT.match(ast.unparse(statement))
    return isinstance(statement, ast.Assert | ast.Raise) or bool(exits)


def name_bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def names_bound(tree: ast.AST) -> set[str]:
    """Anywhere in it, whatever their scope."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add(name_bound_by(node))
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


def names_read(tree: ast.AST) -> set[str]:
    read = (n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
    return {node.id for node in read}


def names_missing(tree: ast.AST) -> set[str]:
    return names_read(tree) - names_bound(tree) - _GIVEN


def text_of(tree: ast.Module) -> str:
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def statement_on(line: int, tree: ast.Module) -> ast.stmt | None:
    """Of `text_of(tree)`. Its own `lineno` still says where it stood in the user's file."""
    pairs = zip(statements(ast.parse(text_of(tree))), statements(tree), strict=True)
    holding = [own for new, own in pairs if new.lineno <= line <= (new.end_lineno or 0)]
    return holding[-1] if holding else None
