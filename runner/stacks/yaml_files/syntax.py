"""From text to YAML's nodes, or to the line that stops that and its cure."""

from pathlib import Path
from typing import Any

import yaml

from runner.model.errors import BadInput

MAX_VALUES = 50_000
MAX_DEPTH = 20
_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge")
}
_CURES = {
    "'`'": "Remove Markdown's ``` lines, or quote a value that starts with `.",
    "undefined alias": "Define it higher up with &, or quote a value that starts with *.",
    "duplicate anchor": "Give each anchor a name of its own.",
    "escape": "Put text that has a backslash in single quotes.",
    "quoted scalar": "Close the quotation mark.",
    "while parsing a flow": "Close the bracket, or quote a value that holds one.",
}
_USUAL_CURE = "Line up the indentation, and quote a value that holds `: ` or starts with a symbol."


class _Loader(yaml.SafeLoader):
    """Stops at a limit as it reads, since parsing a whole megabyte takes many seconds."""

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self._path, self._values, self._depth = path, 0, 0

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        where = f"{self._path}:{event.start_mark.line + 1}"
        # YAML would drop the ! of `command: ! grep nan log`, and so turn the verdict around.
        if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
            raise BadInput(
                f"{where}: YAML takes {tag!r} for a tag, and none is supported. Write the value "
                "itself, in quotes if it starts with !."
            )
        self._values, self._depth = self._values + 1, self._depth + 1
        if self._values > MAX_VALUES or self._depth > MAX_DEPTH:
            raise BadInput(
                f"{where}: this is past {MAX_VALUES:,} keys and values, or {MAX_DEPTH} levels. "
                "Split the file."
            )
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def only_document(self) -> yaml.Node | None:
        """A stray `---` before or after it does no harm."""
        root = None
        while self.check_node():
            node = self.get_node()
            if node is None or node.value == "":
                continue
            if root:
                raise BadInput(
                    f"{self._path}:{node.start_mark.line + 1}: a second YAML document starts here. "
                    "Remove the `---` above and join the two, or give each a file."
                )
            root = node
        return root


def compose(text: str, path: Path) -> yaml.Node | None:
    try:
        loader = _Loader(text, path)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(
            f"{path}:{line}: this holds the control character {text[error.position]!r}. Remove "
            "it, or save the file as plain UTF-8 text."
        ) from error
    try:
        return loader.only_document()
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{path}:{_line_of(error)}: {_explain(error, text)}") from error
    except (ValueError, OverflowError) as error:  # as from "\Uffffffff"
        raise BadInput(f"{path}:{loader.line + 1}: This is not YAML. {_CURES['escape']}") from error


def _line_of(error: yaml.MarkedYAMLError) -> int:
    """What is left open is only noticed further down."""
    is_open = any(kind in (error.context or "") for kind in ("quoted", "a flow", "simple key"))
    mark = error.context_mark if is_open else error.problem_mark
    return mark.line + 1 if mark else 1


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    said = ", ".join(filter(None, [error.context, error.problem]))[:200]
    if "'\\t'" in said:
        return "YAML allows no tab here. Use spaces."
    last = _line_of(error)
    for number, line in list(enumerate(text.split("\n")[:last], 1))[-2:]:
        if "\N{NO-BREAK SPACE}" in line.partition("#")[0]:
            return f"Line {number} has a no-break space, as web pages leave. Use a plain one."
    cure = next((cure for sign, cure in _CURES.items() if sign in said), _USUAL_CURE)
    return f"This is not YAML: {said}. {cure}"
