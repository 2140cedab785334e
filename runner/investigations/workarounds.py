"""The workarounds that `mitigate` tries, and what each makes of a workload."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from runner.execution.variant import Variant
from runner.guest.switches import VARIABLES
from runner.guest.workloads import parameters
from runner.model.workload import Workload


@dataclass(frozen=True)
class Workaround:
    name: str
    how: str
    """How to have it without cudamatrix."""
    slower: float
    """A generous guess, by which deadlines are scaled."""
    lacks: str = "The workload imports no torch that has this switch."
    """Why it would change nothing."""


_NO_LOADER = "The workload makes no DataLoader with"
WORKAROUNDS = (
    Workaround("cudnn-off", "torch.backends.cudnn.enabled = False", 6),
    Workaround("launch-blocking", "export CUDA_LAUNCH_BLOCKING=1", 8),
    Workaround("cublas-workspace", "export CUBLAS_WORKSPACE_CONFIG=:4096:2", 1.5),
    Workaround("anomaly-mode", "torch.autograd.set_detect_anomaly(True)", 8),
    Workaround("deterministic", "torch.backends.cudnn.deterministic = True, benchmark = False", 3),
    Workaround("no-dropout", "dropout=0 in every layer", 1, "The workload uses no dropout."),
    Workaround("smaller-batch", "half the batch size", 2, f"{_NO_LOADER} a batch to halve."),
    Workaround("no-workers", "num_workers=0 in each DataLoader", 4, f"{_NO_LOADER} workers."),
)


def is_there_already(workaround: Workaround, variables: Mapping[str, str]) -> bool:
    variable, value = VARIABLES.get(workaround.name, ("", None))
    return value is not None and variables.get(variable) == value


def builtin_arguments(workaround: Workaround, workload: Workload, on_gpu: bool) -> tuple[str, ...]:
    """A built-in workload has parameters for these, in torch and in MXNet alike."""
    if not workload.builtin:
        return ()
    options = parameters.parse(workload.builtin, workload.args, on_gpu)
    if workaround.name == "no-dropout" and vars(options).get("dropout"):
        return "--dropout", "0"
    if workaround.name == "smaller-batch" and getattr(options, "batch", 1) > 1:
        return "--batch", str(options.batch // 2)
    return ()


def training_seconds(workload: Workload, on_gpu: bool) -> float:
    """For how long a built-in workload trains, where the clock decides that."""
    if not workload.builtin:
        return 0.0
    return float(getattr(parameters.parse(workload.builtin, workload.args, on_gpu), "seconds", 0))


def applied(
    workaround: Workaround, variant: Variant, on_gpu: bool, slowdown: float | None
) -> Variant:
    """A trial that the clock ends is made longer, so that it does as much work as the baseline."""
    workload, slower = variant.workload, max(workaround.slower, 2 * (slowdown or 0))
    extra = builtin_arguments(workaround, workload, on_gpu)
    env = {} if extra else {"CUDAMATRIX_SWITCH": workaround.name}
    env.update([VARIABLES[workaround.name]] if workaround.name in VARIABLES else [])
    if (seconds := training_seconds(workload, on_gpu)) and slowdown and slowdown > 1:
        extra += ("--seconds", f"{seconds * slowdown:.1f}")
    return replace(
        variant,
        workaround=workaround.name,
        builtin_args=extra,
        env=env,
        timeout=variant.spec(None, on_gpu).deadline * slower,
        survive=workload.survive and workload.survive * workaround.slower,
    )
