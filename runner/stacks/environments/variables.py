"""The variables that can change what a training run does."""

import re
from collections.abc import Mapping

from runner.model.secret_forms import is_secret
from runner.model.secrets import Masker

_RELEVANT = re.compile(
    r"(CUDA|CUDNN|CUBLAS(LT)?|NCCL|GLOO|(PY)?TORCH\w*|TRITON|ATEN|XFORMERS|FLASH|DEEPSPEED|DS"
    r"|ACCELERATE|TRANSFORMERS|TOKENIZERS|HF|BNB|PL|MXNET|TF|XLA|JAX|KERAS|NUMBA|NUMEXPR|NPY"
    r"|PANDAS|SKLEARN|OPENCV|OMP|GOMP|KMP|MKL(DNN)?|OPENBLAS|DNNL|ONEDNN|MALLOC|GRPC|SETUPTOOLS"
    r"|PROTOCOL_BUFFERS)_\w+|LD_(LIBRARY_PATH|PRELOAD)|NVIDIA_TF32_OVERRIDE|MPLBACKEND|LC_ALL|TZ"
    r"|PYTHON(PATH|HASHSEED|OPTIMIZE|WARNINGS|UTF8|MALLOC|DEVMODE|SAFEPATH)"
)
# These choose the card, which --gpu does here, or only describe an image.
_OF_THE_MACHINE = re.compile(r"CUDA_(VISIBLE_DEVICES|DEVICE_ORDER)|\w+_VERSION")


def is_relevant(name: str) -> bool:
    return bool(_RELEVANT.fullmatch(name)) and not _OF_THE_MACHINE.fullmatch(name)


def relevant(variables: Mapping[str, str]) -> dict[str, str]:
    """Without any that is empty, is a secret or holds one."""
    masker = Masker()
    return {
        name: value
        for name, value in sorted(variables.items())
        if value and is_relevant(name)
        if not (is_secret(name, value) or masker.first_secret(value))
    }
