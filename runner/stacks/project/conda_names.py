"""From a conda package to the one on a pip index that stands for it."""

import re
from typing import Final

from runner.model.errors import BadInput
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.statements import NO_CUDA, CudaStatement

_LIMIT = r"[<>=!~]{0,2}[\d*][\w.*+]*"
_SPEC = re.compile(rf"(?:\S+::)?([\w.-]+) ?({_LIMIT}(?:[,|]{_LIMIT})*)?(?:[= ]([\w*.+]+))?")
_LONGEST_SPEC = 500  # _SPEC takes quadratic time
# Their builds do not say `py`.
_METAPACKAGE = re.compile(r"(tensorflow|keras|mxnet|faiss|xgboost|caffe|cupy).*")
# conda numbers these by the library inside, and pip's index lacks many of those releases.
_BY_SERIES = ("opencv", "py-opencv", "pyqt")
_TOOLKIT = re.compile(r"cuda(-?toolkit(-dev)?|-version|-runtime|-cudart)?")
_RENAMED = {
    "pytorch": "torch",
    "pytorch-gpu": "torch",
    "pytorch-cpu": "torch",
    "torchvision-cpu": "torchvision",
    "torchtriton": "triton",
    "opencv": "opencv-python-headless",
    "py-opencv": "opencv-python-headless",
    "matplotlib-base": "matplotlib",
    "seaborn-base": "seaborn",
    "numpy-base": "numpy",
    "dask-core": "dask",
    "msgpack-python": "msgpack",
    "pytables": "tables",
    "pyqt": "PyQt5",
    "python-graphviz": "graphviz",
    "python-tzdata": "tzdata",
    "brotli-python": "brotli",
    "python-fastjsonschema": "fastjsonschema",
    "python-lmdb": "lmdb",
    "python-xxhash": "xxhash",
    "pyg": "torch-geometric",
    "ruamel_yaml": "ruamel.yaml",
}
# Some of these names belong to unrelated packages on pip's index.
_NOT_PYTHON = re.compile(
    r"_.*|lib(?!rosa|tmux|sass|cst).*|cuda.*|cudnn|nccl|pytorch-(cuda|mutex)|cpuonly|magma.*"
    r"|(open)?blas|mkl(-devel|-include)?|nomkl|intel-.*|llvm-.*|tbb|python_abi|ca-certificates"
    r"|openssl|gnutls|nettle|krb5|curl|wget|git|make|cmake|g(cc|xx|fortran).*|(c|cxx)-compiler"
    r"|binutils.*|ld_impl.*|sysroot.*|kernel-headers.*|ncurses|readline|sqlite|tk|xz|zlib|zstd"
    r"|bzip2|lz4-c|lzo|snappy|blosc|brotli(-bin)?|expat|icu|pcre2?|gettext|gmp|mpc|mpfr|tzdata"
    r"|yaml|zeromq|c-ares|hdf[45]|jpeg|openjpeg|jasper|giflib|lcms2|lerc|freetype|fontconfig"
    r"|cairo|pixman|harfbuzz|graphite2|graphviz|pango|fribidi|glib|dbus|gst.*|qt(-.*)?|xorg-.*"
    r"|freeglut|ffmpeg|lame|x26[45]|openh264|sox|(open)?mpi(ch)?|nodejs|pandoc|vc|vs20.*|icc_rt"
    r"|m2w64-.*|msys2-.*|winpty|anaconda"
)


def add(requirements: ProjectRequirements, spec: str, origin: str) -> None:
    """`spec` is as conda takes it: `numpy`, `numpy=1.16`, `pytorch::pytorch=1.1.0=py3.7_0`."""
    tidy = re.sub(r"(?<=[<>=,|]) ", "", " ".join(spec.split()))
    tidy = re.sub(r"(\.[\d*]+) ?,? ?(?=[<>!])", r"\1,", tidy)
    found = _SPEC.fullmatch(tidy) if len(tidy) <= _LONGEST_SPEC else None
    if not found:
        raise BadInput(
            f"{origin}: {spec[:200]!r} is not a conda package. Write it like numpy=1.16."
        )
    name, version, build = found[1].lower(), (found[2] or "").replace(" ", ""), found[3]
    if cuda := _cuda_of(name, version, build or ""):
        kind: Final = "toolkit" if _TOOLKIT.fullmatch(name) else "library"
        requirements.cudas.append(CudaStatement(cuda, origin, kind))
    requirements.has_condas_torch |= _RENAMED.get(name) == "torch"
    if pip_name := name if name == "python" else on_pip(name, build):
        requirements.add(pip_name + _specifier(version, name in ("python", *_BY_SERIES)), origin)
    elif not cuda:
        requirements.leave_out(name, "no Python package; `system` adds Debian's")


def _cuda_of(name: str, version: str, build: str) -> str | None:
    """The CUDA that this package has conda choose torch's build by."""
    is_torch = _RENAMED.get(name) == "torch"
    if name in ("cpuonly", "pytorch-cpu") or (is_torch and "cpu" in build):
        return NO_CUDA
    if found := re.search(r"cuda(?:(\d+)\.(\d)|(\d+)(\d))", build if is_torch else name):
        return ".".join(filter(None, found.groups()))
    found = re.match(r"[=>~]*(\d+(?:\.\d)?)", version)
    return found[1] if found and (name == "pytorch-cuda" or _TOOLKIT.fullmatch(name)) else None


def on_pip(name: str, build: str | None) -> str | None:
    """The package's name on a pip index, or None if it is no Python package."""
    # The build of every Python package says so.
    is_native = build is not None and "py" not in build and "*" not in build
    is_native &= not _METAPACKAGE.fullmatch(name)
    return _RENAMED.get(name) or (None if is_native or _NOT_PYTHON.fullmatch(name) else name)


def _specifier(version: str, is_by_series: bool) -> str:
    version = version.rpartition("|")[2]
    fuzzy = re.fullmatch(r"(==?)?(\d+(?:\.\d+)*)(\.?\*)?", version)
    if not fuzzy:
        return "" if version in ("*", "=*") else re.sub(r"^=?(?=\d)", "==", version)
    if is_by_series:
        return f"=={'.'.join(fuzzy[2].split('.')[:2])}.*"
    return f"=={fuzzy[2]}" + ("" if fuzzy[1] == "==" and not fuzzy[3] else ".*")
