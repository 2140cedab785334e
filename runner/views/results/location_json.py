"""What `locate --json` prints."""

import linecache
import math
import os
from dataclasses import asdict
from pathlib import Path

from runner.diagnosis.blame import Blame
from runner.diagnosis.inputs import oddities
from runner.diagnosis.location import Location
from runner.diagnosis.signature import without_origin
from runner.diagnosis.stack_traces import Trace, name_in_trial, users_frame
from runner.guest.notebooks import split_cell_file
from runner.investigations.locate import LocateResult
from runner.model.findings import Frame, Tensor, TracedCall
from runner.model.text_files import shown
from runner.stacks.project.notebooks import read_cells
from runner.views.json_output import Json
from runner.views.results.reproduction import reproduction_json, short_path, traceback_text
from runner.workloads.bundle import WorkloadBundle


def locate_json(result: LocateResult) -> Json:
    found, location = result.reproduction, result.location
    bundle, traced = found.baseline.bundle, location.traced if location else None
    surfaced = users_frame(result.trace.outside_torch) if result.trace else None
    error = result.failure and result.failure.line
    if result.failure and result.failure.cause == "python_error":  # it may have been raised anew
        error = (traced and traced.error) or (result.trace and result.trace.origin.error) or error
    if traced and traced.is_wrong:
        error = (traced.error or "").partition(": ")[2]
    return {
        "verdict": result.verdict,
        "location": _location_json(location or Location(""), bundle) if found.failed else None,
        "blame": result.blame.party,
        "blame_evidence": _blame_json(result.blame),
        "suspicious": list(map(asdict, oddities(traced.call))) if traced and traced.call else [],
        **reproduction_json(found),
        "error_at_location": error and without_origin(error),
        "hung": found.failed[0].observation.hung if found.failed else None,
        "advice": found.failure and found.failure.advice,
        "traceback": traceback_text(result.trace),
        "traceback_shows": surfaced and _frame_json(surfaced, bundle),
        "threads": [_thread_json(thread, bundle) for thread in result.threads],
        "memory": [
            _frame_json(Frame(file=held.file, line=held.line), bundle)
            | {"bytes": held.bytes, "tensors": held.tensors}
            for held in result.memory
        ],
        "lines": [
            _frame_json(each.frame, bundle)
            | {key: getattr(each, key) for key in ("operator", "variable", "reference", "own")}
            for each in result.lines
        ],
        "makes": _what_it_makes(traced, bundle.workload.symptom) if traced else None,
        "methods": [
            {
                key: getattr(attempt, key)
                for key in ("method", "ending", "passes", "detail", "is_eager")
            }
            for attempt in result.attempts
        ],
    }


def _what_it_makes(traced: TracedCall, symptom: str) -> str | None:
    if symptom == "nan":
        return "makes NaN" if traced.is_wrong else traced.error
    return "gives wrong numbers" if traced.is_wrong else None


def _location_json(location: Location, bundle: WorkloadBundle) -> Json:
    frame, traced = location.frame, location.traced
    is_known = frame or location.kernel
    inner = location.frames[-1] if frame and location.frames[-1] != frame else None
    has_phase = (
        (traced and traced.error)
        or location.is_backward
        or (bundle.workload.symptom == "crash" and traced)
    )
    return _frame_json(frame, bundle) | {
        "operator": location.operator,
        "phase": ("backward" if location.is_backward else "forward") if has_phase else None,
        "kernel": location.kernel,
        "inputs": list(map(_tensor_json, traced.call.tensors)) if traced and traced.call else None,
        "method": location.method if is_known else None,
        "forward_operator": traced.forward.call.operator if traced and traced.forward else None,
        "lacks_forward_line": location.lacks_forward_line,
        "inside": inner and _frame_json(inner, bundle),
        "fused": list(traced.fused) if traced else [],
        "is_compiled": bool(traced and (traced.kernel or traced.stage is not None)),
        "stage": (traced and traced.stage) or None,
        "rank": traced and traced.rank,
    }


def _frame_json(frame: Frame | None, bundle: WorkloadBundle) -> Json:
    """A file of the user's has the path that it has for them."""
    if not (frame and frame.file):
        return dict.fromkeys(["file", "line", "function", "source"])
    name, source = name_in_trial(frame.file), ""
    file, cell = split_cell_file(name)
    if file in bundle.file_names:
        original = bundle.sent.original_of(file)
        name, source = (
            shown(original) + name.removeprefix(file),
            _source(original, cell, frame.line),
        )
    return {
        "file": short_path(name) if os.path.isabs(name) else name,
        "line": frame.line,
        "function": frame.function or None,
        "source": source[:200] or None,
    }


def _source(path: Path, cell: int | None, line: int) -> str:
    if cell is None:
        return linecache.getline(str(path), line).strip()
    lines = dict(read_cells(path)).get(cell, "").lstrip("\n").splitlines()
    return "".join(lines[line - 1 : line]).strip()


def _thread_json(thread: Trace, bundle: WorkloadBundle) -> Json:
    own, innermost = users_frame(thread.outside_torch), thread.frames[-1]
    inside = None if innermost == own else _frame_json(innermost, bundle)
    return {"process": thread.process, **_frame_json(own, bundle), "inside": inside}


def _tensor_json(tensor: Tensor) -> Json:
    layout = {"name", "shape", "dtype", "strides", "device"}
    alignment = tensor.alignment if tensor.address else None
    return tensor.model_dump(mode="json", include=layout) | {"alignment": alignment}


def _blame_json(blame: Blame) -> Json:
    found: Json = {"ground": blame.ground, "detail": blame.detail or None}
    if bounds := blame.bounds:
        numbers = {"value": bounds.bad_value, "lowest": bounds.low, "highest": bounds.high}
        found |= {"input": bounds.tensor.name, "counts": bounds.counted or None}
        # JSON has no NaN or infinity.
        found |= {key: n if math.isfinite(n or 0) else str(n) for key, n in numbers.items()}
    return found
