"""What `bisect --json` prints. It is also stored, and the bisect's document is made from it."""

from runner.investigations.bisect import Bisection, Outcome
from runner.search.rates import rate_ruled_out
from runner.views.json_output import Json, bound_json, gpu_json
from runner.views.next_commands import Commands

_OF_THE_FIRST_CHANGE = ("before", "after", "component", "workload", "signature")


def bisect_json(result: Bisection, commands: Commands) -> Json:
    first = result.outcomes[0]
    changes = [_change(result, outcome, commands) for outcome in result.changes]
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
        **bound_json(max(bounds) if is_clear else None, bool(result.with_own_seed)),
        "ruled_out_in": [_stack(result, place) for place in first.cleared],
        "trials": result.new_trials + result.reused_trials,
        "reused_trials": result.reused_trials,
        "axis": result.axis.name,
        "candidates": [_stack(result, place) for place in range(len(result.axis.stacks))],
        "searches": [_search(result, outcome, commands) for outcome in result.outcomes],
        "engine": result.run.engine,
        "host": result.run.host,
        "device": result.run.device,
        "gpu": gpu_json(result.run.gpu),
        "has_idle_passes": result.has_idle_passes,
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


def _change(result: Bisection, outcome: Outcome, commands: Commands) -> Json:
    answer, blame = outcome.answer, outcome.blame
    assert blame
    assert answer.before is not None
    assert answer.after is not None
    failing = result.axis.stacks[answer.before if answer.verdict == "fix" else answer.after]
    may_have_cure = outcome.failure and outcome.failure.cause != "python_error"
    return _about(outcome) | {
        "before": _stack(result, answer.before),
        "after": _stack(result, answer.after),
        "component": blame.component,
        "suspects": blame.suspects,
        "changed": [{"name": d.name, "before": d.before, "after": d.after} for d in blame.changed],
        "separated_by": [
            result.facts_of(hybrid.stack).model_dump()
            | {"behaves_as": hybrid.side, "reason": hybrid.problem}
            for hybrid in blame.tried
        ],
        "second_fault": _second_fault(result, outcome),
        "mitigate": commands.mitigate(failing, outcome.workload) if may_have_cure else None,
    }


def _second_fault(result: Bisection, outcome: Outcome) -> Json | None:
    """What could have been missed, where the good end had too few trials to be called sound."""
    tallies = outcome.search.tallies
    tried = [place for place, tally in enumerate(tallies) if tally.trials]
    end = tried[-1 if outcome.answer.verdict == "fix" else 0]
    failures, passes = tallies[end].failures, tallies[end].passes
    if outcome.workload.match is not None or failures or passes >= result.goal.passes_to_clear:
        return None
    bound = rate_ruled_out(passes, result.goal.confidence)
    return {"value": result.axis.values[end], "passes": passes, "rate_ruled_out": bound}


def _search(result: Bisection, outcome: Outcome, commands: Commands) -> Json:
    search, failure, values = outcome.search, outcome.failure, result.axis.values
    places, chances = range(len(values)), search.chances()
    return _about(outcome) | {
        "fault": next(n for n, other in enumerate(result.outcomes) if other.search is search),
        "summary": failure and failure.summary,
        "log": failure and commands.log(search.trial_with(failure).id),
        "trials": [tally.trials for tally in search.tallies],
        "failures": [tally.failures for tally in search.tallies],
        "belief": [chances.get(place, 0.0) for place in places],
        "untestable": [search.is_untestable(place) for place in places],
        "fails_otherwise": bool(search.masked),
        "remaining": [values[place] for place in outcome.answer.left_open],
        **bound_json(outcome.answer.rate_ruled_out, outcome.workload.name in result.with_own_seed),
        "ruled_out_in": [values[place] for place in outcome.cleared],
        "seconds_survived": round(search.seconds_survived, 3),
    }
