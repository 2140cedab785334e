"""Each way in which reports state a stack, and each thing that only looks like one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.bug_reports.reading import read_report
from runner.commands.triage import triage
from runner.model.errors import BadInput


def stacks(text):
    """Each as `outcome: field=value ...`, without the framework where that is torch."""
    found = []
    for stack in read_report(text.encode(), "report").stacks:
        pairs = sorted(f"{name}={said.value}" for name, said in stack.said.items())
        found.append(", ".join(pair for pair in pairs if pair != "framework=torch"))
        found[-1] = f"{stack.outcome}: {found[-1]}" if stack.outcome else found[-1]
    return found


FORMS = {
    "PyTorch version   : 2.6.0+cu126\nCUDA runtime version : 12.2.140\nPython version : 3.11.4\n"
    "GPU models and configuration:\nGPU 0: NVIDIA A40\nGPU 1: NVIDIA A40\n"
    "cuDNN version: /usr/lib/x86_64-linux-gnu/libcudnn.so.8.9.1": (
        "cuda=12.6, gpu=NVIDIA A40, python=3.11.4, toolkit=12.2, version=2.6.0"
    ),
    "[pip] torch (0.4.1)\nCUDA used to build PyTorch: 9.2.148": "cuda=9.2, version=0.4.1",
    "| NVIDIA-SMI 384.90  Driver Version: 384.90 |\n|  0  Tesla P100-PCIE...  On  | 0:1 |\n"
    "| N/A 35C P4 24W / 250W | 0MiB / 16276MiB |": "driver=384.90, gpu=Tesla P100-PCIE",
    "|  0  NVIDIA GeForce ...  Off  | 0:1 |\nIt is a 4070 super": "gpu=4070 super",
    "Driver Version   : 535.54.03\nCUDA Version   : 12.2\n  Product Name  : NVIDIA L4": (
        "driver=535.54.03, driver_cuda=12.2, gpu=NVIDIA L4"
    ),
    "Cuda compilation tools, release 11.6, V11.6.55": "toolkit=11.6",
    "pytorch 1.9.0 py3.9_cuda11.1_cudnn8.0.5_0 pytorch": (
        "cuda=11.1, cudnn=8.0.5, python=3.9, variant=conda, version=1.9.0"
    ),
    "pytorch=1.2.0=py3.6_cuda92_cudnn7_0": (
        "cuda=9.2, cudnn=7, python=3.6, variant=conda, version=1.2.0"
    ),
    "pytorch 1.11.0 cuda112py39ha0cca9b_1": "cuda=11.2, python=3.9, variant=conda, version=1.11.0",
    "torch 2.0.1 pypi_0 pypi\ncudatoolkit 11.3.1 h2bc3f7f_2": "version=2.0.1",
    "conda install pytorch==1.7.1 cudatoolkit=11.0 -c pytorch": "cuda=11.0, version=1.7.1",
    "pip install torch==2.2.2 --index-url https://mirror.example/whl/cu118": (
        "cuda=11.8, version=2.2.2"
    ),
    "torch==2.5.1\nnvidia-cuda-runtime-cu12==12.4.127\nnvidia-cudnn-cu12==9.1.0.70": (
        "cuda=12.4, cudnn=9.1.0, version=2.5.1"
    ),
    "Name: torchtext\nVersion: 0.10.0\nName: torch\nVersion: 1.9.0+cu102": (
        "cuda=10.2, version=1.9.0"
    ),
    "https://mirror.example/cu113/torch-1.11.0%2Bcu113-cp310-cp310-linux_x86_64.whl": (
        "cuda=11.3, python=3.10, version=1.11.0"
    ),
    "FROM pytorch/pytorch:1.5-cuda10.1-cudnn7-runtime": (
        "cuda=10.1, cudnn=7, image=pytorch/pytorch:1.5-cuda10.1-cudnn7-runtime, variant=conda, "
        "version=1.5"
    ),
    "FROM nvidia/cuda:11.3.1-cudnn8-devel\nRUN pip install torch==1.12.0": (
        "toolkit=11.3, version=1.12.0"
    ),
    ">>> print(pd.__version__, torch.__version__)\n1.5.3 2.0.1": "version=2.0.1",
    "Requirement already satisfied: torch>=1.7 in /a/b (1.12.1+cu113)": "cuda=11.3, version=1.12.1",
    "Found existing installation: torch 1.10\nSuccessfully installed torch-1.7.1": "version=1.7.1",
    "The code was tested on a V100, but I use an RTX 3070": "gpu=RTX 3070",
    "I don't have an A100, only a GTX 1080. We use sliding windows 10 frames long.": "gpu=GTX 1080",
    "torch 1.1.0 (built from source with CUDA 10.1)": "cuda=10.1, variant=source, version=1.1.0",
    "[Environment]\n\ntorch 1.6.0\n\n[Hardware]\n\nRTX 3090": "gpu=RTX 3090, version=1.6.0",
    "NVIDIA Release 22.04\nPyTorch Version 1.12.0a0+bd13bc6": "variant=source, version=1.12.0a0",
    "- PyTorch Version (e.g., 1.0): 1.7\n- CUDA/cuDNN version: 11.0/8.0.4\n- GPU: 4x V100": (
        "cudnn=8.0.4, gpu=V100, version=1.7"
    ),
    "### Version\n\n1.4.2\n\n### PyTorch version\n\n2.1.0\n\n### Driver\n12.4": (
        "driver_cuda=12.4, version=2.1.0"
    ),
    "cuda10.0+cudnn7+pytorch1.2, a 2080ti": "cudnn=7, gpu=2080ti, version=1.2",
    "I have pytorch 1.4 with CUDA 10.0": "cuda=10.0, version=1.4",
    "I have pytorch 1.4 with CUDA 11.4": "version=1.4",
    "Ultralytics 8.1 Python-3.9.7 torch-2.0.0+cu117 CUDA:0 (Tesla T4, 15102MiB)": (
        "cuda=11.7, gpu=Tesla T4, python=3.9.7, version=2.0.0"
    ),
    "- `transformers` version: 4.9.0\n- PyTorch version (GPU?): 1.9.0+cu111 (True)": (
        "cuda=11.1, version=1.9.0"
    ),
    "{'GPU 0,1': 'TITAN Xp', 'NVCC': 'tools, release 9.0, V9.0.1', 'PyTorch': '1.5.0', "
    "'details': 'built with:\\n  - CUDA Runtime 10.2\\n  - CuDNN 7.6.5\\n'}": (
        "cuda=10.2, cudnn=7.6.5, gpu=TITAN Xp, toolkit=9.0, version=1.5.0"
    ),
    "CUDA compiler   CUDA 11.1\nPyTorch   1.8.1 @/opt/torch\nGPU 0   A10 (arch=8.6)": (
        "capability=8.6, gpu=A10, toolkit=11.1, version=1.8.1"
    ),
    "----Python Info----\nVersion : 3.7.2\n----Pip Info----\nVersion : 19.0\n"
    "----MXNet Info----\nVersion : 1.5.1\nkeras-mxnet 2.2.4\nmxnet_cu101mkl": (
        "cuda=10.1, framework=mxnet, python=3.7.2, version=1.5.1"
    ),
    "print(torch.__version__)\nprint(torch.version.cuda, cudnn.version())\n\n2.4.1\n12.1 90100": (
        "cuda=12.1, cudnn=9.1.0, version=2.4.1"
    ),
    "显卡\uff1aRTX3060\uff0c驱动版本\uff1a511.65\uff0ccuda版本11.6\uff0ctorch版本1.10.2+cu102": (
        "cuda=10.2, driver=511.65, gpu=RTX3060, version=1.10.2"
    ),
}
LOOK_ALIKES = [
    "torchaudio==2.1.0+cu118\ntorch-scatter 2.0.9\npytorch-lightning 1.5.0\nfacenet-pytorch 2.5.2",
    "opencv-python 3.4.2\npython-dateutil 2.7.1\ntorchvision 0.4.0",
    "PyTorch version [e.g. 1.10.0]\n<!-- such as torch 1.6.0 on an RTX 3090 -->\ntorch>=1.7",
    "(pytorch1.4) me@box:/data/envs/python3.5-torch1.2/run$ ls",
    "torch: device cuda:0, line 3090, epoch 2080, 1080x1920 frames, L2 loss, file.py#L40",
    "torch was built for -gencode arch=compute_86,code=sm_86",
    "I have torch and the latest cuda (v10) here",
    "Should I try torch 1.8.1?",
]


@pytest.mark.parametrize(("text", "expected"), FORMS.items(), ids=lambda text: text[:30])
def test_form(text, expected):
    assert stacks(text) == [expected]


@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_look_alike_states_nothing(text):
    assert stacks(text) == [""]


def test_value_that_cannot_exist_is_left_out_and_named():
    report = read_report(b"I use PyTorch 1.17 and torch 11.8, from cu181", "report")
    assert set(report.stacks[0].said) == {"framework"}
    assert len(report.doubts) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "torch 1.12.1 works fine, but with torch 1.13.0 it crashes on my A100.",
            ["fails: gpu=A100, version=1.13.0", "works: gpu=A100, version=1.12.1"],
        ),
        (
            "Going from pytorch 1.8.0 to 1.7.1 fixed the error on the RTX 2070.",
            ["fails: gpu=RTX 2070, version=1.8.0", "works: gpu=RTX 2070, version=1.7.1"],
        ),
        (
            "With torch 1.6.0 it fails on the RTX 3090 but runs fine on my GTX 1080 Ti.",
            ["fails: gpu=RTX 3090, version=1.6.0", "works: gpu=GTX 1080 Ti"],
        ),
        ("torch 1.4.0 runs fine for an hour, and then it crashes.", ["fails: version=1.4.0"]),
        ("torch 1.4.0 works on the CPU. With a GPU I get this error.", ["fails: version=1.4.0"]),
        ("torch 1.5.0, 1.6.0 and 1.7.0 all fail", [f"fails: version=1.{n}.0" for n in (5, 6, 7)]),
        (
            "torch 2.10.0+cu128 was fine. Since 2.11.0+cu128 it crashes.",
            ["fails: cuda=12.8, version=2.11.0", "works: cuda=12.8, version=2.10.0"],
        ),
        ("I tried torch 1.5.0. It did not help.", ["fails: version=1.5.0"]),
        (
            "It crashes at once.\n\n## Workaround\n\ntorch==2.4.1",
            ["fails: ", "works: version=2.4.1"],
        ),
        (
            "My run crashes.\nThis fixed it for me\npip install torch==2.0.1+cu118",
            ["fails: ", "works: cuda=11.8, version=2.0.1"],
        ),
        (
            "It fails with torch 1.5+cu92 and torch 1.5+cu101. So do both of these in torch 1.5.1.",
            [f"fails: cuda={c}, version={v}" for v in ("1.5", "1.5.1") for c in ("9.2", "10.1")],
        ),
    ],
)
def test_what_fails_is_told_from_what_works(text, expected):
    assert stacks(text) == expected


FOOTER = "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
WARNING = "UserWarning: Found GPU0 NVIDIA GB10 which is of cuda capability 12.1."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"RuntimeError: CUDA error: misaligned address\n{FOOTER}", "illegal_access"),
        ("RuntimeError: CUDA error: an illegal memory\naccess was encountered", "illegal_access"),
        ("RuntimeError: CUDA error: unspecified laun\nch failure", "launch_failure"),
        ("CUDA error\n\nRuntimeError: CUDA error: out of memory", "out_of_memory"),
        ("RuntimeError: CUBLAS_STATUS_INTERNAL_ERROR\nCUDA error: launch timed out", "unknown"),
        (
            "RuntimeError: CUDNN_STATUS_BAD_PARAM\nthread: [1,0,0] Assertion `i < n`",
            "device_assert",
        ),
        (
            "PyTorch was compiled  against (8, 9, 2): cuDNN version  incompatibility",
            "library_mismatch",
        ),
        ("    if 'CUDA out of memory' in str(error):\nKeyError: 'loss'", "python_error"),
        (WARNING, "arch_unsupported"),
        (f"{WARNING}\nIt still trains fine.", None),
        (f"{WARNING}\nOn the old card it trains fine.", "arch_unsupported"),
        ("torch 1.3.1+cu101 is stuck on my RTX 3080", "arch_unsupported"),
        ("torch 2.1.0+cu121, driver 470.57, torch.cuda.is_available() is False", "driver_too_old"),
        ("torch 2.1.0+cu121, driver 470\n>>> torch.cuda.is_available()\nFalse", "driver_too_old"),
        ("torch 1.9.0+cu102\nGPU 0: Quadro P400\nGPU 1: RTX A6000\nIt hangs", "arch_unsupported"),
        ("Could not load library libcudnn.so.8\nRuntimeError: CUDNN_STATUS_X", "library_mismatch"),
        ("torch 2.3.0 on a Jetson AGX Orin is stuck", "unknown"),
        ("torch 2.1.0+cpu, torch.cuda.is_available() is False", "no_gpu_runtime"),
        ("torch 1.13.1+cu117, Tesla T4\nRuntimeError: CUFFT_INTERNAL_ERROR", "unknown"),
        ("torch 1.13.1+cu117, RTX 4080\nRuntimeError: CUFFT_INTERNAL_ERROR", "arch_unsupported"),
        # Only if it were PyPI's build, and nothing shows that it is.
        ("torch 1.1.0, RTX 2080\nRuntimeError: CUDNN_STATUS_EXECUTION_FAILED", "unknown"),
        # Windows builds hold other kernels than the Linux wheels.
        ("Windows 11, torch 2.8.0+cu128, GTX 1070\nRuntimeError: CUDA error: unknown", "unknown"),
    ],
)
def test_cause(text, cause):
    assert triage(text.encode(), "report").cause == cause


WORDS = " ".join([*FORMS, *LOOK_ALIKES, WARNING, "works fails\n\n[user1]\n\n> { [ 0 9999 ."]).split(
    " "
)


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=40), st.sampled_from(" \n"))
def test_any_text_is_read_or_refused_and_each_value_has_its_line(words, gap):
    text = gap.join(words)
    try:
        found = triage(text.encode(), "report")
    except BadInput:
        return
    for said in (said for stack in found.report.stacks for said in stack.said.values()):
        assert 1 <= said.line.number <= text.count("\n") + text.count("\r") + 1
