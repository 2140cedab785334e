"""What `bisect --json` prints. Add to these keys, and never change one."""

from runner.views.json_output import Json, bound_document, gpu_document
from runner.workflows.bisect import Bisection, Outcome

_OF_THE_FIRST_CHANGE = ("before", "after", "component", "workload", "signature")


def bisection_document(result: Bisection) -> Json:
    first, gpu = result.outcomes[0], result.setting.gpu
    changes = [_change(result, outcome) for outcome in result.changes]
    bounds = [outcome.answer.rate_ruled_out or 0 for outcome in result.outcomes]
    is_clear = result.verdict == "not-reproduced"
    return {
        "verdict": result.verdict,
        "confidence": first.answer.confidence,
        **{key: changes[0][key] if changes else None for key in _OF_THE_FIRST_CHANGE},
        "changes": changes,
        "remaining": [_stack(result, place) for place in first.answer.left_open],
        "untested": [
            _stack(result, place) | {"reason": why} for place, why in result.untested.items()
        ],
        **bound_document(max(bounds) if is_clear else None, bool(result.with_own_seed)),
        "ruled_out_in": [_stack(result, place) for place in first.cleared],
        "trials": result.new_trials + result.reused_trials,
        "reused_trials": result.reused_trials,
        "axis": result.axis.name,
        "candidates": [_stack(result, place) for place in range(len(result.axis.stacks))],
        "searches": [_search(outcome) for outcome in result.outcomes],
        "engine": result.engine,
        "host": result.host,
        "device": result.setting.device,
        "gpu": gpu_document(gpu),
        "interrupted": result.interrupted,
        "stopped": result.stopped,
    }


def _stack(result: Bisection, place: int) -> Json:
    facts = result.facts_of(result.axis.stacks[place])
    return facts.model_dump() | {"value": result.axis.values[place]}


def _about(outcome: Outcome) -> Json:
    failure = outcome.failure
    return {
        "workload": outcome.workload.name,
        "verdict": outcome.answer.verdict,
        "confidence": outcome.answer.confidence,
        "signature": failure and failure.signature,
        "cause": failure and failure.cause,
        "error": failure and failure.line,
    }


def _change(result: Bisection, outcome: Outcome) -> Json:
    answer, blame = outcome.answer, outcome.blame
    assert blame
    assert answer.before is not None
    assert answer.after is not None
    return _about(outcome) | {
        "before": _stack(result, answer.before),
        "after": _stack(result, answer.after),
        "component": blame.component,
        "suspects": blame.suspects,
        "changed": [{"name": d.name, "before": d.before, "after": d.after} for d in blame.changed],
        "separated_by": [
            result.facts_of(hybrid.stack).model_dump() | {"behaves_as": hybrid.side}
            for hybrid in blame.tried
        ],
    }


def _search(outcome: Outcome) -> Json:
    tallies, chances = outcome.search.tallies, outcome.search.chances()
    return _about(outcome) | {
        "trials": [tally.trials for tally in tallies],
        "failures": [tally.failures for tally in tallies],
        "belief": [chances.get(place, 0.0) for place in range(len(tallies))],
    }
