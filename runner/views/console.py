"""A console on which users' text stays text, and shows no secret."""

import re
from collections.abc import Callable, Iterable
from typing import IO

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

_PIPE_WIDTH = 140
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _MaskingConsole(Console):
    mask: Callable[[str], str]

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        """Each text passes here before it is wrapped, also that in a table."""
        if isinstance(renderable, str):
            renderable = self.mask(renderable)
        elif isinstance(renderable, Text):
            plain = self.mask(renderable.plain)
            renderable = renderable if plain == renderable.plain else renderable.blank_copy(plain)
        return super().render(renderable, options)


def make_console(stream: IO[str], mask: Callable[[str], str] = str) -> Console:
    is_terminal = stream.isatty()
    console = _MaskingConsole(
        file=stream,
        width=None if is_terminal else _PIPE_WIDTH,
        force_interactive=None if is_terminal else False,  # FORCE_COLOR must not animate a log
        markup=False,
        emoji=False,
        highlight=False,
    )
    console.mask = mask
    return console


def masked(console: Console, text: str) -> str:
    """For text that is cut or wrapped before it is printed, which could split a secret."""
    return console.mask(text) if isinstance(console, _MaskingConsole) else text


def printable(text: str) -> str:
    """Without the escapes by which a workload's output could redraw the screen."""
    return _CONTROL.sub("", text)


def printable_in_file(text: str) -> str:
    """Also with plain line ends, and without the characters that UTF-8 or XML cannot hold."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(lines))
