"""The base image of a project's Dockerfile, and what it installs on top."""

import re
from collections.abc import Iterator
from pathlib import Path

from runner.model.text_files import read_text, shown
from runner.stacks.project.install_commands import read_installs
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.statements import CudaStatement, TorchStatement

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")
_SETTING = re.compile(r"""(\w+)=("[^"]*"|'[^']*'|\S*)""")
_TORCHS_IMAGE = re.compile(r"pytorch(?:/pytorch)?:(\d+\.\d+(?:\.\d+)?)-cuda(\d+\.\d)")
_PYTHONS_IMAGE = re.compile(r"(?:^|[/\s])python:(3\.\d+)|/uv:\S*python(3\.\d+)")
_OWN_BUILD = re.compile(r"nvcr\.io/nvidia/\S*pytorch:\S+")


def read_dockerfile(path: Path, requirements: ProjectRequirements) -> None:
    """An nvidia/cuda base says nothing of torch, whose wheel brings its own CUDA."""
    variables: dict[str, str] = {}
    base: TorchStatement | None = None

    def value_of(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[2]) or found[3] or found[0]

    for number, line in _instructions(read_text(path)):
        word, _, rest = _VARIABLE.sub(value_of, line).partition(" ")
        instruction, origin = word.upper(), f"{shown(path)}:{number}"
        if instruction in ("ARG", "ENV"):
            settings = _SETTING.findall(rest) or re.findall(r"^(\w+) (.+)", rest)
            variables |= {name: value.strip("\"'")[:1000] for name, value in settings}
        elif instruction == "FROM":
            base = _read_base(rest, origin, requirements) or base
        elif instruction not in ("CMD", "ENTRYPOINT"):  # RUN, or a line of its here-document
            read_installs(f"{word} {rest}", origin, path.parent, requirements, reads_files=False)
    is_replaced = any(each.name == "torch" and "==" in each.text for each in requirements.packages)
    requirements.torches += [base] if base and not is_replaced else []


def _instructions(text: str) -> Iterator[tuple[int, str]]:
    """A comment or an empty line may stand in the middle of one."""
    first, parts = 0, list[str]()
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            first = first if parts else number
            parts.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                yield first, " ".join(" ".join(parts).split())
                parts = []


def _read_base(image: str, origin: str, requirements: ProjectRequirements) -> TorchStatement | None:
    if found := _PYTHONS_IMAGE.search(image):
        requirements.add(f"python=={found[1] or found[2]}.*", origin)
    if found := _OWN_BUILD.search(image):
        requirements.choice.notes.append(
            f"{origin} has NVIDIA's own build of torch. To test that, give --image {found[0]}."
        )
    if found := _TORCHS_IMAGE.search(image):
        return TorchStatement(origin, f"=={found[1]}", CudaStatement(found[2], origin, "library"))
    return None
