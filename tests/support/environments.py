"""Real virtual environments, filled with tiny wheels."""

import subprocess
import venv

from uv import find_uv_bin

from tests.support.wheels import torch_files, wheel

TORCH = wheel("torch", "1.6.0", torch_files("1.6.0", "10.2"), is_hashed=True)


def package(name, version, code="", requires=(), files=None):
    own = files or {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n{code}"}
    return wheel(name, version, own, requires, is_hashed=True)


def make_environment(folder, *wheels):
    venv.create(folder, symlinks=True)
    return install(folder, *wheels)


def install(folder, *wheels):
    """In this order, so a later one overwrites an earlier one's files."""
    for name, content in wheels:
        (folder / name).write_bytes(content)
        command = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "--no-cache", "--no-index"]
        subprocess.run([*command, f"--python={folder}/bin/python", folder / name], check=True)
    return folder


def contents(folder):
    """Without the bytecode that Python writes on any import."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {path: path.read_bytes() for path in files if path.suffix != ".pyc"}
