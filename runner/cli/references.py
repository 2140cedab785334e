"""What a workload's numbers, time or memory are compared with."""

import os
import re
from collections.abc import Sequence
from typing import Literal

from runner.cli.call import Call
from runner.cli.flags import seeks_range
from runner.investigations.reproduction import can_check_operators
from runner.model.errors import BadInput
from runner.model.events import Event
from runner.model.stack import Stack, starts_id
from runner.model.workload import Workload

_OPERATORS = "operators"


def with_checks(
    call: Call, workloads: Sequence[Workload], stacks: Sequence[Stack] = ()
) -> list[Workload]:
    """Numbers are checked operator by operator where one stack has nothing else to compare with."""
    text, command = call.arguments.against, call.arguments.command
    if text == _OPERATORS and any(w.needs_reference and w.symptom != "numbers" for w in workloads):
        raise BadInput(
            "--against operators is for --symptom numbers. Name a stack to compare with."
        )
    is_too_old = not all(can_check_operators(each.version) for each in stacks)
    # The CPU is the operators' reference too, and only they can say where it goes wrong.
    is_implied = text is None or (text == "cpu" and command in ("locate", "shrink", "diagnose"))
    if text == _OPERATORS or (is_implied and len(stacks) == 1 and not is_too_old):
        return [w.with_operators_checked() if w.symptom == "numbers" else w for w in workloads]
    return list(workloads)


def reference_for(
    call: Call, workloads: Sequence[Workload], stacks: Sequence[Stack] = ()
) -> Stack | Literal["cpu"] | None:
    """Without --against it is the first of several `stacks`, or for numbers the CPU."""
    text, devices = call.arguments.against, call.selection.devices
    symptom = next((each.symptom for each in workloads if each.needs_reference), None)
    if symptom is None:
        return None
    if devices.is_cluster or seeks_range(call.arguments):
        raise BadInput(
            f"`{symptom}` compares trials side by side. Run it in one job, on stacks that you name."
        )
    if text is None and len(stacks) > 1:
        call.progress(
            Event("notice", f"The reference is {stacks[0].label}. --against names another.")
        )
        return stacks[0]
    if text is None and not (symptom == "numbers" and devices.gpus):
        raise BadInput(
            f"`{symptom}` needs something to compare with. Give --against a stack's id, a release "
            "of torch, an environment's folder or an image."
        )
    if text in (None, "cpu") and not devices.gpus:
        raise BadInput(f"--against cpu needs a GPU to compare with, and {devices.why_none}.")
    return "cpu" if text in (None, "cpu") else _stack(call, text, stacks)


def stack_that_passes(call: Call) -> Stack | None:
    """What --against names for a symptom that needs no reference."""
    text = call.arguments.against
    if text is None or any(workload.needs_reference for workload in call.workloads()):
        return None
    return _stack(call, text, ())


def _stack(call: Call, text: str, stacks: Sequence[Stack]) -> Stack:
    named = [each for each in stacks if text in (each.id, each.label) or starts_id(text, each.id)]
    if len(named) == 1:
        return named[0]
    if re.fullmatch(r"\d\.\d+(\.\d+)?", text) and not os.path.exists(text):
        # It has the same packages, so that only torch differs.
        flags = dict.fromkeys(("mxnet", "image", "env", "cuda", "cudnn")) | {"torch": [text]}
        return call.selection.with_flags(flags).stacks(None)[0]
    return call.selection.stack_named(text)
