"""A document as Markdown for a public issue, so without folders, logs, commands or private text."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from runner.model.secrets import without_secrets
from runner.views.console import printable_in_file
from runner.views.document import (
    Block,
    Code,
    Conclusion,
    Document,
    ErrorLine,
    Listing,
    Paragraph,
    Plot,
    Private,
    Section,
    Table,
    TableCell,
    Text,
    ValuePlot,
    spans,
)
from runner.views.renderers.value_plot import plot_lines

_NAME = r"[^\s/'\"()<>]+"
# After a colon is the next folder of a PATH. In `total /n/ 2` there is no folder.
_FOLDERS = re.compile(rf"(file://|(?<![\w</)\].])~?)/(?!\w+/ [\w(])({_NAME}/)+")
_MACHINE = re.compile(
    r"(tcp://|(?i:master.addr|rdzv.endpoint|\bhost(name)?)(['\"]\]? ?[=:,] ?['\"]| ?= ?['\"])"
    r"|(MASTER_ADDR=|--master.addr[= ]|--rdzv.endpoint[= ]))(?!localhost|127\.)\w[\w.-]*"
)
_HOME = re.compile(r"(?<![\w/.])/((home|Users)/[\w.@-]+|root)(?![\w.@/-])")
_ADDRESS = re.compile(r"\b(?!127\.)\d{1,3}(\.\d{1,3}){3}(?=[:<]\d|\]:\d)")
_MARKUP = re.compile(r"[\\`*_\[\]<>&~$@#]")
_LIST_OR_RULE = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+])")
_LONGEST_ERROR = 300


def render(document: Document, hosts: Iterable[str] = ()) -> str:
    """`hosts` are the names of the user's machines, which an error or a script may hold."""
    text = _joined(document, 4) + "\n"
    names = {part for host in hosts for part in (host, host.partition(".")[0])} - {"localhost"}
    for name in sorted((name for name in names if len(name) > 1), key=len, reverse=True):
        written = f"{re.escape(name)}|{re.escape(_escaped(name))}"
        text = re.sub(rf"(?<![\w-])({written})(?![\w-]|\.py)", "HOST", text)
    return text


def _joined(blocks: Document, level: int) -> str:
    return "\n\n".join(filter(None, (_block(block, level) for block in blocks)))


def _block(block: Block, level: int) -> str:
    match block:
        case Paragraph(text):
            return _LIST_OR_RULE.sub(r"\1\\\2", _inline(text))
        case Section(heading, body, is_folded=True):
            summary = html.escape("".join(_public(heading)))
            return f"<details><summary>{summary}</summary>\n\n{_joined(body, level)}\n\n</details>"
        case Section(heading, body):
            return f"{'#' * level} {_inline(heading)}\n\n{_joined(body, level + 1)}".rstrip()
        case Conclusion(_, heading, body):
            items = filter(None, (_block(inner, level) for inner in body))
            bullets = ("- " + item.replace("\n", "\n  ") for item in items)
            return "\n".join([f"### {_inline(heading)}\n", *bullets]).rstrip()
        case Table(headings, rows):
            return _table(headings, rows)
        case ErrorLine(line):
            return _inline(Code(line[:_LONGEST_ERROR]))
        case Listing(text, language) if language:
            fence, shown = _fence(text, 3), printable_in_file(text).rstrip()
            shown = shown if language == "dockerfile" else _without_places(shown)
            return f"{fence}{language}\n{shown.strip(chr(10))}\n{fence}"
        case ValuePlot():
            lines = printable_in_file("\n".join(plot_lines(block)))
            return f"{_fence(lines, 3)}text\n{lines}\n{_fence(lines, 3)}"
        case Plot(axis, points):
            tried = [[p.value, p.stack, f"{p.failures}/{p.trials}"] for p in points if p.trials]
            return _table([axis, "stack", "failed"], tried)
    return ""


def _public(text: Text) -> Iterator[str]:
    for part, _ in spans(text):
        if not isinstance(part, Private):
            line = _without_places(printable_in_file(part)).replace("\n", " ")
            yield Code(line) if isinstance(part, Code) else line


def _without_places(text: str) -> str:
    """Without the folders and addresses of the user's machines. A file keeps its own name."""
    text = _HOME.sub("~", without_secrets(text))
    return _MACHINE.sub(r"\1HOST", _ADDRESS.sub("ADDRESS", _FOLDERS.sub(".../", text)))


def _inline(text: Text) -> str:
    return "".join(map(_escaped, _public(text))).strip()


def _escaped(part: str) -> str:
    if not isinstance(part, Code):
        return _MARKUP.sub(r"\\\g<0>", part)
    ticks = _fence(part, 1)
    return f"{ticks} {part} {ticks}" if "`" in part or not part else f"`{part}`"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall(r"`+", text))])


def _table(headings: Sequence[Text | TableCell], rows: Sequence[Sequence[Text | TableCell]]) -> str:
    lines = [[_cell(cell) for cell in row] for row in (headings, *rows)]
    lines.insert(1, ["---"] * len(headings))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: Text | TableCell) -> str:
    parts = (cell.text, cell.note) if isinstance(cell, TableCell) else (cell,)
    return ": ".join(filter(None, map(_inline, parts))).replace("|", "\\|")
