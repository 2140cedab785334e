"""Which failures are one fault, in whatever words, and which fault matters most."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

from runner.diagnosis.causes import cause_of_line
from runner.model.failure import Failure

# Whichever call comes next reports a kernel's death, each in its own words.
_DEAD_KERNEL = "a kernel died"
_KNOWN_BY_TEXT = ("python_error", "crash", "unknown")
_MISSING_API = re.compile(
    r"(AttributeError: (module|type object|'(torch|Tensor))|ImportError|ModuleNotFoundError)"
    r"|TypeError: .*(unexpected keyword argument|invalid combination of arguments)"
)
_MISSING_NAME = re.compile(
    r"(has no attribute|cannot import name|No module named|unexpected keyword argument) '([^']+)'"
)
ALWAYS = 5  # trials, after which a stack that did the same in each is taken to do so always
_MOST_WORDINGS = 3  # of one kind of exception; with more, its message holds data
_SHORTEST_ALIKE = 40  # characters; short messages differ in the one word that matters
_ALIKE, _RELATED = 0.8, 0.6

Outcomes = Sequence[Failure | None]
"""Of one stack's trials, with None for a pass."""


def name_faults(stacks: Sequence[Outcomes]) -> list[list[str | None]]:
    """For each trial, a name that is the same for the same fault."""
    texts: list[str] = []

    def name(failure: Failure, own: Outcomes) -> str:
        if _is_a_dead_kernel(failure):
            return failure.signature if _stands_apart(failure, own, wordings) else _DEAD_KERNEL
        if failure.cause not in _KNOWN_BY_TEXT:
            return failure.cause
        if kinds[_kind(failure.signature)] > _MOST_WORDINGS:
            return _kind(failure.signature)
        if not any(_are_alike(text, failure.signature) for text in texts):
            texts.append(failure.signature)
        return next(text for text in texts if _are_alike(text, failure.signature))

    wordings = {f.signature for own in stacks for f in own if f and _is_a_dead_kernel(f)}
    kinds = Counter(map(_kind, {f.signature for own in stacks for f in own if f} - wordings))
    names = []
    for own in stacks:
        distinct = {failure.signature: failure for failure in own if failure}
        known = {signature: name(failure, own) for signature, failure in distinct.items()}
        names.append([known[failure.signature] if failure else None for failure in own])
    return names


def name_faults_along(stacks: Sequence[Outcomes]) -> list[list[str | None]]:
    """As `name_faults`, for one workload on stacks that are given in order.

    There the place tells more than the words: the same exception at the same place is one fault.
    """
    names = name_faults(stacks)
    raised = [
        (number, trial, failure)
        for number, own in enumerate(stacks)
        for trial, failure in enumerate(own)
        if failure and failure.cause == "python_error"
    ]
    usual_places = {f.signature: f.place for _, _, f in raised if f.place}
    # By exception and place: each name, with the stacks in which it showed.
    shown: dict[tuple[str, str, bool], dict[str | None, list[int]]] = {}
    for number, trial, failure in raised:
        # Trials that an older release stored have no place.
        if place := failure.place or usual_places.get(failure.signature):
            kind = _kind(failure.signature)
            if kind == failure.signature:  # it has no words, as after a bare `assert`
                names[number][trial] = f"{kind} at {place}"
            here = shown.setdefault((kind, place, is_missing_api(failure)), {})
            here.setdefault(names[number][trial], []).append(number)
    for new, old in _rewordings(shown.values(), stacks):
        names = [[old if name == new else name for name in own] for own in names]
    return names


def _rewordings(
    places: Iterable[dict[str | None, list[int]]], stacks: Sequence[Outcomes]
) -> Iterator[tuple[str | None, str | None]]:
    """Each name that is a new wording, with the one before it. The newest of a place comes first.

    One line can also raise for two reasons. That shows where one stack gives both errors, or where
    a stack between the two passes.
    """
    for shown in places:
        for (new, in_new), (old, in_old) in pairwise(reversed(shown.items())):
            between = stacks[in_old[-1] + 1 : in_new[0]]
            is_mended = any(len(own) >= ALWAYS and not any(own) for own in between)
            if in_old[-1] < in_new[0] and not is_mended:
                yield new, old


def _kind(signature: str) -> str:
    return signature.partition(":")[0]


def _is_a_dead_kernel(failure: Failure) -> bool:
    is_vague = failure.cause == "unknown" and _is_of_the_gpu(failure.line)
    return is_vague or failure.cause in ("launch_failure", "illegal_access")


@lru_cache(maxsize=4096)
def _is_of_the_gpu(line: str) -> bool:
    return cause_of_line(line) is not None


def _stands_apart(failure: Failure, own: Outcomes, wordings: set[str]) -> bool:
    """A library's status that a stack gives every time is no random death of a kernel."""
    is_always = len(own) >= ALWAYS and all(f and f.signature == failure.signature for f in own)
    return failure.cause == "unknown" and is_always and len(wordings) > 1


def _are_alike(one: str, other: str) -> bool:
    """Releases reword their messages."""
    if min(len(one), len(other)) < _SHORTEST_ALIKE or _kind(one) != _kind(other):
        return one == other
    return _likeness(one, other) >= _ALIKE


@lru_cache(maxsize=4096)
def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.split(), other.split()).ratio()


def may_be_unrelated(one: Failure, other: Failure) -> bool:
    """Whether two Python errors of one name share so few words that they may be two faults."""
    if not one.cause == other.cause == "python_error" or one.signature == other.signature:
        return False
    return _likeness(one.signature, other.signature) < _RELATED


def is_missing_api(failure: Failure) -> bool:
    return failure.cause == "python_error" and bool(_MISSING_API.match(failure.signature))


def is_same_fault(one: Failure, other: Failure) -> bool:
    """For one workload with other packages, where a near miss is often another fault."""
    if may_surface_late(one) and may_surface_late(other):
        return True
    missing = [_MISSING_NAME.search(each.line) for each in (one, other)]
    if any(missing):  # releases reword all of such an error but the name
        names = [
            (_kind(f.signature), m and m[2]) for f, m in zip((one, other), missing, strict=True)
        ]
        return names[0] == names[1]
    first, second = name_faults([[one], [other]])
    return first == second


def rank(failure: Failure) -> int:
    """Lowest first."""
    return 2 if is_missing_api(failure) else 1 if failure.cause == "python_error" else 0


def commonest(failures: Sequence[Failure]) -> Failure:
    signature = Counter(failure.signature for failure in failures).most_common(1)[0][0]
    return next(failure for failure in failures if failure.signature == signature)


def may_surface_late(failure: Failure) -> bool:
    """A kernel's error is raised by whichever call comes next, in that call's own words."""
    return failure.cause == "device_assert" or _is_a_dead_kernel(failure)
