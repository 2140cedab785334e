"""The ways to make a program smaller. Each tries its changes one by one, the largest first."""

import ast
from collections.abc import Callable, Iterator, Sequence

from runner.reduction.program import Change, Program, in_place_of, with_item
from runner.reduction.syntax import (
    Place,
    blocks,
    expressions,
    is_a_verdict,
    name_bound_by,
    names_bound,
    names_missing,
    names_read,
    or_pass,
    statements,
)

Values = Sequence[tuple[ast.AST, str]]
"""Expressions, each with plain code for the value that it had."""
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
_LONGEST_LINE, _MOST_FUNCTIONS = 70, 5
_OPTIONAL = ("args", "keywords", "elts", "decorator_list", "bases", "handlers")


def reduce(program: Program, observe: Callable[[ast.Module], Values] | None) -> None:
    """A costlier group of passes runs only once the cheaper ones gain nothing.

    With no `observe`, every expression and number stays as it is.
    """
    groups: list[list[Callable[[Program], None]]] = [[remove_unused]]
    if observe:
        groups.append([lambda each: start_inside(each, observe(each.tree))])
    groups.append([remove_statements, unwrap_blocks, inline_calls])
    if observe:
        groups.append([lambda each: use_values(each, observe(each.tree))])
        groups.append([remove_parts, lower_numbers])
    groups.append([inline_names])
    level = 0
    while level < len(groups):
        versions = len(program.history)
        for one_pass in groups[level]:
            one_pass(program)
        level = 0 if len(program.history) > versions else level + 1


def _each_statement(program: Program) -> Iterator[tuple[Place, ast.stmt]]:
    """Later ones first, since they use the earlier. One that has gone meanwhile is skipped."""
    for place in list(blocks(program.tree)):
        for statement in reversed(getattr(*place)) if program.has(place[0]) else ():
            if statement in getattr(*place):
                yield place, statement


def remove_unused(program: Program) -> None:
    """All that nothing reads, and each empty `if`, at once: the harmless kinds first."""
    for kinds in (_DEFINITIONS, (ast.If,), (ast.Assign,)):
        while changes := list(_without_unused(program.tree, kinds)):
            if not program.attempt(*changes):
                break


def _without_unused(tree: ast.Module, kinds: tuple[type[ast.stmt], ...]) -> Iterator[Change]:
    read, imported = names_read(tree), set[str]()
    for place in blocks(tree):
        kept: list[ast.stmt] = []
        for each in getattr(*place):
            if (
                isinstance(place[0], ast.ClassDef)
                or not isinstance(each, kinds)
                or _may_be_registered(each)
            ):
                kept.append(each)
            elif isinstance(each, ast.Import | ast.ImportFrom):
                names = [n for n in each.names if n.name == "*" or name_bound_by(n) in read]
                if names and names != each.names:
                    yield (each, "names"), names
                kept += [each] * bool(names and ast.unparse(each) not in imported)
                imported |= {ast.unparse(each)} if place[0] is tree else set()
            elif isinstance(each, ast.If):
                kept += [each] * any(not isinstance(e, ast.Pass) for e in each.body + each.orelse)
            else:
                names_here = {each.name} if hasattr(each, "name") else names_bound(each)
                kept += [each] * bool(not names_here or names_here & read)
        if len(kept) < len(getattr(*place)):
            yield place, or_pass(kept, place)


def _may_be_registered(statement: ast.stmt) -> bool:
    """A decorator can make a function known without its name."""
    is_decorated = (
        isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.decorator_list
    )
    return bool(is_decorated) and not isinstance(statements(statement)[-1], ast.Pass)


def remove_statements(program: Program) -> None:
    """From the end of each block. The stretch doubles after a success, and halves after a miss."""
    for place in list(blocks(program.tree)):
        end = size = len(getattr(*place)) if program.has(place[0]) else 0
        while end > 0:
            size = min(size, end)
            if program.attempt(in_place_of(getattr(*place)[end - size : end], [], place)):
                end, size = end - size, size * 2
            elif size > 1:
                size //= 2
            else:
                end, size = end - 1, 2


def unwrap_blocks(program: Program) -> None:
    for place, statement in _each_statement(program):
        for new in _contents(statement):
            if program.attempt(in_place_of([statement], new, place)):
                break


def _contents(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    if isinstance(statement, ast.If) and any(map(is_a_verdict, statement.body + statement.orelse)):
        return
    if isinstance(statement, ast.If | ast.For | ast.While | ast.With | ast.Try):
        yield statement.body
        yield from filter(None, [getattr(statement, "orelse", None)])
    if isinstance(statement, ast.For):
        first = statement.iter
        for name in ("iter", "next"):
            first = ast.Call(ast.Name(name, ast.Load()), [first], [])
        yield [_assignment([statement.target], first, statement), *statement.body]
    if isinstance(statement, ast.Assign | ast.Return) and isinstance(statement.value, ast.Call):
        yield [ast.copy_location(ast.Expr(statement.value), statement)]


def _assignment(targets: list[ast.expr], value: ast.expr, origin: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Assign(targets, value) if targets else ast.Expr(value), origin)


def inline_calls(program: Program) -> None:
    """A function that is called in one place gives way to its body."""
    for place, statement in _each_statement(program):
        call = getattr(statement, "value", None)
        if not (isinstance(call, ast.Call) and isinstance(statement, ast.Expr | ast.Assign)):
            continue
        named = (e for e in program.tree.body if getattr(e, "name", "") == ast.unparse(call.func))
        function = next(named, None)
        if isinstance(function, ast.FunctionDef) and statement not in statements(function):
            body = [*_parameters_set(function, call), *function.body]
            if isinstance(last := body[-1], ast.Return):
                value = last.value or ast.Constant(None)
                body[-1] = _assignment(getattr(statement, "targets", []), value, last)
            (_, block), top = in_place_of([statement], body, place), (program.tree, "body")
            rest = [e for e in (block if place == top else program.tree.body) if e is not function]
            program.attempt((place, block), (top, rest))


def _parameters_set(function: ast.FunctionDef, call: ast.Call) -> list[ast.stmt]:
    names, defaults = [each.arg for each in function.args.args], function.args.defaults
    values = dict(zip(reversed(names), reversed(defaults), strict=False))
    values |= dict(zip(names, call.args, strict=False))
    values |= {each.arg: each.value for each in call.keywords if each.arg}
    return [
        _assignment([ast.Name(name, ast.Store())], value, function)
        for name, value in values.items()
        if ast.unparse(value) != name
    ]


def inline_names(program: Program) -> None:
    """A variable that is set once and read once gives way to its value, if the line stays short."""
    for place, statement in _each_statement(program):
        if not (isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)):
            continue
        uses = [
            (user, at, index)
            for user in getattr(*place)
            for at, index, each in expressions(user)
            if isinstance(each, ast.Name) and each.id == statement.targets[0].id
        ]
        if len(uses) == 1 and len(ast.unparse(uses[0][0]) + ast.unparse(statement)) < _LONGEST_LINE:
            _, at, index = uses[0]
            program.attempt(
                with_item(at, index, statement.value), in_place_of([statement], [], place)
            )


def start_inside(program: Program, values: Values) -> None:
    """A function's body becomes the script, with the values that its parameters had."""
    tree, codes = program.tree, {id(node): code for node, code in values}
    order = {id(node): number for number, (node, _) in enumerate(values)}
    functions = [each for each in statements(tree) if isinstance(each, ast.FunctionDef)]
    # Those that reached new code last are the nearest to the failure.
    functions.sort(key=lambda each: -max(order.get(id(node), -1) for node in ast.walk(each)))
    for function in functions[:_MOST_FUNCTIONS]:
        names = {each.arg for each in function.args.args}
        read = (n for n in ast.walk(function) if isinstance(n, ast.Name) and id(n) in codes)
        given = {n.id: codes[id(n)] for n in sorted(read, key=_position, reverse=True)}
        if names & names_read(function) - given.keys():
            continue
        lines = [f"{name} = {code}" for name, code in given.items() if name in names]
        body = [*ast.parse("\n".join(["import torch"] * ("torch" in str(lines)) + lines)).body]
        body += function.body
        if isinstance(last := body[-1], ast.Return) and last.value:
            body[-1] = _assignment([], last.value, last)
        others = [each for each in tree.body if function not in statements(each)]
        if program.attempt(((tree, "body"), _with_what_it_needs(body, others))):
            return


def _with_what_it_needs(body: list[ast.stmt], earlier: list[ast.stmt]) -> list[ast.stmt]:
    """Of the earlier statements that define a name, the last."""
    defining: dict[str, ast.stmt] = {}
    for each in earlier:
        if isinstance(each, (*_DEFINITIONS, ast.Assign)):
            defining |= dict.fromkeys(
                [each.name] if hasattr(each, "name") else names_bound(each), each
            )
    needed: list[ast.stmt] = []
    pending: list[ast.AST] = [ast.Module(body, [])]
    for node in pending:
        new = {defining[name] for name in names_missing(node) & defining.keys()} - {*needed}
        needed += new
        pending += new
    return [*(each for each in earlier if each in needed), *body]


def _position(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def use_values(program: Program, values: Values) -> None:
    """A value stands in for the code that made it, so that that code can go."""
    codes, top = {id(node): code for node, code in values}, (program.tree, "body")
    for _, statement in _each_statement(program):
        for place, index, old in list(expressions(statement)):
            code = codes.get(id(old))
            is_plain = ast.unparse(old).startswith("torch.rand") and names_read(old) == {"torch"}
            if not code or is_plain or isinstance(place[0], ast.Expr) or not program.has(old):
                continue
            if isinstance(old, ast.Name) and "torch" in code:  # its assignment reads better
                continue
            needs = "torch" in code and ast.unparse(program.tree.body[0]) != "import torch"
            imports = [(top, [*ast.parse("import torch").body, *program.tree.body])] * needs
            program.attempt(with_item(place, index, ast.parse(code, mode="eval").body), *imports)


def remove_parts(program: Program) -> None:
    """Arguments, items, decorators and base classes; and all of an expression but one operand."""
    for node in list(ast.walk(program.tree)):
        for name in _OPTIONAL if not isinstance(node, ast.arguments) else ():
            items = getattr(node, name, None)
            for number in reversed(range(len(items) if isinstance(items, list) else 0)):
                if program.has(node):
                    program.attempt(with_item((node, name), number))
    for _, statement in _each_statement(program):
        for place, index, old in list(expressions(statement)):
            for operand in _operands(old) if program.has(old) else ():
                if program.attempt(with_item(place, index, operand)):
                    break


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        return [each for each in (*owner, *node.args[:1]) if not isinstance(each, ast.Constant)]
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    return [node.body, node.orelse] if isinstance(node, ast.IfExp) else []


def lower_numbers(program: Program) -> None:
    """Sizes and counts. Equal numbers move together, since shapes have to agree."""
    numbers = [n for n in ast.walk(program.tree) if isinstance(n, ast.Constant)]
    for value in sorted({n.value for n in numbers if type(n.value) is int}, reverse=True):
        equal = [n for n in numbers if type(n.value) is int and n.value == value]

        def accepts(new: int, equal: list[ast.Constant] = equal) -> bool:
            return program.attempt(*(((each, "value"), new) for each in equal))

        if value > 2 and not (accepts(1) or accepts(2)):
            while value > 5 and accepts(value // 2):
                value //= 2
