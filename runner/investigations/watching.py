"""The methods of watching a failure, and finding out whether one of them hides it."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from runner.diagnosis.kernels import kernel_in, launch_frames
from runner.diagnosis.not_finite import sign_of_first
from runner.execution.variant import Variant
from runner.guest.trial import AWAITED_VARIABLE
from runner.guest.watcher import TRACE_VARIABLE
from runner.investigations.reproduction import Reproducer
from runner.model.errors import CudamatrixError
from runner.model.failure import Failure
from runner.model.trial import TrialResult
from runner.search.belief import Tally
from runner.search.rates import chance_of_so_few
from runner.workloads.bundle import WorkloadBundle

_SLOWER, _START_SECONDS = 30, 120  # than the failure took to come, for a watched trial's deadline
_BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1"}
_EAGER = {"TORCHDYNAMO_DISABLE": "1"}
# The driver prints the kernel's name as it goes, so the dump itself takes no disk at all.
_DUMP = {
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
    "CUDA_COREDUMP_SHOW_PROGRESS": "1",
    "CUDA_COREDUMP_FILE": os.devnull,
    "CUDA_COREDUMP_GENERATION_FLAGS": "skip_nonrelocated_elf_images,skip_global_memory,"
    "skip_shared_memory,skip_local_memory,skip_constbank_memory",
    "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP": "1",  # for drivers that are older than those flags
}
_NO_CORE_FILE = ("sh", "-c", 'ulimit -c 0; exec "$@"', "sh")  # the driver aborts after its dump


@dataclass(frozen=True)
class Method:
    """One way to watch the user's workload. It changes variables, and never the user's files."""

    name: str
    env: Mapping[str, str] = field(default_factory=dict)
    launcher: tuple[str, ...] = ()
    has_dump: bool = False
    bundle: WorkloadBundle | None = None
    """Stands for the user's, where the method needs a mount of its own."""

    @property
    def is_in_step(self) -> bool:
        """Whether Python stands at the faulty launch. During a dump it can run on."""
        return _BLOCKING.items() <= self.env.items() and not self.has_dump

    @property
    def is_eager(self) -> bool:
        return _EAGER.items() <= self.env.items()

    def with_dump(self) -> "Method":
        name = f"{self.name} and a core dump" if self.name else "a core dump"
        return Method(name, {**self.env, **_DUMP}, _NO_CORE_FILE, has_dump=True)


BLOCKING = Method("blocking launches", _BLOCKING)
EAGER = Method("torch.compile turned off", _EAGER)
ONE_THREAD = Method(
    "one thread for each library",
    _BLOCKING | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
)
DUMP = Method("").with_dump()


def tracing(*, is_eager: bool = False, **options: object) -> Method:
    """`guest.tracing` describes the options."""
    env = {**_BLOCKING, TRACE_VARIABLE: json.dumps(options)}
    if is_eager:
        return Method("tracing without torch.compile", env | _EAGER)
    return Method("tracing in anomaly mode" if options.get("anomaly_mode") else "tracing", env)


def sanitizer(program: str) -> Method:
    # torch's allocator keeps large blocks, inside which an overrun would go unseen.
    options: tuple[str, ...] = ("--target-processes=all", "--print-limit=1", "--error-exitcode=1")
    options += ("--report-api-errors=no",)  # libraries provoke some on purpose
    return Method("compute-sanitizer", {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, (program, *options))


@dataclass
class Attempt:
    """What came of one method."""

    method: str
    ending: Literal["failed", "hid", "passed", "changed", "unavailable", "unfinished"] = (
        "unfinished"
    )
    """`passed` says that it did not fail in too few trials to show that the method hides it."""
    passes: int = 0
    detail: str = ""
    """The other error that it brought, or why it could not be used."""
    is_eager: bool = False
    trial: TrialResult | None = None
    """The one that failed as the workload does."""


def watch(method: Method, reproducer: Reproducer, attempt: Attempt, *, once: bool = False) -> None:
    """Tries the seeds that have failed, and then new ones beside the workload as it is.

    It ends when a trial fails, or when so many have passed that the method must hide the failure.
    """
    found, variant = reproducer.found, watched(method, reproducer)
    seeds = [trial.seed for trial in found.failed]
    while attempt.ending == "unfinished":
        seed = seeds.pop(0) if seeds else reproducer.draw_baseline().seed
        try:
            trial = reproducer.draw(variant, seed)
        except CudamatrixError as problem:
            if problem.scope == "command":
                raise
            attempt.ending, attempt.detail = "unavailable", str(problem)
            return
        if trial.failure is None:
            attempt.passes += 1
            if _is_hidden(attempt.passes, found.tally, reproducer):
                attempt.ending = "hid"
            elif once:
                attempt.ending = "passed"
        elif (
            reproducer.is_the_failure(trial.failure)
            or _has_caught_it(method, trial)
            or (method.is_eager and _are_bad_indices(found.failure, trial.failure))
        ):
            attempt.ending, attempt.trial = "failed", trial
        else:
            attempt.ending, attempt.detail = "changed", trial.failure.line


def watched(method: Method, reproducer: Reproducer) -> Variant:
    baseline, first = reproducer.found.baseline, reproducer.found.failed[0].observation
    # NaN ends no run, and takes longer to come under a tracer. So that trial ends once it has.
    sign = sign_of_first(first.log) if baseline.workload.symptom == "nan" else None
    is_endless = first.timed_out and not sign
    seconds = first.duration if is_endless else _START_SECONDS + _SLOWER * first.duration
    return replace(
        baseline,
        bundle=method.bundle or baseline.bundle,
        method=method.name,
        env={**method.env, **({AWAITED_VARIABLE: sign} if sign else {})},
        launcher=method.launcher,
        in_new_process=True,
        timeout=seconds,
        survive=baseline.workload.survive and seconds,
    )


def _is_hidden(passes: int, plain: Tally, reproducer: Reproducer) -> bool:
    goal = reproducer.found.goal
    if plain.passes >= goal.passes_to_clear * (
        plain.failures + 1
    ):  # it has become too rare to tell
        return True
    return chance_of_so_few(0, passes, plain.failures, plain.trials) <= 1 - goal.confidence + 1e-9


def _are_bad_indices(*failures: Failure | None) -> bool:
    """Compiled code has a check of its own, with other words than the operator's."""
    return all(each and re.search("out of (bounds|range)", each.line) for each in failures)


def _has_caught_it(method: Method, trial: TrialResult) -> bool:
    """Both tools end the process in their own way."""
    seen = trial.observation
    is_aborted = seen.signal == "SIGABRT" and method.has_dump
    # Anomaly mode raises at a NaN, before the script can print it.
    if "returned nan values" in seen.log and "finds_nan" in method.env.get(TRACE_VARIABLE, ""):
        return True
    return is_aborted or bool(method.launcher and (kernel_in(seen.log) or launch_frames(seen.log)))
