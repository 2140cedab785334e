"""What changed at a boundary, and which of those changes is at fault."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from runner.model.errors import BadInput
from runner.model.lock import Lock
from runner.model.stack import Stack, StackFacts, StackRequest
from runner.model.versions import agree
from runner.stacks.axes import Axis
from runner.stacks.builds.catalogue import wheels_like
from runner.stacks.locking import pip_rules

Resolve = Callable[[StackRequest], Stack]
ContentsOf = Callable[[Stack], tuple[StackFacts, Lock | None]]
"""Gives a stack's versions, as measured where that is known, and its lock."""

_FIELDS = ("cuda", "cudnn", "python")
_COMES_WITH_TORCH = (*pip_rules.DOMAIN_LIBRARIES, "triton")


@dataclass(frozen=True)
class Difference:
    """A difference is one component whose version differs between two stacks."""

    name: str
    before: str | None
    after: str | None
    is_suspect: bool = True
    """It is no suspect if it only follows from another, as a package that torch needs does."""


@dataclass(frozen=True)
class Hybrid:
    """A hybrid is a build with some of a boundary's differences and not the others."""

    stack: Stack
    side: Literal["before", "after"] | None
    """It behaves as this side of the boundary. If as neither, `problem` says why."""
    problem: str | None = None


@dataclass
class Blame:
    """A blame lists what changed at a boundary, and the suspects that no hybrid has cleared."""

    changed: list[Difference]
    suspects: list[str]
    tried: list[Hybrid] = field(default_factory=list)

    @property
    def component(self) -> str | None:
        return self.suspects[0] if len(self.suspects) == 1 else None


def first_blame(axis: Axis, before: Stack, after: Stack, contents_of: ContentsOf) -> Blame:
    changed = differences(before, after, contents_of)
    suspects = [difference.name for difference in changed if difference.is_suspect]
    if not axis.is_of_releases:
        # A build for another CUDA needs a cuDNN for that CUDA, so the two count as one.
        suspects = [axis.name, *(name for name in suspects if name not in (axis.name, *_FIELDS))]
    return Blame(changed, suspects)


def narrow(
    blame: Blame,
    before: Stack,
    after: Stack,
    contents_of: ContentsOf,
    resolve: Resolve,
    test: Callable[[Stack], Hybrid],
) -> None:
    """Tries each hybrid that could clear a suspect. `blame` holds the progress, if it stops."""
    for hybrid in _hybrids(before, after, blame, resolve):
        if len(blame.suspects) < 2:
            return
        if hybrid.id in (before.id, after.id, *(tried.stack.id for tried in blame.tried)):
            continue
        if all(
            _left(blame, side, hybrid, contents_of) == blame.suspects for side in (before, after)
        ):
            continue
        blame.tried.append(found := test(hybrid))
        if found.side:
            # It behaves unlike the other side, so the fault is in how it differs from that.
            blame.suspects = _left(
                blame, after if found.side == "before" else before, hybrid, contents_of
            )


def _left(blame: Blame, unlike: Stack, hybrid: Stack, contents_of: ContentsOf) -> list[str]:
    differing = {difference.name for difference in differences(unlike, hybrid, contents_of)}
    return [name for name in blame.suspects if name in differing]


def _hybrids(before: Stack, after: Stack, blame: Blame, resolve: Resolve) -> Iterator[Stack]:
    """Yields each side with one thing from the other, and then each with a third CUDA."""
    swaps = [
        (own, change.name, value)
        for change in blame.changed
        for own, value in ((before, change.after), (after, change.before))
        if change.name != own.framework
    ]
    swaps += [
        (own, "cuda", build.cuda)
        for own in (before, after)
        for build in (wheels_like(own.build) if own.build else ())
        if build.cuda not in (before.cuda, after.cuda)
    ]
    for own, name, value in swaps:
        if name in blame.suspects:
            with suppress(BadInput):
                yield resolve(_with(own, name, value))


def _with(stack: Stack, name: str, value: str | None) -> StackRequest:
    held: dict[str, object] = {"version": stack.version, "cuda": stack.cuda, "python": stack.python}
    if name in _FIELDS:
        return stack.request.model_copy(update=held | {name: value})
    others = [text for text in stack.request.pip if name not in pip_rules.by_name([text])]
    return stack.request.model_copy(update=held | {"pip": (*others, f"{name}=={value}")})


def differences(one: Stack, other: Stack, contents_of: ContentsOf) -> list[Difference]:
    """Compares versions as measured, where known. Packages count once both stacks are locked."""
    (first, first_lock), (second, second_lock) = contents_of(one), contents_of(other)
    found = [Difference(first.framework or "release", first.version, second.version)]
    found += [Difference(name, getattr(first, name), getattr(second, name)) for name in _FIELDS]
    found = [
        difference
        for difference in found
        if difference.before != difference.after
        and not (
            difference.name in _FIELDS and agree(difference.before or "", difference.after or "")
        )
    ]
    packages = _packages(one, first_lock), _packages(other, second_lock)
    is_known = bool(first_lock and second_lock)
    names = packages[0].keys() | packages[1].keys() if is_known else _pinned(one, other)
    for name in sorted(names):
        old, new = packages[0].get(name), packages[1].get(name)
        if old != new or not is_known:
            is_own = bool(old and new) and name not in _COMES_WITH_TORCH
            found.append(Difference(name, old, new, is_own))
    return found


def _pinned(one: Stack, other: Stack) -> set[str]:
    return set(pip_rules.by_name(set(one.request.pip) ^ set(other.request.pip)))


def _packages(stack: Stack, lock: Lock | None) -> dict[str, str]:
    """Leaves out the framework and NVIDIA's libraries, which the measured versions stand for."""
    own = stack.build.package if stack.build else None
    return {
        package.name: package.version
        for layer in (lock.layers if lock else ())
        for package in layer.pip
        if package.name != own and not package.name.startswith(("nvidia-", "cuda-"))
    }
