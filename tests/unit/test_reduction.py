"""Cutting programs down, with Python itself as the test."""

import ast
import contextlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.reduction.folding import folded
from runner.reduction.passes import reduce
from runner.reduction.program import Program
from runner.reduction.syntax import statement_on, statements, text_of


def ending(text):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            exec(text, {"__name__": "__main__"})
        except Exception as error:
            return repr(error)
    return output.getvalue()


def reduced(text):
    wanted = ending(text)
    program = Program(ast.parse(text), lambda tree: ending(text_of(tree)) == wanted)
    reduce(program, lambda tree: [])
    return program


TRAINING = """
import json, math, os
def schedule(step, warm=100):
    rate = step - warm
    return math.log(rate)
def main(epochs):
    history = []
    for epoch in range(epochs):
        with open(os.devnull, "w") as file:
            json.dump(history, file)
            if epoch >= 0:
                rate = schedule(epoch)
                history.append(rate)
if __name__ == "__main__":
    main(epochs=50)
"""


def test_blocks_functions_and_numbers_go():
    text = reduced(TRAINING).history[-1]
    assert ending(text) == ending(TRAINING)
    assert len(statements(ast.parse(text))) <= 4
    assert not {"def", "for", "with", "if", "json", "50"} & set(text.split())


def test_interrupt_leaves_the_program_as_it_last_held():
    def holds(tree):
        if len(program.history) == 3:
            raise KeyboardInterrupt
        return ending(text_of(tree)) == ending(TRAINING)

    program = Program(ast.parse(TRAINING), holds)
    with pytest.raises(KeyboardInterrupt):
        reduce(program, lambda tree: [])
    assert text_of(program.tree) == program.history[2]


LINES = ["a = 40", "b = a + 2", "a = [a, 3][0]", "if a: b = 0", "for b in (7, 0): a = b", "del b"]


@given(st.lists(st.sampled_from(LINES), max_size=6))
def test_every_version_that_is_kept_ends_alike(lines):
    text = "\n".join(["a = b = 1", *lines, "print(a // b)"])
    assert {ending(each) for each in reduced(text).history} == {ending(text)}


@pytest.mark.parametrize(
    "main",
    [
        "from lib import run\nsize = 5\nprint(run(size))",
        "import lib.core as c\nsize = 5\nprint(c.run(size))",
        "import lib.core\ndef f(run): return lib.core.run(run)\nprint(f(5))",
        "import json as m\nfrom lib import run\nprint(run(m.loads('5')))",
        "from lib.core import *\nprint(run(5))",
        "def f():\n    from lib import core\n    return core.run(5)\nprint(f())",
        "from lib.core import run as go\ndef helper(): return 5\nprint(go(helper()))",
    ],
)
def test_modules_are_folded_in_whatever_their_names(main):
    files = {
        "src/train.py": main,
        "src/lib/__init__.py": "from .core import run",
        "src/lib/core.py": "from __future__ import annotations\nfrom . import util\nsize = 2\n"
        "def helper(x): return x * size\ndef run(x): return helper(x) + util.size\n"
        "if __name__ == '__main__': print('wrong')",
        "src/lib/util.py": "import math as m\nsize = m.floor(100.5)",
    }
    text = text_of(folded("src/train.py", {name: ast.parse(own) for name, own in files.items()}))
    assert (ending(text), "lib" in text) == ("110\n", False)


def test_statement_is_known_after_it_has_moved():
    tree = ast.parse("# a comment\nx = 1\nif x:\n    y = (1 +\n  2)")
    del tree.body[0]
    assert [statement_on(line, tree).lineno for line in (1, 2)] == [3, 4]
