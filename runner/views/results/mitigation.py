"""What `mitigate` found. The document is read from the JSON, which is also what is stored."""

from collections.abc import Iterator
from dataclasses import replace

from runner.investigations.mitigate import Mitigation
from runner.investigations.workarounds import WORKAROUNDS
from runner.model.gpu import Gpu
from runner.model.units import count
from runner.search import rates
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
from runner.views.json_output import Json, bound_in, bound_json, facts_in, gpu_json
from runner.views.wording import (
    OWN_SEED,
    describe,
    device_heading,
    device_warnings,
    percent_above,
    rate_range,
)

_HOW = {workaround.name: workaround.how for workaround in WORKAROUNDS}
_STOPPED_FAILING = (
    "It stopped failing by itself. Lower --rarest; if it was only slow, raise --timeout."
)
_STATUSES = {
    "cured": Styled("cured", "strong good"),
    "unconfirmed": Styled("no failure, but not confirmed", "good"),
    "rarer": Styled("fails less often", "warning"),
    "fails": Styled("still fails", "bad"),
    "not-applicable": Styled("not applicable", "dim"),
    "untried": Styled("not tried", "dim"),
}


def mitigation_json(result: Mitigation) -> Json:
    experiment, cure, failure = result.experiment, result.experiment.cure, result.failure(None)
    baseline = _tally_json(experiment.baseline.confirmed)
    return {
        "verdict": experiment.verdict,
        "cure": cure and cure.name,
        "confirmation": cure and {"cure": _tally_json(cure.confirmed), "baseline": baseline},
        **bound_json(experiment.rate_ruled_out, result.has_own_seed),
        "stack": result.stack.model_dump(),
        "workload": result.workload.name,
        "signature": failure and failure.signature,
        "summary": failure and failure.summary,
        "error": failure and failure.line,
        "first_failed_in": failure and experiment.until_reproduced.trials,
        "engine": result.run.engine,
        "host": result.run.host,
        "device": result.run.device,
        "gpu": gpu_json(result.run.gpu),
        "has_idle_passes": result.has_idle_passes,
        "trials": result.trials,
        "interrupted": result.interrupted,
        "stopped": result.stopped,
        "baseline": _tally_json(experiment.baseline.total),
        "mitigations": [_arm_json(result, arm) for arm in experiment.arms],
    }


def _arm_json(result: Mitigation, arm: Arm) -> Json:
    failure, usual = result.failure(arm.name), result.failure(None)
    is_other = failure and usual and failure.cause != usual.cause
    return {
        "name": arm.name,
        "how": _HOW[arm.name or ""],
        "status": result.experiment.status(arm),
        **_tally_json(Tally() if arm.why_not else arm.total),
        "slowdown": None if arm.why_not else result.slowdown(arm.name),
        "reason": arm.why_not,
        "other_failure": failure.summary if failure and is_other else None,
    }


def _tally_json(tally: Tally) -> Json:
    rate = list(rates.interval(tally.failures, tally.trials)) if tally.trials else None
    return {"trials": tally.trials, "failures": tally.failures, "rate": rate}


def mitigation_document(found: Json, gpu: Gpu | None) -> Document:
    stack = describe(facts_in(found["stack"]))
    yield from device_heading(gpu)
    if found["signature"] is not None:
        yield from _trials(found, stack)
    conclusion, (_, has_own_seed) = _conclusion(found, stack), bound_in(found)
    own_seed = [Paragraph(OWN_SEED)] if has_own_seed else []
    yield replace(conclusion, body=[*conclusion.body, *own_seed])
    yield from device_warnings(gpu, found["has_idle_passes"])


def _trials(found: Json, stack: str) -> Iterator[Block]:
    summary = f": {found['summary']}" if found["summary"] else ""
    heading = Styled([Code(found["workload"]), f" on {stack}{summary}"], "strong")
    yield Section(heading, [ErrorLine(found["error"])])
    rows: list[list[Text]] = [["none", *_figures(found["baseline"]), "", ""]]
    for arm in found["mitigations"]:
        slowdown = f"{arm['slowdown']:.1f}x" if arm["slowdown"] else ""
        rows.append([arm["name"], *_figures(arm), slowdown, _status(arm)])
    yield GAP
    yield Table(["workaround", "failed", "rate (95%)", "slowdown", ""], rows)
    if first := found["first_failed_in"]:
        yield Paragraph(f"It first failed in trial {first}; these came after.", "dim")


def _figures(tally: Json) -> tuple[str, str]:
    failures, trials = tally["failures"], tally["trials"]
    return (f"{failures}/{trials}", rate_range(failures, trials)) if trials else ("", "")


def _status(arm: Json) -> Text:
    status = _STATUSES[arm["status"]]
    if arm["reason"]:
        return Styled([status.text, Private(f". {arm['reason']}")], status.style)
    if other := arm.get("other_failure"):
        return Styled([status.text, f", but otherwise: {other}"], status.style)
    return status


def _conclusion(found: Json, stack: str) -> Conclusion:
    name, context = Code(found["workload"]), [Paragraph(f"In {stack}.")]
    bound = f"a trial fails under {percent_above(bound_in(found)[0] or 1)} of the time"
    if cure := found["cure"]:
        (how,) = (arm["how"] for arm in found["mitigations"] if arm["name"] == cure)
        text = f"With it, {bound}. A workaround may only hide the fault."
        if tallies := found["confirmation"]:
            text = (
                f"In {count(tallies['cure']['trials'], 'new trial')} it never failed, while "
                f"without it {tallies['baseline']['failures']} of {tallies['baseline']['trials']} "
                f"did. {text}"
            )
        heading = [name, f" is cured by {cure}: ", Code(how)]
        return Conclusion("good", heading, [Paragraph(text)], context)
    if found["verdict"] == "no-cure":
        advice = Paragraph("`bisect` looks for a stack that does not have the failure.")
        return Conclusion("bad", ["No workaround cures ", name], [advice], context)
    if found["verdict"] == "not-reproduced":
        advice = Paragraph(f"In {stack}, {bound}. Lower --rarest, or let the trials run longer.")
        heading = ["Not reproduced, so there is nothing to cure: ", name]
        return Conclusion("neutral", heading, [advice])
    why = Paragraph(found["stopped"] or _STOPPED_FAILING)
    return Conclusion("warning", ["The workarounds are inconclusive: ", name], [why], context)
