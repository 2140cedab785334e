"""Adding probes to a program, and using what they saw."""

import ast
from collections.abc import Mapping, Sequence
from copy import deepcopy

from runner.reduction.syntax import Function, blocks, expressions, names_read, or_pass, statements

Seen = Mapping[int, str]
"""For each probe that was reached, code for its value. That is empty if it has no plain form."""
_WITH_A_VALUE = ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.BinOp | ast.IfExp


class Probes:
    def __init__(self, trees: Sequence[ast.Module], package: str) -> None:
        """`package` is the name under which a trial imports the guest's code."""
        self._nodes = [node for tree in trees for node in ast.walk(tree)]
        self._numbers = {id(node): number for number, node in enumerate(self._nodes)}
        self._function = f"__import__('{package}.probes').probes.probe"

    def added_to(self, tree: ast.Module, *, with_values: bool) -> ast.Module:
        copy = deepcopy(tree)
        pairs = zip(ast.walk(copy), ast.walk(tree), strict=True)
        numbers = {id(new): self._numbers[id(own)] for new, own in pairs}
        places = list(blocks(copy))
        for statement in statements(copy) if with_values else ():
            for (node, name), index, value in list(expressions(statement)):
                if isinstance(
                    value, ast.Name if isinstance(node, ast.Attribute) else _WITH_A_VALUE
                ):
                    call = self._call(numbers[id(value)], value)
                    if index is None:
                        setattr(node, name, call)
                    else:
                        getattr(node, name)[index] = call
        for node, name in places:
            block: list[ast.stmt] = []
            for each in getattr(node, name):
                block += [] if _must_lead(each) else [ast.Expr(self._call(numbers[id(each)]))]
                block.append(each)
            setattr(node, name, block)
        return copy

    def _call(self, number: int, *value: ast.expr) -> ast.Call:
        function = ast.parse(self._function, mode="eval").body
        return ast.Call(function, [ast.Constant(number), *value], [])

    def values(self, seen: Seen) -> list[tuple[ast.AST, str]]:
        return [(self._nodes[number], code) for number, code in seen.items() if code]

    def without_what_never_ran(self, tree: ast.Module, seen: Seen) -> ast.Module:
        """A function that never ran stays, as a stub, only where its name is still read."""
        copy = deepcopy(tree)
        pairs = zip(ast.walk(copy), ast.walk(tree), strict=True)
        ran = {id(new) for new, own in pairs if self._numbers[id(own)] in seen}
        for place in blocks(copy):
            kept = [each for each in getattr(*place) if id(each) in ran or _is_future(each)]
            setattr(*place, or_pass(kept, place))
        used = names_read(copy) | {n.attr for n in ast.walk(copy) if isinstance(n, ast.Attribute)}

        def is_idle(each: ast.stmt) -> bool:
            is_stub = isinstance(each, Function) and id(each.body[0]) not in ran
            return is_stub and getattr(each, "name", "") not in used

        for place in blocks(copy):
            if isinstance(place[0], ast.ClassDef):
                setattr(*place, or_pass([e for e in getattr(*place) if not is_idle(e)], place))
        return copy


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _must_lead(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or _is_future(statement)
