"""Colour, logs, completion and the version."""

import io
import re

import pytest

from runner import __version__
from runner.cli.parser import parse
from runner.model.events import BoardRow, Event
from runner.views.console import make_console
from runner.views.progress import ProgressView
from tests.support.cli import command
from tests.support.terminal import COMPLETIONS, completed, on_a_terminal, read_until

COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]\d)(?:;\d+)*m")
SETTINGS = ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE")


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse(["--version"])
    assert capsys.readouterr().out == f"cudamatrix {__version__}\n"


@pytest.mark.parametrize("no_color", [None, "1"])
def test_terminal_has_colour_unless_no_color_is_set(project, no_color):
    words = command("check", "--torch", "1.6", "--gpu-model", "RTX 3090")
    env = dict.fromkeys(SETTINGS) | {"TERM": "xterm-256color", "NO_COLOR": no_color}
    with on_a_terminal(words, **project.options(env)) as terminal:
        shown = read_until(terminal)
    assert "Should fail" in shown
    assert bool(COLOUR.search(shown)) == (no_color is None)


@pytest.mark.parametrize("force_color", [False, True])
def test_log_has_whole_lines_and_no_animation(monkeypatch, force_color):
    for name in SETTINGS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    if force_color:
        monkeypatch.setenv("FORCE_COLOR", "1")
    log = io.StringIO()
    with ProgressView(make_console(log)) as progress:
        for _ in range(3):
            progress(Event("progress", "Building", "torch1.6"))
        progress(Event("warning", "No GPU."))
    text = re.sub(r"\x1b\[[\d;]*m", "", log.getvalue()) if force_color else log.getvalue()
    assert text == "torch1.6: Building\nNo GPU.\n"


def test_log_has_the_answer_so_far_each_time_that_it_changes():
    log = io.StringIO()
    answers = [("a", "1.2 or 1.3."), ("b", "None."), ("a", "1.2 or 1.3."), ("a", "1.3."), ("a", "")]
    with ProgressView(make_console(log)) as progress:
        for subject, text in answers:
            progress(Event("answer-so-far", text, subject))
    assert log.getvalue() == "a: 1.2 or 1.3.\nb: None.\na: 1.3.\n"


def test_live_board_has_only_the_latest_answer_so_far(monkeypatch):
    for name in SETTINGS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    screen = io.StringIO()
    screen.isatty = lambda: True
    with ProgressView(make_console(screen, lambda text: text.replace("hunter2", "***"))) as view:
        view(Event("board", "train", rows=(BoardRow("torch 1.3", 2, 2),)))
        view(Event("answer-so-far", "It is 1.2."))
        view(Event("answer-so-far", "It is 1.3, says hunter2."))
        view(Event("trial", "Running", "torch1.3"))
    text = screen.getvalue()
    assert text.index("2/2 failed") < text.index("It is 1.3, says ***.") < text.index("Running")
    assert "It is 1.2." not in text


def test_tab_in_bash(project):
    assert completed("bash", project.folder) == COMPLETIONS
