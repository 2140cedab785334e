"""What `run --json` prints."""

from collections.abc import Sequence

from runner.investigations.cells import Cell, Run
from runner.investigations.comparing import odd_cards
from runner.investigations.expectations import expected, how_unexpected
from runner.search import rates
from runner.views.json_output import Json, bound_json, gpu_json, stack_json
from runner.views.next_commands import RunCommands
from runner.views.results.hints import run_hints
from runner.views.results.predictions import prediction_json
from runner.views.results.tests import tests_json


def run_json(runs: Sequence[Run], commands: RunCommands) -> Json:
    predictions = (
        f for run in runs for f in (*run.predictions.values(), *run.predictions_elsewhere)
    )
    return {
        "engine": runs[0].engine,
        "device": runs[0].device,
        "interrupted": runs[0].interrupted,
        "cells": [_cell_json(cell, run, commands) for run in runs for cell in run.cells],
        "predictions": [
            prediction_json(each)
            for each in {(f.stack.id, f.card): f for f in predictions}.values()
        ],
        "probes": [_cell_json(p, run, None) for run in runs for p in run.probes.values()],
        "hints": [hint for run in runs for hint in run_hints(run, commands)],
        "odd_cards": [
            {"host": odd.run.host, "gpu": gpu_json(odd.run.gpu)}
            | {key: value for key, value in vars(odd).items() if key != "run"}
            for odd in odd_cards(runs)
        ],
    }


def _cell_json(cell: Cell, run: Run, commands: RunCommands | None) -> Json:
    predicted, example = run.predictions.get(cell.stack.id), cell.example
    failure = example.failure if example else None
    # A stack that never loaded has no measured versions; `requested` has those asked for.
    unmeasured = dict.fromkeys(cell.stack.facts.model_dump()) | {"id": cell.stack.id}
    return {
        "stack": cell.measured.model_dump() if cell.measured else unmeasured,
        "requested": stack_json(cell.stack),
        "workload": cell.workload.name,
        "engine": cell.engine,
        "host": run.host if run.is_placed else None,
        "partition": run.partition,
        "gpu": gpu_json(run.gpu),
        "status": cell.status,
        "reason": cell.reason,
        "warnings": cell.warnings,
        "cause": failure.cause if failure else None,
        "cause_is_inferred": bool(failure and failure.is_inferred),
        "signature": failure.signature if failure else None,
        "error": failure.line if failure else None,
        "place": failure.place if failure else None,
        "notebook_cell": example.cell if example else None,
        "tests": tests_json(cell),
        "trials": cell.trials,
        "failures": cell.failures,
        "symptom": cell.workload.symptom,
        "not_finite": len(cell.not_finite),
        "not_counted": cell.not_counted,
        "rate": list(rates.interval(cell.failures, cell.trials)) if cell.trials else None,
        **bound_json(
            rates.rate_ruled_out(cell.trials) if run.is_evidence(cell) else None,
            cell.has_own_seed,
            cell.draws,
        ),
        "seconds_survived": round(cell.seconds_survived, 3),
        "seconds_to_failure": [round(seconds, 3) for seconds in cell.seconds_to_failure],
        "expected": expected(cell),
        "news": how_unexpected(cell, run),
        "used_gpu": cell.used_gpu if run.gpu else False,
        "trial_ids": [result.id for result in cell.results],
        "replay": commands.replay(run, cell, example.seed) if commands and example else None,
        "predicted": predicted.prediction.verdict if predicted else None,
        "disagrees": run.disagrees(cell),
    }
