"""What the catalogue does not say, from real uv and a loopback index."""

import hashlib

import pytest

from runner.model.errors import BadInput, StackUnavailable
from runner.stacks.indexes.sources import Sources
from runner.stacks.indexes.web import open_web
from runner.stacks.locking.index_lock import IndexLocker
from tests.support.index import Index, serving
from tests.support.wheels import torch_wheel, wheel

CP311, ANY_PYTHON = "cp311-cp311-manylinux_2_28_x86_64", "py3-none-manylinux_2_28_x86_64"
SAME_MINOR, SAME_MAJOR = "different CUDA versions", "different CUDA major versions"


@pytest.fixture
def index(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # away from other commands' clearing
    index = Index()
    with serving(index) as index.url:
        for name, value in index.settings().items():
            monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
        yield index


def add_torch(index, version, cuda, tag=CP311, **more):
    folder = "cu" + cuda.replace(".", "")
    index.add_to_pytorch(folder, torch_wheel(f"{version}+{folder}", cuda, tag=tag, **more))


def on_pypi(name, version, says, check=""):
    files = {f"{name}/version.py": says, f"{name}/extension.py": f"MESSAGE = {check!r}"}
    return wheel(name, version, files)


@pytest.fixture
def lock(matrix, index, tmp_path):
    """The versions that come from PyTorch's index."""

    def lock(entry):
        (stack,) = matrix.stacks(f"stacks: [{entry}]")
        sources = Sources(tmp_path)
        with open_web(sources) as web:
            wheels = IndexLocker(sources).lock(web, stack, must_hash=True)
        return [each.package.version for each in wheels]

    return lock


@pytest.mark.parametrize("tag", [ANY_PYTHON, "py310-none-linux_x86_64", "cp311-none-linux_x86_64"])
def test_domain_library_without_a_python_abi_comes_from_the_index(index, lock, tag):
    add_torch(index, "2.14.1", "12.6")
    index.add_to_pytorch("cu126", wheel("torchvision", "0.29.2+cu126", tag=tag))
    assert lock("{torch: 2.14.1, cuda: 12.6, pip: torchvision}")[1:] == ["0.29.2+cu126"]


def test_domain_library_of_the_users_choice_comes_from_the_index(index, lock):
    add_torch(index, "2.14.0", "12.6")
    for version, torch in [("0.28.0", "2.13.0"), ("0.29.0", "2.14.0"), ("0.29.0.post1", "2.15")]:
        built = wheel("torchvision", f"{version}+cu126", requires=[f"torch=={torch}"], tag=CP311)
        index.add_to_pytorch("cu126", built)
    assert lock("{torch: 2.14.0, cuda: 12.6, pip: 'torchvision<0.29.1'}")[1:] == ["0.29.0+cu126"]


@pytest.mark.parametrize(
    ("says", "check", "refused"),
    [
        ("__version__ = '0.23.0+cu130'", SAME_MAJOR, "13.0"),
        ("__version__ = '0.23.0+cu128'", SAME_MINOR, "12.8"),
        ("__version__ = '0.23.0'\ncuda = _check_cuda_version()", SAME_MINOR, "12.8"),
        ("__version__ = '0.23.0+cu128'", SAME_MAJOR, None),
        ("__version__ = '0.23.0'", "", None),
    ],
)
def test_pypis_domain_library_is_taken_only_if_it_would_load(index, lock, says, check, refused):
    add_torch(index, "2.8.0", "12.6")
    index.add(on_pypi("torchvision", "0.23.0", says, check))
    entry = "{torch: 2.8.0, cuda: 12.6, pip: torchvision}"
    if refused:
        with pytest.raises(StackUnavailable, match=f"PyPI's is built for CUDA {refused}"):
            lock(entry)
    else:
        assert lock(entry) == ["2.8.0+cu126"]


def test_another_release_stands_in_for_a_missing_domain_library(index, lock):
    add_torch(index, "2.13.0", "12.6")
    index.add(on_pypi("torchaudio", "2.11.0", "__version__ = '2.11.0+cu130'", SAME_MINOR))
    later = wheel("torchaudio", "2.11.1+cu126", requires=["torch>=2.11"], tag=ANY_PYTHON)
    index.add_to_pytorch("cu126", later)
    assert lock("{torch: 2.13.0, cuda: 12.6, pip: torchaudio}")[1:] == ["2.11.1+cu126"]


def test_wheel_without_a_hash_is_downloaded_once_and_kept(matrix, index, tmp_path):
    index.has_torch_hashes = index.has_ranges = False
    add_torch(index, "2.8.0", "12.6")
    (content,) = index.pytorch.values()
    stacks = matrix.stacks("stacks: [{torch: 2.8, cuda: 12.6}, {torch: 2.8, cuda: 12.6, pip: six}]")
    sources, events = Sources(tmp_path), []
    locker = IndexLocker(sources, events.append)
    with open_web(sources) as web:
        hashes = {locker.lock(web, stack, must_hash=True)[0].package.sha256 for stack in stacks}
    assert hashes == {(hashlib.sha256(content).hexdigest(),)}
    assert len(index.fetched(".whl")) == 1
    assert [file.read_bytes() for file in tmp_path.rglob("*.whl")] == [content]
    assert events[0].text.startswith("Downloading torch-2.8.0+cu126")


@pytest.mark.parametrize(
    ("entry", "version", "cuda", "torchvision"),
    [
        ("{torch: 2.13.0, cuda: 12.9}", "2.13.0", "12.9", "0.28.0"),
        ("{torch: 2.10, cuda: 12.9}", "2.10.0", "12.9", "0.25.0"),
        ("{torch: 2.15.0, cuda: 13.0}", "2.15.0", "13.0", "0.29.2"),
        ("{torch: 2.15.0, cuda: 12}", "2.15.0", "12.9", "0.29.2"),
    ],
)
def test_build_that_only_the_index_knows_is_found(matrix, index, entry, version, cuda, torchvision):
    add_torch(index, version, cuda, requires=["nvidia-cudnn-cu12==9.20.0.48"])
    (stack,) = matrix.stacks(f"stacks: [{entry}]")
    assert (stack.version, stack.cuda, stack.cudnn) == (version, cuda, "9.20.0")
    assert (stack.build.torchvision, bool(stack.build.released)) == (torchvision, True)


def test_python_that_only_the_index_knows_is_found(matrix, index):
    add_torch(index, "2.13.0", "12.6", tag="cp315-cp315-manylinux_2_28_x86_64")
    assert matrix.ids("{torch: 2.13.0, cuda: 12.6, python: 3.15}") == [
        "torch2.13.0-cuda12.6-py3.15"
    ]


def test_never_built_is_said_only_once_the_index_has_answered(matrix, index):
    add_torch(index, "2.13.0", "12.9")
    with pytest.raises(BadInput, match=r"never built with CUDA 12\.9"):
        matrix.ids("{torch: 2.7.1, cuda: 12.9}")
    index.before_answer = lambda path: 401
    index.requests.clear()
    assert len(matrix.ids("{torch: [2.7.1, 2.8.0, 2.13.0], cuda: 12.9}")) == 1
    assert all("is not known to be built" in notice for notice in matrix.notices)
    assert (len(matrix.notices), len(index.requests)) == (2, 1)
