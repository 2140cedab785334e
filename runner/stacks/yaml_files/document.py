"""Reading YAML as text: every scalar stays a string, and every value remembers its line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from runner.model.errors import BadInput
from runner.model.text_files import MAX_BYTES, read_text
from runner.stacks.yaml_files.syntax import MAX_DEPTH, MAX_VALUES, compose

Place = tuple[str | int, ...]
Value = str | list["Value"] | dict[str, "Value"] | None
_Entries = dict[str, tuple[int, yaml.Node]]


def tidy_key(key: str) -> str:
    return re.sub("[ -]", "_", key.lower().replace("pytorch", "torch"))


@dataclass
class Document:
    path: Path
    data: Value = None
    lines: dict[Place, int] = field(default_factory=dict)

    def where(self, place: Sequence[str | int]) -> str:
        """`file:line` of a value, or of the nearest one that holds it."""
        tidy = tuple(tidy_key(part) if isinstance(part, str) else part for part in place)
        prefixes = (tidy[:length] for length in range(len(tidy), -1, -1))
        return f"{self.path}:{next((self.lines[p] for p in prefixes if p in self.lines), 1)}"


class _Expander:
    """Writes aliases and `<<` out, up to what the file could have held without them."""

    def __init__(self, document: Document) -> None:
        self._document, self._values, self._characters = document, 0, 0

    def convert(self, node: yaml.Node, place: Place) -> Value:
        self._document.lines.setdefault(place, node.start_mark.line + 1)
        self._count(node, len(place))
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for key, (line, value) in self._entries(node, len(place)).items():
                inner = (*place, tidy_key(key))
                self._document.lines[inner] = line
                mapping[key] = self.convert(value, inner)
            return mapping
        return None if node.tag.endswith(":null") else self._text(node)

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MAX_VALUES or self._characters > MAX_BYTES or depth > MAX_DEPTH:
            raise self._refusal(
                node,
                f"this nests or repeats too much: past {MAX_VALUES:,} keys and values, 1 MB or "
                f"{MAX_DEPTH} levels. Write it with fewer aliases.",
            )

    def _entries(self, node: yaml.MappingNode, depth: int) -> _Entries:
        own: _Entries = {}
        for key, value in node.value:
            self._count(key, depth)
            if (name := self._key(key)) in own:
                raise self._refusal(
                    key,
                    f"`{name}` is repeated. Keep one, give it a list, or start a new entry "
                    "with `- `.",
                )
            own[name] = key.start_mark.line + 1, value
        if "<<" not in own:
            return own
        _, merged = own.pop("<<")
        for parent in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
            self._count(parent, depth)
            if not isinstance(parent, yaml.MappingNode):
                raise self._refusal(parent, "`<<` takes mappings. Write it like `<<: *shared`.")
            for name, entry in self._entries(parent, depth + 1).items():
                own.setdefault(name, entry)
        return own

    def _key(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._refusal(node, "a key must be a plain word. Quote the value.")
        if hidden := next((each for each in node.value if not each.isprintable()), None):
            what = "a no-break space" if hidden == "\N{NO-BREAK SPACE}" else repr(hidden)
            raise self._refusal(node, f"this key has {what}, which does not show. Type it again.")
        return str(node.value)

    def _text(self, node: yaml.Node) -> str:
        text = str(node.value)
        if getattr(node, "style", None) not in ("'", '"'):  # pasted from a web page
            text = text.replace("\N{NO-BREAK SPACE}", " ").strip(" ")
        try:  # JSON writes a character such as an emoji as two escapes
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._refusal(node, "a \\u here is no character. Use single quotes.") from None

    def _refusal(self, node: yaml.Node, problem: str) -> BadInput:
        return BadInput(f"{self._document.path}:{node.start_mark.line + 1}: {problem}")


def read_document(path: Path) -> Document:
    document, root = Document(path), compose(read_text(path), path)
    document.data = _Expander(document).convert(root, ()) if root else None
    return document
