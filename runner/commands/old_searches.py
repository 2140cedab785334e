"""Release 0.1.0 stored a search without its run and its workloads. Its trials show them."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from runner.model.answer import Answer, SearchedWorkload
from runner.model.base import shared
from runner.model.gpu import Gpu
from runner.model.stack import StackFacts
from runner.store.results import ResultStore


def stacks_of(search: Answer) -> list[str]:
    document = search.document
    return [stack["id"] for stack in document.get("candidates") or [document["stack"]]]


def names_of(search: Answer) -> list[str]:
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


def completed(answers: Sequence[Answer], store: ResultStore) -> list[Answer]:
    old = {answer.id for answer in answers if answer.kind != "run" and not answer.workloads}
    stored = store.without_logs() if old else ()
    trials = [_Trial(*(shared(getattr(t, name)) for name in _Trial._fields)) for t in stored]
    trials.sort(key=lambda trial: trial.finished)
    return [_completed(answer, trials) if answer.id in old else answer for answer in answers]


def _completed(search: Answer, trials: Sequence[_Trial]) -> Answer:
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
