"""What `list`, `render` and `build` say of stacks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runner.model.errors import CudamatrixError
from runner.model.stack import Stack
from runner.model.units import abridged
from runner.views.document import Document, Paragraph, Table
from runner.views.json_output import Json, stack_json
from runner.views.wording import describe, problem_sections

if TYPE_CHECKING:  # `list` starts sooner without them
    from runner.building.render import Rendered
    from runner.commands.build import Built

_SOURCES = {"pypi": "PyPI", "pytorch": "PyTorch index"}


def list_document(stacks: Sequence[Stack]) -> Document:
    rows = []
    for stack in stacks:
        request = stack.request
        added = (*request.pip, *request.links, *request.system)
        packages = f"with {abridged(added)}" if added else None
        notes = (request.name, request.image, request.env, packages, request.note, stack.problem)
        source = _SOURCES.get(stack.source, stack.source)
        rows.append([stack.id, source, "; ".join(filter(None, notes))])
    yield Table(["stack", "from", "note"], rows)


def rendered_json(stack: Stack, rendered: "Rendered", folder: str) -> Json:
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
    return stack_json(stack) | outcome


def render_document(rows: Sequence[Json]) -> Document:
    yield from (Paragraph(row["folder"], fit="whole") for row in rows if row["folder"])
    yield from problem_sections((r["id"], r["status"], r["reason"]) for r in rows if r["reason"])


def built_json(built: "Built") -> Json:
    return stack_json(built.stack) | {
        "status": built.problem.status if built.problem else "built",
        "reason": str(built.problem) if built.problem else None,
        "measured": built.measured.model_dump() if built.measured else None,
        "location": built.location,
    }


def build_document(results: Sequence["Built"]) -> Document:
    for built in results:
        if built.measured:
            yield Paragraph(built.stack.label, "strong", "whole")
            lines = f"  measured: {describe(built.measured)}\n  {built.location}"
            yield Paragraph(lines, fit="whole")
    yield from problem_sections(
        (each.stack.label, each.problem.status, str(each.problem))
        for each in results
        if each.problem
    )
