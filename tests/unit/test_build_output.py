"""What Docker's builders say, and which of their layers are ours."""

import pytest

from runner.engines.base import BuildLog
from runner.engines.docker import build_cache, images
from runner.engines.docker.build_output import BuildOutput
from runner.model.events import Progress
from runner.recipes.recipe import Recipe, read_lock
from runner.stacks.indexes.sources import Sources
from tests.support.cli import ROOT

LOCK = read_lock(ROOT / "dockerfiles/torch1.6.0-cuda10.2-cudnn7.6.5-py3.7")
RUN = "[stage-2 4/6] RUN python3 /opt/cudamatrix/install.py layer /opt/cudamatrix/{}.json"


# As Docker 28 with buildx prints it. Docker 20.10 also prints each step's digest.
FAILED_BUILD = f"""#0 building with "default" instance using docker driver

#7 {RUN.format("framework")}
#7 sha256:f77c3a977f1fa8747657de496fce32e7f29d7b1d312f0d9883560f87749097f3
#7 0.113 Downloading torch
#7 ...

#7 {RUN.format("framework")}
#7 12.72 error: uv failed.
#7 ERROR: executor failed running [/bin/sh -c python3 install.py]: exit code: 3
------
 > {RUN.format("framework")}:
12.72 error: uv failed.
------
ERROR: failed to build: failed to solve: executor failed running
"""


def follow(tmp_path, plain="", classic=()):
    events = []
    log = BuildLog(Sources(tmp_path), Progress(events.append))
    reader = BuildOutput(Recipe(None, LOCK), log)
    for line in plain.splitlines(keepends=True):
        reader.read_buildkit(line)
    for message in classic:
        reader.read_classic(message)
    return reader, log, events


def test_steps_begin_once_and_in_order_though_cached_ones_go_unnamed(tmp_path):
    _, log, events = follow(tmp_path, FAILED_BUILD + f"#6 {RUN.format('python')}")
    assert log.steps_begun == 2
    begun = [event.text.split()[1] for event in events if not event.detail]
    assert begun == ["the", "the", "Python", "torch"]


def test_only_a_steps_own_output_is_shown_and_the_first_error_is_kept(tmp_path):
    reader, _, events = follow(tmp_path, FAILED_BUILD)
    assert [e.detail for e in events if e.detail] == ["Downloading torch", "error: uv failed."]
    assert reader.problem.endswith("exit code: 3")


def test_line_is_whole_however_it_is_cut(tmp_path):
    line = "error: Cannot fetch https://me:sécret@host/x"
    _, _, events = follow(tmp_path, classic=[*({"stream": c} for c in line), {"error": "failed"}])
    assert [event.detail for event in events] == ["error: Cannot fetch https://***@host/x"]


def test_password_of_a_proxy_with_no_scheme_is_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "me:a-long-password@proxy:3128")
    _, _, events = follow(tmp_path, classic=[{"stream": "By me:a-long-password@proxy:3128\n"}])
    assert [event.detail for event in events] == ["By me:***@proxy:3128"]


@pytest.mark.parametrize(
    ("step", "line", "expected"),
    [
        ("[installer 3/3] RUN python3 install.py tools uv", "whatever pip says", True),
        (RUN.format("framework"), "Caused by: dns error", True),
        (RUN.format("framework"), "Hash mismatch", False),
    ],
)
def test_failures_that_the_classic_builder_may_not_have(tmp_path, step, line, expected):
    reader, _, _ = follow(tmp_path, f"#5 {step}\n#5 0.1 {line}\n")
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
    assert build_cache._own_and_below(records, "install.py") == ["copy", "ours", "base"]
