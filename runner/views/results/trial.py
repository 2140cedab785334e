"""One stored trial, in full."""

from runner.model.trial import Observation, TrialResult
from runner.model.units import format_duration
from runner.views.document import GAP, Document, Listing, Paragraph
from runner.views.wording import CPU_WARNING, describe


def trial_document(result: TrialResult) -> Document:
    seen, memory = result.observation, result.observation.gpu_memory
    facts = {
        "trial": f"{result.id}, {result.finished:%Y-%m-%d %H:%M} UTC",
        "workload": f"{result.workload}, seed {result.seed}",
        "stack": f"{result.stack.id}, in the {result.engine} engine",
        "loaded": describe(result.stack),
        "device": str(result.gpu or CPU_WARNING),
        "outcome": f"{result.outcome}: {_ending(seen)} after {format_duration(seen.duration)}",
        "cause": result.failure and f"{result.failure.summary}: {result.failure.line}",
        "memory": memory
        and f"{memory.before} MiB before, {memory.peak} at most, of {memory.total}",
        "Xid": ", ".join(map(str, seen.xids)),
    }
    for name, value in facts.items():
        if value:
            yield Paragraph(f"{name + ':':<10}{value}", fit="whole")
    yield GAP
    yield Listing(seen.log)


def _ending(seen: Observation) -> str:
    if seen.timed_out:
        return "stopped at the deadline"
    return seen.start_error or seen.signal or f"exit code {seen.exit_code}"
