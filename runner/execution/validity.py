"""Why a trial says nothing of its stack, though it ran, and what the user can do about it."""

import os
import re
import shlex
from pathlib import Path

from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.missing_resources import MissingResource, missing_resource
from runner.execution.variant import Variant
from runner.model.errors import CudamatrixError, WorkloadLacks
from runner.model.failure import Failure
from runner.model.gpu import Gpu
from runner.model.text_files import shown
from runner.model.trial import Observation, Outcome
from runner.model.units import format_duration
from runner.stacks.matrix.patterns import too_slow
from runner.stacks.project.files import IGNORE_FILE
from runner.workloads.bundle import WorkloadBundle

_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
# How a script dies when a folder that it lists is not there.
_NO_DATA = re.compile(
    r"num_samples=0|need at least one array|No objects to concatenate|an empty sequence"
    r"|expects a non-empty TensorList|With n_samples=0"
)
_CURES = {
    "download": "It needs a model or a corpus. Download that in `setup` (--setup).",
    "git": f"It needs .git, which is not copied. Add the line !.git to {IGNORE_FILE}.",
    "input": "It asks for input, and a trial has none. Pipe that in: `echo y | python train.py`.",
    "link": "It removes a folder in `mounts`, which is a link. Mount the folder above that.",
    "compiler": (
        "It needs a C and C++ compiler, with Python's headers, and ninja for an extension. Stacks "
        "built with --torch 2.0 or later have those. For another, add g++ to `system` (--system), "
        "or install it on this machine."
    ),
    "nvcc": "It needs nvcc and CUDA's headers. Add `nvcc: true` (--nvcc) to the stack.",
    "limit": (
        "It ran into this machine's limit on open files or threads. Raise the hard limit "
        "(`ulimit -Hn`, or `default-ulimits` for Docker). If the leak is the fault that you are "
        "after, name its error in `match` (--match)."
    ),
}
# Another stack may not need the network, or may hold the program that this one lacks.
_IN_EVERY_STACK = ("file", "git", "input", "link", "variable")


def why_it_does_not_count(
    seen: Observation, outcome: Outcome, failure: Failure | None, variant: Variant
) -> CudamatrixError | None:
    match = variant.workload.match
    if match and outcome == "fail":
        return None  # the user has named this very error
    if failure and failure.cause in ("wrong_result", "costs_more") and seen.exit_code == 0:
        failure = None  # it has ended well, so only what a pass can lack counts
    if match and seen.is_match_unknown:
        return too_slow(match)
    if failure and outcome == "error":
        return _why_it_never_started(seen, failure, variant)
    return None if outcome == "skipped" else what_it_lacked(seen, failure, variant)


def what_it_lacked(
    seen: Observation, failure: Failure | None, variant: Variant
) -> WorkloadLacks | None:
    """Also of a pass, which may have come only from a file that was not there."""
    workload, bundle = variant.workload, variant.bundle
    if seen.wrote_read_only:
        return WorkloadLacks(_cure(MissingResource("writing", seen.wrote_read_only), bundle))
    if failure is None:
        return _lacks(MissingResource("file", seen.wanted[0]), bundle, "") if seen.wanted else None
    has_deadline = workload.timeout or workload.survive or workload.builtin
    if failure.cause == "timeout" and not has_deadline and seen.hung is False:
        return WorkloadLacks(
            f"It was still working after {format_duration(seen.duration)}, the default deadline. "
            "If running for a time is a pass, set `survive` (--survive 20m); else `timeout`."
        )
    lacking = None if workload.builtin else _missing_resource(seen, failure, bundle)
    return _lacks(lacking, bundle, f" It ended with: {failure.line[:300]}") if lacking else None


def _why_it_never_started(
    seen: Observation, failure: Failure, variant: Variant
) -> WorkloadLacks | None:
    """None if another stack may have what the command lacks, such as a program."""
    if seen.wanted and failure.cause == "unknown":
        return what_it_lacked(seen, failure, variant)
    if "can't open file" in failure.line:
        return WorkloadLacks(f"{failure.line.rstrip('.')}. {failure.advice}", is_everywhere=True)
    return None


def _missing_resource(
    seen: Observation, failure: Failure, bundle: WorkloadBundle
) -> MissingResource | None:
    lacking, missing = missing_resource(failure, seen.log), _MISSING_MODULE.search(failure.line)
    if lacking and lacking.kind == "variable":
        return lacking if lacking.name in os.environ else None
    if lacking and (lacking.kind != "file" or (lacking.name and not seen.wanted)):
        return lacking
    if seen.wanted and not cause_of_line(failure.line):
        named = (name for name in seen.wanted if Path(name).stem in failure.line)
        return MissingResource("file", next(named, seen.wanted[0]))
    if bundle.not_sent and _NO_DATA.search(failure.line):
        return MissingResource("file", bundle.not_sent[0])
    path = bundle.sent.unsent_module(missing[1]) if missing else None
    return (
        MissingResource("file", os.path.relpath(path, bundle.workload.folder)) if path else lacking
    )


def _lacks(lacking: MissingResource, bundle: WorkloadBundle, ending: str) -> WorkloadLacks:
    problem = WorkloadLacks(_cure(lacking, bundle) + ending, lacking.kind in _IN_EVERY_STACK)
    if lacking.kind == "file" and lacking.name and not lacking.name.startswith(("/", "~")):
        is_there = os.path.exists(bundle.sent.original_of(lacking.name))
        problem.mount = bundle.sent.first_not_sent(lacking.name) if is_there else None
    return problem


def _cure(lacking: MissingResource, bundle: WorkloadBundle) -> str:
    if lacking.kind in _CURES:
        return _CURES[lacking.kind]
    if lacking.kind == "network":
        cure = "Download it in `setup` (--setup), which has your proxy and certificates"
        if bundle.workload.sandbox.network:
            return f"It could not reach the network. {cure}."
        return f"It needs the network. {cure}, or add `network: true` (--network)."
    if lacking.kind == "system":
        return f"It needs {lacking.name}. Add the Debian package with it to `system` (--system)."
    if lacking.kind == "writing":
        return (
            f"It may not write {lacking.name or 'a file'}. Add its folder to `mounts` with :rw at "
            "the end (--mount FOLDER:rw), or have it write in its working folder."
        )
    if lacking.kind == "variable":
        return (
            f"It needs your variable {lacking.name}, and a container gets none of yours. Set it in "
            f"the workload's `env`, or in the command: `{lacking.name}=... python train.py`."
        )
    if lacking.kind == "fixture":
        return (
            f"Its tests need the fixture {lacking.name}. Set `project` (--project .) to send "
            "the file that has it, or add its plugin to `pip` (--pip)."
        )
    return _cure_for_file(lacking.name, bundle)


def _cure_for_file(name: str, bundle: WorkloadBundle) -> str:
    workload, path = bundle.workload, Path(os.path.expanduser(name))
    original = bundle.sent.original_of(str(path))
    beside_script = [workload.script.parent / path] if workload.script else []
    if not (name and any(map(os.path.exists, [original, *beside_script]))):
        return (
            f"It needs {name or 'a file'}, which is not there. Bring it in with `mounts` "
            "(--mount SOURCE:TARGET), or make it or its folder in `setup` (--setup)."
        )
    if path.is_absolute():
        mount = f"`mounts` (--mount {shlex.quote(name)})"
        return f"It needs {name}, which a trial cannot see. Add it to {mount}."
    mount = f"`mounts` (--mount {shlex.quote(shown(bundle.sent.first_not_sent(name)))})"
    if not original.is_relative_to(workload.folder):
        name = shown(original)
    if workload.project:
        return (
            f"It needs {name}, which is ignored or lies outside the project. Add it to {mount}, "
            f"or let it in with a ! line in {IGNORE_FILE}."
        )
    return (
        f"It needs {name}, which is not sent into the stack. Set `project` (--project .) to send "
        f"the whole folder, or add it to {mount}."
    )


def other_card(seen: Observation, gpu: Gpu | None) -> WorkloadLacks | None:
    """A trial that has chosen its own GPU says nothing of the one that it was given."""
    for value, cards in seen.other_cards.items():
        is_harmless = value.strip() in ("", "-1", str(gpu.index)) if gpu else True
        if list(cards) != [gpu and gpu.uuid] and (cards or not is_harmless):
            chosen = f"GPU {gpu.index}" if gpu else "the CPU"
            return WorkloadLacks(
                f"It runs on {chosen}, but with CUDA_VISIBLE_DEVICES {_as_set(value)} it gets "
                f"{', '.join(cards) or 'no GPU'}. Choose the card with --gpu, and leave that "
                "variable alone in the script and in `env`.",
                is_everywhere=True,
            )
    return None


def _as_set(value: str) -> str:
    return value if value == "unset" else f"set to {value}"
