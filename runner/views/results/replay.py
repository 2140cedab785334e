"""What `shrink` wrote. The document is read from the JSON, which is also what is stored."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.diagnosis.stack_traces import name_in_trial, trace_of_failure, users_frame
from runner.investigations.locate import LocateResult
from runner.investigations.shrink import ShrinkResult
from runner.model.gpu import Gpu
from runner.model.units import count
from runner.replay.script import count_statements
from runner.views.document import Block, Code, Conclusion, Document, Listing, Paragraph, Text
from runner.views.json_output import Json
from runner.views.results.location import headline
from runner.views.results.location_json import locate_json
from runner.views.results.reproduction import (
    reproduction_json,
    subject_of,
    tally_json,
    traceback_text,
    without_failure,
)
from runner.views.wording import device_warnings

_OBSTACLES = {
    "no-operator": "No operator of torch was seen to fail, so there is none to call alone.",
    "no-reference": "It takes a crash, or one operator whose result the CPU shows to be wrong.",
    "unknown-arguments": (
        "The call cannot be written without your own code or data, or this torch is too old to "
        "show its arguments. That takes torch 1.13."
    ),
    "does-not-fail": (
        "Called alone on inputs of the same layout, the operator does not fail in the same way. "
        "The fault may depend on what ran before it, or on where its tensors lie in memory."
    ),
    "no-script": "Your own code is cut down only where the command is `python FILE`.",
    "too-slow": "Your script is too slow to be cut down in this time. Run `shrink --max-time 1h`.",
    "not-confined": (
        "Your own code was not cut down, since this machine cannot keep a script with parts "
        "removed from changing your files. Use a stack in Docker, or give `shrink --unconfined`."
    ),
    "changes-when-read": (
        "Your script does not fail in the same way once it is rewritten, or when it may write only "
        "in its own folder."
    ),
    "fails-in-both": "Your script did not pass again in the good stack, or with the cure.",
}


def shrink_json(result: ShrinkResult, output: Path) -> Json:
    """`output` is where the script is written, if there is one."""
    located, trial, script = locate_json(result.located), result.trial, result.script or None
    reduced = result.reduction
    before = reduced and reduced.statements_before
    trace = trial and trial.failure and trace_of_failure(trial.failure.line, trial.observation.log)
    return {
        "verdict": result.verdict,
        "output": script and str(output),
        "method": script and ("source" if reduced else "operator"),
        "statements_before": before or _statements_before(result.located),
        "statements_after": script and count_statements(script),
        "script": script,
        "stands_alone": reduced.stands_alone if reduced else script and True,
        "passes_in": reduced.good.id if script and reduced and reduced.good else None,
        "passes_when_cured": bool(script and reduced and reduced.passes_when_cured),
        "data_files": [str(output.with_name(name)) for name in result.files],
        "confirmations": result.confirmations and tally_json(result.confirmations),
        "is_smallest": result.is_smallest,
        "obstacle": None if script else result.obstacle,
        "source_obstacle": reduced and reduced.obstacle,
        "symptom": result.located.reproduction.baseline.workload.symptom,
        "traceback": traceback_text(trace or None),
        **{key: located[key] for key in ("location", "hung", "makes")},
        **reproduction_json(result.located.reproduction),
    }


def _statements_before(located: LocateResult) -> int | None:
    """Of the user's file that the failure's stack begins in."""
    frames = located.trace.outside_torch if located.trace else ()
    own = next((frame for frame in frames if users_frame([frame])), None)
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if own:
            sent = located.reproduction.baseline.bundle.sent
            return count_statements(sent.original_of(name_in_trial(own.file)).read_bytes())
    return None


def shrink_document(found: Json, gpu: Gpu | None) -> Document:
    yield from replay_blocks(found)
    yield from device_warnings(gpu, found["has_idle_passes"])


def replay_blocks(found: Json) -> Iterator[Block]:
    if not (found["location"] or found["script"] or found.get("source_obstacle")):
        yield without_failure(found, "there is nothing to shrink")
    elif not found["script"]:
        obstacles = (_OBSTACLES.get(found.get(key, "")) for key in ("obstacle", "source_obstacle"))
        why = " ".join(filter(None, [*obstacles, found["stopped"]]))
        where = [Paragraph([headline(found), "."])] if found["location"] else []
        heading = ["No smaller script was found for ", subject_of(found, is_first=False)]
        yield Conclusion("warning", heading, [*where, Paragraph(why)])
    else:
        size = count(found["statements_after"], "statement")
        how = "fails by itself" if fails_by_itself(found) else "goes wrong"
        heading = [Code(found["output"]), f" has {size}, and {how} in the same way"]
        yield Conclusion("good", heading, list(map(Paragraph, _remarks(found))))
        yield Listing(f"\n{found['script']}", "python")


def fails_by_itself(found: Json) -> bool:
    return bool(found.get("stands_alone", True)) and not needs_reference(found)


def needs_reference(found: Json) -> bool:
    """What is left of the user's own script compares nothing."""
    return found["method"] == "source" and found["symptom"] not in ("crash", "nan")


def _remarks(found: Json) -> Iterator[Text]:
    if runs := found["confirmations"]:
        processes = count(runs["trials"], "new process", "new processes")
        yield f"It failed in {runs['failures']} of {processes}."
    if found["method"] == "source":
        yield f"It is what is left of your own {found['statements_before']} statements."
        if found["stands_alone"] is False:
            yield "It still needs your project's files, so run it in place of your script."
        if needs_reference(found):
            yield "It ends without an error, so the fault shows only beside a reference."
        if found["passes_in"]:
            yield f"It passes in {found['passes_in']}."
        elif found["passes_when_cured"]:
            yield "The cure works for it too."
        elif found["symptom"] in ("crash", "nan"):
            yield "It may now fail in every stack. Give --against a good one to rule that out."
    for file in found["data_files"]:
        yield [Code(file), " holds your own data, since the values matter. Mind whom you send it."]
    if not found["is_smallest"]:
        why = found["stopped"] or "Its time ran out."
        yield f"{why} `shrink` with a longer --max-time may find a smaller one."
