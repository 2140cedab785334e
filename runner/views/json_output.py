"""What --json prints. Programs depend on these keys: add to them, and never change one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from runner.model.errors import CudamatrixError
from runner.model.gpu import Gpu
from runner.model.stack import Stack
from runner.search import rates

if TYPE_CHECKING:
    from runner.views.results.run import Commands
    from runner.workflows.build import Built
    from runner.workflows.cells import Cell, Run
    from runner.workflows.check import Forecast
    from runner.workflows.render import Rendered

Json = dict[str, Any]


def gpu_document(gpu: Gpu | None) -> Json | None:
    return gpu.model_dump(exclude={"minor_number"}) if gpu else None


def bound_document(bound: float | None, has_own_seed: bool, draws: int = 1) -> Json:
    """Repeats of one seed rule a rate out for that seed, and count once for all others."""
    is_narrow = bound is not None and has_own_seed
    return {
        "rate_ruled_out": rates.rate_ruled_out(draws) if is_narrow else bound,
        "rate_ruled_out_for_own_seed": bound if is_narrow else None,
    }


def stack_document(stack: Stack) -> Json:
    request = stack.request
    return stack.facts.model_dump() | {
        "name": request.name,
        "source": stack.source,
        "pip": [*request.pip, *request.links],
        "system": list(request.system),
        "nvcc": request.nvcc,
        "note": request.note,
    }


def rendered_document(stack: Stack, rendered: "Rendered", folder: str) -> Json:
    if isinstance(rendered, CudamatrixError):
        outcome = {"status": rendered.status, "reason": str(rendered), "folder": None}
    elif rendered is None:
        reason = (
            "It is rendered at `build`, from what the image holds."
            if stack.request.adds_packages
            else "It is used as it is."
        )
        outcome = {"status": "skipped", "reason": reason, "folder": None}
    else:
        reason = "No hash yet for its wheel on PyTorch's index; the first fetch adds one."
        outcome = {
            "status": "rendered",
            "reason": None if rendered.lock.is_hashed else reason,
            "folder": folder,
        }
    return stack_document(stack) | outcome


def built_document(built: "Built") -> Json:
    return stack_document(built.stack) | {
        "status": built.problem.status if built.problem else "built",
        "reason": str(built.problem) if built.problem else None,
        "measured": built.measured.model_dump() if built.measured else None,
        "location": built.location,
    }


def forecast_document(forecast: "Forecast") -> Json:
    prediction, card, nearest = forecast.prediction, forecast.card, forecast.alternative
    return {
        "stack": stack_document(forecast.stack) | forecast.facts.model_dump(),
        "gpu": {"name": card.name, "capability": card.capability, "driver": card.driver},
        "verdict": prediction.verdict,
        "cause": prediction.cause,
        "reason": prediction.reason,
        "rules": [{"name": g.rule, "source": g.source} for g in prediction.grounds],
        "notes": [note.reason for note in (*prediction.notes, *prediction.rnn_notes)],
        "nearest": nearest
        and nearest.model_dump(include={"framework", "version", "cuda", "cudnn"}),
        "from_files": forecast.is_from_files,
    }


def run_document(runs: "Sequence[Run]", commands: "Commands") -> Json:
    from runner.workflows.comparing import odd_cards

    forecasts = (f for run in runs for f in (*run.forecasts.values(), *run.forecasts_elsewhere))
    return {
        "engine": runs[0].engine,
        "device": runs[0].device,
        "interrupted": runs[0].interrupted,
        "cells": [_cell_document(cell, run, commands) for run in runs for cell in run.cells],
        "predictions": [
            forecast_document(each)
            for each in {(f.stack.id, f.card): f for f in forecasts}.values()
        ],
        "probes": [_cell_document(p, run, None) for run in runs for p in run.probes.values()],
        "odd_cards": [
            {"host": odd.run.host, "gpu": gpu_document(odd.run.gpu)}
            | {key: value for key, value in vars(odd).items() if key != "run"}
            for odd in odd_cards(runs)
        ],
    }


def _cell_document(cell: "Cell", run: "Run", commands: "Commands | None") -> Json:
    from runner.workflows.expectations import expected, news

    forecast, example = run.forecasts.get(cell.stack.id), cell.example
    failure = example.failure if example else None
    # A stack that never loaded has no measured versions; `requested` has those asked for.
    unmeasured = dict.fromkeys(cell.stack.facts.model_dump()) | {"id": cell.stack.id}
    return {
        "stack": cell.measured.model_dump() if cell.measured else unmeasured,
        "requested": stack_document(cell.stack),
        "workload": cell.workload.name,
        "engine": cell.engine,
        "host": run.host if run.is_placed else None,
        "partition": run.partition,
        "gpu": gpu_document(run.gpu),
        "status": cell.status,
        "reason": cell.reason,
        "warnings": cell.warnings,
        "cause": failure.cause if failure else None,
        "cause_is_inferred": bool(failure and failure.is_inferred),
        "signature": failure.signature if failure else None,
        "error": failure.line if failure else None,
        "trials": cell.trials,
        "failures": cell.failures,
        "not_counted": cell.not_counted,
        "rate": list(rates.interval(cell.failures, cell.trials)) if cell.trials else None,
        **bound_document(
            rates.rate_ruled_out(cell.trials) if run.is_evidence(cell) else None,
            cell.has_own_seed,
            cell.draws,
        ),
        "seconds_survived": round(cell.seconds_survived, 3),
        "seconds_to_failure": [round(seconds, 3) for seconds in cell.seconds_to_failure],
        "expected": expected(cell),
        "news": news(cell, run),
        "used_gpu": cell.used_gpu if run.gpu else False,
        "trial_ids": [result.id for result in cell.results],
        "replay": commands.replay(run, cell, example.seed) if commands and example else None,
        "predicted": forecast.prediction.verdict if forecast else None,
        "disagrees": run.disagrees(cell),
    }
