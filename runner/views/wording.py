"""Phrases and blocks that several results use."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from runner.model.gpu import Gpu
from runner.model.stack import StackFacts
from runner.search.rates import interval
from runner.views.document import GAP, Block, Code, Paragraph, Private, Section, Styled, Text
from runner.views.json_output import Json

CPU_WARNING = "This ran on the CPU. It is no GPU result."
OWN_SEED = (
    "The script sets its own seed, so its trials repeat one draw of random numbers. That bound "
    "holds for this seed alone. To try others, seed it with CUDAMATRIX_SEED."
)
_IDLE_PASSES = "Some trials passed without using the GPU, and so say nothing of it."
_COMPONENTS = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python"}
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def describe(facts: StackFacts) -> str:
    parts = {facts.framework: facts.version, "CUDA": facts.cuda, "cuDNN": facts.cudnn}
    parts["Python"] = facts.python
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value)


def component_name(name: str) -> str:
    return _COMPONENTS.get(name, name)


def change_text(name: str, before: str | None, after: str | None) -> str:
    return f"{component_name(name)} {before or 'none'} to {after or 'none'}"


def percent_above(rate: float) -> str:
    """Rounded up, so that a bound never claims more than is known."""
    return f"{math.ceil(rate * 100)}%" if rate > 0.01 else f"{math.ceil(rate * 10_000) / 100:g}%"


def rate_range(failures: int, trials: int) -> str:
    low, high = interval(failures, trials)
    return f"{int(low * 100)}% to {percent_above(high)}"


def listed(names: Sequence[str], most: int | None = None) -> Text:
    shown = names[:most]
    parts = [part for name in shown for part in (", ", Code(name))][1:]
    return [parts, f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""]


def remedy_blocks(found: Json) -> Iterator[Block]:
    if remedy := found.get("remedy"):  # the first release stored its searches without one
        yield Paragraph(remedy, "strong")
        yield Paragraph(f"Source: {found['source']}.", "dim")


def device_heading(gpu: Gpu | None, place: str | None = None) -> Iterator[Block]:
    yield GAP
    if gpu:
        yield Paragraph(f"On {place}: {gpu}" if place else f"On {gpu}", "strong")
    else:
        yield Paragraph(f"On {place}. {CPU_WARNING}" if place else CPU_WARNING, "strong warning")


def device_warnings(gpu: Gpu | None, has_idle_passes: bool = False) -> Iterator[Block]:
    if has_idle_passes:
        yield Paragraph(_IDLE_PASSES, "strong warning")
    if not gpu:
        yield Paragraph(CPU_WARNING, "strong warning")


def problem_sections(problems: Iterable[tuple[str, str, str]]) -> Iterator[Block]:
    """Each problem is a subject, its status and the reason. Those with one reason are grouped."""
    for (status, reason), group in grouped(problems, lambda problem: problem[1:]).items():
        subjects = (subject for subject, _, _ in group)
        heading: Text = [Styled(status.capitalize(), "strong warning"), Private(f": {reason}")]
        lines = [Paragraph(subject, fit="whole") for subject in dict.fromkeys(subjects)]
        yield Section(heading, lines, "whole")
