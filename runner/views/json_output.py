"""The parts of --json that several results use. Programs depend on every key: never change one."""

from typing import Any

from runner.model.failure import Failure
from runner.model.gpu import Gpu
from runner.model.stack import Stack, StackFacts
from runner.search import rates

Json = dict[str, Any]


def gpu_json(gpu: Gpu | None) -> Json | None:
    return gpu.model_dump(exclude={"minor_number"}) if gpu else None


def remedy_json(failure: Failure | None) -> Json:
    """Only a known cause has one. Other advice is too general to stand beside a finding."""
    source = failure and failure.source
    return {"remedy": failure.advice if failure and source else None, "source": source}


def bound_json(bound: float | None, has_own_seed: bool, draws: int = 1) -> Json:
    """Repeats of one seed rule a rate out for that seed, and count once for all others."""
    is_narrow = bound is not None and has_own_seed
    return {
        "rate_ruled_out": rates.rate_ruled_out(draws) if is_narrow else bound,
        "rate_ruled_out_for_own_seed": bound if is_narrow else None,
    }


def bound_in(found: Json) -> tuple[float | None, bool]:
    """Returns the `bound` and `has_own_seed` that `bound_json` was given."""
    narrow = found["rate_ruled_out_for_own_seed"]
    return narrow or found["rate_ruled_out"], bool(narrow)


def stack_json(stack: Stack) -> Json:
    request = stack.request
    return stack.facts.model_dump() | {
        "name": request.name,
        "source": stack.source,
        "pip": [*request.pip, *request.links],
        "system": list(request.system),
        "nvcc": request.nvcc,
        "note": request.note,
        "chosen_from": stack.chosen_from,
    }


def facts_in(stack: Json) -> StackFacts:
    return StackFacts(**{key: stack[key] for key in StackFacts.model_fields})
