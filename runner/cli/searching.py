"""From flags to a search, for `bisect`, `mitigate` and `run --oldest`."""

from argparse import Namespace
from functools import partial

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from runner.cli.selection import Selection
from runner.context import Context
from runner.diagnosis.compatibility import can_start
from runner.execution.runs import RunOptions
from runner.execution.scheduler import Policy
from runner.model.errors import BadInput
from runner.model.stack import Stack, StackRequest
from runner.model.units import parse_duration
from runner.search.change import MOST_TRIALS, RAREST, Goal
from runner.search.rates import CONFIDENCE
from runner.stacks.axes import AXES, Axis, AxisMaker, VersionRange
from runner.stacks.matrix import values

_USAGE = (
    "Give one of them two values, as in --torch 1.1 1.6, or --package NAME OLD NEW, "
    "or --good and --bad."
)


def goal_of(arguments: Namespace, rarest: float | None = None) -> Goal:
    return Goal(arguments.confidence or CONFIDENCE, arguments.rarest or rarest or RAREST)


def options_of(arguments: Namespace, selection: Selection) -> RunOptions:
    try:
        seconds = None if arguments.max_time is None else parse_duration(arguments.max_time)
    except ValueError as error:
        raise BadInput(f"--max-time: {error}") from error
    policy = Policy(arguments.max_trials or MOST_TRIALS, seconds, is_fresh=arguments.fresh)
    gpu, engine = selection.devices.gpu, selection.devices.engine
    return RunOptions([gpu] if gpu else [], engine, arguments.seed, policy=policy)


def axis_maker(selection: Selection, context: Context) -> AxisMaker:
    gpu = selection.devices.gpu
    starts = partial(can_start, card=gpu.card if gpu else None)
    return AxisMaker(selection.resolver(), context.sources, starts, context.emit)


def axis_of(arguments: Namespace, selection: Selection, maker: AxisMaker) -> Axis:
    wide = [name for name in AXES if name != "package" and len(vars(arguments)[name] or ()) > 1]
    if len(wide) + bool(arguments.package) != 1:
        varied = " and ".join(f"--{name}" for name in wide + ["package"] * bool(arguments.package))
        raise BadInput(f"bisect varies one thing, and {varied or 'no flag'} would vary. {_USAGE}")
    if arguments.package and selection.has_files_stacks:
        return maker.make(selection.one_stack(arguments.stack).request, _package(arguments))
    entries = selection.stack_entries()
    entry, *others = entries.content.stacks
    ends = getattr(entry, wide[0]) if wide else []
    if others or len(entry.image + entry.env) > 1 or len(ends) > 2 or arguments.stack:
        raise BadInput(f"bisect takes one kind of stack, and the two ends of a range. {_USAGE}")
    if any("+" in end for end in ends):
        raise BadInput("The ends are releases, such as 1.1 1.6. Hold CUDA still with --cuda.")
    base = entries.requests(0)[0]
    if not wide:
        return maker.make(base, _package(arguments))
    if wide[0] in ("torch", "mxnet"):
        old, new = (_release(end, base, selection) for end in ends)
        return maker.make(base, VersionRange(wide[0], old, new))
    return maker.make(base.model_copy(update={wide[0]: None}), VersionRange(wide[0], *ends))


def releases_of(arguments: Namespace, selection: Selection, maker: AxisMaker) -> list[Stack]:
    """For --oldest and --newest: from --torch, or from the one that the project pins."""
    entries, ends = selection.stack_entries(), arguments.torch or ()
    place = next((n for n, entry in enumerate(entries.content.stacks) if entry.torch), None)
    if place is None or len(ends) > 2 or arguments.stack or "auto" in ends:
        raise BadInput(
            "--oldest and --newest search the releases of torch. Give --torch the first, or the "
            "first and the last, or leave it out."
        )
    requests = entries.requests(place)
    base, last = requests[0], requests[-1].version if len(ends) == 2 else None
    if selection.is_the_file(entries):  # of its first stack, only the packages are taken
        free = dict.fromkeys(("cuda", "cudnn", "python", "name", "note"))
        base = base.model_copy(
            update=free | {"version": selection.starting_release() or base.version, "expect": {}}
        )
    elif not arguments.cuda:
        base = base.model_copy(update={"cuda": None})  # the one in a pin such as 1.7.1+cu110
    return maker.each_release(base, (base.version or "").partition("+")[0], last)


def _release(end: str, base: StackRequest, selection: Selection) -> str:
    if end != "auto":
        return end
    return selection.resolver().resolve(base.model_copy(update={"version": end})).version or end


def _package(arguments: Namespace) -> VersionRange:
    name, old, new = arguments.package
    try:
        values.requirement(f"{name}=={Version(old)},=={Version(new)}")
    except (InvalidVersion, ValueError):
        raise BadInput(
            "--package takes a name and two versions, such as numpy 1.16 1.19."
        ) from None
    if name.lower() in ("torch", "pytorch"):
        raise BadInput("For torch itself, give --torch OLD NEW.")
    return VersionRange(
        canonicalize_name(name), str(Version(old)), str(Version(new)), is_package=True
    )
