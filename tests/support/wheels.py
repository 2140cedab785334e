"""Tiny wheels that stand in for gigabyte ones."""

import base64
import hashlib
import io
import zipfile

_TORCH = """
import ctypes, os, random, types
from . import version
__version__ = version.__version__
for library in filter(None, os.environ.get("TINY_TORCH_LOADS", "").split(":")):
    ctypes.CDLL(library)
_C = types.SimpleNamespace(_cudnn_version=lambda: {cudnn})
cuda = types.SimpleNamespace(is_available=lambda: "TINY_TORCH_SEES_NO_GPU" not in os.environ)
_generator = random.Random()
rand = _generator.random
_threads = ctypes.CDLL(None).getenv(b"OMP_NUM_THREADS") != 0, hasattr(random, "x")
if "TINY_TORCH_RUNS" in os.environ:
    exec(os.environ["TINY_TORCH_RUNS"])
def get_num_threads():
    return _threads
def manual_seed(seed):
    _generator.seed(seed)
    _generator.first = seed
def initial_seed():
    return _generator.first
"""


def wheel(name, version, files=None, requires=(), tag="py3-none-any", is_hashed=False):
    """Its file name and content, the same on every call."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = dict(files or {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"})
    files[f"{stem}.dist-info/METADATA"] = "\n".join(metadata) + "\n"
    files[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{path},{_hash(text) if is_hashed else ','}\n" for path, text in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{stem}-{tag}.whl", content.getvalue()


def _hash(text):
    data = text if isinstance(text, bytes) else text.encode()
    sha256 = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"sha256={sha256},{len(data)}"


def torch_files(version, cuda, cudnn=7605):
    return {
        "torch/__init__.py": _TORCH.format(cudnn=cudnn),
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
    }


def torch_wheel(version, cuda, cudnn=7605, **more):
    return wheel("torch", version, torch_files(version, cuda, cudnn), **more)


def source_files(name, version, requires=(), imports="os"):
    call = f"name={name!r}, version={version!r}, install_requires={list(requires)}"
    call += f", py_modules=[{name!r}]"
    return {
        "setup.py": f"import {imports}, setuptools\nsetuptools.setup({call})",
        f"{name}.py": f"VERSION = {version!r}",
    }


def source_archive(name, version, **more):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in source_files(name, version, **more).items():
            archive.writestr(zipfile.ZipInfo(f"{name}-{version}/{path}"), text)
    return f"{name}-{version}.zip", content.getvalue()
