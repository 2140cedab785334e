"""What `locate`, `shrink`, `mitigate` and `diagnose` all say of the workload as it was written."""

import re
from collections.abc import Iterator

from runner.diagnosis.stack_traces import Trace, name_in_trial
from runner.investigations.reproduction import Reproduction
from runner.model.units import abridged, count, format_duration
from runner.search import rates
from runner.search.belief import Tally
from runner.views.document import Code, Conclusion, Paragraph, Text
from runner.views.json_output import Json, bound_in, bound_json, facts_in, gpu_json, remedy_json
from runner.views.wording import OWN_SEED, describe, percent_above

_MOST_LINES, _MOST_NAMES = 60, 8
_ALIKE = {
    "numbers": "prints the same numbers",
    "metric": "has the same metric",
    "slow": "is at least as fast",
    "memory": "takes as little memory",
    "gpu-memory": "takes as little GPU memory",
}
_PATH = re.compile(r'(?<=File ")[^"]*')
_LIBRARY_FOLDER = re.compile(r".*/((site|dist)-packages|lib(64)?/python[\d.]+t?)/")


def reproduction_json(found: Reproduction) -> Json:
    failure = found.failure
    return {
        "stack": found.stack.model_dump(),
        "workload": found.baseline.workload.name,
        **{key: failure and getattr(failure, key) for key in ("cause", "summary", "signature")},
        "symptom": found.baseline.workload.symptom,
        "error": failure and failure.line,
        **remedy_json(failure),
        "baseline": tally_json(found.tally),
        **bound_json(found.rate_ruled_out, found.has_own_seed),
        "checked_operators": list(found.checks.checked) if found.checks else None,
        "unchecked_operators": list(found.checks.unchecked) if found.checks else None,
        "engine": found.run.engine,
        "host": found.run.host,
        "device": found.run.device,
        "gpu": gpu_json(found.run.gpu),
        "has_idle_passes": found.has_idle_passes,
        "longest_unfinished": found.longest_unfinished,
        "trials": found.trials,
        "interrupted": found.interrupted,
        "stopped": found.stopped,
    }


def tally_json(tally: Tally) -> Json:
    rate = list(rates.interval(tally.failures, tally.trials)) if tally.trials else None
    return {"trials": tally.trials, "failures": tally.failures, "rate": rate}


def short_path(path: str) -> str:
    """From the trial's working folder, or from the folder of installed packages."""
    return _LIBRARY_FOLDER.sub("", name_in_trial(path))


def traceback_text(trace: Trace | None) -> str | None:
    if trace is None:
        return None
    lines = [_PATH.sub(lambda path: short_path(path[0]), line) for line in trace.lines]
    first, *others = (line for line in lines if line.strip(" ^~"))
    cut = ["  ..."] if len(others) > _MOST_LINES else []
    return "\n".join([first, *cut, *others[-_MOST_LINES:]])


def subject_of(found: Json, is_first: bool = True) -> Text:
    """A command after `--` has no name of its own. `is_first` is for the start of a sentence."""
    if name := {"command": "command", "replay": "small script"}.get(found["workload"]):
        return f"The {name}" if is_first else f"the {name}"
    return Code(found["workload"])


def _checks(found: Json) -> Iterator[Text]:
    if checked := found.get("checked_operators"):
        yield f"Each of {count(len(checked), 'operator')} agreed with its reference."
        if names := [name.removeprefix("aten::") for name in found["unchecked_operators"]]:
            yield ["These have none, or are random: ", Code(abridged(names, _MOST_NAMES)), "."]


def without_failure(found: Json, consequence: str) -> Conclusion:
    """For a command that never saw the workload fail."""
    (bound, has_own_seed), name = bound_in(found), subject_of(found)
    body = [Paragraph(found["stopped"])] if found["stopped"] else []
    if bound:
        runs, stack = count(found["baseline"]["trials"], "run"), describe(facts_in(found["stack"]))
        text = (
            f" passed {runs} in {stack}, so it fails under {percent_above(bound)} of the time. "
            "To look for a rarer failure, lower --rarest."
        )
        if found.get("symptom") in _ALIKE and found["checked_operators"] is None:
            text = f" {_ALIKE[found['symptom']]} in {stack} as in its reference."
        body += [Paragraph([name, text]), *[Paragraph(OWN_SEED)] * has_own_seed]
    elif seconds := found.get("longest_unfinished"):
        text = f"It ran for {format_duration(seconds)}, and neither failed nor ended. If it fails "
        body.append(Paragraph(text + "later than that, raise --max-time."))
    body += map(Paragraph, _checks(found))
    if bound and found["verdict"] == "not-reproduced":
        return Conclusion("neutral", f"Not reproduced, so {consequence}", body)
    return Conclusion("warning", [name, " has not failed so far, which is inconclusive"], body)
