"""From a request to a real build."""

import pytest

from runner.model.errors import BadInput
from runner.model.gpu import Gpu
from runner.model.versions import numbers
from runner.stacks.builds import catalogue
from runner.stacks.indexes.torch_index import expected_wheel, parse_page
from tests.support.facts import ON_PYPI


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("torch: 1.1", "torch1.1.0-cuda9.0-cudnn7.5.1-py3.7"),
        ("torch: 1.10", "torch1.10.2-cuda10.2-cudnn7.6.5-py3.7"),
        ("torch: 1.0", "torch1.0.1-cuda9.0-cudnn7.4.2-py3.7"),
        ("{torch: 1.1, cuda: 10.0}", "torch1.1.0-cuda10.0-cudnn7.5.1-py3.7"),
        ("{torch: 1.8, cuda: 11}", "torch1.8.1-cuda11.1-cudnn8.0.5-py3.7"),
        ("{torch: 1.7, python: 3.9}", "torch1.7.1-cuda10.2-cudnn7.6.5-py3.9"),
        ("{torch: 1.6, cudnn: 7.6.3}", "torch1.6.0-cuda10.1-cudnn7.6.3-py3.7"),
        ("torch: 1.6.0+cu101", "torch1.6.0-cuda10.1-cudnn7.6.3-py3.7"),
        ("{PyTorch: v1.6, CUDA: cu92}", "torch1.6.0-cuda9.2-cudnn7.6.3-py3.7"),
        ("torch: 2.0", "torch2.0.1-cuda11.7-cudnn8.5.0-py3.10"),  # which can `torch.compile`
        ("{torch: 2.0, python: 3.11}", "torch2.0.1-cuda11.7-cudnn8.5.0-py3.11"),
        ("{torch: 2.5.1, cudnn: 9.1}", "torch2.5.1-cuda12.4-cudnn9.1.0-py3.11"),
        ("{torch: 2.5.1, cudnn: 9.5}", "torch2.5.1-cuda12.4-cudnn9.5.1-py3.11"),
        ("{torch: 1.6, pip: [torch]}", "torch1.6.0-cuda10.2-cudnn7.6.5-py3.7"),
        (
            "{torch: 1.10.0, cuda: 11.0, source: conda-forge}",
            "torch1.10.0-cuda11.0-cudnn8-py3.9-conda",
        ),
        ("{mxnet: 1.4.0, cuda: 9.2}", "mxnet1.4.0-cuda9.2-py3.6"),
        ("{mxnet: 1.6.0, cuda: 10.2}", "mxnet1.6.0.post0-cuda10.2-py3.6"),
    ],
)
def test_request_resolves_to_a_real_build(matrix, entry, expected):
    assert matrix.ids(entry) == [expected]


@pytest.mark.parametrize(("version", "facts"), ON_PYPI.items())
def test_catalogue_agrees_with_the_installed_wheels(matrix, version, facts):
    (stack,) = matrix.stacks(f"stacks: [{{torch: {version}}}]")
    assert (stack.cuda, stack.cudnn, stack.source) == (*facts, "pypi")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{torch: 1.6.0, cuda: 11.0}", "only 9.2, 10.1, 10.2. Nearest with CUDA 11.0: torch 1.7.0"),
        ("torch: 1.18", "nearest are 1.13.1, 2.0.0"),
        ("{torch: 1.1, python: 3.9}", "only 3.6, 3.7"),
        ("{torch: 1.6, cudnn: 8.0}", "cuDNN 7.6.5 built in"),
        ("{torch: 2.5.1, cudnn: 8.9}", "needs cuDNN 9"),
        ("{torch: 2.5.1, cudnn: 9.1.7}", "nearest: 9.1.1, 9.2.0"),
        ("{torch: 1.6, pip: torch==1.2}", "would replace torch 1.6.0"),
        ("{mxnet: 1.4.0, source: conda-forge}", "no CUDA build of mxnet"),
    ],
)
def test_what_was_never_built_is_refused_with_the_nearest(matrix, entry, words):
    with pytest.raises(BadInput, match=r"matrix\.yaml:2: ") as refusal:
        matrix.ids(entry)
    assert words in str(refusal.value)


def test_lists_multiply_and_skip_what_was_never_built_or_is_excluded(matrix):
    stacks = matrix.stacks(
        "stacks: [{torch: [1.5.1, 1.10], cuda: [10.2, 11.3]}, {torch: 1.5.1}, {torch: 1.2}]\n"
        "exclude: [{torch: 1.10, cuda: 10.2, reason: not used here}, {cuda: 10.0}]"
    )
    assert [(stack.version, stack.cuda) for stack in stacks] == [
        ("1.5.1", "10.2"),
        ("1.10.2", "11.3"),
    ]
    assert len(matrix.notices) == 3
    assert "never built with CUDA 11.3" in matrix.notices[1]
    assert "not used here" in matrix.notices[0]


def test_other_inputs_give_other_ids_in_any_order(matrix):
    entries = ["pip: [a, b]", "pip: [a]", "as_of: 2020-01-01", "pip: []"]
    ids = [matrix.ids(f"{{torch: 1.6, {entry}}}")[0] for entry in entries]
    assert len(set(ids)) == 4
    assert matrix.ids("{torch: 1.6, pip: [b, a]}") == ids[:1]


@pytest.mark.parametrize(
    ("capability", "driver", "expected"),
    [
        ("6.1", "440.59", ("1.12.1", "10.2")),
        ("6.1", "580.65", ("2.14.1", "12.6")),
        ("8.9", "535.54", ("2.14.1", "12.6")),
        ("3.7", "470.86", ("2.7.1", "11.8")),
        ("3.5", "470.86", ("1.3.0", "10.1")),
        ("12.0", "570.26", ("2.11.0", "12.8")),
        ("3.0", "470.86", None),
    ],
)
def test_control_is_the_newest_that_suits(matrix, capability, driver, expected):
    matrix.gpu = Gpu(index=0, uuid="GPU-0", name="any", capability=capability, driver=driver)
    _, *control = matrix.stacks("stacks: [{torch: 1.1}, {torch: auto}]")
    assert [(stack.version, stack.cuda) for stack in control] == ([expected] if expected else [])


def test_catalogue_is_tidy_and_each_torch_release_has_one_build_on_pypi():
    builds = catalogue.builds()
    assert catalogue.to_csv(builds) == catalogue.BUILDS_FILE.read_text()
    wheels = [b for b in builds if b.package == "torch"]
    on_pypi = [numbers(b.version) for b in wheels if b.source == "pypi"]
    assert sorted(on_pypi) == sorted({numbers(b.version) for b in wheels})
    assert all(build.pythons and build.released and build.cuda for build in builds)


@pytest.mark.parametrize(
    ("version", "cuda", "python", "path"),
    [
        ("1.1.0", "10.0", "3.7", "cu100/torch-1.1.0-cp37-cp37m-linux_x86_64.whl"),
        ("1.2.0", "9.2", "3.6", "cu92/torch-1.2.0+cu92-cp36-cp36m-manylinux1_x86_64.whl"),
        ("1.7.0", "11.0", "3.8", "cu110/torch-1.7.0+cu110-cp38-cp38-linux_x86_64.whl"),
        ("2.6.0", "11.8", "3.11", "cu118/torch-2.6.0+cu118-cp311-cp311-linux_x86_64.whl"),
        ("2.6.0", "12.6", "3.11", "cu126/torch-2.6.0+cu126-cp311-cp311-manylinux_2_28_x86_64.whl"),
    ],
)
def test_file_names_on_pytorchs_index(version, cuda, python, path):
    wheel = expected_wheel(version, cuda, python)
    assert f"{wheel.folder}/{wheel.file_name}" == path


def test_index_page_yields_only_this_folders_linux_wheels():
    links = [
        "/whl/cpu/torch-1.4.0-cp37-cp37m-linux_x86_64.whl",
        "/whl/cu100/torch-1.4.0-cp37-cp37m-win_amd64.whl",
        "/whl/cu100/torch-1.4.0-cp37-cp37m-manylinux2014_aarch64.whl",
        "/whl/cu100/torch-1.4.0-cp313-cp313t-linux_x86_64.whl",
        "/whl/cu100/torch-1.4.0%2Bcpu-cp37-cp37m-linux_x86_64.whl",
        "/whl/cu100/torch-latest-cp37-cp37m-linux_x86_64.whl",
        "../torch-1.4.0%2Bcu100-cp37-cp37m-linux_x86_64.whl#sha256=" + "a" * 64,
    ]
    page = "".join(f'<a href="{link}">x</a>' for link in links)
    (wheel,) = parse_page(page, "http://mirror/whl/cu100/torch/", "cu100")
    assert (str(wheel.version), wheel.sha256) == ("1.4.0+cu100", "a" * 64)
    assert list(filter(wheel.suits, ["3.6", "3.7", "3.8"])) == ["3.7"]
