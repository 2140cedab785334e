"""The JSON of a bisect for numbers, time or memory. It is stored, and its document made from it."""

import math
import statistics
from collections.abc import Sequence

from runner.investigations.measuring.along_axis import Measurement, Step
from runner.investigations.measuring.comparers import Compared
from runner.investigations.undoing import Sides, culprits_of, fix_for
from runner.views.json_output import Json, gpu_json

_VERDICTS = {True: "regression", False: "fix", None: "changed"}
_OF_THE_FIRST_CHANGE = ("before", "after", "component", "values")


def measured_json(result: Measurement) -> Json:
    changes = [_change(result, step) for step in result.steps]
    ends = result.ends
    whole = result.compared[ends] if ends else None
    verdict = "not-reproduced" if whole and whole.answer == "same" else "inconclusive"
    first = changes[0] if changes else dict.fromkeys(_OF_THE_FIRST_CHANGE)
    return {
        "verdict": changes[0]["verdict"] if changes else verdict,
        "confidence": result.confidence if changes or verdict != "inconclusive" else None,
        "symptom": result.workload.symptom,
        **{key: first[key] for key in _OF_THE_FIRST_CHANGE},
        "workload": result.workload.name,
        "signature": None,
        "culprits": changes[0]["culprits"] if changes else [],
        "fix": changes[0]["fix"] if changes else [],
        "changes": changes,
        "comparisons": [
            {"before": result.axis.values[low], "after": result.axis.values[high]}
            | {"answer": found.answer, "caveat": found.caveat, "values": values_json(found)}
            for (low, high), found in result.compared.items()
            if not result.untested.keys() & {low, high}
        ],
        "untested": [_stack(result, n) | {"reason": why} for n, why in result.untested.items()],
        "axis": result.axis.name,
        "candidates": [_candidate(result, index) for index in range(len(result.axis.stacks))],
        "trials": result.samples.drawn,
        "reused_trials": 0,
        "engine": result.run.engine,
        "host": result.run.host,
        "device": result.run.device,
        "gpu": gpu_json(result.run.gpu),
        "has_idle_passes": result.samples.sampler.has_idle_passes,
        "interrupted": result.interrupted,
        "stopped": result.stopped,
    }


def _stack(result: Measurement, index: int) -> Json:
    facts = result.samples.sampler.facts(result.axis.stacks[index])
    return facts.model_dump() | {"value": result.axis.values[index]}


def _candidate(result: Measurement, index: int) -> Json:
    own = [
        value
        for pair, found in result.compared.items()
        if index in pair and found.change
        for value in found.values[pair.index(index)]
    ]
    return _stack(result, index) | {"values": _side(own)}


def _side(values: Sequence[float]) -> Json | None:
    """The interval is from the lowest to the highest."""
    if not values:
        return None
    spread = [min(values), max(values)]
    return {"median": statistics.median(values), "interval": spread, "trials": len(values)}


def values_json(found: Compared) -> Json:
    ratio = found.ratio
    ends = (ratio.mean - ratio.radius, ratio.mean + ratio.radius) if ratio else ()
    return {
        "before": _side(found.values[0]),
        "after": _side(found.values[1]),
        "unit": found.unit or None,
        "ratio": math.exp(ratio.mean) if ratio else None,
        "ratio_interval": list(map(math.exp, ends)) if ends and ends[1] < 100 else None,
        "label": found.label,
        "place": found.place,
        "curves": list(map(list, found.curves)) if found.label is not None else None,
    }


def _change(result: Measurement, step: Step) -> Json:
    found, blame = step.compared, step.blame
    good, bad = (step.after, step.before) if found.is_worse is False else (step.before, step.after)
    sides = Sides(result.axis, blame, good, bad, good, bad)
    return {
        "workload": result.workload.name,
        "verdict": _VERDICTS[found.is_worse],
        "before": _stack(result, step.before),
        "after": _stack(result, step.after),
        "values": values_json(found),
        "caveat": found.caveat,
        "component": blame.component,
        "suspects": blame.suspects,
        "culprits": [each._asdict() for each in culprits_of(sides)],
        "fix": fix_for(sides),
        "changed": [{"name": d.name, "before": d.before, "after": d.after} for d in blame.changed],
        "separated_by": [
            result.samples.sampler.facts(hybrid.stack).model_dump()
            | {"behaves_as": hybrid.side, "reason": hybrid.problem}
            for hybrid in blame.tried
        ],
    }
