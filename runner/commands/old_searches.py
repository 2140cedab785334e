"""Filling in what release 0.1.0 did not store of a search.

Its run and its workloads are found from its trials. Keys that its JSON lacks get values that claim
no more than is known.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from runner.model.base import shared
from runner.model.gpu import Gpu
from runner.model.stack import StackFacts
from runner.model.stored import SearchedWorkload, StoredResult
from runner.store.results import ResultStore


def stacks_of(search: StoredResult) -> list[str]:
    document = search.document
    return [stack["id"] for stack in document.get("candidates") or [document["stack"]]]


def names_of(search: StoredResult) -> list[str]:
    """Of the workloads that it has results for."""
    document = search.document
    return sorted({each["workload"] for each in document.get("searches") or [document]})


class _Trial(NamedTuple):
    """As much of one as is needed here. A store may hold very many."""

    finished: datetime
    id: str
    run_id: str
    host: str
    gpu: Gpu | None
    stack: StackFacts
    workload: str
    workload_kind: str
    workload_digest: str
    workaround: str | None


def completed(answers: Sequence[StoredResult], store: ResultStore) -> list[StoredResult]:
    old = {answer.id for answer in answers if answer.kind != "run" and not answer.workloads}
    stored = store.without_logs() if old else ()
    trials = [_Trial(*(shared(getattr(t, name)) for name in _Trial._fields)) for t in stored]
    trials.sort(key=lambda trial: trial.finished)
    answers = [_completed(answer, trials) if answer.id in old else answer for answer in answers]
    return [answer if answer.kind == "run" else _with_added_keys(answer) for answer in answers]


def _completed(search: StoredResult, trials: Sequence[_Trial]) -> StoredResult:
    stacks, names = stacks_of(search), names_of(search)
    before = [
        trial
        for trial in trials
        if (trial.host, trial.gpu) == (search.host, search.gpu)
        and trial.finished <= search.finished
        and trial.stack.id in stacks
        and trial.workload in names
    ]
    last = {trial.workload: trial for trial in before}
    own = [t for t in before if t.workload_digest == last[t.workload].workload_digest]
    workloads = (
        SearchedWorkload(name=name, kind=last[name].workload_kind if name in last else search.id)
        for name in names
    )
    run_id = own[-1].run_id if own else ""
    has_reused = search.document.get("reused_trials")
    reused = (t.id for t in own if has_reused and t.run_id != run_id and not t.workaround)
    found = {"workloads": tuple(workloads), "run_id": run_id, "reused": tuple(reused)}
    return search.model_copy(update=found)


def _with_added_keys(search: StoredResult) -> StoredResult:
    found: dict[str, Any] = {
        "has_idle_passes": False,
        "rate_ruled_out_for_own_seed": None,
        "symptom": "crash",
    }
    found |= search.document
    found = {"bisect": _bisect_keys, "mitigate": _mitigation_keys}.get(search.kind, dict)(found)
    return search.model_copy(update={"document": found})


def _mitigation_keys(found: dict[str, Any]) -> dict[str, Any]:
    unknown = dict.fromkeys(["summary", "confirmation"])
    return unknown | {"error": found["signature"]} | found


def _bisect_keys(found: dict[str, Any]) -> dict[str, Any]:
    """The top of the JSON has the first search's range, and a bound that holds for all searches."""
    values = [stack["value"] for stack in found["candidates"]]
    untested = {stack["value"] for stack in found["untested"]}
    searches = []
    for number, search in enumerate(found["searches"]):
        tried = [value for value, trials in zip(values, search["trials"], strict=True) if trials]
        added = dict.fromkeys(["summary", "log", "fails_otherwise"]) | {
            "fault": search["signature"],
            "untestable": [value in untested and value not in tried for value in values],
            "remaining": values if number else [stack["value"] for stack in found["remaining"]],
            "rate_ruled_out": found["rate_ruled_out"],
            "rate_ruled_out_for_own_seed": found["rate_ruled_out_for_own_seed"],
            "ruled_out_in": tried[:1] + tried[-1:],
            "seconds_survived": 0,
        }
        searches.append(added | search)
    unknown: dict[str, Any] = {"second_fault": None, "mitigate": None, "fix": []}
    changes = [unknown | each for each in found["changes"]]
    return {"hints": []} | found | {"searches": searches, "changes": changes}
