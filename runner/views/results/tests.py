"""A table of each test in each stack."""

from collections.abc import Iterator, Mapping, Sequence

from runner.investigations.cells import Cell
from runner.investigations.tests import CaseTally, tally_of, tally_tests
from runner.model.units import count
from runner.views.document import (
    Block,
    Code,
    ErrorLine,
    Paragraph,
    Section,
    Style,
    Styled,
    Table,
    TableCell,
)
from runner.views.json_output import Json
from runner.views.wording import grouped

_STYLES: dict[str, Style] = {"pass": "good", "fail": "strong bad", "flaky": "strong warning"}
_MOST_ROWS, _MOST_ERRORS = 40, 10


def tests_in(cell: Cell) -> dict[str, CaseTally]:
    return tally_tests(cell.with_outcome("pass", "fail", "unrelated"))


def tests_json(cell: Cell) -> list[Json]:
    return [{"id": test, "status": own.status, **vars(own)} for test, own in tests_in(cell).items()]


def sections_of_tests(cells: Sequence[Cell], *, is_whole: bool = False) -> Iterator[Section]:
    """One for each workload that ran tests. A short one leaves out those that never failed."""
    for name, own in grouped(cells, lambda cell: cell.workload.name).items():
        by_stack = {_label(cell, own): found for cell in own if (found := tests_in(cell))}
        if by_stack:
            yield Section(["The tests of ", Code(name)], list(_tables(by_stack, is_whole)))


def _label(cell: Cell, cells: Sequence[Cell]) -> str:
    """The release alone, where that tells the stacks apart."""
    releases = {each.stack.version for each in cells}
    is_enough = None not in releases and len(releases) == len(cells)
    return f"{cell.stack.framework} {cell.stack.version}" if is_enough else cell.stack.label


def _tables(by_stack: Mapping[str, dict[str, CaseTally]], is_whole: bool) -> Iterator[Block]:
    names = list(dict.fromkeys(test for found in by_stack.values() for test in found))
    files = {test.partition("::")[0] for test in names if "::" in test}
    rows = {t: [tally_of(t, found) for found in by_stack.values()] for t in names if t not in files}
    failing = [test for test, row in rows.items() if any(each.failures for each in row)]
    failing.sort(key=lambda test: len({each.status for each in rows[test]}) == 1)
    others = [test for test, row in rows.items() if not any(each.failures for each in row)]

    def table(tests: Sequence[str]) -> Table:
        body = [[TableCell(Code(test)), *map(_cell, rows[test])] for test in tests]
        return Table(["test", *by_stack], body, is_matrix=True)

    shown = failing if is_whole else failing[:_MOST_ROWS]
    yield from [table(shown)] if shown else ()
    if len(shown) < len(failing):
        yield Paragraph(f"{len(failing) - len(shown)} more fail. A report lists them all.")
    errors = {each.error: (test, each) for test in shown[::-1] for each in rows[test] if each.error}
    for test, each in list(errors.values())[::-1][: None if is_whole else _MOST_ERRORS]:
        yield Section(
            [Code(test), f", at {each.place}" * bool(each.place)], [ErrorLine(str(each.error))]
        )
    if others:
        skipped = sum(all(each.status != "pass" for each in rows[test]) for test in others)
        text = f"{count(len(others), 'other test' if failing else 'test')} never failed"
        text += f", of which {skipped} never ran either." if skipped else "."
        yield Section(text, [table(others)], is_folded=True) if is_whole else Paragraph(text)


def _cell(tally: CaseTally) -> TableCell:
    words = {"fail": "fails", "pass": "passes", "not-run": "not run"}.get(
        tally.status, tally.status
    )
    if tally.status == "flaky":
        words = f"fails {tally.failures} of {tally.failures + tally.passes}"
    return TableCell(Styled(words, _STYLES.get(tally.status, "dim")))
