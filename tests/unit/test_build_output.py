"""What Docker's builders say, and the flushing beside a build."""

import base64
import os
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.engines.base import BuildLog
from runner.engines.docker import buildkit, images, writeback
from runner.engines.docker.build_output import BuildOutput
from runner.model.events import Progress
from runner.recipes.recipe import Recipe, read_lock
from runner.stacks.indexes.sources import Sources
from tests.support.cli import ROOT

LOCK = read_lock(ROOT / "dockerfiles/torch1.6.0-cuda10.2-cudnn7.6.5-py3.7")
RUN = "[stage-2 4/6] RUN python3 /opt/cudamatrix/install.py layer /opt/cudamatrix/{}.json"


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 127 else bytes([number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def vertex(name, has_started=True):
    started = field(5, field(1, 1798225858)) if has_started else b""
    return field(1, field(1, b"sha256:0") + field(3, name.encode()) + field(4, 1) + started)


def output(text):
    return field(3, field(1, b"sha256:0") + field(3, 2) + field(4, text))


def message(*parts):
    return {"id": "moby.buildkit.trace", "aux": base64.b64encode(b"".join(parts)).decode()}


def follow(tmp_path, *messages):
    events = []
    log = BuildLog(Sources(tmp_path), Progress(events.append))
    reader = BuildOutput(Recipe(None, LOCK), log)
    for each in messages:
        reader.read(each)
    reader.finish()
    return reader, log, events


@given(st.lists(st.text()), st.lists(st.binary(max_size=400)), st.integers(0, 2**64))
def test_trace_is_read_past_fields_that_are_unknown(names, texts, number):
    unknown = field(99, number) + varint(98 << 3 | 1) + bytes(8) + varint(97 << 3 | 5) + bytes(4)
    parts = [unknown, *map(vertex, names), vertex("later", has_started=False), *map(output, texts)]
    assert buildkit.trace_in(message(*parts)) == buildkit.Trace(names, b"".join(texts))


@given(st.binary())
def test_damaged_trace_invents_nothing(data):
    assert len(buildkit.trace_in(message(data)).output) <= len(data)


def test_steps_begin_once_and_in_order_though_cached_ones_go_unnamed(tmp_path):
    framework = vertex(RUN.format("framework"))
    waiting = vertex(RUN.format("packages"), has_started=False)
    _, log, events = follow(
        tmp_path, message(waiting, framework), message(framework, vertex(RUN.format("python")))
    )
    assert log.steps_begun == 2
    assert [event.text.split()[1] for event in events] == ["the", "the", "Python", "torch"]


def test_line_is_whole_however_it_is_cut(tmp_path):
    line = "error: Cannot fetch https://me:sécret@host/x\n".encode()
    reader, _, events = follow(tmp_path, *(message(output(bytes([byte]))) for byte in line))
    assert [event.detail for event in events] == ["error: Cannot fetch https://***@host/x"]
    assert reader.has_installer_failed


def test_password_of_a_proxy_with_no_scheme_is_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "me:a-long-password@proxy:3128")
    _, _, events = follow(tmp_path, message(output(b"By me:a-long-password@proxy:3128")))
    assert [event.detail for event in events] == ["By me:***@proxy:3128"]


@pytest.mark.parametrize(
    ("step", "line", "expected"),
    [
        ("RUN python3 install.py tools uv", b"whatever pip says", True),
        (RUN.format("framework"), b"Caused by: dns error", True),
        (RUN.format("framework"), b"Hash mismatch", False),
    ],
)
def test_failures_that_the_classic_builder_may_not_have(tmp_path, step, line, expected):
    reader, _, _ = follow(tmp_path, message(vertex(step)), message(output(line)))
    assert reader.may_have_missed_a_host == expected


@pytest.mark.parametrize(
    "kept",
    [{"RepoTags": ["mine:1"]}, {"RepoDigests": ["mine@sha256:0"]}, {"sibling": True}],
)
def test_steps_go_with_an_image_up_to_one_that_is_needed(kept):
    def image(name, parent):
        names = {"RepoTags": ["<none>:<none>"], "RepoDigests": ["<none>@<none>"]}
        return {"Id": name, "ParentId": parent, **names}

    chain = [image("a", "base"), image("b", "a"), image("c", "b"), image("d", "c")]
    assert list(images._steps_only_of("d", chain)) == ["c", "b", "a"]
    chain[1] |= kept
    chain += [image("other", "b")] if "sibling" in kept else []
    assert list(images._steps_only_of("d", chain)) == ["c"]


def test_cache_of_ours_is_told_from_the_users():
    def record(name, parent, description):
        return {"ID": name, " Parents": parent and [parent], "Description": description}

    records = [
        record("base", None, "from local"),
        record("ours", "base", "exec python3 install.py"),
        record("copy", "ours", "[stage-2 3/6] COPY --from=lock"),
        record("derived", "ours", "exec make"),
        record("theirs", "base", "[2/2] COPY . ."),
    ]
    assert buildkit._lineage(records, "install.py") == ["copy", "ours", "base"]


def test_disk_is_flushed_through_a_folder_that_the_user_may_open(tmp_path, monkeypatch):
    (closed := tmp_path / "docker").mkdir()
    flushed, seen, plain_open = threading.Event(), set(), os.open

    def refusing_open(path, flags):
        if path == closed:
            raise PermissionError
        return plain_open(path, flags)

    def flush(descriptor):
        seen.add(Path(f"/proc/self/fd/{descriptor}").resolve())
        flushed.set()

    monkeypatch.setattr(os, "open", refusing_open)
    monkeypatch.setattr(writeback, "_flush", flush)
    with writeback.writing_back(closed):
        assert flushed.wait(30)
    assert seen == {tmp_path.resolve()}
