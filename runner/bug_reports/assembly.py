"""From all that one poster mentions to the stacks that they ran."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from runner.bug_reports.forms import Rank
from runner.bug_reports.mentions import Mention
from runner.diagnosis.gpu_names import recognise
from runner.model.bug_report import (
    FIELDS,
    OTHER_FIELDS,
    Claim,
    Line,
    ReportedError,
    ReportedStack,
    StatedValue,
)
from runner.model.versions import agree, numbers

_OF_THE_MACHINE = ("gpu", "driver", "capability", "toolkit", "driver_cuda", "os")
_UPGRADE = re.compile(r"(?i)up(?:grad|dat)\w+ (?:py)?torch(?! to v?\d)")
_AS_ABOVE = re.compile(r"(?i)\b(?:all|each|both) (?:of )?(?:the above|these|those)\b")
_MOST_STACKS = 12  # of one poster; more is a table of releases


@dataclass(frozen=True)
class PosterClaims:
    poster: str | None
    is_opener: bool
    outcome: Claim | None
    error: ReportedError | None
    mentions: Sequence[Mention]
    cures: Sequence[str]
    """The clauses which say that something works."""
    lines: tuple[Line, ...]
    framework: StatedValue | None
    """The one that their words and their output point to."""


def stacks_of(claims: PosterClaims) -> Iterator[ReportedStack]:
    """First the one that the poster is writing about, then the others that they tried."""
    trusted = sorted(claims.mentions, key=_trust)
    cures = [m for m in trusted if m.claim == "works" and claims.outcome == "fails"]
    rest = [m for m in trusted if m.claim != "works" or claims.outcome != "fails"]
    own, *others = _by_build(rest) or [[]]
    elsewhere = {id(m.clause) for group in others for m in group} - {id(m.clause) for m in own}
    loose = [m for m in rest if "version" not in m.values and id(m.clause) not in elsewhere]
    # The card in "going from A to B fixed it on my card" ran both.
    loose += [m for m in cures if "gpu" in m.values and any(m.clause is o.clause for o in own)]
    loose.sort(key=lambda mention: _runs_well(mention, cures))
    main = _stack(claims, claims.outcome, _values(own, loose), loose)
    if claims.is_opener or any(name in main.said for name in FIELDS[1:]):
        yield main
    for group in [*filter(_was_run, others), *_by_build(cures)]:
        clauses = {id(mention.clause) for mention in group}
        beside = [m for m in trusted if id(m.clause) in clauses and "version" not in m.values]
        said = _values(group, beside)
        if "gpu" not in said:
            said = {name: main.said[name] for name in _OF_THE_MACHINE if name in main.said} | said
        claim = next(filter(None, (mention.claim for mention in group)), None)
        outcome = claim or _untold(claims, main, group[0])
        for build in _as_above(group[0], said, claims):
            yield _stack(claims, outcome, build, beside)
    yield from _on_other_machines(claims, main, cures)


def _trust(mention: Mention) -> tuple[int, bool]:
    """Of two cards in prose, the one that is said to fail, or to be the poster's, comes first."""
    is_own = mention.claim == "fails" or mention.clause.is_personal
    return -mention.rank, "version" in mention.values or not is_own


def _runs_well(mention: Mention, cures: Sequence[Mention]) -> bool:
    """Of a machine's several cards, the one that is said to work is not the one in question."""
    card = "gpu" in mention.values and recognise(mention.values["gpu"])
    return bool(card) and any(
        card == recognise(m.values["gpu"]) for m in cures[:50] if "gpu" in m.values
    )


def _by_build(mentions: Iterable[Mention]) -> list[list[Mention]]:
    groups: list[list[Mention]] = []
    for mention in (m for m in mentions if "version" in m.values):
        group = next((g for g in groups if all(_is_same(m, mention) for m in g[:5])), None)
        if group:
            group.append(mention)
        elif len(groups) < _MOST_STACKS:
            groups.append([mention])
    return groups


def _is_same(first: Mention, later: Mention) -> bool:
    one, other = first.values, later.values
    if one["framework"] != other["framework"] or not agree(one["version"], other["version"]):
        return False
    # Side by side in prose, 1.5 and 1.5.1 are two releases.
    is_distinct = first.rank == later.rank < Rank.LISTED and _patch(first) != _patch(later)
    cudas = {one.get("cuda"), other.get("cuda")} - {None}
    is_cpu = "cpu" in (one.get("variant"), other.get("variant"))
    return len(cudas) + is_cpu < 2 and not is_distinct


def _patch(mention: Mention) -> int:
    return (*numbers(mention.values["version"]), 0)[2]


def _was_run(group: Sequence[Mention]) -> bool:
    """A second torch in a list of packages only lies there."""
    return any(m.clause.is_prose or m.rank is not Rank.LISTED or "cuda" in m.values for m in group)


def _as_above(
    mention: Mention, said: dict[str, StatedValue], claims: PosterClaims
) -> list[dict[str, StatedValue]]:
    """After a list of builds, "all of the above with 1.5.1" means each of their CUDAs."""
    if "cuda" in said or not _AS_ABOVE.search(mention.clause.text):
        return [said]
    cudas = {m.values["cuda"]: m.said("cuda") for m in claims.mentions if "cuda" in m.values}
    return [said | {"cuda": cuda} for cuda in cudas.values()] or [said]


def _untold(claims: PosterClaims, main: ReportedStack, other: Mention) -> Claim | None:
    """Where nothing worked, all that was tried failed. Where an upgrade did, it is the newer."""
    if not claims.cures:
        return None if other.rank is Rank.HINT else claims.outcome
    is_newer = numbers(other.values["version"]) > numbers(main.get("version") or "99")
    return "works" if is_newer and any(map(_UPGRADE.search, claims.cures)) else None


def _values(build: Sequence[Mention], loose: Sequence[Mention]) -> dict[str, StatedValue]:
    said = {}
    framework = next((m.values["framework"] for m in build), None)
    fitting = [
        m for m in loose if framework is None or m.values.get("framework") in (None, framework)
    ]
    for name in (*FIELDS, *OTHER_FIELDS):
        # What is written as part of the release outranks all else, except for the Python in use.
        mentions = [m for m in (*build, *fitting) if name in m.values]
        if name == "python":
            mentions.sort(key=lambda mention: -mention.rank)
        if mentions and not _is_undecided(name, mentions):
            said[name] = _fullest(name, mentions).said(name)
    return said


def _is_undecided(name: str, mentions: Sequence[Mention]) -> bool:
    """Two machines are described apart, and nothing says which is the one in question."""
    best = mentions[0]
    if name not in ("gpu", "driver") or best.rank is not Rank.PROSE or best.claim:
        return False
    rivals = (m for m in mentions if m.rank == best.rank and m.clause.line is not best.clause.line)
    if name == "driver":
        return any(not agree(m.values[name], best.values[name]) for m in rivals)
    cards = (recognise(m.values[name]) for m in rivals if not m.clause.is_advice)
    own = recognise(best.values[name])
    return any(card and own and card.capability != own.capability for card in cards)


def _fullest(name: str, mentions: Sequence[Mention]) -> Mention:
    """The most trusted, or one that says the same with more digits."""
    best = mentions[0]
    if name == "gpu" and best.values[name].endswith("..."):
        return next((m for m in mentions if not m.values[name].endswith("...")), best)
    if name not in ("version", "python", "cudnn", "driver"):
        return best
    fuller = (m for m in mentions if m.values[name].startswith(best.values[name] + "."))
    return next(fuller, best)


def _stack(
    claims: PosterClaims,
    outcome: Claim | None,
    said: dict[str, StatedValue],
    loose: Sequence[Mention],
) -> ReportedStack:
    if "framework" not in said and claims.framework:
        said = {"framework": claims.framework} | said
    cudas = {
        m.values["loose_cuda"]: m.said("loose_cuda") for m in loose if "loose_cuda" in m.values
    }
    own_card = said.get("gpu") and recognise(said["gpu"].value)
    cards = {recognise(m.values["gpu"]): m.said("gpu") for m in loose if "gpu" in m.values}
    return ReportedStack(
        poster=claims.poster,
        outcome=outcome,
        said=said,
        error=claims.error if outcome == "fails" else None,
        loose_cudas=tuple(cudas.values()),
        other_gpus=tuple(
            gpu for card, gpu in cards.items() if card != own_card and not gpu.value.endswith("...")
        ),
        lines=claims.lines,
    )


def _on_other_machines(
    claims: PosterClaims, main: ReportedStack, cures: Sequence[Mention]
) -> Iterator[ReportedStack]:
    """As in "the same code runs on my 1080 Ti", or "driver 451.48 fixed it"."""
    with_release = {id(m.clause) for m in cures if "version" in m.values}
    seen = {recognise(main.get("gpu") or ""), main.get("driver"), None}
    for mention in (m for m in cures if id(m.clause) not in with_release):
        name = "gpu" if "gpu" in mention.values else "driver"
        value = mention.values.get(name)
        key = recognise(value) if value and name == "gpu" else value
        if key not in seen:
            seen.add(key)
            yield _stack(claims, "works", {name: mention.said(name)}, ())
