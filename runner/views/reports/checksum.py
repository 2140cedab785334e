"""Telling a report that may be replaced from a file of the user's, or one that they have edited."""

import hashlib
import re

_MARK = "<!-- Written by cudamatrix, which replaces this file only while it is unedited: "
_RECIPE = re.compile(r"(?s)<details><summary>Dockerfile of .*?</details>\n")
_MARKDOWN_LINE = re.compile(r"#{3,4} |- |\| |n/m: |The Dockerfiles of |$")
_MARKDOWN_OF_OURS = re.compile(r"(?m)^(n/m: failures of trials, |- .* On .*, at .* UTC\.$)")


def with_checksum(text: str) -> str:
    """With a last line that holds its hash. HTML, Markdown and XML all take it as a comment."""
    return f"{text}\n{_MARK}{hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def is_report(content: bytes) -> bool:
    text = content.decode(errors="replace").replace("\r\n", "\n")
    if _MARK in text:
        return with_checksum(text.rpartition(f"\n{_MARK}")[0]) == text
    return _is_old_report(text)


def _is_old_report(text: str) -> bool:
    """Those of release 0.1.0 are known by their form."""
    if text.startswith("<!doctype html>"):
        return "\n<title>cudamatrix report, " in text[:500] and text.rstrip().endswith("</html>")
    if text.startswith("<?xml"):
        return '\n<testsuites name="cudamatrix" ' in text[:100]
    lines = _RECIPE.sub("", text).split("\n")
    return (
        text.startswith("### ")
        and all(map(_MARKDOWN_LINE.match, lines))
        and bool(_MARKDOWN_OF_OURS.search(text))
    )
