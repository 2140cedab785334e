"""Keeping what a command found, for `report`."""

import platform
import uuid
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any, Literal

from runner.model.answer import ANY_SEED, Answer, StoredCell
from runner.model.gpu import Gpu
from runner.store.results import open_store
from runner.workflows.cells import Cell, Run
from runner.workflows.context import Context
from runner.workflows.expectations import expected


def keep_run(run: Run, replay: Callable[[Cell, int], str], context: Context) -> None:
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
            is_stalled=cell.is_stalled,
            expected=expected(cell),
            replay=replay(cell, ANY_SEED),
        )
        for cell in run.cells
        if cell.stack.id not in left_out
    )
    _keep(context, id=run.id, kind="run", gpu=run.gpu, engine=run.engine, cells=cells)


def keep_search(
    kind: Literal["bisect", "mitigate"], document: dict[str, Any], gpu: Gpu | None, context: Context
) -> None:
    fields = {"kind": kind, "gpu": gpu, "engine": document["engine"], "document": document}
    _keep(context, id=str(uuid.uuid4()), **fields)


def _keep(context: Context, **fields: Any) -> None:
    with open_store(context.project) as store:
        store.add_answer(
            Answer(finished=datetime.now(timezone.utc), host=platform.node(), **fields)
        )
