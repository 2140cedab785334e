"""What a result says, apart from the format in which it is shown.

Every string is plain text and may be a user's. A renderer escapes it, and never reads it as markup.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

Style = Literal[
    "", "dim", "good", "bad", "warning", "strong", "strong good", "strong bad", "strong warning"
]
Tone = Literal["good", "bad", "warning", "neutral"]
Fit = Literal["wrap", "whole", "cut"]
"""What a terminal does with a long line. A `whole` one has no breaks, so it can be copied."""


class Code(str):
    """A name or other text from the user, which Markdown and HTML set apart as code."""


class Private(str):
    """Text that may name the user's machines or files. Markdown, which is posted, leaves it out."""


@dataclass(frozen=True)
class Styled:
    text: "Text"
    style: Style


Text = str | Styled | Sequence["Text"]


@dataclass(frozen=True)
class Paragraph:
    text: Text
    style: Style = ""
    fit: Fit = "wrap"
    meter: float | None = None
    """A share from 0 to 1 that the text speaks of. A page draws it as a bar."""


GAP = Paragraph("")
"""An empty line in the terminal. The other formats space their blocks themselves."""


@dataclass(frozen=True)
class Section:
    """The terminal indents the body, and puts an empty line before an outermost heading."""

    heading: Text
    body: Sequence["Block"] = ()
    fit: Fit = "wrap"
    is_folded: bool = False
    """Whether Markdown and HTML hide the body until the reader opens it."""


@dataclass(frozen=True)
class Conclusion:
    """An answer. The terminal shows it where it stands, and a report moves it to the top."""

    tone: Tone
    heading: Text
    body: Sequence["Block"] = ()
    context: Sequence["Block"] = ()
    """What a report adds to the body, since the evidence no longer stands just above it."""


@dataclass(frozen=True)
class TableCell:
    """A cell with a second line. On a page, it can also be a coloured tile that opens `details`."""

    text: Text
    note: Text = ""
    status: str = ""
    """The tile's colour and sign: the status of a run's cell, or `idle`."""
    failure_rate: float = 0
    details: Section | None = None


@dataclass(frozen=True)
class Table:
    headings: Sequence[Text | TableCell]
    rows: Sequence[Sequence[Text | TableCell]]
    is_matrix: bool = False
    """A matrix may have any number of columns, so its first column must stay in view."""


@dataclass(frozen=True)
class ErrorLine:
    """An error as a workload printed it."""

    line: str


@dataclass(frozen=True)
class Command:
    """A line for the user to paste. It is private, so Markdown leaves it out."""

    purpose: str
    line: str


@dataclass(frozen=True)
class Listing:
    """The lines of a file, or a log if it has no language. Markdown leaves a log out."""

    text: str
    language: str | None = None


@dataclass(frozen=True)
class Point:
    value: str
    stack: str
    failures: int
    trials: int
    chance: float
    """The belief that the change lies just before this point."""
    is_untestable: bool


@dataclass(frozen=True)
class Plot:
    """Failure rates along the axis of a bisect."""

    axis: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Spread:
    name: str
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    name: str
    values: Sequence[float]


@dataclass(frozen=True)
class ValuePlot:
    """Either a measured value for each stack, or the values that two runs have printed."""

    unit: str
    spreads: Sequence[Spread] = ()
    curves: Sequence[Curve] = ()


Block = Paragraph | Section | Conclusion | Table | ErrorLine | Command | Listing | Plot | ValuePlot
Document = Iterable[Block]


def spans(text: Text, style: str = "") -> Iterator[tuple[str, str]]:
    """Yields each string of the text, with the words of all the styles around it."""
    if isinstance(text, str):
        yield text, style
    elif isinstance(text, Styled):
        yield from spans(text.text, f"{style} {text.style}".strip())
    else:
        for part in text:
            yield from spans(part, style)
