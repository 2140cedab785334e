"""Keeping what a command found, for `report`."""

import os
import shlex
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from runner.context import Context
from runner.execution.trials import RunInfo
from runner.investigations.cells import Cell, Run
from runner.investigations.expectations import expected
from runner.model.base import digest
from runner.model.errors import BadInput
from runner.model.secrets import masker_for
from runner.model.stored import (
    ANY_SEED,
    SearchedWorkload,
    SearchKind,
    StoredCell,
    StoredResult,
    WorkloadText,
)
from runner.model.text_files import read_text
from runner.model.workload import Workload
from runner.store.results import open_store
from runner.workloads.scripts import shell_words

Replay = Callable[[Run, Cell, int], str]
_LONGEST_SCRIPT = 20_000  # bytes; an issue on GitHub takes 65,536 characters
_SETTINGS = {"script", "project", "setup", "args", "env", "survive", "match", "sandbox"}


def keep_runs(runs: Sequence[Run], replay: Replay, context: Context) -> None:
    with open_store(context.project) as store:
        for run in runs:
            store.add(_with_texts(answer_of(run, replay), _workloads_of(run)))
        store.forget_answers(_so_far(runs[0]))


def keep_begun(
    run: Run, cell: Cell, replay: Replay, keep: Callable[[StoredResult], object]
) -> None:
    """So that `report` finds the cell's trials even if this process is killed."""
    begun = replace(cell, reason="Its run has not finished.")
    answer = answer_of(replace(run, cells=[begun]), replay)
    keep(answer.model_copy(update={"id": _so_far(run) + answer.id}))


def _so_far(run: Run) -> str:
    return f"{run.id}/"


def answer_of(run: Run, replay: Replay) -> StoredResult:
    left_out = {stack.id for stack in run.left_out}
    cells = tuple(
        StoredCell(
            stack=cell.stack.facts,
            name=cell.stack.request.name,
            measured=cell.measured,
            workload=cell.workload.name,
            workload_kind=cell.workload.kind,
            workload_digest=run.workload_digests[cell.workload.name],
            survive=cell.workload.survive,
            reuse_key=cell.reuse_key,
            stopped_as=cell.stopped_as,
            reason=cell.reason,
            warnings=tuple(cell.warnings),
            is_stalled=cell.is_stalled,
            expected=expected(cell),
            replay=replay(run, cell, ANY_SEED),
        )
        for cell in run.cells
        if cell.stack.id not in left_out
    )
    place = {"host": run.host, "gpu": run.gpu, "is_placed": run.is_placed}
    answer = _answer(kind="run", run_id=run.id, engine=run.engine, cells=cells, **place)
    return _masked(answer, _workloads_of(run))


def _workloads_of(run: Run) -> list[Workload]:
    return list({cell.workload.name: cell.workload for cell in run.cells}.values())


def keep_search(
    kind: SearchKind,
    document: dict[str, Any],
    workloads: Sequence[Workload],
    run: RunInfo,
    context: Context,
    reused: Sequence[str] = (),
) -> None:
    place = {"gpu": run.gpu, "host": run.host, "engine": run.engine}
    trials = {"run_id": run.id, "reused": reused, "workloads": list(map(_searched, workloads))}
    with open_store(context.project) as store:
        store.add(_with_texts(_answer(kind=kind, document=document, **trials, **place), workloads))


def text_of(workload: Workload) -> WorkloadText:
    """Its variables are named without their values."""
    command, folder = workload.command, workload.folder
    if workload.builtin:
        words = ["cudamatrix", "run", "--workload", workload.builtin, *["--"] * bool(workload.args)]
    else:
        words = ["python", workload.script.name] if workload.script else []
    line = command if isinstance(command, str) else shlex.join([*words, *(command or ())])
    line = " ".join([*(f"{name}=..." for name in workload.env), line, shlex.join(workload.args)])
    named = (folder / word for word in shell_words(line) if word.endswith(".py"))
    script, text = workload.script or next(filter(os.path.isfile, named), None), None
    with suppress(BadInput, OSError):
        text = read_text(script) if script and script.stat().st_size <= _LONGEST_SCRIPT else None
    return WorkloadText(name=workload.name, command=line.strip(), script=text)


def _with_texts(answer: StoredResult, workloads: Sequence[Workload]) -> StoredResult:
    texts = tuple(map(text_of, workloads))
    return _masked(answer.model_copy(update={"texts": texts}), workloads)


def _searched(workload: Workload) -> SearchedWorkload:
    names = _SETTINGS | ({"symptom", "metric"} if workload.symptom != "crash" else set())
    settings = digest(workload.model_dump(mode="json", include=names))[:12]
    return SearchedWorkload(name=workload.name, kind=workload.kind, settings=settings)


def _masked(answer: StoredResult, workloads: Iterable[Workload]) -> StoredResult:
    """A later `report` no longer knows the secrets that this command was given."""
    return masker_for(*workloads).in_record(answer)


def _answer(**fields: Any) -> StoredResult:
    return StoredResult(id=str(uuid.uuid4()), finished=datetime.now(timezone.utc), **fields)
