"""Whether a build can run on a GPU, by the rules; and if not, which can."""

import re
from functools import cache

from runner.diagnosis import rule_facts
from runner.diagnosis.rules import rules
from runner.model.gpu import Card
from runner.model.prediction import Contents, Ground, Prediction, Verdict
from runner.model.stack import Build
from runner.model.versions import numbers
from runner.stacks.builds import catalogue

_WORST_FIRST: tuple[Verdict, ...] = ("fails", "unknown", "caveat", "runs")


def predict(contents: Contents, card: Card) -> Prediction:
    states, versions = rule_facts.states(contents, card), rule_facts.versions(contents, card)
    wording = rule_facts.wording(contents, card)
    applying = [rule.given(contents.packages) for rule in rules() if rule.applies(states, versions)]
    verdict = next(v for v in _WORST_FIRST if v == "runs" or any(r.verdict == v for r in applying))
    deciding = [rule for rule in applying if rule.verdict == verdict]
    # A known fault still holds where something else is not known.
    deciding += [r for r in applying if (r.verdict, verdict) == ("caveat", "unknown") and r.error]
    grounds = tuple(rule.ground(wording) for rule in deciding)
    notes = [rule for rule in applying if rule.verdict == "note" and verdict != "fails"]
    is_outdated = states["kernels"] == "unknown" and states["toolkit"] == "a generation behind"
    return Prediction(
        verdict=verdict,
        reason=" ".join(ground.reason for ground in grounds) or _why_it_runs(contents, card),
        cause=grounds[0].cause if grounds else None,
        grounds=grounds,
        notes=tuple(rule.ground(wording) for rule in notes if not rule.topic),
        rnn_notes=tuple(rule.ground(wording) for rule in notes if rule.topic == "rnn"),
        compiles_ptx=states["kernels"] == "ptx" or is_outdated,
    )


def _why_it_runs(contents: Contents, card: Card) -> str:
    reason = f"It has kernels that run on the {card.name}"
    if card.driver:
        return f"{reason}, and driver {card.driver} is new enough."
    return f"{reason}. It needs driver {rule_facts.wording(contents, card)['needs']} or newer."


def suits(build: Build, card: Card | None) -> bool:
    return card is None or predict(Contents.of(build), card).verdict == "runs"


def can_start(build: Build, card: Card | None) -> bool:
    """Whether its kernels load as they are. A library in it may still fail, which a trial shows."""
    if card is None:
        return True
    states = rule_facts.states(Contents.of(build), card)
    return states["driver"] != "too old" and states["kernels"] in ("cubin", "older cubin")


def accounts_for(prediction: Prediction, error: str) -> Ground | None:
    """The rule that explains an error of the GPU's libraries, if one does."""
    if prediction.verdict == "fails":
        return prediction.grounds[0]
    fitting = (g for g in prediction.grounds if g.error and re.search(g.error, error, re.I))
    return next(fitting, None)


def nearest_that_runs(contents: Contents, card: Card) -> Build | None:
    """The same release with another CUDA if there is one, or else the closest release.

    Old code is tied to its release, so within that a caveat is better than a failure.
    """
    if not contents.version:
        return None
    wanted, cuda = numbers(contents.version), numbers(contents.cuda or "")
    releases = _releases(contents.framework)
    place = sum(release < wanted for release in releases) - (0 if wanted in releases else 0.5)
    clean, with_caveat = (_having(v, contents.framework, card) for v in ("runs", "caveat"))
    is_failing = predict(contents, card).verdict == "fails"
    with_caveat = [b for b in with_caveat if is_failing and numbers(b.version)[:2] == wanted[:2]]

    if not is_failing:  # going back to escape a caveat would bring others
        clean = [build for build in clean if numbers(build.version) >= wanted]

    def distance(build: Build) -> tuple[object, ...]:
        release, own_cuda = numbers(build.version), numbers(build.cuda or "")
        return (
            release[:2] != wanted[:2],
            any(build is other for other in with_caveat),
            abs(releases.index(release) - place),
            release < wanted,
            own_cuda != cuda,
            build.source != "pypi",
            own_cuda,
        )

    return min(clean + with_caveat, key=distance, default=None)


@cache
def _releases(framework: str | None) -> list[tuple[int, ...]]:
    return sorted({numbers(b.version) for b in catalogue.builds() if b.framework == framework})


@cache
def _having(verdict: Verdict, framework: str | None, card: Card) -> list[Build]:
    return [
        build
        for build, prediction in _catalogue_on(card)
        if build.framework == framework
        and prediction.verdict == verdict
        and not prediction.compiles_ptx
    ]


@cache
def _catalogue_on(card: Card) -> list[tuple[Build, Prediction]]:
    return [
        (build, predict(Contents.of(build), card)) for build in catalogue.builds() if build.sass
    ]
