"""Markdown to paste into an issue. It names no host or folder, and holds no log or command."""

import re
from collections.abc import Iterable, Iterator

from runner.model.answer import Answer, TestedStack
from runner.model.units import abridged
from runner.stacks.sources import without_secrets
from runner.views.reports import grid, summary
from runner.views.reports.summary import Quoted, Sentence
from runner.views.results.bisect import component_name
from runner.views.results.run_table import cell_words
from runner.workflows.report import Report

_FOLDERS = re.compile(r"(?<![\w<:/])/([^\s/'\"()<>]+/)+")
_MOST_RECIPES = 3  # an issue on GitHub takes 65,536 characters


def render(report: Report) -> str:
    parts = [_answer(report), _table(report), *map(_search, report.searches), _recipes(report)]
    return "\n\n".join(filter(None, ("\n".join(part).strip() for part in parts))) + "\n"


def _text(sentence: Sentence) -> str:
    def inline(part: str) -> str:
        text = without_secrets(summary.plain(part)).replace("\n", " ")
        if not isinstance(part, Quoted):
            return re.sub(r"[\\`*_\[\]<>&~$@#]", r"\\\g<0>", text)
        text = _FOLDERS.sub(".../", text)
        ticks = _fence(text, 1)
        return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"

    return "".join(map(inline, sentence))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall(r"`+", text))])


def _rows(headings: Iterable[Sentence], rows: Iterable[Iterable[Sentence]]) -> Iterator[str]:
    lines = [[_text(cell).replace("|", "\\|") for cell in row] for row in (headings, *rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return (f"| {' | '.join(line)} |" for line in lines)


def _answer(report: Report) -> Iterator[str]:
    for finding in summary.findings(report):
        yield f"### {_text(finding.headline)}\n"
        yield from (f"- {_text(sentence)}" for sentence in finding.details)
        yield ""


def _table(report: Report) -> Iterator[str]:
    names, rows = grid.workloads_of(report), grid.rows_of(report)
    for host in report.hosts:
        run, lines = host.run, list[list[Sentence]]()
        for row in rows:
            entries = [host.entries.get((row.stack.id, name)) for name in names]
            said = (cell_words(entry.cell, run) if entry else () for entry in entries)
            if any(entries):
                cells = ([": ".join(filter(None, words))] for words in said)
                lines.append([[Quoted(row.stack.label)], [row.measured], *cells])
        where = summary.place(report, host, str(host.gpu) if host.gpu else None)
        yield f"#### {_text([f'On {where}'])}\n"
        yield from _rows([["Stack"], ["As measured"], *([Quoted(name)] for name in names)], lines)
        yield ""
    if report.hosts:
        yield "n/m: failures of trials, each a new process. Rates are bounds at 95% confidence."


def _search(answer: Answer) -> Iterator[str]:
    found = answer.document
    if answer.kind == "mitigate":
        yield f"#### {_text(['Workarounds for ', Quoted(found['workload'])])}\n"
        rows = ([[text] for text in row] for row in grid.workaround_rows(found))
        yield from _rows([[heading] for heading in grid.WORKAROUND_HEADINGS], rows)
        return
    for search in (search for search in found["searches"] if search["signature"]):
        columns = zip(found["candidates"], search["failures"], search["trials"], strict=True)
        yield f"#### {_text(['Bisect of ', Quoted(search['workload'])])}\n"
        yield from _rows(
            [[component_name(found["axis"])], ["Stack"], ["Failed"]],
            ([[s["value"]], [summary.described(s)], [f"{f}/{n}"]] for s, f, n in columns if n),
        )
        yield ""


def _recipes(report: Report) -> Iterator[str]:
    """Of the stacks at a boundary and those that fail; with neither, of any."""
    by_id = {stack.id: stack for stack in report.tested.values()}
    by_id |= {e.cell.stack.id: report.tested[e.image] for _, e in report.entries if e.image}
    documents = [answer.document for answer in report.searches]
    changes = [change for found in documents for change in found.get("changes", ())]
    ids = [change[side]["id"] for change in changes for side in ("after", "before")]
    ids += [found["stack"]["id"] for found in documents if "stack" in found]
    ids += [entry.cell.stack.id for _, entry in report.entries if entry.cell.failures]
    ids = ids or [entry.cell.stack.id for _, entry in report.entries]
    stacks = [
        by_id[name] for name in dict.fromkeys(ids) if name in by_id and by_id[name].dockerfile
    ]
    for stack in stacks[:_MOST_RECIPES]:
        yield from _recipe(stack)
    if more := [stack.id for stack in stacks[_MOST_RECIPES:]]:
        yield _text([f"The Dockerfiles of {abridged(more)} differ only in their packages."])


def _recipe(stack: TestedStack) -> Iterator[str]:
    assert stack.lock
    assert stack.dockerfile
    pins = (f"{p.name}=={p.version}" for layer in stack.lock.layers for p in layer.pip)
    fence = _fence(stack.dockerfile, 3)
    yield f"<details><summary>Dockerfile of {stack.lock.stack}</summary>\n"
    yield f"{fence}dockerfile\n{stack.dockerfile.rstrip()}\n{fence}\n"
    yield "`cudamatrix render` writes it, and the two files that it copies. They install:\n"
    yield "```text\n" + "\n".join(pins) + "\n```\n\n</details>\n"
