"""What a set of workarounds makes of a workload."""

import json
from collections.abc import Sequence
from dataclasses import replace

from runner.diagnosis.workarounds import Workaround
from runner.execution.variant import Variant
from runner.guest import switches
from runner.guest.workloads import parameters
from runner.model.workload import Workload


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
    workarounds: Sequence[Workaround], variant: Variant, on_gpu: bool, slowdown: float | None
) -> Variant:
    """A trial that the clock ends is made longer, so that it does as much work as the baseline."""
    workload, slower = variant.workload, max(each.slower for each in workarounds)
    arguments = {each.name: builtin_arguments(each, workload, on_gpu) for each in workarounds}
    in_guest = [
        {key: getattr(each, key) for key in ("name", "code", "holds", "rewrite")}
        | {"variables": list(each.env)}
        for each in workarounds
        if not arguments[each.name]
    ]
    env = {name: value for each in workarounds for name, value in each.env.items()}
    extra = tuple(word for words in arguments.values() for word in words)
    if (seconds := training_seconds(workload, on_gpu)) and slowdown and slowdown > 1:
        extra += ("--seconds", f"{seconds * slowdown:.1f}")
    return replace(
        variant,
        workaround="+".join(arguments),
        builtin_args=extra,
        env=env | {switches.VARIABLE: json.dumps(in_guest)},
        timeout=variant.spec(None, on_gpu).deadline * max(slower, 2 * (slowdown or 0)),
        survive=workload.survive and workload.survive * slower,
    )
