"""A matrix: its stacks, multiplied out and resolved."""

import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product
from pathlib import Path

from runner.guest.workloads.parameters import BUILTINS
from runner.model.errors import BadInput
from runner.model.events import Emit, Event
from runner.model.stack import Framework, Stack, StackRequest
from runner.model.versions import is_within
from runner.stacks.builds.resolve import NeverBuilt, Resolver
from runner.stacks.locking.pip_rules import by_name
from runner.stacks.matrix import values
from runner.stacks.matrix.schema import (
    ExcludeEntry,
    MatrixFile,
    StackEntry,
    located,
    validate,
)
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.yaml_files.document import read_document

MAX_COMBINATIONS = 2000
MAX_CELLS = 20_000


@dataclass(frozen=True)
class Entries:
    """Checked entries, with the folder that their paths start from and their place for errors."""

    content: MatrixFile
    folder: Path
    where: Callable[[Sequence[str | int]], str]
    requirements: Mapping[int, ProjectRequirements] = field(default_factory=dict)
    """What the files of packages ask for, by the place of the stack that has them."""
    tools: Collection[str] = ()
    """The packages that run the workloads, such as pytest. Each stack that is built gets them."""

    def __post_init__(self) -> None:
        self.check_size(len(self.content.workloads))

    def check_size(self, workloads: int) -> None:
        """Before anything is multiplied out, so what `exclude` removes counts too."""
        for index, stacks in enumerate(accumulate(map(_size, self.content.stacks))):
            if stacks > MAX_COMBINATIONS:
                problem = f"The lists multiply to over {MAX_COMBINATIONS:,} stacks. Shorten them."
            elif stacks * workloads > MAX_CELLS:
                problem = (
                    f"With {workloads} workloads, the stacks make over {MAX_CELLS:,} cells. "
                    "Split the matrix."
                )
            else:
                continue
            raise located(self.where(("stacks", index)), problem)

    def requests(self, index: int) -> list[StackRequest]:
        entry, requirements = self.content.stacks[index], self.requirements.get(index)
        expect = {self._workload_called(name): outcome for name, outcome in entry.expect.items()}
        requests = _requests(entry.model_copy(update={"expect": expect}), self.folder)
        requests = map(requirements.added_to, requests) if requirements else requests
        return list(map(self._with_tools, requests) if self.tools else requests)

    def _with_tools(self, request: StackRequest) -> StackRequest:
        lacking = sorted({*self.tools} - {*by_name(request.pip)}) if request.framework else []
        return request.model_copy(update={"pip": (*request.pip, *lacking)})

    def _workload_called(self, name: str) -> str:
        """A built-in one in any letter case, unless the user has one of that very name."""
        builtin = values.builtin_spelling(name)
        own = (
            entry.name or Path(entry.script or "").stem
            for entry in self.content.workloads
            if entry.script or entry.command or entry.builtin
        )
        return builtin if builtin in BUILTINS and name not in own else name


def read_matrix(path: Path) -> Entries:
    document = read_document(path)
    if document.data is None:
        raise BadInput(f"{path} is empty. Start with the lines `stacks:` and `  - torch: 1.6`.")
    content = validate(MatrixFile, document.data, document.where)
    return Entries(content, path.absolute().parent, document.where)


def resolve_stacks(entries: Entries, resolver: Resolver, emit: Emit) -> list[Stack]:
    stacks: dict[str, Stack] = {}
    for index in range(len(entries.content.stacks)):
        try:
            for stack in _resolve_entry(index, entries, resolver, emit):
                if stack.id not in stacks or stacks[stack.id].is_control:
                    stacks[stack.id] = stack
                elif stack.request.name not in (None, stacks[stack.id].request.name):
                    emit(
                        Event(
                            "notice",
                            f"{stack.label} is {stacks[stack.id].label} again, and runs once.",
                        )
                    )
        except BadInput as error:
            raise located(entries.where(("stacks", index)), error) from error
    if not stacks:
        raise located(entries.where(("stacks",)), "No stack is left. Add one, or give --torch.")
    return _with_distinct_names(list(stacks.values()))


def _size(entry: StackEntry) -> int:
    axes = (entry.torch, entry.mxnet, entry.image, entry.env, entry.cuda, entry.cudnn, entry.python)
    return math.prod(len(axis) or 1 for axis in axes)


def _resolve_entry(index: int, entries: Entries, resolver: Resolver, emit: Emit) -> list[Stack]:
    stacks, missing = [], []
    requests = entries.requests(index)
    for request in requests:
        if _is_excluded(request, entries.content.exclude, emit):
            continue
        try:
            stack = resolver.resolve(request)
        except NeverBuilt as error:
            missing.append(error)
            continue
        if not _is_excluded(stack, entries.content.exclude, emit):
            stacks.append(stack)
    # The control differs by host, so its absence is never the file's fault.
    if missing and len(missing) == len(requests) and requests[0].version != "auto":
        raise missing[0]
    for problem in missing:
        emit(Event("notice", f"Skipped: {problem}"))
    return stacks


def _requests(entry: StackEntry, folder: Path) -> Iterator[StackRequest]:
    shared = StackRequest(
        source=entry.source,
        pip=tuple(entry.pip),
        system=tuple(sorted(set(entry.system))),
        nvcc=entry.nvcc,
        expect=entry.expect,
        as_of=entry.as_of,
        name=entry.name,
        note=entry.note,
    )
    for image in entry.image:
        yield shared.model_copy(update={"image": image})
    for env in entry.env:
        # Not resolved: a virtual environment's python is a link to another one.
        yield shared.model_copy(update={"env": os.path.abspath(folder / os.path.expanduser(env))})
    framework: Framework = "torch" if entry.torch else "mxnet"
    for release in entry.torch or entry.mxnet:
        version, own_cuda = _split_release(release)
        if own_cuda and not all(is_within(own_cuda[0], cuda) for cuda in entry.cuda):
            raise BadInput(f"{release} names CUDA {own_cuda[0]}, and `cuda` another. Keep one.")
        axes: tuple[Sequence[str | None], ...] = (own_cuda or entry.cuda, entry.cudnn, entry.python)
        for cuda, cudnn, python in product(*(axis or [None] for axis in axes)):
            chosen = {"version": version, "cuda": cuda, "cudnn": cudnn, "python": python}
            yield shared.model_copy(update={"framework": framework, **chosen})


def _is_excluded(stack: Stack | StackRequest, rules: Sequence[ExcludeEntry], emit: Emit) -> bool:
    rule = next((rule for rule in rules if _matches(stack, rule)), None)
    if rule:
        name = f"{stack.framework} {stack.version}" + (f", CUDA {stack.cuda}" if stack.cuda else "")
        emit(Event("notice", f"Excluded: {name}" + (f" ({rule.reason})" if rule.reason else "")))
    return rule is not None


def _matches(stack: Stack | StackRequest, rule: ExcludeEntry) -> bool:
    def fits(value: str | None, wanted: Sequence[str]) -> bool:
        return not wanted or any(is_within(value or "", series) for series in wanted)

    releases = [("torch", r) for r in rule.torch] + [("mxnet", r) for r in rule.mxnet]
    return (
        fits(stack.cuda, rule.cuda)
        and fits(stack.cudnn, rule.cudnn)
        and fits(stack.python, rule.python)
        and (
            not releases
            or any(
                stack.framework == framework
                and fits(stack.version, [version])
                and fits(stack.cuda, cuda)
                for framework, release in releases
                for version, cuda in [_split_release(release)]
            )
        )
    )


def _split_release(release: str) -> tuple[str, list[str]]:
    """`1.6.0+cu101` names both a version and a CUDA."""
    version, _, suffix = release.partition("+")
    return version, [values.cuda(suffix)] if suffix else []


def _with_distinct_names(stacks: Sequence[Stack]) -> list[Stack]:
    """A name on an entry with lists would stand for several stacks, so each gets its id too."""
    names = [stack.request.name for stack in stacks]
    return [
        stack.model_copy(
            update={"request": stack.request.model_copy(update={"name": f"{name}/{stack.id}"})}
        )
        if name and names.count(name) > 1
        else stack
        for stack, name in zip(stacks, names, strict=True)
    ]
