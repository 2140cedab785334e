"""What `doctor` found."""

from collections.abc import Sequence

from runner.commands.host import Finding
from runner.views.document import Document, Style, Styled, Table, Text

_STYLES: dict[str, Style] = {"ok": "good", "warning": "warning", "error": "strong bad"}


def doctor_document(findings: Sequence[Finding]) -> Document:
    rows: list[list[Text]] = [
        [each.topic, Styled(each.severity, _STYLES[each.severity]), each.message]
        for each in findings
    ]
    yield Table(["check", "result", ""], rows)
