"""Reading YAML as text: every scalar stays a string, and every value remembers its line."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from runner.model.errors import BadInput
from runner.stacks.text_files import read_text

Place = tuple[str | int, ...]
Value = str | list["Value"] | dict[str, "Value"] | None

MAX_VALUES = 100_000
_MAX_DEPTH = 20


def tidy_key(key: str) -> str:
    return key.lower().replace("pytorch", "torch")


@dataclass
class Document:
    path: Path
    data: Value = None
    lines: dict[Place, int] = field(default_factory=dict)

    def where(self, place: Sequence[str | int]) -> str:
        """`file:line` of a value, or of the nearest one that holds it."""
        prefixes = (tuple(place[:length]) for length in range(len(place), -1, -1))
        return f"{self.path}:{next((self.lines[p] for p in prefixes if p in self.lines), 1)}"

    def _convert(self, node: yaml.Node, place: Place) -> Value:
        self.lines.setdefault(place, node.start_mark.line + 1)
        if len(self.lines) > MAX_VALUES or len(place) > _MAX_DEPTH:
            raise BadInput(f"{self.path} nests or repeats too much. Write it with fewer aliases.")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for key, (line, value) in self._entries(node, depth=0).items():
                inner = (*place, tidy_key(key))
                self.lines[inner] = line
                mapping[key] = self._convert(value, inner)
            return mapping
        return None if node.tag.endswith(":null") else str(node.value)

    def _entries(self, node: yaml.MappingNode, depth: int) -> dict[str, tuple[int, yaml.Node]]:
        own: dict[str, tuple[int, yaml.Node]] = {}
        merged: dict[str, tuple[int, yaml.Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput(f"{self.path}:{line}: a key must be a plain word. Quote the value.")
            if key.value in own:
                raise BadInput(
                    f"{self.path}:{line}: `{key.value}` is repeated. Keep one, give it a list, "
                    "or start a new entry with `- `."
                )
            if not key.tag.endswith(":merge"):
                own[key.value] = line, value
                continue
            parents = value.value if isinstance(value, yaml.SequenceNode) else [value]
            for parent in parents:
                if not isinstance(parent, yaml.MappingNode) or depth > 4 or len(parents) > 8:
                    raise BadInput(f"{self.path}:{line}: `<<` takes a few shallow mappings.")
                merged = self._entries(parent, depth + 1) | merged
        return merged | own


def read_document(path: Path) -> Document:
    text = read_text(path)
    document = Document(path)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}:{line}: {_explain(error, text)}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path} is not a YAML text file.") from error
    document.data = document._convert(root, ()) if root else None
    return document


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    if "'\\t'" in (error.problem or ""):
        return "YAML allows no tab here. Use spaces."
    if "\N{NO-BREAK SPACE}" in text:
        line = text.partition("\N{NO-BREAK SPACE}")[0].count("\n") + 1
        return f"Line {line} has a no-break space, as web pages leave. Use a plain one."
    return f"This is not YAML: {error.problem}."
