"""The ways in which reports write a version. Each named group is a field of the stack.

They are tried in order, and what one has matched is hidden from the rest. So the forms that say
which CUDA is meant come before the one that takes any.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property


class Rank(IntEnum):
    """How far a value is to be trusted over another."""

    HINT = 0
    PROSE = 1
    LISTED = 2
    PRINTED = 3


HINT, PROSE, LISTED, PRINTED = Rank


@dataclass(frozen=True)
class Form:
    needs: str
    """Lower-case text without which the pattern cannot match."""
    rank: Rank
    pattern: str

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.IGNORECASE | re.ASCII)


_START = r"(?<![a-z])(?<![a-z][-_])"
_END = (
    r"(?![\d]|\.\d|\+(?: |$|\))| ?(?:or|and) (?:later|newer|above|higher|greater|up)\b| ?[gm]i?b)"
)
_IS = (
    r"(?:[ :=(\[|@'\"*_-]|', '|'s|\.{3,}|\.?_*version_*|ver\.?|\(gpu\?\)|\(if [a-z ]+\)"
    r"|\b(?:is|was|of|to|from|stable|nightly|lts|gpu|installed|used)\b"
    r"|版本号?|[为是的は到至]|バージョン){0,12}v?"
)
_RELEASE = r"\d{1,2}\.\d{1,2}(?:\.\d{1,2})?(?:\.post\d|(?:a|b|rc)\d{1,2})?(?:\.dev\d+)?"
_VERSION = rf"(?P<version>{_RELEASE})(?:\.x)?"
_BUILT = (
    rf"{_VERSION}(?:(?: ?[+_-] ?|%2B| \(?)cu(?P<cuda>\d{{2,3}})\b"
    r"|\+(?P<cpu>cpu)|\+(?P<other_build>[a-z\d.]+))?"
)
_TORCH = rf"{_START}(?P<torch>(?:py-?|lib)?torch)"
_CUDA = r"\d{1,2}\.\d(?:\.\d+)?(?!\d)"
_ANY_CUDA = r"\d{1,2}\.\d(?:\.\d+)?|\d{1,3}"
_CUDNN = r"\d{4,5}|\d(?:\.\d{1,2}){0,2}"
_PYTHON = r"[23]\.\d{1,2}(?:\.\d{1,2})?"
_DRIVER = r"[3-7]\d\d\.\d{2,3}(?:\.\d{2})?"

# These are read first. Then every path and address is taken out.
FORMS_IN_PATHS = [
    Form(
        "pytorch",
        LISTED,
        rf"(?P<image>pytorch/(?P<conda>(?P<torch>pytorch)): ?{_VERSION}-cuda(?P<cuda>{_CUDA})"
        r"-cudnn(?P<cudnn>\d)(?:-[a-z]+)?)",
    ),
    Form("nvidia/cuda", PROSE, rf"nvidia/cuda(?:gl)?:(?P<toolkit>{_CUDA})[\w.-]*"),
    Form(
        ".whl",
        LISTED,
        rf"(?:/cu(?P<cuda_folder>\d{{2,3}})/)?{_TORCH}-{_BUILT}-cp(?P<python_tag>\d{{2,3}})-\S*",
    ),
    Form(
        "mxnet",
        LISTED,
        rf"{_START}(?P<mxnet>mxnet)[-_]cu(?P<cuda>\d{{2,3}})(?:mkl)?(?:{_IS}{_VERSION}(?:b\d{{8}})?)?",
    ),
    Form("/cu", HINT, r"/whl/(?:nightly/|lts/1\.8/|test/)?cu(?P<cuda>\d{2,3})\b"),
    Form(
        "-packages", PROSE, r"[/\\]lib(?:64)?[/\\]python(?P<python>[23]\.\d{1,2})[/\\](?=site|dist)"
    ),
    Form("python", HINT, r"[/\\]lib(?:64)?[/\\]python(?P<python>[23]\.\d{1,2})[/\\]"),
    Form(
        "python", HINT, r"(?:programs\\python|files|^file \"c:)\\python(?P<python_tag>3\d{1,2})\\"
    ),
    Form("cpython-", HINT, r"\.cpython-(?P<python_tag>3\d{1,2})m?-"),
    Form("torch-", PROSE, rf"(?<=-packages/)(?P<torch>torch)-{_BUILT}(?=-py|\.dist)"),
    Form("cuda", HINT, rf"(?:/usr/local/cuda-|toolkit\\cuda\\v)(?P<toolkit>{_CUDA})"),
]

FORMS = [
    # The driver, and the newest CUDA that it could run.
    Form(
        "driver release",
        PRINTED,
        rf"driver release {_DRIVER} or later(?:, but version (?P<driver>{_DRIVER}))?",
    ),
    Form(
        "driver",
        PRINTED,
        rf"(?:nvidia-smi \S+ )?driver version ?: ?(?P<driver>{_DRIVER})"
        rf"(?: cuda version ?: ?(?P<driver_cuda>{_CUDA}))?",
    ),
    Form("found version", PRINTED, r"found version (?P<driver_cuda_number>\d{4,5})\b"),
    Form("nvidia-smi", LISTED, rf"nvidia-smi{_IS}(?P<driver>{_DRIVER})"),
    Form("nvidia-smi", PROSE, rf"nvidia-smi\D{{0,30}}?cuda{_IS}(?P<driver_cuda>{_CUDA})"),
    Form("kernel module", LISTED, rf"kernel module (?:for \S+ )?(?P<driver>{_DRIVER})"),
    Form(
        "driver",
        PROSE,
        rf"drivers?(?: cuda)?{_IS}(?:cuda )?(?P<driver_cuda>(?:1[0-4]|9)(?:\.\d)?)(?![\d.]\d)",
    ),
    Form(
        "",
        PROSE,
        rf"(?:drivers?|驱动(?:程序)?|ドライバー?){_IS}r?(?P<driver>{_DRIVER}|[3-6]\d\d){_END}",
    ),
    Form("nvidia", PROSE, rf"nvidia{_IS}(?P<driver>{_DRIVER}){_END}"),
    Form("driver", PROSE, rf"(?<![\d.])(?P<driver>{_DRIVER})\)? (?:nvidia |studio )?drivers?\b"),
    Form("tx", HINT, rf"[gr]tx ?\d{{4}}(?: ?ti| super)? \((?P<driver>{_DRIVER})\)"),
    # The framework, and the CUDA that it was built with.
    Form(
        "torch",
        PRINTED,
        rf"{_TORCH}(?:-gpu)?[ =]{_VERSION}[ =](?P<conda>py)(?P<python>\d\.\d+)_"
        r"(?:(?P<cpu>cpu)|cuda(?P<cuda>[\d.]+)_cudnn(?P<cudnn>[\d.]+))_\w+",
    ),
    Form(
        "torch",
        PRINTED,
        rf"{_TORCH}(?:-gpu)?[ =]{_VERSION}[ =](?:py(?P<python_tag>\d{{2,3}})_+)?(?:gpu_)?"
        r"(?P<conda>cuda)(?P<cuda>\d{2,3}|[\d.]+)(?:[a-z_]*py(?P<python_tag_2>\d{2,3}))?"
        r"(?:_cudnn(?P<cudnn>[\d.]+))?\w*",
    ),
    Form("used to build", PRINTED, rf"cuda used to build pytorch ?: ?(?:(?P<cuda>{_CUDA})|\w+)"),
    Form("cuda runtime", PRINTED, rf"(?:^|- )(?-i:CUDA Runtime) (?P<cuda>{_CUDA})"),
    Form(
        "cuda_version=",
        PRINTED,
        rf"CUDA_VERSION=(?P<cuda>{_CUDA}), CUDNN_VERSION=(?P<cudnn>[\d.]+)",
    ),
    Form("cuda_version", PRINTED, r"compiled with CUDA_VERSION (?P<cuda_number>\d{4,5})"),
    Form(
        "torch",
        PRINTED,
        rf"torch\.version\.cuda\)?{_IS}(?:# ?|-> ?|returns |gives |shows )?'?(?P<cuda>{_CUDA})",
    ),
    Form(
        "torch",
        PRINTED,
        r"(?:pytorch has cuda version=|used to compile pytorch \(|torch was compiled with "
        rf"|pytorch binaries were compiled with cuda )(?P<cuda>{_CUDA})",
    ),
    Form(
        "torch",
        LISTED,
        rf"(?:{_START}(?:py)?torch(?:'s)?[ _](?:built (?:with|for) )?cuda(?: build| runtime)?"
        r"|cuda(?: version| runtime)? \(?(?:via|in|from|for|of|(?:\w+ )?by)? ?(?:py)?torch"
        rf"(?: build)?\)?(?= ?:)){_IS}(?P<cuda>{_CUDA})",
    ),
    Form("nvidia", HINT, rf"nvidia[-_]cuda[-_]runtime(?:[-_]cu\d\d)?[ =-]+(?P<cuda>{_CUDA})"),
    Form("pytorch-cuda", HINT, rf"pytorch-cuda[ =]+(?P<cuda>{_CUDA})"),
    Form("torch", PRINTED, rf"^[-*| ]*{_TORCH} version(?: \(gpu\?\))?[ :]+{_BUILT}"),
    Form("torch", PRINTED, rf"python-(?P<python>{_PYTHON})\S* {_TORCH}-{_BUILT}"),
    Form("torch", PRINTED, rf"(?:your installed |yolov\d \S+ \S+ ){_TORCH}[ =]+{_BUILT}"),
    Form("satisfied", LISTED, rf"satisfied: {_TORCH}(?:[<>=!~]\S*)? in .{{0,200}}\({_BUILT}\)"),
    Form(
        "source",
        PROSE,
        rf"{_TORCH}{_IS}{_BUILT}\W{{1,3}}(?:built |compiled )?(?P<own_build>from source)"
        rf"(?: (?:with|for|against) cuda{_IS}(?P<cuda_2>{_CUDA}))?",
    ),
    Form("torch", PRINTED, rf"{_TORCH}\.__version__\)?{_IS}(?:# ?|-> ?)?'?{_BUILT}"),
    Form(
        "torch",
        PROSE,
        rf"{_TORCH}{_IS}{_BUILT}{_END}"
        r"(?:\)? ?(?:\(|(?<=\d)-|(?:\(?(?:built|compiled|installed) )?(?:with|for|against) )"
        rf"cuda{_IS}(?P<cuda_if_built>{_CUDA}))?"
        r"(?P<next_versions>(?:(?:,? and|,? or| ?[,/&]| to| ?-+>) ?v?"
        r"\d\.\d{1,2}(?:\.\d)?(?!\.?\d|\+)){1,6})?",
    ),
    Form(
        "torch",
        HINT,
        rf"{_TORCH} (?:(?:built|compiled) (?:with|for)|for) cuda{_IS}(?P<cuda>{_CUDA})",
    ),
    Form(
        "torch",
        HINT,
        rf"{_TORCH}(?: with |[ +-])cu(?P<cuda>\d{{2,3}})\b",
    ),
    Form("+cu", PROSE, rf"\b(?P<torch>since|to|with|on|from|got) (?=[12]\.[\d.]+\+cu){_BUILT}"),
    Form(
        "+cu",
        PROSE,
        r"(?:^[-*•| ]*|[,;(] ?|\b(?:using|use|is|have|running|version|build|setup|env)s?:? )v?"
        rf"(?=[1-9][\d.]+(?:dev\d+)?\+cu\d)(?P<torch>(?P<unnamed>{_BUILT}))",
    ),
    Form("torch", HINT, rf"(?<![\w.]){_VERSION}(?: version of| 版本的?) ?{_TORCH}\b"),
    Form(
        "mx",
        PROSE,
        rf"{_START}(?P<mxnet>mxnet|mx(?=\.__))(?:-mkl)?{_IS}{_VERSION}(?:b\d{{8}})?{_END}",
    ),
    Form(
        "",
        PROSE,
        rf"{_START}(?P<tensorflow>tensorflow|tf)(?:[-_](?:gpu|nightly)|\[and-cuda\])?"
        rf"(?: version \(use command below\))?{_IS}{_VERSION}{_END}",
    ),
    Form("jax", PROSE, rf"{_START}(?P<jax>jax)(?:lib|\[\w+\])?{_IS}{_VERSION}{_END}"),
    # Other CUDAs, and cuDNN.
    Form("built against", HINT, rf"built against cuda {_CUDA}"),
    Form(
        "compiled",
        PRINTED,
        r"compiled against (?:\((?P<cudnn_tuple>\d+, \d+, \d+)\)|(?P<cudnn>\d{4,5}))",
    ),
    Form("cuda runtime version", PRINTED, rf"cuda runtime version ?: ?(?P<toolkit>{_CUDA})"),
    Form("release", PRINTED, rf"tools, release (?P<toolkit>{_CUDA})(?:, V[\d.]+)?"),
    Form(
        "",
        PROSE,
        r"(?:nvcc(?: -V| --version)?|cuda compiler|(?:system|host|local)(?: cuda)? toolkit"
        r"|cuda toolkit"
        rf"|(?:system|host|detected)(?= cuda)){_IS}(?:cuda{_IS})?(?P<toolkit>{_CUDA})",
    ),
    Form(
        "cudnn",
        PROSE,
        rf"cuda ?[/&+] ?cudnn{_IS}(?:cuda{_IS})?(?P<loose_cuda>{_ANY_CUDA})"
        rf"(?: ?[/,&+] ?v?(?P<cudnn>{_CUDNN})(?!\d))?",
    ),
    Form("nvidia", HINT, rf"nvidia[-_]cudnn[-_]cu\d\d[ =-]+(?P<cudnn>{_CUDNN})"),
    Form(
        "cudnn",
        PROSE,
        rf"(?<![a-z_-])cudnn(?:\.version\(\)\)?)?{_IS}(?P<cudnn>{_CUDNN})(?!\d|\+ )",
    ),
    Form("cudnn", PROSE, rf"(?<=\d[-_])cudnn(?P<cudnn>{_CUDNN})(?![\d-])"),
    Form(
        "cuda",
        PROSE,
        rf"{_START}cuda(?:toolkit)?(?!:\d(?![\d.])){_IS}(?P<loose_cuda>{_ANY_CUDA}){_END}"
        rf"(?:(?: ?[,/]| and| or) ?(?P<loose_cuda_2>{_CUDA}))?",
    ),
    Form("cu", HINT, r"(?<![\w+.-])cu(?P<cuda_beside>\d{2,3})\b"),
    # Python, and the GPU's compute capability.
    Form("python", PRINTED, rf"^[-*| ]*python version ?: ?(?P<python>{_PYTHON})"),
    Form("py", PROSE, rf"{_START}python3?{_IS}(?P<python>{_PYTHON}){_END}"),
    Form("py", HINT, rf"(?<![\w.])py ?(?P<python>{_PYTHON})(?![\w.])"),
    Form(
        "capability",
        PRINTED,
        r"(?:with|of) cuda capability (?:sm_(?P<capability_tag>\d{2,3})|(?P<capability>\d+\.\d))",
    ),
    Form("arch=", PRINTED, r"\(arch=(?P<capability>\d+\.\d)\)"),
    Form(
        "capability",
        PROSE,
        r"(?<!minimum )(?<!supports )(?<!requires )(?:compute[ _]|gpu has |device )capability"
        rf"(?: \(cc\))?{_IS}(?P<capability>\d+\.\d){_END}",
    ),
]
