"""Files of packages, as people write them."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from runner.model.errors import BadInput
from runner.model.stack import StackRequest
from runner.stacks.builds.resolve import Resolver
from runner.stacks.declared.files import files_in, read_project
from runner.stacks.indexes.sources import Sources
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.pip_format import PipReader
from runner.stacks.project.requirement_files import read_requirements

TORCH = StackRequest(framework="torch", version="1.6")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, name="requirements.txt", **others):
        for each, content in {name: text, **others}.items():
            (tmp_path / each).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / each).write_bytes(content.encode() if isinstance(content, str) else content)
        first, *others = files_in(tmp_path)
        return read_project([first], tmp_path, others)

    return read


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("numpy >= 1.16 , <1.17   # why", "numpy<1.17,>=1.16"),
        ("numpy>=1.16.*", "numpy>=1.16"),
        ("numpy>=1.16.4+mkl", "numpy>=1.16.4"),
        ("six==1.12.0 \\\n  --hash=sha256:00 \\\n  --hash=sha256:11", "six==1.12.0"),
        ("gym[atari]; python_version<'3.8'", 'gym[atari]; python_version < "3.8"'),
        ("six @ file:///tmp/build/80754af9/six_1605205327372/work", "six"),
        ("numpy=1.16.4=py37h7e9f1db_0", "numpy==1.16.4.*"),
        ("sklearn", "scikit-learn"),
        ("git+https://git.example/a/apex", "git+https://git.example/a/apex"),
        ("-e git://git.example/a.git@v1#egg=a-1.0", "a @ git+https://git.example/a.git@v1"),
        ("git+git@git.example:a/b.git#egg=b", "b @ git+ssh://git@git.example/a/b.git"),
        (
            "git+https://git.example/c.git#egg=coco&subdirectory=PythonAPI",
            "coco @ git+https://git.example/c.git#subdirectory=PythonAPI",
        ),
        ("b @ git+https://me:secret@git.example/b", "b @ git+https://git.example/b"),
        ("b @ git+https://me:s^{t@git.example/b", "b @ git+https://git.example/b"),
        ("https://a.example/m-1-py3-none-any.whl", "m @ https://a.example/m-1-py3-none-any.whl"),
    ],
)
def test_line(read, line, expected):
    request = read(f"# top\n\n{line}\n").added_to(TORCH)
    assert [*request.pip, *request.links] == [expected]
    assert request.origins == {expected: "requirements.txt:3"}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-32"),
        lambda text: text.encode("latin-1"),
    ],
)
def test_encoding(read, save):
    assert read(save("scipy # café\nsix\n")).added_to(TORCH).pip == ("scipy", "six")


def test_environment_that_conda_exported_in_a_windows_code_page(tmp_path):
    path = tmp_path / "environment.yml"
    path.write_bytes("dependencies:\r\n  - six\r\nprefix: C:\\Users\\José\r\n".encode("cp1252"))
    assert read_requirements([path]).added_to(TORCH).pip == ("six",)


def test_includes_and_constraints_also_in_a_circle(read):
    others = {"more/base.txt": "-r ../requirements.txt\n-c pins.txt\nsix", "more/pins.txt": "a<2"}
    request = read("--requirement=more/base.txt\nscipy", **others).added_to(TORCH)
    assert (request.pip, request.constraints) == (("scipy", "six"), ("a<2",))


def test_index_lines_are_kept_but_for_pytorchs_own(read, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    requirements = read(
        "-f https://download.pytorch.org/whl/torch_stable.html\n"
        "-i https://${TOKEN}@index.example/simple --trusted-host index.example"
    )
    assert requirements.sources.places == {
        "index_url": ["https://secret@index.example/simple"],
        "trusted_hosts": ["index.example"],
    }


@pytest.mark.parametrize(
    ("line", "pin"),
    [
        ("torch==1.1.0", "1.1.0"),
        ("Torch >= 1.10", "1.10"),
        ("torch==1.7.1+cu110", "1.7.1"),
        ("torch==1.0.1.post2", "1.0.1"),
        ("pytorch=1.2.0=py3.7_cuda10.0.130_cudnn7.6.2_0", "1.2.0"),
        ("https://a.example/cu100/torch-1.1.0-cp37-cp37m-linux_x86_64.whl", "1.1.0"),
        ("torch==1.4; sys_platform=='win32'\ntorch==1.6; sys_platform=='linux'", "1.6"),
        ("torch", None),
    ],
)
def test_stacks_torch_and_its_domain_libraries_override_the_files(read, line, pin):
    requirements = read(f"{line}\ntorchvision\nnvidia-cudnn-cu12==9.1\npkg-resources==0.0.0\nsix")
    assert requirements.choice.oldest == pin
    assert requirements.added_to(TORCH).pip == ("six", "torchvision")
    assert not requirements.added_to(TORCH).links


def test_torchtext_is_unpinned_only_where_it_takes_one_torch(read):
    assert read("torchtext==0.8.1").added_to(TORCH).pip == ("torchtext",)
    assert read("torchtext==0.4.0").added_to(TORCH).pip == ("torchtext==0.4.0",)


def test_stacks_own_pip_wins_and_another_framework_stays(read):
    request = read("numpy==1.14\nmxnet==1.4").added_to(TORCH.model_copy(update={"pip": ("NumPy",)}))
    assert request.pip == ("NumPy", "mxnet==1.4")


ENVIRONMENT = """
name: paper
channels: [pytorch]
dependencies:
  - _libgcc_mutex=0.1=main
  - blas=1.0=mkl
  - readline
  - python=3.6.9=h265db76_0
  - pytorch::pytorch=1.1.0=py3.6_cuda10.0.130_cudnn7.5.1_0
  - cudatoolkit=10.0
  - mkl_fft=1.0.12=py36ha843d7b_0
  - numpy >=1.16 <1.17
  - scipy 1.2.*
  - opencv=3.4.2=py37h6fd60c2_1
  - tensorflow=1.14.0=h4531e10_0
  - librosa >=0.6, <0.7
  - pip
  - pip:
    - tqdm==4.32
    - -r more.txt
"""


def test_conda_environment(read):
    requirements = read(ENVIRONMENT, "environment.yml", **{"more.txt": "six"})
    request = requirements.added_to(TORCH)
    assert request.pip == (
        "librosa<0.7,>=0.6",
        "numpy<1.17,>=1.16",
        "opencv-python-headless==3.4.*",
        "scipy==1.2.*",
        "six",
        "tensorflow==1.14.0.*",
        "tqdm==4.32",
    )
    assert (requirements.choice.oldest, request.python_hint) == ("1.1.0", "==3.6.*")
    assert request.origins["tqdm==4.32"] == "environment.yml:19"


POETRY = """
[tool.poetry.dependencies]
python = "^3.8"
torch = "^1.7.1"
numpy = "~1.19.2"
tqdm = "*"
tiny = "^0.2.3"
old = {version = "0.8", python = "<3.7"}
docs = {version = "1", optional = true}
"""


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pyproject.toml", '[project]\ndependencies = ["torch==1.7.1", "six<2"]', ["six<2"]),
        (
            "pyproject.toml",
            POETRY,
            [
                "numpy<1.20,>=1.19.2",
                'old==0.8; python_full_version < "3.7"',
                "tiny<0.3,>=0.2.3",
                "tqdm",
            ],
        ),
        ("setup.py", "NEEDS = ['torch>=1.7.1', 'six']\nsetup(install_requires=NEEDS)", ["six"]),
    ],
)
def test_python_project(read, name, text, expected):
    requirements = read(text, name)
    assert (list(requirements.added_to(TORCH).pip), requirements.choice.oldest) == (
        expected,
        "1.7.1",
    )


def test_package_in_the_project_brings_its_dependencies(read, tmp_path):
    requirements = read(
        "-e ./libs/mine", **{"libs/mine/setup.py": "setup(install_requires=['six'])"}
    )
    assert (list(requirements.local), requirements.added_to(TORCH).pip) == (
        [tmp_path / "libs/mine"],
        ("six",),
    )


@pytest.mark.parametrize(
    ("text", "version", "python"),
    [
        ("torch==1.1.0", "1.6", "3.7"),
        ("torch==1.1.0", "2.0", "3.8"),
        ("torch==2.1.0", "2.1", "3.11"),
        ("python==3.6.*", "1.6", "3.6"),
        ("python>=3.10", "1.6", "3.8"),
    ],
)
def test_python_is_the_nearest_to_the_projects(read, tmp_path, text, version, python):
    request = read(text).added_to(TORCH.model_copy(update={"version": version}))
    assert Resolver(Sources(tmp_path), bool).resolve(request).python == python


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("requirements.txt", "six\npip install scipy", "requirements.txt:2: 'pip install scipy'"),
        ("requirements.txt", "-r absent.txt", "requirements.txt:1: there is no file absent.txt"),
        ("requirements.txt", "--target /", "no such line as `--target`"),
        ("requirements.txt", "-e ./absent", "git submodule update"),
        ("requirements.txt", "a @ hg+https://me:secret@a.example/a", "https://***@a.example"),
        ("requirements.txt", "-i https://${CUDAMATRIX_UNSET}@a.example", "is not set"),
        ("requirements.txt", "-i https://[bad", "requirements.txt:1: this holds no valid address"),
        ("requirements.txt", "-r " + "a" * 300, "requirements.txt:1: "),
        pytest.param("requirements.txt", "a\n" * 2001, ":2001: this is past 2,000", id="many"),
        ("pyproject.toml", '[project]\ndependencies = ["=="]', ":2: '==' is not a requirement"),
        ("environment.yml", "name: x", "lists no `dependencies`"),
        ("pyproject.toml", "[project", "is not TOML"),
        ("pyproject.toml", '[project]\ndependencies = "six"', "a list of texts"),
    ],
)
def test_mistake_is_named(read, name, text, words):
    with pytest.raises(BadInput) as caught:
        read(text, name)
    assert words in str(caught.value)


PIECES = [
    "-e ",
    "-i ",
    "git+",
    "https://",
    "a",
    "=",
    "1.0",
    " @ ",
    "#egg=",
    ";",
    " ",
    "[",
    "]",
    "./",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=8).map("".join))
def test_any_line_is_refused_or_stays_one_requirement(tmp_path_factory, line):
    requirements, folder = ProjectRequirements(), tmp_path_factory.getbasetemp()
    try:
        PipReader(requirements, folder).read_line(line, "here", folder)
    except BadInput:
        return
    for each in requirements.packages:
        assert each.text.isprintable()
        assert each.is_link or Requirement(each.text).name
        assert not each.text.startswith("-")
