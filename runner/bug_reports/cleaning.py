"""Lines without what terminals, loggers and Markdown add to them."""

import html
import re
import unicodedata
from collections.abc import Iterator

from runner.model.bug_report import Line

_LONGEST = 2000  # a longer line is read in pieces, which keeps every pattern's time linear
_PIECE = re.compile(rf"(?s).{{1,{_LONGEST}}}(?=\s|$)|.{{1,{_LONGEST}}}")
_COLOUR = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\u001b|\^\[|[\u241b\u2190\ufffd])\[[\d;?]{0,30}[A-Za-z]"
    r"|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\x1b\(B|\[[\d;]{1,12}m(?![a-z]{0,2}\])"
)
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\ufeff]")
_MARKUP = re.compile(
    r"\*\*|`+|\\(?=[_*\[\]#+|])|</?(?:b|i|p|em|strong|code|pre|details|summary|span|li|ul|h\d)>"
)
_BOLD = re.compile(r"(?<![\w.])__(?![a-z_]+__)([^_]{1,200})__")  # but not __version__
_BREAK = re.compile(r"\r|<br ?/?>|\\n(?![a-z])")
_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_DATE = r"(?:\d{4}[-/.])?\d\d[-/.]\d\d(?:[-/.]\d{2,4})?|(?:[A-Z][a-z]{2} ){1,2} ?\d\d?"
_STAMP = rf"(?:(?:{_DATE})[T ])?{_TIME}"
_LEVEL = r"(?:INFO|DEBUG|ERROR|WARN(?:ING)?|CRITICAL|stdout|stderr)"
_PREFIXES = (
    r"\[(?:rank ?\d+|default\d+|\d+,\d+| *\d+\.\d{3,}|[\w./]+:\d+)\](?:<std\w+>)?:?",
    rf"(?:\[[\w.]+\])?\[{_LEVEL} *\]:?(?: -)?",
    r"\([\w ]{0,60}pid=\d+[^()]*\)",  # Ray, vLLM
    r"[\w.-]+[-_]\d+ +\|",  # Docker Compose
    r"#\d+ \d+\.\d+(?= |$)",  # BuildKit
    r"\d{1,3}:(?= |$)",  # srun
    r"E(?=   )",  # pytest
    rf"[IWEF]\d{{4}} {_TIME} +\d+ \S+\]",  # glog
    rf"\[{_STAMP}(?: [\w .:]{{1,40}})?\]:?",
    rf"{_STAMP} \| {_LEVEL} *\| \S+ -",  # loguru
    rf"{_STAMP} [\w.-]+ [\w.-]+\[\d+\]:",  # syslog
    rf"{_STAMP}(?: [-|](?: [\w.]+ [-|])?(?= {_LEVEL}))?(?= |$)",
    r"\d+\.\ds\s+\d+(?=\s|$)",  # Kaggle
    r"(?:node|host|worker|rank)[\w-]{0,20}\d:(?= |$)",  # pdsh
    r"(?:INFO|DEBUG|ERROR|stdout|stderr)(?::[\w.]+:|(?: +[-|]|:)?(?= |$))",
)
_PREFIX = re.compile(rf"(?: {{0,8}}(?:{'|'.join(_PREFIXES)}) ?){{1,8}}")


def lines_of(text: str, part: str | None = None) -> Iterator[Line]:
    text = _without_comments(_COLOUR.sub("", text))
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).replace("\u2019", "'")
    rows = text.split("\n" if "\n" in text else "\r")
    for number, row in enumerate(rows, 1):
        for segment in _BREAK.split(row.rstrip("\r")):
            for piece in _PIECE.findall(segment) if len(segment) > _LONGEST else [segment]:
                yield Line(number, _cleaned(piece), part)


def _cleaned(text: str) -> str:
    text = _BOLD.sub(r"\1", _MARKUP.sub("", text))
    if "&" in text:
        text = re.sub(r"&(?:lt|gt|amp|quot|nbsp|#39);", lambda m: html.unescape(m[0]), text)
    prefix = _PREFIX.match(text)
    return text[prefix.end() if prefix else 0 :].rstrip()


def _without_comments(text: str) -> str:
    """A template's hidden instructions hold example versions. Their line breaks stay."""
    first, *opened = text.split("<!--")
    parts = (part.partition("-->") for part in opened)
    return first + "".join("\n" * a.count("\n") + rest if end else a for a, end, rest in parts)
