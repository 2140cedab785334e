"""Ctrl-C while the command is starting, sent at a chosen import and not after a time."""

import signal
import subprocess
import sys

import pytest

from tests.support.cli import ROOT

HOOK = """
import os, signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == os.environ["INTERRUPT_AT"] and "runner" in sys.modules:
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if os.environ["IMPORT"] == "fails":  # as an extension module does
                    raise ImportError("initialisation failed")
                if os.environ["IMPORT"] != "swallows":  # as a callback of importlib's does
                    raise

sys.meta_path.insert(0, Interrupter())
"""
MODULE = ["-m", "runner"]
SCRIPT = ["-c", "import sys; from runner.cli import main; sys.exit(main())"]  # as pip writes it


@pytest.mark.parametrize(
    ("start", "module", "behaviour"),
    [
        (MODULE, "runner.cli", ""),
        (MODULE, "argparse", ""),
        (SCRIPT, "runner.cli.entry", ""),
        (SCRIPT, "runner.model.errors", ""),
        (SCRIPT, "runner.cli.flags", "swallows"),
        (SCRIPT, "runner.cli.commands", "fails"),
        (SCRIPT, "runner.stacks.builds.resolve", "fails"),
    ],
)
def test_ctrl_c_at_any_import_is_a_clean_130(project, tmp_path, start, module, behaviour):
    (tmp_path / "sitecustomize.py").write_text(HOOK)
    options = project.options({"INTERRUPT_AT": module, "IMPORT": behaviour})
    options["env"]["PYTHONPATH"] = f"{ROOT}:{tmp_path}"
    done = subprocess.run(
        [sys.executable, *start, "list", "--torch", "1.6"],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")


def test_ctrl_c_while_python_itself_starts_is_kept_for_later(project):
    """A clone's `python -m runner` starts the Python of its environment with SIGINT blocked."""

    def interrupt_while_blocked():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        signal.raise_signal(signal.SIGINT)

    process = project.start("--version", preexec_fn=interrupt_while_blocked, stderr=subprocess.PIPE)
    assert (process.communicate()[1], process.returncode) == ("Interrupted.\n", 130)
