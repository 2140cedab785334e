"""The `init` command: a first matrix file, and the schema by which an editor checks it."""

import os
import shlex
from pathlib import Path

from runner.cli.call import OK, Call
from runner.cli.parser import program
from runner.cli.selection import DEFAULT_MATRIX
from runner.model.errors import BadInput
from runner.model.files import check_replaceable, keep_out_of_git, write_atomically
from runner.stacks.matrix.schema import json_schema
from runner.store.results import RESULTS_FOLDER
from runner.views.document import Paragraph

_SCHEMA = "matrix.schema.json"
_SCHEMA_TITLE = b'"title": "cudamatrix matrix file"'
_STARTER = f"""\
# yaml-language-server: $schema={RESULTS_FOLDER}/{_SCHEMA}
# `cudamatrix run` runs every workload in every stack. Paths start from this file's folder.
version: 1

stacks:
  - torch: "1.6"         # the release that fails for you; a list tries several
    # cuda: "10.1"       # the CUDA that it was built with: torch.version.cuda
    # pip: [torchvision]
  - torch: auto          # the control: the newest build that suits this GPU

workloads:
  - smoke                # built in: a few operations, each compared with the CPU
  # - script: repro.py   # your own: a non-zero exit is a failure
  #   trials: 20         # a random failure needs many
  #   timeout: 2m
"""


def init(call: Call) -> int:
    matrix: Path = call.arguments.matrix or DEFAULT_MATRIX
    if os.path.isdir(matrix):
        raise BadInput(f"{matrix} is a folder. Name a file, such as {matrix / DEFAULT_MATRIX}.")
    if os.path.lexists(matrix) and not call.arguments.force:
        raise BadInput(
            f"{matrix} exists. Name another file with --matrix, or add --force to replace it."
        )
    check_replaceable(matrix, lambda: call.arguments.force, "Name another file with --matrix.")
    schema = matrix.parent / RESULTS_FOLDER / _SCHEMA
    check_replaceable(schema, lambda: _SCHEMA_TITLE in schema.read_bytes(), "Move it away.")
    keep_out_of_git(schema.parent)
    write_atomically(schema, json_schema())
    write_atomically(matrix, _STARTER)

    flag = "" if matrix == DEFAULT_MATRIX else " " + shlex.quote(f"--matrix={matrix}")
    text = f"Wrote {matrix}. Put in your stacks and your script, then: {program()} run{flag}"
    document = {"matrix": str(matrix.absolute()), "schema": str(schema.absolute())}
    call.show(document, [Paragraph(text, fit="whole")])
    return OK
