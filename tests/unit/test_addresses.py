"""What is kept of an address that has variables or secrets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.guest.install import address_of
from runner.model.errors import BadInput, StackUnavailable
from runner.model.lock import Lock
from runner.model.stack import StackRequest
from runner.stacks.indexes.sources import Sources
from runner.stacks.project.requirement_files import read_requirements

SECRET = "Zq7-very-private-0451"
WHEEL = "lib-1.0-py3-none-any.whl"
COMMIT = "c" * 40


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("T", SECRET)
    monkeypatch.setenv("URL", f"https://me:{SECRET}@a.example/{SECRET}")
    monkeypatch.setenv("GIT", f"git+https://a.example/{SECRET}/r@main")

    def read(text, name="requirements.txt"):
        (tmp_path / name).write_text(text)
        requirements, sources = read_requirements([tmp_path / name]), Sources(tmp_path)
        sources.include(requirements.sources)
        return requirements.added_to(StackRequest(framework="torch")), sources

    return read


@pytest.mark.parametrize(
    ("line", "link"),
    [
        ("lib @ https://a.example/a.zip?token=${T}", None),
        ("lib[a,b]@https://a.example/${T}/a.zip", "lib[a,b] @ https://a.example/${T}/a.zip"),
        ('lib @ https://a.example/${T}.zip ; os_name == "posix"', None),
        (f"https://a.example/${{T}}/{WHEEL}", f"lib @ https://a.example/${{T}}/{WHEEL}"),
        ("https://me:${T}@a.example/${T}.zip", "https://a.example/${T}.zip"),
        ("https://${T}.example/a.zip#subdirectory=${T}", None),
        ("lib @ ${URL}/a.zip", None),
        ("${GIT}", None),
        ("-e git+https://a.example/r@${T}#egg=a", "a @ git+https://a.example/r@${T}#egg=a"),
        ("git+ssh://${T}@a.example/r", None),
        ("git+git@a.example:${T}/r", "git+ssh://git@a.example/${T}/r"),
    ],
)
def test_variable_stays_in_the_request_and_is_filled_in_to_fetch(read, line, link):
    for text, name in ((line, "r.txt"), (f"dependencies:\n- pip:\n  - '{line}'", "e.yml")):
        request, sources = read(text, name)
        assert [each.replace(" @", "@") for each in request.links] == [
            (link or line).replace(" @", "@")
        ]
        assert SECRET not in request.model_dump_json()
        filled = sources.addresses.fill(request.links[0])
        assert SECRET in filled
        assert SECRET not in sources.redact(f"cannot fetch {filled}, or {SECRET}")
        Lock(version=2, stack="a", inputs={"links": list(request.links)}, layers=())


@pytest.mark.parametrize(
    ("line", "locked"),
    [
        ("git+https://a.example/${T}/r@main", f"git+https://a.example/${{T}}/r@{COMMIT}"),
        ("${GIT}#egg=r", f"git+${{GIT}}@{COMMIT}#egg=r"),
    ],
)
def test_git_address_is_locked_at_its_commit(read, line, locked):
    request, sources = read(line)
    found = f"git+https://a.example/{SECRET}/r@{COMMIT}"
    assert sources.addresses.for_lock(found, request.links) == locked
    assert address_of({"url": locked}, sources.settings) == found


def test_address_that_is_not_in_the_users_files_gets_no_value(read):
    _, sources = read("https://a.example/${T}.zip")
    with pytest.raises(StackUnavailable, match="only where your own requirements"):
        sources.addresses.fill("https://b.example/${T}.zip")


@pytest.mark.parametrize(
    "line",
    [
        "-r https://a.example/${T}/r.txt",
        "lib @ hg+https://a.example/${T}",
        "lib lib @ https://a.example/${T}",
        "-i https://[${T}",
        "lib @ https://me:${T}/x@a.example:x/a.zip\\y",
        f"lib @ https://a.example/a.zip?token={SECRET}",
        f"https://a.example/a.zip?X-Amz-Date=1&X-Amz-Signature={SECRET}",
        f"https://a.example/${{T}}.zip?x={SECRET}",
        f"https://a.example/t/{SECRET}/a.zip",
        f"git+ssh://me:{SECRET}@a.example/r",
    ],
)
def test_refusal_shows_no_secret(read, line):
    with pytest.raises(BadInput, match=r"requirements\.txt:1: ") as caught:
        read(line)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("query", ["raw=true", f"ref={COMMIT}1", "download=1&version=1.2.3"])
def test_ordinary_query_is_no_secret(read, query):
    line = f"https://a.example/a.zip?{query}"
    assert read(line)[0].links == (line,)


def test_value_in_an_index_line_is_masked_and_kept_from_buildkit(read):
    _, sources = read("-i https://a.example/${T}/simple")
    assert SECRET not in sources.redact(f"https://a.example/{SECRET}/simple/six/ answered 500")
    assert sources.for_image_build()["ftp_proxy"]


def test_line_that_names_pips_default_index_leaves_the_users_mirror(read, monkeypatch):
    from pip._internal.models.index import PyPI

    def index_after(line):
        return read(line)[1].settings["index_url"]

    monkeypatch.setenv("PIP_INDEX_URL", "https://mirror.example/simple")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert index_after(f"-i {PyPI.simple_url}/") == "https://mirror.example/simple"
    assert index_after("-i https://a.example/simple") == "https://a.example/simple"


PIECES = ["${T}", "${URL}", "${GIT}", "https://", "git+", "a.example", "lib", "-e", ".zip", WHEEL]


def test_no_line_puts_a_value_into_the_request_or_an_error(read):
    @given(st.lists(st.sampled_from([*PIECES, *"/@ ?=:;"]), max_size=6), st.sampled_from(PIECES))
    def check(pieces, last):
        try:
            request, _ = read(f"lib @ https://a.example{''.join(pieces)}/{last}")
        except BadInput as error:
            kept = str(error)
        else:
            kept = request.model_dump_json()
        assert SECRET not in kept

    check()
