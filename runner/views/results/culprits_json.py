"""The JSON of a search between two environments. It is stored, and its document is made from it."""

from collections.abc import Iterator
from dataclasses import asdict

from runner.diagnosis.installation import InstallationFault
from runner.investigations.environments.differences import Difference
from runner.investigations.environments.judging import EnvironmentJudge
from runner.investigations.environments.result import Comparison, Culprit
from runner.investigations.measuring.against import AgainstReference
from runner.model.environment import Environment
from runner.model.stack import StackFacts
from runner.search.rates import rate_ruled_out
from runner.stacks.environments.commands import commands_between
from runner.views.json_output import Json, bound_json, gpu_json, remedy_json
from runner.views.next_commands import Commands
from runner.views.results.hints import hint_json
from runner.views.results.measured_json import values_json


def comparison_json(result: Comparison, commands: Commands | None = None) -> Json:
    judge, bad, fixed = result.judge, result.bad, result.fixed
    failure, sampler = judge.failure, judge.sampler
    ends = [_end(*each, judge) for each in zip(result.labels, (result.good, bad), strict=True)]
    passes = judge.tally(bad).passes if bad and result.verdict == "not-reproduced" else 0
    failed = judge.tried[bad.id].failed if bad and bad.id in judge.tried else None
    risk = sum(
        judge.risk(*pair)
        for pair in {
            c.failing.id + c.passing.id: (c.failing, c.passing) for c in result.culprits
        }.values()
    )
    workload, trials = judge.bundle.workload, judge.bases.trials
    is_undirected = workload.symptom in ("numbers", "metric")
    compared = (
        next(iter(trials.compared.values()), None) if isinstance(trials, AgainstReference) else None
    )
    return {
        "verdict": "changed" if result.culprits and is_undirected else result.verdict,
        "symptom": workload.symptom,
        "values": values_json(compared) if compared and all(compared.values) else None,
        "hints": [
            hint_json(
                hint,
                workload.name,
                result.labels,
                commands.bisect_for(hint.symptom, workload) if commands else None,
            )
            for hint in result.hints
        ],
        "confidence": max(0.0, 1 - risk) if result.culprits else None,
        "culprits": [_culprit(each, result) for each in result.culprits],
        "fix": commands_between(bad, fixed) if bad and fixed else [],
        "fix_passed": judge.tally(fixed).passes if fixed else None,
        "fixed_stack": _end("the fix", fixed, judge) if fixed else None,
        "hidden_error": result.hidden_error,
        "broke_on": result.broke_on and str(result.broke_on),
        "before": ends[0],
        "after": ends[1],
        "component": result.culprits[0].difference.name if len(result.culprits) == 1 else None,
        "workload": judge.bundle.workload.name,
        "signature": failure and failure.signature,
        "cause": failure and failure.cause,
        "error": failure and failure.line,
        **remedy_json(failure),
        "log": commands.log(failed.id) if commands and failed else None,
        "reason": result.reason,
        "differences": list(map(_difference, result.differences)),
        "companions": list(map(_difference, result.companions)),
        "not_varied": list(map(asdict, result.not_varied)),
        "installation": [
            _fault(fault, fault in result.proved, bad)
            for fault in (*result.proved, *result.suspicions)
        ],
        "assumed": result.notes,
        "environments": list(_environments(judge)),
        "candidates": ends,
        **bound_json(
            rate_ruled_out(passes, result.goal.confidence) if passes else None,
            bool(sampler.with_own_seed),
        ),
        "trials": sampler.drawn
        + len(judge.reused_ids)
        + (trials.samples.drawn if isinstance(trials, AgainstReference) else 0),
        "reused_trials": len(judge.reused_ids),
        "axis": "environment",
        "engine": result.run.engine,
        "host": result.run.host,
        "device": result.run.device,
        "gpu": gpu_json(result.run.gpu),
        "has_idle_passes": sampler.has_idle_passes,
        "interrupted": result.interrupted,
        "stopped": result.stopped,
    }


def _tally(environment: Environment | None, judge: EnvironmentJudge) -> Json:
    tally = judge.tally(environment) if environment and environment.id in judge.tried else None
    return {"failures": tally.failures if tally else 0, "trials": tally.trials if tally else 0}


def _end(label: str, environment: Environment | None, judge: EnvironmentJudge) -> Json:
    stack = environment and judge.bases.stacks[str(environment.stack)]
    facts = judge.sampler.facts(stack) if stack else StackFacts(id=label)
    return facts.model_dump() | {"value": label} | _tally(environment, judge)


def _difference(difference: Difference) -> Json:
    return {key: getattr(difference, key) for key in ("kind", "name", "good", "bad")}


def _culprit(culprit: Culprit, result: Comparison) -> Json:
    boundary, difference, judge = culprit.boundary, culprit.difference, result.judge
    return _difference(difference) | {
        "first_bad": boundary and boundary.first_bad,
        "last_good": boundary and boundary.last_good,
        "untested": list(boundary.untested) if boundary else [],
        "released": culprit.released and str(culprit.released),
        "own_build": culprit.is_own_build,
        "cause": culprit.cause,
        "inseparable": culprit.inseparable,
        "moves_with": [name for name in difference.packages if name != difference.name],
        "with_it": _tally(culprit.failing, judge),
        "without_it": _tally(culprit.passing, judge),
    }


def _fault(fault: InstallationFault, is_proved: bool, bad: Environment | None) -> Json:
    return {
        "kind": fault.kind,
        "name": fault.name,
        "file": fault.file,
        "text": fault.text,
        "proved": is_proved,
        "remedy": commands_between(bad, fault.remedied(bad)) if bad else [],
    }


def _environments(judge: EnvironmentJudge) -> Iterator[Json]:
    for tried in judge.tried.values():
        tally = _tally(tried.environment, judge)
        is_other = not tally["failures"] and (tried.problem or tried.failed)
        yield {"name": tried.label, **tally, "other_error": tried.reason if is_other else None}
