"""What a run says to a person."""

import io
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from runner.diagnosis.failures import explain
from runner.investigations.cells import Cell, Run
from runner.model.errors import StackUnavailable
from runner.model.gpu import Gpu
from runner.model.stack import Stack, StackRequest
from runner.model.trial import Observation, TrialSummary
from runner.model.units import format_duration
from runner.model.workload import Workload
from runner.views.renderers import terminal
from runner.views.results.run import run_document

GPU = Gpu(index=0, uuid="GPU-0", name="TITAN RTX", capability="7.5", driver="440.59")
LAUNCH = "CUDA error: unspecified launch failure"


class Commands:
    def replay(self, run, cell, seed):
        return f"REPLAY {cell.stack.id} {seed}"

    def log(self, trial_id):
        return f"LOG {trial_id}"

    def longer(self, run, trials):
        return f"LONGER {trials}"

    def check(self):
        return "CHECK"


def cell(name, pattern, workload="lstm", error=LAUNCH, used_gpu=True):
    """`pattern` has an x for each failure and a dot for each pass."""
    failure = explain(Observation(exit_code=1, log=error))
    results = [
        TrialSummary(
            f"t{seed}",
            seed,
            *(("fail", failure) if mark == "x" else ("pass", None)),
            10,
            used_gpu,
            (),
        )
        for seed, mark in enumerate(pattern)
    ]
    stack = Stack(id=name, request=StackRequest())
    return Cell(stack, Workload(name=workload, command="x", folder=Path()), results=results)


def shown(*cells, gpu=GPU, width=200):
    output = io.StringIO()
    document = run_document([Run("id", "docker", gpu, list(cells))], Commands())
    terminal.render(document, Console(file=output, width=width, markup=False))
    return output.getvalue()


def words(*cells, **options):
    return " ".join(shown(*cells, **options).split())


def test_it_ends_with_what_fails_and_what_passed_there():
    absent = cell("absent", "")
    absent.stop_for(StackUnavailable("No index."))
    text = words(
        cell("old", "xxx"), cell("new", "..."), absent, cell("idle", "...", used_gpu=False)
    )
    assert "old FAILED 3 of 3 kernel launch" in text
    assert "REPLAY old 0" in text
    assert "Unavailable: No index. absent" in text
    assert text.endswith(
        "lstm fails on 1 of 3 stacks: kernel launch failure "
        "old failed 3 of 3 trials. new passed 3 trials: failure rate under 64%. "
        "1 stack could not be tested in full This does not count against absent."
    )


@pytest.mark.parametrize(("passes", "doubted"), [(3, True), (60, False)])
def test_too_few_passes_beside_a_rare_failure_are_doubted(passes, doubted):
    text = words(cell("old", "..x"), cell("new", "." * passes))
    assert "FAILED 1 of 3" in text
    assert "REPLAY old 2" in text
    assert ("may be luck" in text) == doubted


def test_passes_without_the_gpu_or_cut_short_by_an_error_prove_nothing():
    assert "No workload used the GPU" in words(cell("idle", "...", used_gpu=False))
    broken = cell("broken", ".")
    broken.stop("error", "The GPU was lost.")
    assert broken.status == "error"
    assert "Not reproduced" not in words(broken)


def test_failing_everywhere_points_away_from_the_stacks():
    assert "suspect the code, the driver or the card" in words(cell("a", "x"), cell("b", "x"))


def test_stacks_that_fail_differently_do_not_point_at_the_code():
    text = words(cell("a", "x"), cell("b", "x", error="CUDA out of memory"))
    assert text.count("lstm fails on 1 of 2 stacks") == 2
    assert "suspect the code" not in text


def test_one_fault_in_several_workloads_and_many_stacks_is_named_once():
    patterns = {f"s{number}": "xxx" if number < 6 else "..." for number in range(8)}
    cells = (cell(*each, workload) for each in patterns.items() for workload in ("lstm", "gru"))
    text = words(*cells)
    assert "lstm, gru fail on 6 of 8 stacks: kernel launch failure s0 failed 6 of 6 trials." in text
    assert "2 more stacks failed. s7 passed 3 trials" in text


def test_stack_that_passes_one_workload_of_a_fault_has_not_passed():
    rows = {"a": ("xxx", "xxx"), "b": ("...", "xxx")}
    text = words(*(cell(s, p, w) for s in rows for p, w in zip(rows[s], "uv", strict=True)))
    assert "b failed 3 of 3 trials" in text
    assert "b passed 3 trials" not in text


def test_long_passes_and_late_failures_give_their_times():
    late = cell("old", "x")
    late.results = [replace(late.results[0], duration=300)]
    text = words(late, cell("new", "." * 12))
    assert f"old failed 1 of 1 trial, after {format_duration(300)}." in text
    assert f"new passed 12 trials in {format_duration(120)}" in text


def test_no_failure_is_not_reproduced_and_says_how_to_try_longer():
    text = words(cell("a", "..."), cell("b", "..."))
    assert "Not reproduced: lstm 2 stacks passed 6 trials in 60 s on the GPU" in text
    assert "LONGER 29" in text
    assert "no GPU result" not in text


@pytest.mark.parametrize("pattern", ["...", "xxx"])
def test_cpu_run_says_so_once_at_its_end(pattern):
    lines = shown(cell("a", pattern), gpu=None).strip().splitlines()
    assert [line for line in lines if "no GPU result" in line] == lines[-1:]


def test_output_of_a_workload_stays_text():
    text = shown(cell("[bold]a", "x", error="[red]\x1b]0;title\x07\x1b[2J" + LAUNCH))
    assert "[bold]a" in text
    assert "[red]" in text
    assert "\x1b" not in text


def test_narrow_terminal_splits_the_table_and_cuts_nothing():
    name = "torch1.1.0-cuda9.0-cudnn7.5.1-py3.7"
    text = shown(*(cell(name, "...", f"workload-{n}") for n in range(6)), width=80)
    assert text.count("passed 3 of 3") == 6
    assert text.count(name) == 2
    assert max(map(len, text.splitlines())) <= 80
