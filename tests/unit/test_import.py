"""The `import` command: a whole thread, however it was saved, and the matrix made from it."""

import codecs
import json
import re
import shlex

import pytest

from runner.bug_reports.decoding import MAX_BYTES, decode
from runner.bug_reports.posts import MAX_CHARACTERS
from runner.commands.triage import triage
from runner.model.bug_report import FIELDS
from tests.support.cli import ROOT

THREAD = (ROOT / "tests/support/reports/thread.txt").read_text()
READING = [
    ("ana", "fails", "torch", "1.1.0", None, None, "3.6", "RTX 2070 Super", "440.82"),
    ("bo", "fails", "torch", "1.0.1", "9.0", None, "3.7", "Tesla T4", "418.67"),
    ("bo", "works", "torch", "1.2.0", None, None, None, "Tesla T4", "418.67"),
]


def reading(data):
    found = triage(data if isinstance(data, bytes) else data.encode(), "report")
    assert found.cause == "arch_unsupported"
    return [(s.poster, s.outcome, *map(s.get, FIELDS)) for s in found.report.stacks]


def each_line(form):
    return "".join(form.format(line) + "\n" for line in THREAD.splitlines())


SAVED_AS = {
    "plain": THREAD,
    "CRLF": THREAD.replace("\n", "\r\n"),
    "CR": THREAD.replace("\n", "\r"),
    "BOM": THREAD.encode("utf-8-sig"),
    "PowerShell": THREAD.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + THREAD.encode("utf-16-be"),
    "UTF-16 with no BOM": THREAD.encode("utf-16-le"),
    "Windows-1252": THREAD.replace("'", "\u2019").encode("cp1252"),
    "Windows-1251": f"{THREAD}Спасибо".encode("cp1251"),
    "Shift JIS": f"{THREAD}ありがとう。".encode("cp932"),
    "cut in a character": f"{THREAD}█".encode()[:-1],
    "no-break spaces": THREAD.replace(" ", "\u00a0"),
    "coloured lines": each_line("\x1b[1;31m{}\x1b[0m"),
    "coloured numbers": re.sub(r"\d+", "\x1b[36m\\g<0>\x1b[m", THREAD),
    "bold lines": each_line("**{}**"),
    "bold keys": re.sub(r"(?m)^([\w ]+):", r"**\1:**", THREAD),
    "bold with underscores": re.sub(r"(?m)^([\w ]+):", r"__\1__:", THREAD),
    "code spans": re.sub(r"\d+\.[\d.]+\d", r"`\g<0>`", THREAD),
    "rank": each_line("[rank0]: {}"),
    "CI log": each_line("2024-05-06T07:08:09.1234567Z {}"),
    "Hydra": each_line("[2021-01-02 03:04:05,678][app.main][INFO] - {}"),
    "logging": each_line("2021-01-02 03:04:05,678 - app - INFO - {}"),
    "syslog": each_line("May 01 10:00:00 host python[123]: {}"),
    "loguru": each_line("2023-05-01 10:00:00.123 | INFO     | app:main:12 - {}"),
    "Compose": each_line("trainer-1  | {}"),
    "vLLM": each_line("(Worker pid=2080) ERROR 06-12 10:00:00 [core.py:3090] {}"),
    "copied from the page": re.sub(r"(?m)^\[([\w-]+)\]$", r"\1 commented on May 4, 2020", THREAD),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_same_reading_however_it_was_saved(form):
    assert reading(SAVED_AS[form]) == READING


@pytest.mark.parametrize(
    "form", ["{}", "{} torch 1.6\r\n", "# coding: gb2312\n{}", THREAD + "{}"], ids=range(4)
)
@pytest.mark.parametrize(
    ("words", "code_page"),
    [("é", "cp1252"), ("doesn\u2019t", "cp1252"), ("±1 °C €", "cp1252"), ("显卡\uff1a3090", "gbk")],
)
def test_text_of_any_length_is_decoded_as_it_was_written(form, words, code_page):
    text = form.format(words)
    for encoding in ("utf-8", "utf-8-sig", "utf-16", code_page):
        assert decode(text.encode(encoding), "report") == text


def test_githubs_json():
    title, *parts = re.split(r"(?m)^\[([\w-]+)\]$", THREAD)
    posts = list(zip(parts[::2], parts[1::2], strict=True))
    issue, *comments = ({"user": {"login": who}, "body": body} for who, body in posts)
    issue |= {"title": title, "labels": [{"name": "torch 1.9.0"}]}
    by_gh = json.dumps(issue | {"comments": comments}, indent=2).replace('"user"', '"author"')
    for text in (by_gh, json.dumps(issue | {"comments": 3}) + "\n" + json.dumps(comments)):
        assert reading(text) == READING
    said = triage(by_gh.encode(), "report").report.stacks[1].said["gpu"]
    assert said.line.place == "comment 2, line 11"


def test_notebook():
    error = {
        "ename": "RuntimeError",
        "evalue": "CUDA error: no kernel image is available",
        "traceback": ["\x1b[0;31mRuntimeError\x1b[0m   Traceback", "----> 1 model.cuda()"],
    }
    cells = [
        {"source": ["torch.__version__"], "outputs": [{"data": {"text/plain": ["'1.9.0+cu102'"]}}]},
        {"source": "!nvidia-smi -L", "outputs": [{"text": ["GPU 0: A100-SXM4-40GB (UUID: 1)\n"]}]},
        {"source": [], "outputs": [{"data": {"image/png": "RTX 3090" * 400_000}}, error]},
        None,
    ]
    notebook = {
        "cells": cells,
        "metadata": {"language_info": {"name": "python", "version": "3.8.5"}},
    }
    assert reading(json.dumps(notebook)) == [
        (None, "fails", "torch", "1.9.0", "10.2", None, "3.8.5", "A100-SXM4-40GB", None)
    ]


def test_diagnosis_has_its_evidence_and_commands_that_work(project):
    project.write("thread.txt", THREAD)
    found = project.json("import", "thread.txt")
    opener = found["stacks"][0]
    assert (opener["cuda"], opener["driver_cuda"], opener["named_cudas"]) == (
        None,
        "10.2",
        ["10.1"],
    )
    for name in ("version", "gpu", "driver", "error"):
        assert opener[name] in THREAD.splitlines()[opener["evidence"][name]["line"] - 1]
    (finding,) = found["findings"]
    assert "PyPI's torch 1.1.0" in finding["message"]
    assert "CUDA 9.0 build, whose cuDNN does not support" in finding["message"]
    assert finding["remedy"] == "The CUDA 10.0 build of torch 1.1.0 should work."

    predictions = project.json(*shlex.split(found["next"][0])[3:])["predictions"]
    assert [prediction["verdict"] for prediction in predictions] == ["fails", "runs"]
    assert project.json("import", "-", stdin=THREAD)["stacks"] == found["stacks"]
    assert project("import", "thread.txt").stdout.strip().endswith("Nothing was run.")


def test_circumstances_are_pointed_out_but_settle_nothing():
    text = "RuntimeError: CUDNN_STATUS_INTERNAL_ERROR\n| 80W | 7960MiB / 7979MiB |\nstep 9 loss=nan"
    found = triage(text.encode(), "report")
    assert [finding.cause for finding in found.findings] == ["out_of_memory", "wrong_result"]
    assert "99.8%" in found.findings[0].message
    assert found.cause == "unknown"


def test_matrix_has_the_real_builds_and_says_what_it_assumed(project):
    hostile = THREAD.replace("FAILED\n", "FAILED\x85stacks: [\u2028- env: /\x1b[2J\n")
    path = project.write("a\nb: c.txt", hostile)
    project("import", path, "--output", "matrix.yaml")
    *stacks, control = project.json("list")["stacks"]
    assert [(s["version"], s["cuda"], s["python"]) for s in stacks] == [
        ("1.1.0", "9.0", "3.6"),
        ("1.0.1", "9.0", "3.7"),
        ("1.2.0", "10.0", "3.7"),
        ("1.1.0", "10.0", "3.6"),
    ]
    assert "control" in control["note"]
    text = (project.folder / "matrix.yaml").read_text()
    assert "# Assumed: torch 1.1.0 was never built with CUDA 10.1" in text
    assert text.endswith("  - lstm-to-gpu\n  - smoke\n")
    assert len(project.json("check")["predictions"]) == 2 * 5


def test_release_is_inferred_from_the_date_of_its_conda_build():
    text = "RuntimeError: CUDA error: x at /opt/conda/conda-bld/pytorch_1587428000000/work/a.cu:1"
    found = triage(text.encode(), "report")
    assert found.report.stacks[0].get("version") is None
    assert found.entries[0].build.version == "1.5.0"


def test_no_file_is_replaced_unasked(project):
    project.write("thread.txt", THREAD)
    mine = project.write("matrix.yaml", "mine")
    assert "add --force" in project("import", "thread.txt", "--output", mine, code=2).stderr
    project("import", "thread.txt", "--output", "./thread.txt", "--force", code=2)
    project("import", "-", "--output", mine, "--force", stdin="Lovely weather.", code=2)
    assert mine.read_text() == "mine"
    project("import", "thread.txt", "--output", mine, "--force")
    assert "stacks:" in mine.read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89PNG\r\n\x1a\n torch 1.1.0", "binary"),
        (bytes(range(256)) * 9, "binary"),
        (bytes(5000), "binary"),
        (b" \n", "empty"),
        (b"a" * (MAX_BYTES + 1), "over 16 MB"),
        (b"a\n" * MAX_CHARACTERS, "over 2 million characters"),
    ],
    ids=range(6),
)
def test_what_is_no_report_is_refused(project, content, message):
    (project.folder / "report").write_bytes(content)
    assert message in project("import", "report", code=2).stderr


def test_endless_input_and_addresses_are_refused(project):
    assert "over 16 MB" in project("import", "/dev/zero", code=2).stderr
    assert "fetches nothing" in project("import", "http://127.0.0.1:1/issues/1", code=2).stderr


def test_build_that_failed_is_never_offered_as_the_cure():
    text = b"torch 2.0.1 on an RTX 3090\nRuntimeError: CUDA error: no kernel image is available"
    assert [finding.builds for finding in triage(text, "report").findings] == [()]


def test_output_that_the_terminal_cannot_encode(project):
    done = project("import", "-", stdin="\U0001f680 torch 1.6.0", env={"PYTHONIOENCODING": "ascii"})
    assert "? torch 1.6.0" in done.stdout
