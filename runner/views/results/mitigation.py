"""What `mitigate` found. The document is read from the JSON, which is also what is stored."""

from collections.abc import Iterator

from runner.diagnosis.workarounds import Workaround
from runner.investigations.mitigate import Mitigation
from runner.model.gpu import Gpu
from runner.model.units import count, format_duration
from runner.search.belief import Tally
from runner.search.cures import Arm
from runner.views.document import (
    GAP,
    Block,
    Code,
    Conclusion,
    Document,
    ErrorLine,
    Paragraph,
    Private,
    Section,
    Styled,
    Table,
    Text,
)
from runner.views.json_output import Json, bound_in, bound_json, facts_in
from runner.views.results.reproduction import (
    reproduction_json,
    subject_of,
    tally_json,
    without_failure,
)
from runner.views.wording import OWN_SEED, describe, device_warnings, percent_above

_STOPPED_FAILING = (
    "It stopped failing by itself. Lower --rarest; if it was only slow, raise --timeout."
)
_STATUSES = {
    "cured": Styled("cured", "strong good"),
    "promising": Styled("promising", "good"),
    "unconfirmed": Styled("no failure, but not confirmed", "good"),
    "rarer": Styled("fails less often", "warning"),
    "fails": Styled("still fails", "bad"),
    "not-applicable": Styled("not applicable", "dim"),
    "untried": Styled("not tried", "dim"),
}
_HIDES = {
    "races": "It changes the timing, so it most likely hides a race and does not mend it.",
    "bad addresses": "It moves tensors in memory, so it may only hide a bad address.",
    "bad samples": "It changes the run's data, so it may only miss the step that fails.",
}


def mitigation_json(result: Mitigation) -> Json:
    experiment, cure, found = result.experiment, result.experiment.cure, result.reproduction
    bound = experiment.rate_ruled_out or (found.rate_ruled_out if found.is_cleared else None)
    return {
        "verdict": result.verdict,
        "cure": cure and "+".join(cure.names),
        "cure_lines": [result.workarounds[name].line for name in cure.names] if cure else [],
        "confirmation": cure
        and {
            "cure": tally_json(cure.confirmed),
            "baseline": tally_json(experiment.beside_candidate),
        },
        "first_answer_after": result.first_answer_after if cure else None,
        **reproduction_json(found),
        **bound_json(bound, found.has_own_seed),
        "mitigations": [_workaround_json(result, each) for each in result.workarounds.values()],
    }


def _workaround_json(result: Mitigation, workaround: Workaround) -> Json:
    experiment, name = result.experiment, workaround.name
    reason, arm = experiment.left_out.get(name), _arm_of(result, name)
    arm = None if reason else arm
    other = result.other_failures.get(frozenset(arm.names)) if arm else None
    return {
        "name": name,
        "how": workaround.line,
        "status": experiment.status(arm) if arm else "not-applicable" if reason else "untried",
        **tally_json(arm.total if arm else Tally()),
        "together_with": [each for each in arm.names if each != name] if arm else [],
        "slowdown": arm and result.slowdown(arm.names),
        "seconds": arm and result.seconds(arm.names),
        "cost": workaround.cost or None,
        "hides": workaround.hides,
        "reason": reason,
        "is_set_back": name in result.set_back,
        "other_failure": other and other.line,
    }


def _arm_of(result: Mitigation, name: str) -> Arm | None:
    """The set that says most of this workaround. One that passed may owe that to another."""
    experiment = result.experiment
    if experiment.candidate and name in experiment.candidate.names:
        return experiment.candidate
    arms = [arm for arm in experiment.arms.values() if name in arm.names]
    failed = (arm for arm in arms if arm.total.failures and not arm.failed_otherwise)
    return experiment.arms.get(frozenset([name])) or min(
        failed, key=lambda a: len(a.names), default=None
    )


def mitigation_document(found: Json, gpu: Gpu | None) -> Document:
    if found["signature"] is None:
        yield without_failure(found, "there is nothing to cure")
    else:
        yield cure_conclusion(found)
        stack, summary = describe(facts_in(found["stack"])), found["summary"] or "it fails"
        heading = [subject_of(found), f" on {stack}: {summary}"]
        yield Section(heading, [ErrorLine(found["error"])])
        yield GAP
        yield from tried(found)
    yield from device_warnings(gpu, found["has_idle_passes"])


def _cures(found: Json) -> list[Json]:
    return [each for each in found["mitigations"] if each["status"] in ("cured", "promising")]


def cure_conclusion(found: Json) -> Conclusion:
    name, context = (
        subject_of(found),
        [Paragraph(f"In {describe(facts_in(found['stack']))}.")],
    )
    if cures := _cures(found):
        verb = "is cured" if found["verdict"] == "cured" else "seems to be cured"
        heading = [name, f" {verb} by {' together with '.join(each['name'] for each in cures)}"]
        lines = [Paragraph(Code(each["how"]), "strong", "whole") for each in cures]
        return Conclusion("good", heading, [*lines, *map(Paragraph, _evidence(found))], context)
    if found["verdict"] == "no-cure":
        advice = Paragraph("`bisect` looks for a stack that does not have the failure.")
        return Conclusion(
            "bad", ["No workaround cures ", subject_of(found, False)], [advice], context
        )
    why = Paragraph(found["stopped"] or _STOPPED_FAILING)
    return Conclusion("warning", "The search for a workaround is inconclusive", [why], context)


def _evidence(found: Json) -> Iterator[str]:
    cures, (bound, has_own_seed) = _cures(found), bound_in(found)
    counts = ""
    if tallies := found["confirmation"]:
        runs, usual = count(tallies["cure"]["trials"], "new run"), tallies["baseline"]
        without = f"{usual['failures']} of {usual['trials']}"
        counts = f"0 of {runs} failed with it, against {without} without. "
    yield f"{counts}That rules out a failure rate above {percent_above(bound or 1)} with it."
    slowdown, seconds = cures[0]["slowdown"], cures[0].get("seconds")
    costs = [cost for each in cures if (cost := each.get("cost"))]
    if slowdown:
        costs.append(f"A run takes {slowdown:.1f} times as long.")
    elif seconds:
        costs.append(f"A run took {format_duration(seconds)}, and none without it passed.")
    yield from filter(None, [" ".join(dict.fromkeys(costs))])
    yield from dict.fromkeys(_HIDES[each["hides"]] for each in cures if each.get("hides"))
    yield from [OWN_SEED] * (has_own_seed and found["verdict"] == "cured")


def tried(found: Json) -> Iterator[Block]:
    """A row for each that was tried alone or is part of the cure, and a count of the others."""
    rows: list[list[Text]] = [["none", _failed(found["baseline"]), ""]]
    others = {"fails": 0, "rarer": 0, "not-applicable": 0}
    for each in found["mitigations"]:
        is_alone = each["trials"] and (not each.get("together_with") or each in _cures(found))
        if is_alone or each.get("is_set_back"):
            rows.append([each["name"], _failed(each), _status(each)])
        elif each["status"] in others:
            others[each["status"]] += 1
    yield Table(["workaround", "runs failed", ""], rows)
    in_groups, left_out = others["fails"] + others["rarer"], others["not-applicable"]
    parts = [f"It still fails with {in_groups} more, which were tried in groups."] * bool(in_groups)
    parts += [f"Another {left_out} would change nothing here."] * bool(left_out)
    yield from [Paragraph(" ".join(parts), "dim")] * bool(parts)


def _failed(tally: Json) -> str:
    return f"{tally['failures']}/{tally['trials']}" if tally["trials"] else ""


def _status(each: Json) -> Text:
    status = _STATUSES[each["status"]]
    if each["reason"]:
        return Styled([status.text, Private(f". {each['reason']}")], status.style)
    if other := each.get("other_failure"):
        return Styled(["brings another error: ", Code(other[:120])], status.style)
    return status
