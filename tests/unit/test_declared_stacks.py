"""The stack that a project's own tool would install."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from runner.model.errors import BadInput
from runner.stacks.declared.files import files_in, read_project

INDEX = "https://download.pytorch.org/whl"
PIP, CONDA, TOML = "requirements.txt", "environment.yml", "pyproject.toml"


def conda(*lines):
    return "dependencies:\n" + "".join(f"  - {line}\n" for line in lines)


def pyproject(*lines, more=""):
    return f'[project]\nname = "own"\ndependencies = {json.dumps(lines)}\n{more}'


def uv_index(name, explicit="true"):
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{INDEX}/{name}"\nexplicit = {explicit}\n'


def locked(name, version, more=""):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\n{more}\n'


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": each} for each in cells]})


EXTRAS = pyproject(
    "six",
    more='[project.optional-dependencies]\ncpu = ["torch>=2.4"]\ncu118 = ["torch>=2.4"]\n'
    'cu124 = ["torch>=2.4"]\n[tool.uv.sources]\ntorch = [{index = "cpu", extra = "cpu"},\n'
    '{index = "cu118", extra = "cu118"}, {index = "cu124", extra = "cu124"}]\n'
    + "".join(map(uv_index, ("cpu", "cu118", "cu124"))),
)
BY_SYSTEM = pyproject(
    "torch>=2.2",
    more="[tool.uv.sources]\ntorch = [{index = 'cpu', marker = \"sys_platform != 'linux'\"},\n"
    "{index = 'cu126', marker = \"sys_platform == 'linux'\"}]\n"
    + uv_index("cpu")
    + uv_index("cu126"),
)
POETRY = (
    '[tool.poetry.dependencies]\npython = "~3.10"\ntorch = {version = "^2.1", source = "pt"}\n'
    f'[[tool.poetry.source]]\nname = "pt"\nurl = "{INDEX}/cu118"\npriority = "explicit"\n'
)
PIXI = '[dependencies]\npython = "3.11.*"\npytorch = ">=2.0"\npytorch-cuda = "11.8.*"\n'
PIXI_LOCK = """version: 6
environments:
  default:
    packages:
      osx-arm64:
      - conda: https://channel.example/osx-arm64/pytorch-2.4.0-py3.11_0.tar.bz2
      linux-64:
      - conda: https://channel.example/linux-64/x264-1!164.3095-h166bdaf_2.tar.bz2
      - conda: https://channel.example/linux-64/pytorch-2.2.1-py3.11_cuda11.8_cudnn8.7.0_0.tar.bz2
packages: []
"""
DOCKERFILE = f"""ARG PYTHON=3.10
FROM python:${{PYTHON}}-slim AS base
ENV TORCH 2.1.2
RUN --mount=type=cache,target=/root/.cache apt-get install -y git && \\
    # the build for our cluster
    python3 -m pip install --no-cache-dir torch==$TORCH torchvision \\
      --index-url {INDEX}/cu118; pip install -r $FILE
"""
BASE = "FROM pytorch/pytorch:2.3.1-cuda11.8-cudnn8-runtime\n"
PROJECTS = {
    "extra index": ({PIP: f"--extra-index-url {INDEX}/cu118\ntorch==2.4.1"}, "2.4.1 11.8 3.11"),
    "index and a range": ({PIP: f"-i {INDEX}/cu118\ntorch>=2"}, "2.7.1 11.8 3.11"),
    "extra index without it": (
        {PIP: f"--extra-index-url {INDEX}/cu113\ntorch==2.4.1"},
        "2.4.1 12.1 3.11",
    ),
    "mirror": (
        {PIP: "-f https://mirror.example/pytorch-wheels/cu118/\ntorch==2.2.2"},
        "2.2.2 11.8 3.11",
    ),
    "short pin": ({PIP: "torch==1.5"}, "1.5.0 10.2 3.7"),
    "upper bound": ({PIP: "torch>=2.1,<2.4"}, "2.3.1 12.1 3.11"),
    "torchvision": ({PIP: "torch\ntorchvision==0.14.1+cu116"}, "1.13.1 11.6 3.7"),
    "markers": (
        {PIP: "torch==2.2.0; sys_platform=='darwin'\ntorch==2.1.0+cu118; os_name!='nt'"},
        "2.1.0 11.8 3.11",
    ),
    "toolkit": (
        {CONDA: conda("python=3.8", "pytorch=1.11.0", "cudatoolkit=11.3")},
        "1.11.0 11.3 3.8",
    ),
    "pytorch-cuda": (
        {CONDA: conda("pytorch=1.13", "cudatoolkit=11.3", "pytorch-cuda=11.6")},
        "1.13.1 11.6 3.7",
    ),
    "build string": (
        {CONDA: conda("pytorch=1.7.1=py3.8_cuda11.0.221_cudnn8.0.5_0")},
        "1.7.1 11.0 3.7",
    ),
    "nearest CUDA": ({CONDA: conda("pytorch=1.12.1", "cudatoolkit=11.7")}, "1.12.1 11.6 3.7"),
    "CUDA bounds the release": (
        {CONDA: conda("python=3.9", "pytorch", "cudatoolkit=11.3")},
        "1.12.1 11.3 3.9",
    ),
    "pip's torch in conda": (
        {CONDA: conda("cudatoolkit=11.8", "pip: [torch==2.1.0]")},
        "2.1.0 12.1 3.11",
    ),
    "uv.lock": (
        {TOML: pyproject("torch>=2.2"), "uv.lock": locked("torch", "2.6.0")},
        "2.6.0 12.4 3.11",
    ),
    "uv sources": (
        {
            TOML: BY_SYSTEM,
            "uv.lock": locked(
                "torch", "2.7.0", "resolution-markers = [\"sys_platform != 'linux'\"]"
            )
            + locked("torch", "2.6.0", f'source = {{registry = "{INDEX}/cu126"}}'),
        },
        "2.6.0 12.6 3.11",
    ),
    "uv index": (
        {TOML: pyproject("torch==2.5.1", more=uv_index("cu121", "false"))},
        "2.5.1 12.1 3.11",
    ),
    "unused index": ({TOML: pyproject("torch==2.5.1", more=uv_index("cu121"))}, "2.5.1 12.4 3.11"),
    "lock of tools": (
        {PIP: "torch==2.0.1", TOML: pyproject("six"), "uv.lock": locked("six", "1.16.0")},
        "2.0.1 11.7 3.10",
    ),
    "poetry": ({TOML: POETRY, "poetry.lock": locked("torch", "2.2.2+cu118")}, "2.2.2 11.8 3.10"),
    "python version": (
        {TOML: pyproject("torch==2.5.1"), ".python-version": "# ours\n3.12.4\n"},
        "2.5.1 12.4 3.12",
    ),
    "Python bounds the release": ({PIP: "torch>=1.10", ".python-version": "3.8"}, "2.4.1 12.1 3.8"),
    "pixi": ({"pixi.toml": PIXI, "pixi.lock": PIXI_LOCK}, "2.2.1 11.8 3.11"),
    "pixi's pip": (
        {"pixi.toml": f'[pypi-dependencies.torch]\nversion = "==2.5.1"\nindex = "{INDEX}/cu118"'},
        "2.5.1 11.8 3.11",
    ),
    "base image": ({PIP: "torch>=2\nsix", "Dockerfile": BASE}, "2.3.1 11.8 3.11"),
    "RUN": ({"Dockerfile": DOCKERFILE}, "2.1.2 11.8 3.10"),
    "toolkit image": (
        {PIP: "torch==2.1.0", "Dockerfile": "FROM nvidia/cuda:11.8.0-devel"},
        "2.1.0 12.1 3.11",
    ),
    "setup.cfg": (
        {"setup.cfg": "[options]\ninstall_requires =\n  torch~=1.9.0\n"},
        "1.9.1 10.2 3.7",
    ),
}


def listed(project, files, *flags, **options):
    for name, text in files.items():
        project.write(name, text)
    done = project("list", "--json", "--project", ".", *flags, **options)
    stack = json.loads(done.stdout)["stacks"][0] if done.stdout else {}
    return (
        " ".join(str(stack.get(key)) for key in ("version", "cuda", "python")),
        done.stderr,
        stack,
    )


@pytest.mark.parametrize("name", PROJECTS)
def test_stack(project, name):
    files, expected = PROJECTS[name]
    assert listed(project, files)[0] == expected


def read(folder, files, save=str.encode):
    for name, text in files.items():
        (folder / name).write_bytes(save(text))
    first, *others = files_in(folder)
    return read_project([first], folder, others)


@pytest.mark.parametrize("name", PROJECTS)
def test_files_from_windows_give_the_same(tmp_path, name):
    def save(text):
        return text.replace("\n", "\r\n").encode("utf-16")

    files = PROJECTS[name][0]
    assert read(tmp_path, files, save).choice == read(tmp_path, files).choice


def test_each_choice_has_its_origin(project):
    _, said, stack = listed(project, {PIP: "torch", "Dockerfile": BASE, ".python-version": "3.10"})
    origins = {"torch": "Dockerfile:1", "cuda": "Dockerfile:1", "python": ".python-version"}
    assert stack["chosen_from"] == origins
    assert "Stack: torch 2.3.1 (Dockerfile:1), CUDA 11.8 (Dockerfile:1)" in said


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {PIP: "torch==2.1.0", "Dockerfile": BASE},
            "Dockerfile:1 disagrees: it asks for torch 2.3.1",
        ),
        ({PIP: "torch==2.3.1+cu121", "Dockerfile": BASE}, "disagrees: it asks for CUDA 11.8"),
        ({CONDA: conda("python=3.9", "pytorch=2.1"), ".python-version": "3.11"}, "Python 3.11"),
        ({TOML: pyproject("torch>=2.7"), "uv.lock": locked("torch", "2.6.0")}, "out of date"),
        ({PIP: "torch==2.1.0+cpu"}, "without CUDA"),
        ({PIP: "torch>=2.1,<2.4"}, "allows torch 2.1.0 to 2.3.1"),
        ({PIP: "torch==2.1.0", ".python-version": "3.13"}, "has no wheel for that"),
    ],
)
def test_what_is_in_doubt_is_said(project, files, words):
    assert words in " ".join(listed(project, files)[1].split())


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({TOML: EXTRAS}, "cu118 (CUDA 11.8), cu124 (CUDA 12.4). Choose one with --cuda"),
        ({PIP: "torch"}, "requirements.txt:1 allows any release of torch"),
        (
            {PIP: "six", "Dockerfile": "FROM nvcr.io/nvidia/pytorch:24.01-py3"},
            "give --image nvcr.io",
        ),
    ],
)
def test_project_that_settles_no_stack_is_refused(project, files, words):
    assert words in " ".join(listed(project, files, code=2)[1].split())


def test_setup_py_gives_its_python_and_no_guess_at_a_computed_list(project):
    text = "needs = []\nneeds += ['six']\nsetup(python_requires='>=3.8', install_requires=needs)"
    stack, said, _ = listed(project, {"setup.py": text}, "--torch", "1.13.1")
    assert (stack, "computed" in said) == ("1.13.1 11.7 3.8", True)


def test_flags_choose_among_extras_and_keep_the_projects_cuda(project):
    assert listed(project, {TOML: EXTRAS}, "--cuda", "12.4")[0] == "2.6.0 12.4 3.11"
    assert listed(project, {PIP: "torch==2.1.0+cu118"}, "--torch", "2.4")[0] == "2.4.1 11.8 3.11"
    assert listed(project, {}, "--cuda", "12.1")[0] == "2.1.0 12.1 3.11"


def test_lock_holds_other_packages_and_a_source_is_followed(tmp_path):
    source = '[tool.uv.sources]\nlib = {git = "https://git.example/lib", tag = "v1"}\n'
    manifest = pyproject("torch", "six", "tqdm>=4.60", "lib", more=source)
    lock = locked("torch", "2.6.0") + locked("six", "1.15.0") + locked("tqdm", "4.50.0")
    found = read(tmp_path, {TOML: manifest, "uv.lock": lock})
    assert [each.text for each in found.constraints] == ["six==1.15.0"]
    assert "lib @ git+https://git.example/lib@v1" in [each.text for each in found.packages]


def test_notebooks_cells_install_its_packages(tmp_path):
    cells = (
        "import os",
        "%%capture\n!pip install -q 'six>=1' {name}\n%pip install torch==2.2.0 # old",
    )
    (tmp_path / "a.ipynb").write_text(notebook(*cells))
    found = read_project([tmp_path / "a.ipynb"], tmp_path)
    assert [each.text for each in found.packages] == ["six>=1", "torch==2.2.0"]
    assert found.choice.origins["torch"].endswith("a.ipynb, cell 2")


def test_lock_with_a_release_for_each_python_and_very_long_markers(tmp_path):
    def when(condition):
        systems = (f"python_full_version {condition} and os_name != 'os{n}'" for n in range(60))
        return f"resolution-markers = {json.dumps(list(systems))}"

    lock = locked("six", "1.15.0", when("< '3.11'")) + locked("six", "1.16.0", when(">= '3.11'"))
    found = read(tmp_path, {TOML: pyproject("six"), "uv.lock": lock})
    held = [Requirement(each.text) for each in found.constraints]
    assert [e.marker.evaluate({"python_version": "3.11"}) for e in held] == [False, True]


WORDS = [
    "FROM ",
    "RUN ",
    "ARG ",
    "pip install ",
    "conda install ",
    "torch",
    "==",
    "2.1",
    "$",
    "{",
    "-i ",
    "'",
    "\\",
    "\n",
    " ",
    "=",
]


@given(st.lists(st.sampled_from(WORDS), max_size=14).map("".join))
def test_any_dockerfile_is_read_or_refused(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    (folder / "Dockerfile").write_text(text)
    try:
        found = read_project([folder / "Dockerfile"], folder)
    except BadInput:
        return
    assert not any(each.text.startswith("-") for each in found.packages)
