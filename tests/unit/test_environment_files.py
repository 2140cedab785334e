"""Freezes, lists and locks, as their tools write them and as people pass them on."""

import json
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.model.environment import Environment, Package
from runner.model.errors import BadInput
from runner.stacks.environments.commands import commands_between
from runner.stacks.environments.files import read_listing
from runner.stacks.environments.frameworks import request_for
from runner.stacks.environments.snapshots import snapshot_text
from runner.stacks.environments.variables import relevant

EXPECTED = {"numpy": "1.26.4", "pyyaml": "6.0.1", "torch": "2.1.0+cu121"}
FREEZE = "numpy==1.26.4\nPyYAML==6.0.1\ntorch==2.1.0+cu121\n"
COMMIT = "a" * 40
FORMS = {
    "freeze": FREEZE,
    "pasted": f"```\n(venv) me@box:~$ python -m pip freeze\n{FREEZE}(venv) me@box:~$\n```",
    "compiled": "--extra-index-url https://download.pytorch.org/whl/cu121\nnumpy==1.26.4 \\\n"
    "    --hash=sha256:00\n    # via torch\npyyaml==6.0.1\ntorch==2.1.0+cu121\n"
    "colorama==0.4.6 ; sys_platform == 'win32'\n",
    "wheel files": "numpy @ file:///croot/np/work/numpy-1.26.4-cp311-cp311-linux_x86_64.whl#sha256=00\n"
    "PyYAML==6.0.1\ntorch @ file:///w/torch-2.1.0%2Bcu121-cp311-cp311-linux_x86_64.whl\n",
    "pip list": "Package    Version\n---------- -----------\nnumpy      1.26.4\npip        24.0\n"
    "PyYAML     6.0.1\n-orch 1.0\ntorch      2.1.0+cu121\n\n[notice] A new release of pip is out\n",
    "pip list with builds": "Package Version Build\n------- ------- -----\nnumpy 1.26.4 1\n"
    "PyYAML 6.0.1\ntorch 2.1.0+cu121\n",
    "pip list as JSON": json.dumps([{"name": n, "version": v} for n, v in EXPECTED.items()]),
    "conda list": "# packages in environment at /opt/conda:\n#\n# Name  Version  Build  Channel\n"
    "_libgcc_mutex 0.1 main\nlibffi 3.4.4 h6a678d5_0\nnumpy 1.26.4 py311h08b1b3b_0\n"
    "numpy-base 1.26.4 py311hf175353_0\npython 3.11.5 h955ad1f_0\npyyaml 6.0.1 py311h5eee18b_0\n"
    "torch 2.1.0+cu121 pypi_0 pypi\nyaml 0.2.5 h7b6447c_0\n",
    "conda export": "# platform: linux-64\nnumpy=1.26.4=py311_0\npyyaml=6.0.1=py311_0\n"
    "torch=2.1.0+cu121=pypi_0\nzlib=1.2.13=h5eee18b_0\n",
    "conda env export": "name: x\ndependencies:\n  - numpy=1.26.4=py311_0\n"
    "  - pyyaml=6.0.1=py311_0\n  - python=3.11.5=h955_0\n  - pip:\n    - torch==2.1.0+cu121\n",
    "uv.lock": """version = 1
requires-python = ">=3.8"
[[package]]
name = "app"
version = "0.1"
source = { virtual = "." }
dependencies = [{ name = "colorama", marker = "sys_platform == 'win32'" }, { name = "torch" }]
[[package]]
name = "colorama"
version = "0.4.6"
[[package]]
name = "numpy"
version = "1.24.4"
resolution-markers = ["python_full_version < '3.9'"]
[[package]]
name = "numpy"
version = "1.26.4"
resolution-markers = ["python_full_version >= '3.12'", "python_full_version < '3.12' and python_full_version >= '3.9'"]
[[package]]
name = "pyyaml"
version = "6.0.1"
[[package]]
name = "torch"
version = "2.1.0+cu121"
source = { registry = "https://download.pytorch.org/whl/cu121" }
""",  # noqa: E501
    "poetry.lock": """[[package]]
name = "colorama"
version = "0.4.6"
markers = {main = "platform_system == 'Windows'", dev = "sys_platform == 'win32'"}
[[package]]
name = "numpy"
version = "1.24.4"
python-versions = ">=3.8"
[[package]]
name = "numpy"
version = "1.26.4"
python-versions = ">=3.9"
[[package]]
name = "PyYAML"
version = "6.0.1"
[[package]]
name = "torch"
version = "2.1.0+cu121"
[package.dependencies]
filelock = "*"
[package.source]
type = "legacy"
url = "https://download.pytorch.org/whl/cu121"
[metadata]
python-versions = "^3.8"
""",
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="list.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_listing(tmp_path / name)

    return read


def test_table_that_was_copied_from_a_page(read):
    listing = read(FORMS["pip list"].replace(" ", "\N{NO-BREAK SPACE}"))
    assert listing.environment("3.11").versions == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_packages(read, form, encoding, newline):
    listing = read(FORMS[form].replace("\n", newline).encode(encoding))
    environment = listing.environment("3.11")
    assert (environment.versions, listing.is_loose) == (EXPECTED, False)
    request = request_for(environment)
    assert (request.version, request.cuda, request.python) == ("2.1.0", "12.1", "3.11")


@pytest.mark.parametrize("form", ["uv.lock", "poetry.lock"])
def test_lock_gives_each_python_its_own_release(read, form):
    assert read(FORMS[form]).environment("3.8").versions["numpy"] == "1.24.4"


def test_conda_tells_its_python_and_cuda(read):
    listing = read(
        "# Name Version Build Channel\npython 3.9.7 h12debd9_1\ncudatoolkit 11.3.1 h2bc3f7f_2\n"
        "pytorch 1.12.1 py3.9_cuda11.3_cudnn8.3.2_0 pytorch\n"
    )
    assert (listing.python, listing.cuda) == ("3.9.7", "11.3")
    assert listing.environment("3.9").versions == {"torch": "1.12.1"}


def test_editable_git_and_conda_lines_of_a_freeze(read):
    listing = read(
        "# Editable install with no version control (My_App==0.3)\n-e /home/someone/app\n"
        f"-e git+https://example.org/a/b.git@{COMMIT}#egg=b\n"
        f"timm @ git+https://me:secret@example.org/timm@{COMMIT}\n"
        "numpy @ file:///croot/numpy_and_numpy_base_1682520569166/work\n"
        "utils @ file:///home/someone/utils\n"
        "six @ file:///tmp/build/80754af9/six/work\npkg_resources==0.0.0\n"
    )
    assert listing.environment("3.9").packages == {
        "my-app": Package(version="0.3", fixed="an editable install"),
        "utils": Package(version="", fixed="installed from a folder"),
        "b": Package(version="", link=f"git+https://example.org/a/b.git@{COMMIT}"),
        "timm": Package(version="", link=f"git+https://example.org/timm@{COMMIT}"),
    }
    assert listing.unversioned == {"numpy": date(2023, 4, 26), "six": None}


def test_open_line_makes_it_requirements(read):
    listing = read("torch==1.8.1\npandas\nnumpy<2\n")
    assert (listing.is_loose, listing.requirements) == (True, ["torch==1.8.1", "pandas", "numpy<2"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no package"),
        ("numpy==1.0\nnumpy==2.0\n", "lists numpy twice"),
        ("torch==1.0\nsome words here\n", "list.txt:2"),
        ("Package Version\n------- ---\nnumpy\n", "list.txt:3"),
        ('{"a": 1}', "no freeze, lock or snapshot"),
        ('[[package]]\nname = "a', "is damaged"),
        ('[{"name": "--index-url=x", "version": "1"}]', "no name of a package"),
        ('[[package]]\nname="a"\nsource={url="-oProxyCommand=x"}', "cannot be fetched"),
        ('{"cudamatrix_snapshot": 2}', "newer cudamatrix"),
        ("a==1\n" * 2001, "2,000 packages"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content).environment("3.11")


@given(
    st.sampled_from(list(FORMS.values())),
    st.integers(0, 900),
    st.integers(0, 9),
    st.text(max_size=4),
)
def test_damaged_file_is_read_or_refused(tmp_path_factory, text, start, size, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    start %= len(text)
    path.write_bytes((text[:start] + inserted + text[start + size :]).encode(errors="replace"))
    with suppress(BadInput):
        packages = read_listing(path).environment("3.11").packages
        assert all(name == name.strip() and not name.startswith("-") for name in packages)


def test_snapshot_comes_back_whole_and_sets_no_other_variable(read):
    packages = {"a": Package(version="1"), "b": Package(version="2", fixed="an editable install")}
    saved = Environment(
        python="3.9.7", packages=packages, variables={"OMP_NUM_THREADS": "1"}, machine={"gpu": "T4"}
    )
    document = json.loads(snapshot_text(saved, "11.3"))
    document["variables"]["BASH_ENV"] = "/tmp/x"
    assert read(json.dumps(document)).environment("3.9.7") == saved


def test_variables_are_those_that_matter_and_hold_no_secret():
    kept = {
        "CUDA_LAUNCH_BLOCKING": "1",
        "LD_LIBRARY_PATH": "/usr/local/cuda/lib64",
        "HF_HOME": "/a",
    }
    others = {"HF_TOKEN": "hf_" + "aB3dE5" * 6, "HF_ENDPOINT": "https://me:hunter22@mirror.example"}
    others |= {"CUDA_VISIBLE_DEVICES": "1", "HOME": "/home/me", "NCCL_DEBUG": ""}
    assert relevant(kept | others) == kept


def test_torch_for_another_cuda_leaves_no_package_whose_files_it_overwrites():
    def having(torch, *names):
        packages = {name: Package(version="1") for name in names}
        return Environment(packages=packages | {"torch": Package(version=torch)})

    old = having("2.11.0", "nvidia-cudnn-cu13", "nvidia-cublas", "nvidia-nvshmem-cu13")
    new = having("2.5.1", "nvidia-cudnn-cu12", "nvidia-cublas-cu12")
    assert commands_between(old, new) == [
        "pip uninstall -y nvidia-cudnn-cu13",
        "pip install torch==2.5.1",
    ]


def test_commands_quote_what_they_set_and_leave_broken_pins_alone():
    old = Environment(
        packages={"a": Package(version="2"), "b": Package(version="1")}, variables={"TZ": "x"}
    )
    new = old.with_packages({"a": Package(version="1", requires=("c",)), "b": None})
    new = new.with_variables({"TZ": None, "OMP_PLACES": "a b;c"})
    assert commands_between(old, new) == [
        "pip uninstall -y b",
        "pip install --no-deps a==1",
        "export OMP_PLACES='a b;c'",
        "unset TZ",
    ]
