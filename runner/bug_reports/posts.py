"""Who wrote which lines: in a pasted thread, GitHub's JSON, or a notebook."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner.bug_reports.cleaning import lines_of
from runner.diagnosis.causes import cause_of_line
from runner.model.bug_report import Line
from runner.model.errors import BadInput

MAX_CHARACTERS = 2_000_000
_NAME = r"[\w.-]{1,39}(?:\[bot\])?"
_BRACKETED = re.compile(rf"\[@?({_NAME})\]")
_BYLINE = re.compile(
    rf"(?:#+ )?@?({_NAME})(?: bot)? (?:commented|opened(?: this issue)?) (?:on |at )?"
    rf"(?:\w{{3,9}} \d|\d|last |yesterday).{{0,60}}|author:\t({_NAME})"
    rf"|({_NAME}) · (?:description|comment) · .{{0,30}}"
)
_HEADING = re.compile(
    r"(?i)^(?:env|error|hardware|software|system|setup|log|output|trace|code|version|issue|problem"
    r"|bug|question|desc|step|repro|result|expect|actual|config|info|note|edit|update|solution|gpu)"
    r"[a-z]*$"
)
_BOT = re.compile(r"(?i)\bbot\b|[-_]bot$|github-actions")
_NOT_THE_OPENER = re.compile(r"(?i)maintainer|member|reply")
_QUOTE = re.compile(r"\s*>(?!>>)")
_MAILED_QUOTE = re.compile(r"On .{5,120}wrote:|-+ ?(Original Message|原始邮件)")
_SENTENCE = re.compile(r"(?:[A-Za-z']+,? ){7}")


@dataclass(frozen=True)
class Post:
    author: str | None
    lines: Sequence[Line]
    title: Sequence[Line] = ()


class Text(NamedTuple):
    author: str | None
    part: str | None
    """The comment or the cell, where the file is JSON."""
    body: str


def texts_in(text: str, name: str) -> list[Text]:
    texts = [Text(*each) for each in _texts_in(_json_documents(text))] or [Text(None, None, text)]
    if sum(len(body) for _, _, body in texts) > MAX_CHARACTERS:
        raise BadInput(
            f"{name} has over {MAX_CHARACTERS // 10**6} million characters of text, which is too "
            "much for a report. Keep the part with the error and the versions."
        )
    return texts


def posts_in(texts: Sequence[Text]) -> list[Post]:
    """Without bots' posts, and without what a reply quotes."""
    if texts[0].part is None:
        posts = _split_thread(list(lines_of(texts[0].body)))
    else:
        posts = _joined([Post(author, list(lines_of(body, part))) for author, part, body in texts])
    people = [posts[0], *(post for post in posts[1:] if not _BOT.search(post.author or ""))]
    earlier: set[str] = set()
    own: list[Post] = []
    for post in people:
        lines = _own_lines(post.lines, earlier) if own else list(map(_unquoted, post.lines))
        own.append(Post(post.author, lines, post.title))
        earlier.update(line.text.strip() for line in lines)
    return own


def _json_documents(text: str) -> list[Any]:
    """One, or several in a row, as `gh api --paginate` prints."""
    documents, decoder, position = [], json.JSONDecoder(strict=False), 0
    start = re.compile(r"\s*(?=[\[{])")
    with suppress(ValueError, RecursionError):
        while gap := start.match(text, position):
            document, position = decoder.raw_decode(text, gap.end())
            documents.append(document)
    return [] if text[position:].strip() else documents


def _texts_in(documents: Sequence[Any]) -> Iterator[tuple[str | None, str | None, str]]:
    """Each text with its author, and the name of its place."""
    pending, comments = list(reversed(documents)), 0
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict) and isinstance(node.get("cells"), list):
            yield from ((None, part, text) for part, text in _notebook(node))
        elif isinstance(node, dict):
            if "body" in node or ("title" in node and "comments" in node):
                who = node.get("user") or node.get("author")
                author = _text(who.get("login") if isinstance(who, dict) else who) or None
                comments += "title" not in node
                if "title" in node:
                    yield author, "title", _text(node["title"])
                part = "issue" if "title" in node else f"comment {comments}"
                yield author or (None if "title" in node else part), part, _text(node.get("body"))
            # The issue comes before its comments, whatever the order of the keys.
            keys = sorted(node.keys() - {"milestone"}, key=lambda key: (key != "issue", key))
            pending += [node[key] for key in reversed(keys)]


def _notebook(notebook: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for number, cell in enumerate(notebook["cells"], 1):
        yield f"cell {number}", _text(_at(cell, "source") or _at(cell, "input"))
        outputs = _at(cell, "outputs")
        for output in outputs if isinstance(outputs, list) else ():
            text = _text(_at(output, "text") or _at(output, "data", "text/plain"))
            if _at(output, "ename"):
                text = _text(_at(output, "traceback"), "\n")
                text += f"\n{output['ename']}: {_text(output.get('evalue'))}"
            yield f"cell {number}'s output", text
    if _at(notebook, "metadata", "language_info", "name") == "python":
        yield "metadata", f"Python {_text(_at(notebook, 'metadata', 'language_info', 'version'))}"


def _at(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _text(value: object, between: str = "") -> str:
    parts = value if isinstance(value, list) else [value]
    text = between.join(part for part in parts if isinstance(part, str))
    return text.encode(errors="replace").decode()  # JSON can hold half of a character


def _joined(parts: Sequence[Post]) -> list[Post]:
    """A title goes with its issue, and a notebook's cells with each other."""
    posts: list[Post] = []
    title: Sequence[Line] = ()
    cells = [line for part in parts if part.author is None for line in part.lines]
    for part in parts:
        if part.lines[0].part == "title":
            title = part.lines
        elif part.author or not posts:
            lines = part.lines if part.author else [c for c in cells if c.part != "title"]
            posts.append(Post(part.author, lines, title))
            title = ()
    return posts


def _split_thread(lines: Sequence[Line]) -> list[Post]:
    starts = [(n, author) for n in range(len(lines)) if (author := _author_at(lines, n))]
    ends = [n for n, _ in starts[1:]] + [len(lines)]
    posts = [Post(who, lines[n + 1 : end]) for (n, who), end in zip(starts, ends, strict=False)]
    lead = lines[: starts[0][0]] if starts else lines
    written = [line for line in lead if line.text.strip()]
    if posts and len(written) <= 1 and not _NOT_THE_OPENER.search(starts[0][1]):
        return [Post(posts[0].author, posts[0].lines, written), *posts[1:]]
    return [Post(None, lead), *posts]


def _author_at(lines: Sequence[Line], index: int) -> str | None:
    text = lines[index].text.strip()
    if byline := _BYLINE.fullmatch(text):
        return next(filter(None, byline.groups()))
    bracketed = _BRACKETED.fullmatch(text)
    if not bracketed or re.fullmatch(r"[\d.]+", bracketed[1]):
        return None
    # Otherwise it may be the heading of a settings file.
    following = lines[index + 1].text if index + 1 < len(lines) else ""
    is_set_off = index == 0 or not lines[index - 1].text.strip()
    is_a_name = re.search(r"(?i)user|maintainer|bot\b", text) or not following.strip()
    is_a_name = is_a_name and not _HEADING.search(bracketed[1])
    return bracketed[1] if is_set_off and is_a_name else None


def _unquoted(line: Line) -> Line:
    """The opener has nobody to quote, and uses `>` to set off their own output."""
    return Line(line.number, re.sub(r"^\s*(?:>(?!>>) ?)+", "", line.text), line.part)


def _own_lines(lines: Iterable[Line], earlier: set[str]) -> list[Line]:
    own = []
    for line in lines:
        if _MAILED_QUOTE.match(line.text.strip()):
            break
        if not _QUOTE.match(line.text):
            own.append(line)
    # A page that was copied loses its `>` marks. The quotation still comes first.
    texts = [line.text.strip() for line in own]
    end = next((n for n, text in enumerate(texts) if text and text not in earlier), len(own))
    return own[end:] if any(map(_is_in_own_words, texts[:end])) else own


def _is_in_own_words(text: str) -> bool:
    """Two people may well paste the same output, but do not write the same sentence."""
    is_personal = re.search(r"\b(?:I|my|we)\b", text)
    return bool(
        (_SENTENCE.search(text) or "://" in text) and (is_personal or not cause_of_line(text))
    )
