"""What `bisect --json` prints. It is also stored, and the bisect's document is made from it."""

from runner.investigations.bisect import Bisection, FaultResult
from runner.investigations.undoing import culprits_of, fix_for, sides_of
from runner.search.rates import rate_ruled_out
from runner.views.json_output import Json, bound_json, gpu_json, remedy_json
from runner.views.next_commands import Commands
from runner.views.results.hints import hint_json

_OF_THE_FIRST_CHANGE = ("before", "after", "component", "workload", "signature")


def bisect_json(result: Bisection, commands: Commands) -> Json:
    first = result.faults[0]
    changes = [_change(result, fault, commands) for fault in result.changes]
    bounds = [fault.answer.rate_ruled_out or 0 for fault in result.faults]
    is_clear = result.verdict == "not-reproduced"
    return {
        "verdict": result.verdict,
        "confidence": first.answer.confidence,
        **{key: changes[0][key] if changes else None for key in _OF_THE_FIRST_CHANGE},
        "culprits": changes[0]["culprits"] if changes else [],
        "fix": changes[0]["fix"] if changes else [],
        "symptom": first.workload.symptom,
        "test": first.workload.test,
        "values": None,
        "hints": [
            hint_json(hint, workload.name, names, commands.bisect_for(hint.symptom, workload))
            for workload, names, hint in result.hints
        ],
        "changes": changes,
        "remaining": [_stack(result, index) for index in first.answer.left_open],
        "untested": [
            _stack(result, index) | {"reason": why} for index, why in result.untested.items()
        ],
        **bound_json(max(bounds) if is_clear else None, bool(result.with_own_seed)),
        "ruled_out_in": [_stack(result, index) for index in first.cleared],
        "trials": result.new_trials + result.reused_trials,
        "reused_trials": result.reused_trials,
        "axis": result.axis.name,
        "candidates": [_stack(result, index) for index in range(len(result.axis.stacks))],
        "searches": [_search(result, fault, commands) for fault in result.faults],
        "engine": result.run.engine,
        "host": result.run.host,
        "device": result.run.device,
        "gpu": gpu_json(result.run.gpu),
        "has_idle_passes": result.has_idle_passes,
        "interrupted": result.interrupted,
        "stopped": result.stopped,
    }


def _stack(result: Bisection, index: int) -> Json:
    facts = result.facts_of(result.axis.stacks[index])
    return facts.model_dump() | {"value": result.axis.values[index]}


def _about(fault: FaultResult) -> Json:
    failure = fault.failure
    return {
        "workload": fault.workload.name,
        "verdict": fault.answer.verdict,
        "confidence": fault.answer.confidence,
        "signature": failure and failure.signature,
        "cause": failure and failure.cause,
        "error": failure and failure.line,
        **remedy_json(failure),
    }


def _change(result: Bisection, fault: FaultResult, commands: Commands) -> Json:
    answer, blame = fault.answer, fault.blame
    assert blame
    assert answer.before is not None
    assert answer.after is not None
    failing = result.axis.stacks[answer.before if answer.verdict == "fix" else answer.after]
    may_have_cure = fault.failure and fault.failure.cause != "python_error"
    return _about(fault) | {
        "before": _stack(result, answer.before),
        "after": _stack(result, answer.after),
        "component": blame.component,
        "suspects": blame.suspects,
        "culprits": [each._asdict() for each in culprits_of(sides_of(result, fault))],
        "fix": fix_for(sides_of(result, fault)),
        "changed": [{"name": d.name, "before": d.before, "after": d.after} for d in blame.changed],
        "separated_by": [
            result.facts_of(hybrid.stack).model_dump()
            | {"behaves_as": hybrid.side, "reason": hybrid.problem}
            for hybrid in blame.tried
        ],
        "second_fault": _second_fault(result, fault),
        "mitigate": commands.mitigate(failing, fault.workload) if may_have_cure else None,
    }


def _second_fault(result: Bisection, fault: FaultResult) -> Json | None:
    """What could have been missed, where the good end had too few trials to be called sound."""
    tallies = fault.search.tallies
    tried = [index for index, tally in enumerate(tallies) if tally.trials]
    end = tried[-1 if fault.answer.verdict == "fix" else 0]
    failures, passes = tallies[end].failures, tallies[end].passes
    if fault.workload.names_its_failure or failures or passes >= result.goal.passes_to_clear:
        return None
    bound = rate_ruled_out(passes, result.goal.confidence)
    return {"value": result.axis.values[end], "passes": passes, "rate_ruled_out": bound}


def _search(result: Bisection, fault: FaultResult, commands: Commands) -> Json:
    search, failure, values = fault.search, fault.failure, result.axis.values
    indices, chances = range(len(values)), search.chances()
    return _about(fault) | {
        "fault": next(n for n, other in enumerate(result.faults) if other.search is search),
        "summary": failure and failure.summary,
        "log": failure and commands.log(search.trial_with(failure).id),
        "trials": [tally.trials for tally in search.tallies],
        "failures": [tally.failures for tally in search.tallies],
        "belief": [chances.get(index, 0.0) for index in indices],
        "untestable": [search.is_untestable(index) for index in indices],
        "fails_otherwise": bool(search.masked),
        "remaining": [values[index] for index in fault.answer.left_open],
        **bound_json(fault.answer.rate_ruled_out, fault.workload.name in result.with_own_seed),
        "ruled_out_in": [values[index] for index in fault.cleared],
        "seconds_survived": round(search.seconds_survived, 3),
    }
