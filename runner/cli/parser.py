"""The table of commands, and the flags that each takes."""

import os
import sys
import textwrap
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runner import __version__
from runner.cli import flags


def program() -> str:
    return "cudamatrix" if Path(sys.argv[0]).stem == "cudamatrix" else "python -m runner"


def _ways_to_share(parser: ArgumentParser) -> None:
    _add_commands(parser, "way", _WAYS_TO_SHARE)


Commands = dict[str, tuple[str, list[Callable[[ArgumentParser], None]]]]

_WAYS_TO_SHARE: Commands = {
    "push": (
        "push the stacks that passed, and record them in images/",
        [flags.repository, flags.offer, flags.json_output],
    ),
    "save": ("the same, into one file", [flags.bundle, flags.offer, flags.json_output]),
    "export": (
        "write the stacks that passed as files for pip or conda",
        [flags.folder, flags.offer, flags.json_output],
    ),
    "list": (
        "show the records, and which suit this GPU",
        [flags.matrix, flags.gpu, flags.cards, flags.json_output],
    ),
    "pull": (
        "get a shared image, verify it, and try it here",
        [flags.shared_image, flags.matrix, flags.gpu, flags.json_output],
    ),
}
_ONE_FAILURE: list[Callable[[ArgumentParser], None]] = [
    flags.one_stack,
    flags.stacks,
    flags.gpu,
    flags.workloads,
    flags.certainty,
    flags.fresh,
    flags.engine,
    flags.json_output,
]
_COMMANDS: Commands = {
    "diagnose": (
        "explain a failure: where it is, what cures it, and what to send upstream",
        [flags.diagnosis_folder, *_ONE_FAILURE],
    ),
    "run": (
        "render, build, and run every workload in every stack",
        [
            flags.many_stacks,
            flags.gpus,
            flags.workloads,
            flags.cells,
            flags.fresh,
            flags.cluster,
            flags.engine,
            flags.relock,
            flags.json_output,
        ],
    ),
    "bisect": (
        "find which release or other change brought a failure on, even a random one",
        [
            flags.axis,
            flags.gpu,
            flags.workloads,
            flags.certainty,
            flags.fresh,
            flags.engine,
            flags.json_output,
        ],
    ),
    "locate": ("find the line, operator and kernel at which it goes wrong", _ONE_FAILURE),
    "shrink": (
        "write a small script that goes wrong in the same way",
        [flags.replay_file, *_ONE_FAILURE],
    ),
    "mitigate": ("find a switch that stops the failure", [flags.own_switches, *_ONE_FAILURE]),
    "snapshot": (
        "save an environment's packages and variables, to bisect against later",
        [flags.snapshot_file, flags.stacks, flags.gpu, flags.engine, flags.json_output],
    ),
    "check": (
        "predict whether the stacks can run on a GPU, with no download",
        [
            flags.many_stacks,
            flags.gpus,
            flags.catalogue,
            flags.cards,
            flags.engine,
            flags.json_output,
        ],
    ),
    "import": (
        "read a bug report into its stacks and likely causes",
        [flags.bug_report, flags.json_output],
    ),
    "report": (
        "write the stored results as a page, for an issue, or for CI",
        [flags.outputs, flags.matrix, flags.json_output],
    ),
    "merge": (
        "add other machines' results to this folder's",
        [flags.result_files, flags.matrix, flags.json_output],
    ),
    "share": ("hand known-good images to others, and get theirs", [_ways_to_share]),
    "list": (
        "show the stacks, resolved to real builds",
        [flags.many_stacks, flags.gpus, flags.json_output],
    ),
    "render": (
        "write each stack's Dockerfile and lock to dockerfiles/",
        [flags.many_stacks, flags.gpus, flags.relock, flags.json_output],
    ),
    "build": (
        "build the stacks and measure what they hold",
        [flags.many_stacks, flags.gpus, flags.engine, flags.relock, flags.json_output],
    ),
    "shell": (
        "open a shell in a stack, with the GPU",
        [flags.one_stack, flags.shell_command, flags.stacks, flags.gpu, flags.engine],
    ),
    "log": (
        "show a stored trial and its output",
        [flags.trial_id, flags.matrix, flags.json_output],
    ),
    "init": ("write a starter matrix", [flags.matrix, flags.overwrite, flags.json_output]),
    "doctor": ("say what this host lacks, and how to get it", [flags.json_output]),
    "clean": ("remove the images and folders that cudamatrix built", [flags.json_output]),
    "completion": ("print the script that completes these commands in a shell", [flags.shell_name]),
}


_BY_QUESTION = {
    "Start here": ("diagnose",),
    "Where does it go wrong, and what cures it?": ("locate", "shrink", "mitigate"),
    "Which stacks fail, and since when?": ("run", "bisect", "snapshot"),
    "What can be said without running anything?": ("check", "import", "doctor"),
    "How do I show others?": ("report", "log", "merge", "share"),
    "How do I work with the stacks themselves?": ("init", "list", "render", "build", "shell"),
    "How do I tidy up, or set up my shell?": ("clean", "completion"),
}


def _overview() -> str:
    def entry(name: str) -> str:
        text = _COMMANDS[name][0]
        return textwrap.fill(text, 80, initial_indent=f"  {name:12}", subsequent_indent=" " * 14)

    groups = ("\n".join([title, *map(entry, names)]) for title, names in _BY_QUESTION.items())
    return "\n\n".join(["Explain why GPU training crashes, prints NaN or slows down.", *groups])


def _add_commands(parser: ArgumentParser, key: str, commands: Commands, **more: Any) -> None:
    choices = parser.add_subparsers(dest=key, required=True, metavar="COMMAND", **more)
    for name, (text, flag_groups) in commands.items():
        # An abbreviation would break as soon as a release adds a flag that starts the same way.
        command = choices.add_parser(name, help=text, description=text, allow_abbrev=False)
        for add_flags in flag_groups:
            add_flags(command)


def parse(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser(
        program(),
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=_overview(),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"cudamatrix {__version__}")
    _add_commands(parser, "command", _COMMANDS, prog=program(), help=SUPPRESS)
    if "_ARGCOMPLETE" in os.environ:
        from runner.cli.completion import answer_and_exit

        answer_and_exit(parser)
    split = argv.index("--") if "--" in argv else len(argv)
    arguments = parser.parse_args(argv[:split] or ["--help"])
    arguments.words, arguments.rest = list(argv), list(argv[split + 1 :])
    if arguments.rest and arguments.command != "shell" and not hasattr(arguments, "script"):
        parser.error(f"{arguments.command} takes nothing after `--`")
    return arguments
