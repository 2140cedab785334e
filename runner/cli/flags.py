"""The flags, in groups that each add themselves to a command. Each flag is declared once."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runner.engines.table import ENGINES

STACK_FLAGS = {
    "torch": ("VERSION", "torch releases, such as 1.1 1.6.0, or auto for the newest that suits"),
    "mxnet": ("VERSION", "MXNet releases"),
    "cuda": ("VERSION", "the CUDA versions that those were built with"),
    "cudnn": ("VERSION", "cuDNN versions, where cuDNN is a package of its own"),
    "python": ("VERSION", "Python versions"),
    "pip": ("PACKAGE", "more packages for each stack"),
    "requirements": ("FILE", "a file of requirements, a manifest or a lock; or none"),
    "system": ("PACKAGE", "Debian packages for each stack, in Docker"),
    "image": ("IMAGE", "existing Docker images"),
    "env": ("FOLDER", "existing Python environments, run in place"),
}
_FORMATS = "HTML (.html), Markdown (.md), JUnit (.xml), or results to merge (.jsonl)"
STACK_VALUES = ("source", "nvcc", "as_of")


def _whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isascii() and text.isdigit() and lowest <= int(text) <= highest):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {highest}")
        return int(text)

    return read


def seeks_range(arguments: Namespace) -> bool:
    return any(getattr(arguments, name, False) for name in ("oldest", "newest"))


def matrix(parser: ArgumentParser) -> None:
    parser.add_argument("--matrix", type=Path, metavar="FILE", help="default: ./matrix.yaml")


def stacks(parser: ArgumentParser, *, has_dates: bool = False) -> None:
    matrix(parser)
    group = parser.add_argument_group("stacks, in place of the file's")
    for name, (metavar, text) in STACK_FLAGS.items():
        group.add_argument(f"--{name}", nargs="+", action="extend", metavar=metavar, help=text)
    group.add_argument("--source", choices=["wheel", "conda-forge"], help="default: wheel")
    group.add_argument("--nvcc", action="store_true", help="add nvcc and CUDA's headers")
    text = "resolve packages as they were that day"
    if has_dates:
        text += "; with two, find the release that broke a fresh install"
        group.add_argument("--as-of", dest="dates", nargs="+", metavar="DATE", help=text)
        parser.set_defaults(as_of=None)
    else:
        group.add_argument("--as-of", metavar="DATE", help=text)
    parser.add_argument(
        "--project", metavar="FOLDER", help="your repository: its packages, and a copy to run in"
    )


def gpu(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--gpu", nargs=1, metavar="INDEX|UUID", help="default: the first that is visible"
    )
    device(parser)


def gpus(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        nargs="+",
        action="extend",
        metavar="INDEX|UUID|all",
        help="default: the first that is visible",
    )
    device(parser)


def cluster(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("on a cluster").add_argument
    add(
        "--executor",
        choices=["here", "slurm"],
        help="slurm runs a job for each stack; default: here",
    )
    for flag, metavar, text in (
        ("--partition", "NAME", "run the whole matrix on each; default: Slurm's"),
        ("--gpu-type", "TYPE", "the same, for each of these GRES types or node features"),
        ("--sbatch", "OPTION[=VALUE]", "more for sbatch, such as account=mylab mem=32G"),
    ):
        add(flag, nargs="+", action="extend", metavar=metavar, help=text)


def device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=["auto", "gpu", "cpu"],
        default="auto",
        help="auto takes the CPU where there is no GPU; gpu refuses to",
    )


def many_stacks(parser: ArgumentParser) -> None:
    stacks(parser)
    parser.add_argument(
        "--stack",
        nargs="+",
        action="extend",
        metavar="ID",
        help="only these, by id, its start, or name",
    )


def relock(parser: ArgumentParser) -> None:
    parser.add_argument("--relock", action="store_true", help="resolve the packages afresh")


def engine(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=["auto", *sorted(ENGINES)],
        default="auto",
        help="auto takes Docker where it can serve, else local",
    )


def workloads(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "workloads, in place of the file's",
        "After `--` comes a command to run, or the arguments of the script or workload.",
    )
    add = group.add_argument
    add("--workload", nargs="+", action="extend", metavar="NAME", help="the file's, or built in")
    add("--script", action="append", metavar="FILE", help="a script, a file of tests or a notebook")
    add("--seconds", metavar="N", help="how long each trial of a built-in workload trains")
    add("--timeout", metavar="TIME", help="a trial still running after, say, 2m has failed")
    add("--survive", metavar="TIME", help="a trial still running after, say, 20m has passed")
    add("--setup", action="append", metavar="COMMAND", help="runs once a stack, with network")
    add(
        "--mount",
        nargs="+",
        action="extend",
        metavar="SOURCE[:TARGET][:rw]",
        help="data that a trial sees in place; read-only without :rw",
    )
    add("--network", action="store_true", help="let trials in Docker use the network")
    add(
        "--isolation",
        choices=["fork", "process", "container"],
        help="what is new in each trial; default: fork, where that makes no difference",
    )
    add("--match", metavar="REGEX", help="count only the failures whose output has this")
    add("--test", metavar="ID", help="run only this test of a pytest suite")
    add("--seed", type=_whole_number(0, 2**32 - 1), metavar="N", help="of the first trial")
    add = parser.add_argument_group("what counts as going wrong").add_argument
    add("--symptom", metavar="NAME", help="crash, nan, numbers, slow, memory or gpu-memory")
    add("--metric", metavar="REGEX", help="the number in its group has moved")
    add("--against", metavar="WHAT", help="the reference: cpu, operators, or a stack")
    add("--tolerance", metavar="SHARE", help="how far numbers may differ; default: 2%%")
    add("--min-change", metavar="SHARE", help="the least in time or memory; default: 10%%")


def fresh(parser: ArgumentParser) -> None:
    parser.add_argument("--fresh", action="store_true", help="do not go on from earlier trials")


def trials(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trials", type=_whole_number(1, 10**6), metavar="N", help="for each cell; default: 3"
    )


def cells(parser: ArgumentParser) -> None:
    trials(parser)
    parser.add_argument(
        "--probe",
        metavar="TIME|off",
        help="how long a stack that is predicted to fail gets to show that it runs; default: 60s",
    )
    parser.add_argument("--strict", action="store_true", help="exit 1 unless all ends as expected")
    parser.add_argument(
        "--oldest", action="store_true", help="find the oldest torch that runs it on this GPU"
    )
    parser.add_argument(
        "--newest", action="store_true", help="find how far torch can be upgraded, and what breaks"
    )
    parser.add_argument(
        "--report", nargs="+", type=Path, metavar="FILE", help=f"write this run as {_FORMATS}"
    )
    parser.add_argument(
        "--cpu-sample",
        nargs="+",
        default=[],
        metavar="VERSION",
        help="with no GPU, run only these releases",
    )


def _chance(lowest: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        with suppress(ValueError):
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
            if lowest <= share <= 0.999999:
                return share
        raise ArgumentTypeError(f"{text!r} is not a number from {lowest} to under 1")

    return read


def certainty(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how sure, and for how long").add_argument
    add("--confidence", type=_chance(0.5), metavar="P", help="default: 0.95")
    add(
        "--rarest",
        type=_chance(0.0001),
        metavar="RATE",
        help="the lowest failure rate that is worth finding; default: 0.1",
    )
    add(
        "--trials",
        "--max-trials",
        dest="max_trials",
        type=_whole_number(1, 10**6),
        metavar="N",
        help="stop after this many new trials; default: 2000",
    )
    add("--max-time", metavar="TIME", help="start no trial after, say, 2h")


def axis(parser: ArgumentParser) -> None:
    stacks(parser, has_dates=True)
    text = "a freeze, lock, snapshot, environment's folder, image or stack"
    add = parser.add_argument_group("two environments, each " + text).add_argument
    add("--good", metavar="A", help="the one in which it works")
    add("--bad", metavar="B", help="the one in which it fails")
    parser.epilog = (
        "Give --good and --bad, or give --torch, --mxnet, --cuda, --cudnn or --python the two "
        "ends of a range, as in --torch 1.1 1.6. One that has a single value is held there."
    )
    parser.add_argument("--package", nargs=3, metavar=("NAME", "OLD", "NEW"), help="vary a package")
    parser.add_argument("--stack", metavar="ID", help="for --package: one of the file's stacks")


def snapshot_file(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="such as good.json")
    parser.add_argument("--stack", metavar="ID", help="default: the active environment")
    overwrite(parser)


def own_switches(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--switch",
        action="append",
        metavar="NAME=VALUE|PYTHON",
        help="one of your own, to try first: a variable, or a line to run after import torch",
    )


def replay_file(parser: ArgumentParser) -> None:
    text = "default: shrunk.py"
    parser.add_argument("--output", type=Path, default=Path("shrunk.py"), metavar="FILE", help=text)
    text = "run cut-down versions of your script even where they could change your files"
    parser.add_argument("--unconfined", action="store_true", help=text)
    overwrite(parser)


def diagnosis_folder(parser: ArgumentParser) -> None:
    parser.epilog = (
        "In place of a stack, name the file of a bug report to run on the reporter's stack. "
        "It stops after 10 minutes unless --max-time says otherwise, and --rarest is 0.3."
    )
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="default: a new ./diagnosis")
    parser.add_argument("--force", action="store_true", help="replace the files in that folder")
    parser.add_argument(
        "--no-downloads",
        action="store_true",
        help="try no other packages or releases of torch",
    )


def catalogue(parser: ArgumentParser) -> None:
    parser.add_argument("--catalogue", action="store_true", help="every known build")


def cards(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("another GPU than this machine's")
    group.add_argument(
        "--gpu-model",
        action="append",
        metavar="NAME",
        help='such as "RTX 3090", or 8.6; repeatable',
    )
    group.add_argument("--driver", metavar="VERSION", help="such as 470.86")


def bug_report(parser: ArgumentParser) -> None:
    parser.add_argument("report", metavar="REPORT", help="a file, or - for standard input")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write a matrix of its stacks")
    parser.add_argument("--force", action="store_true", help="let --output replace a file")


def json_output(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def one_stack(parser: ArgumentParser) -> None:
    parser.add_argument(
        "stack", nargs="?", metavar="STACK", help="its id, the start of that, or its name"
    )


def shell_command(parser: ArgumentParser) -> None:
    parser.epilog = "After `--` comes a command to run in place of the shell."


def trial_id(parser: ArgumentParser) -> None:
    parser.add_argument("trial", metavar="TRIAL", help="its id, or the start of that")


def outputs(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", nargs="+", action="extend", type=Path, metavar="FILE", help=_FORMATS)
    add("--last", action="store_true", help="only the last run, bisect or mitigate")
    add(
        "--results",
        nargs="+",
        action="extend",
        type=Path,
        metavar="FILE",
        help="other machines' results, to show beside this one's without merging them",
    )


def result_files(parser: ArgumentParser) -> None:
    text = "a .jsonl from `report`, a results.sqlite, or a folder with those"
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=text)


def offer(parser: ArgumentParser) -> None:
    many_stacks(parser)
    gpu(parser)
    parser.add_argument(
        "--allow-cpu",
        action="store_true",
        help="accept evidence from the CPU alone, and mark it so",
    )
    parser.epilog = (
        "--env takes your own environment, or its snapshot: that is rebuilt, and the workloads "
        "prove it. Otherwise nothing runs, and --workload chooses among the stored results."
    )
    workloads(parser)
    trials(parser)
    parser.set_defaults(fresh=False, probe=None, relock=False, cpu_sample=[])


def repository(parser: ArgumentParser) -> None:
    parser.add_argument(
        "repository", metavar="REPOSITORY", help="such as registry.example/me/torch"
    )


def bundle(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--force", action="store_true", help="replace a file of another kind")


def folder(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="gets a folder for each stack")


def shared_image(parser: ArgumentParser) -> None:
    parser.add_argument(
        "wanted",
        nargs="?",
        metavar="RECORD|NAME|FILE",
        help="default: the best record in images/ for this GPU",
    )
    parser.add_argument("--allow-cpu", action="store_true", help="pick one with CPU evidence only")


def overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")


def shell_name(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="the shell to write it for")
