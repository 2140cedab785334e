"""The JSON of a diagnosis. Its documents are made from it."""

from pathlib import Path

from runner.diagnosis.stack_prediction import StackPrediction
from runner.investigations.diagnose import SCRIPT, Diagnosis, Omission, Step
from runner.investigations.environments.result import Comparison
from runner.model.errors import CudamatrixError
from runner.views.json_output import Json
from runner.views.results.culprits_json import comparison_json
from runner.views.results.location_json import locate_json
from runner.views.results.mitigation import mitigation_json
from runner.views.results.predictions import alternative_of, prediction_json
from runner.views.results.replay import shrink_json
from runner.views.results.reproduction import reproduction_json, tally_json

ISSUE, PAGE = "issue.md", "report.html"
_OMISSIONS: dict[Omission, str] = {
    "no-gpu": "There is no GPU to check.",
    "passes": "It did not fail.",
    "input": "The input is invalid.",
    "fixed": "A fix was found without it.",
    "quick": "It is for a small script whose original is slow to fail.",
    "not-of-torch": "Another release of torch seldom changes such a failure.",
    "no-downloads": "It would take downloads.",
}


def diagnosis_json(result: Diagnosis, folder: Path) -> Json:
    found, located = result.located.reproduction, locate_json(result.located)
    steps = _steps(result, located, folder)
    mitigated, shrunk = steps["mitigate"], steps["shrink"]
    compared = steps["releases" if result.comparison is result.released else "bisect"]
    return reproduction_json(found) | {
        "verdict": result.verdict,
        "symptom": found.baseline.workload.symptom if found.failed else None,
        "location": located["location"],
        "blame": located["blame"],
        "culprits": compared["culprits"] if compared else [],
        "fix": compared["fix"] if compared else [],
        "cure": mitigated and mitigated["cure"],
        "cure_lines": mitigated["cure_lines"] if mitigated else [],
        "stack": compared["fixed_stack"] if compared else None,
        "tested_stack": located["stack"],
        "survive": found.baseline.survive if found.failed else None,
        "has_survivors": bool(found.failed and found.baseline.survive) and result.has_survivors,
        "reproduction": shrunk and shrunk["output"],
        "report": str(folder / ISSUE) if result.is_worth_reporting else None,
        "page": str(folder / PAGE) if found.failed else None,
        "environment": result.environment,
        "rerun": None,
        "share": None,
        "recipes": {},
        "recipes_left_out": None,
        "steps": [
            {
                "name": name,
                "found": step,
                "left_out": None if step else _why_not(name, result),
                "is_unfinished": _is_unfinished(name, result),
            }
            for name, step in steps.items()
        ],
    }


def _steps(result: Diagnosis, located: Json, folder: Path) -> dict[Step, Json | None]:
    on_script = result.mitigated_script
    steps: dict[Step, Json | None] = {
        "host": _host_json(result.predicted) if result.predicted else None,
        "locate": located,
        "bisect": comparison_json(result.compared) if result.compared else None,
        "shrink": shrink_json(result.shrunk, folder / SCRIPT) if result.shrunk else None,
        "mitigate-script": mitigation_json(on_script) if on_script else None,
        "mitigate": mitigation_json(result.mitigated) if result.mitigated else None,
        "releases": _releases_json(result.released) if result.released else None,
    }
    for name, step in steps.items():
        if step and name != "bisect":  # which also counts the stored trials that it used
            step["trials"] = result.trials.get(name, 0)
    return steps


def _host_json(predicted: StackPrediction) -> Json:
    return prediction_json(predicted) | {"flags": alternative_of(predicted)}


def _releases_json(result: Comparison) -> Json:
    others = [
        {key: getattr(each, key) for key in ("version", "role", "outcome", "reason")}
        | tally_json(each.tally)
        for each in result.other_releases
    ]
    return comparison_json(result) | {"other_releases": others}


def _is_unfinished(name: Step, result: Diagnosis) -> bool:
    was_needless = isinstance(result.left_out.get(name), str)
    return name == result.stopped_in or not (name in result.trials or was_needless)


def _why_not(name: Step, result: Diagnosis) -> str | None:
    why = result.left_out.get(name)
    if isinstance(why, CudamatrixError):
        return str(why)
    return _OMISSIONS[why] if why else result.located.reproduction.stopped


def steps_of(found: Json) -> dict[str, Json]:
    """By name, those that have run."""
    return {step["name"]: step["found"] for step in found["steps"] if step["found"]}


def comparison_in(found: Json) -> Json:
    """The step that has found the culprits."""
    steps = steps_of(found)
    return steps["bisect" if steps["bisect"]["culprits"] else "releases"]
