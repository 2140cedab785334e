"""The scripts in tests/faults, and what `locate` should say of each."""

import shutil
import subprocess
from typing import NamedTuple

from tests.support.cli import ROOT

FAULTS = ROOT / "tests/faults"


class Expected(NamedTuple):
    operator: str | None
    blame: str
    phase: str | None = "forward"
    flags: tuple[str, ...] = ()
    program: tuple[str, ...] = ("python",)


ANYWHERE = {
    "bad_label": Expected("aten::nll_loss_forward", "input"),
    "caught_then_fatal": Expected("aten::embedding", "input"),
    "in_thread": Expected("aten::gather", "input"),
    "on_rank": Expected("aten::index_select", "input", program=("torchrun", "--nproc-per-node=2")),
    "compiled_index": Expected("aten::index", "input"),
    "shape_mismatch": Expected("aten::addmm", "input"),
    "no_gradient": Expected(None, "unknown", "backward"),
    "leak": Expected("aten::empty", "unknown"),
}
ON_CPU = {
    "freed_storage": Expected("aten::mul", "input", "backward"),
    "segfault": Expected("aten::add", "unknown"),
    "in_worker": Expected(None, "unknown", None),
    "deadlock": Expected(None, "unknown", None, ("--timeout", "3")),
}
ON_GPU = {
    "bad_mask": Expected("aten::masked_scatter", "input"),
    "triton_kernel": Expected(None, "unknown", None),
    "in_graph": Expected(None, "unknown", None),
    "bad_write": Expected("aten::fill_", "input"),
}


def copy_fault(project, name):
    """Returns the number of the line that is at fault."""
    lines = (FAULTS / f"{name}.py").read_text().splitlines()
    shutil.copy(FAULTS / f"{name}.py", project.folder)
    return next(number for number, line in enumerate(lines, 1) if line.endswith("# here"))


def assert_located(project, stack, name):
    expected, line = (ANYWHERE | ON_CPU | ON_GPU)[name], copy_fault(project, name)
    found = project.json("locate", *stack, *expected.flags, "--", *expected.program, f"{name}.py")
    location = found["location"]
    assert (found["verdict"], location["file"], location["line"]) == ("located", f"{name}.py", line)
    assert (location["operator"], found["blame"], location["phase"]) == expected[:3]
    return found


def error_by_itself(python, script):
    """What a script prints on stderr when it is run by hand, from another folder."""
    done = subprocess.run([python, script], capture_output=True, text=True, cwd="/")
    assert done.returncode, done.stdout
    return done.stderr
