"""Running a replay's script as a trial."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from runner.diagnosis.inputs import is_index
from runner.execution.variant import Variant
from runner.investigations.reproduction import Reproducer
from runner.model.errors import CudamatrixError
from runner.model.failure import Failure
from runner.model.findings import Call
from runner.model.trial import TrialResult
from runner.model.workload import Workload
from runner.replay.script import Replay, can_replay, is_only_for_gpu, script_of
from runner.replay.smaller import on_cpu, standing_alone
from runner.workloads.bundle import WorkloadBundle

_SECONDS, _SECONDS_ON_CPU = 300, 30
_MOST_BYTES_ON_CPU = 1 << 30


def bundle_of(
    text: str, files: dict[str, bytes], seconds: float = _SECONDS, checks_operators: bool = False
) -> WorkloadBundle:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, content in (files | {"repro.py": text.encode()}).items():
            (folder / file).write_bytes(content)
        # A file that is named in the arguments is sent along.
        workload = Workload(
            name="replay",
            script=folder / "repro.py",
            folder=folder,
            args=tuple(files),
            timeout=seconds,
        )
        return WorkloadBundle(workload.with_operators_checked() if checks_operators else workload)


def run_script(
    text: str,
    files: dict[str, bytes],
    reproducer: Reproducer,
    seconds: float = _SECONDS,
    *,
    in_new_process: bool = True,
    checks_operators: bool = False,
) -> TrialResult | None:
    """In the failing stack, with nothing of the user's workload. None if the trial cannot count."""
    found, bundle = reproducer.found, bundle_of(text, files, seconds, checks_operators)
    variant = Variant(found.baseline.stack, bundle, method="replay", in_new_process=in_new_process)
    try:
        return reproducer.draw(variant, found.run.first_seed + found.trials)
    except CudamatrixError as problem:
        if problem.scope == "command":
            raise
        return None


def files_of(replay: Replay, saved: Mapping[int, bytes]) -> dict[str, bytes]:
    return {name: saved[replay.saved_at.get(n, n)] for n, name in replay.files.items()}


def error_on_cpu(call: Call, saved: Mapping[int, bytes], reproducer: Reproducer) -> Failure | None:
    """None if the CPU accepts the same call, or cannot be asked."""
    size = sum(tensor.span * tensor.item_size for tensor in call.tensors)
    has_values = all(index in saved for index, each in enumerate(call.tensors) if is_index(each))
    if size > _MOST_BYTES_ON_CPU or is_only_for_gpu(call):
        return None
    if not (can_replay(call) and has_values):
        return None
    replay = Replay(on_cpu(standing_alone(call, saved)))
    trial = run_script(script_of(replay), files_of(replay, saved), reproducer, _SECONDS_ON_CPU)
    return trial.failure if trial else None
