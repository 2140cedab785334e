"""Sets up the GCC and the nvcc that the installer has unpacked into a stack.

Usage: PREFIX compiler | PREFIX nvcc | PREFIX triton VERSION

Only a recipe with a compiler holds this file, which stands alone like the installer.
"""

import os
import re
import shlex
import sys
from pathlib import Path

_TARGET = "x86_64-conda-linux-gnu"
_CUDA_FILES = "targets/x86_64-linux"
_PROGRAMS = "gcc g++ cpp ar as ld nm objcopy objdump ranlib readelf strip make ninja"
# After its own folders GCC searches the machine's, where `system` puts headers and libraries.
_GCC_SPECS = """
*cpp:
+ -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu

*link_libgcc:
+ -L/usr/lib/x86_64-linux-gnu -L/usr/lib64 %%{!static:-rpath %s/cuda/lib64}

"""
# A process has one libstdc++. torch would load the machine's, which may be older than GCC needs.
_LOAD_LIBSTDCXX = "import _ctypes, os; _ctypes.dlopen(next(filter(os.path.exists, %a)), 0)\n"


def replace_file(path: Path, text: str) -> None:
    """Never in place, since a conda package's files are hard links into the cache."""
    new = path.with_name(path.name + ".new")
    new.write_text(text)
    new.chmod(0o755)
    new.replace(path)


def link(path: Path, target: Path) -> None:
    if os.path.lexists(path):
        path.unlink()
    path.symlink_to(target)


def add_command(prefix: Path, name: str, program: Path) -> None:
    if program.exists():
        script = '#!/bin/sh\nexec %s "$@"\n' % shlex.quote(str(program))
        replace_file(prefix / "bin" / name, script)


def run_at_start(prefix: Path, name: str, line: str) -> None:
    """In each process of the stack's Python."""
    for site in prefix.glob("lib/python3*/site-packages"):
        replace_file(site / (name + ".pth"), line)


def set_up_compiler(prefix: Path) -> None:
    """Makes it work from the stack's bin, with no conda environment activated."""
    home = prefix / "compiler"
    for name, program in [("cc", "gcc"), ("c++", "g++")] + [(n, n) for n in _PROGRAMS.split()]:
        add_command(prefix, name, home / "bin" / (_TARGET + "-" + program))
        add_command(prefix, name, home / "bin" / program)
    for specs in home.glob("lib/gcc/*/*/specs"):
        # A specs file splits words at spaces, and conda has written the bare path there.
        escaped = re.sub(r"([ %])", r"\\\1", str(prefix))
        text = specs.read_text().replace(str(prefix), escaped)
        replace_file(specs, text.rstrip() + "\n" + _GCC_SPECS % escaped)
        # Only the linker looks here, so the stub never stands in for a driver.
        link(specs.with_name("libcuda.so"), home / _CUDA_FILES / "lib/stubs/libcuda.so")
        libraries = [str(folder / "lib/libstdc++.so.6") for folder in (prefix, home)]
        run_at_start(prefix, "00-libstdcxx", _LOAD_LIBSTDCXX % libraries)


def set_up_triton(prefix: Path, version: str) -> None:
    """Triton 2.1 to 2.3 refuse to link where they find no libcuda.so, whatever GCC would find."""
    stubs = prefix / "compiler" / _CUDA_FILES / "lib/stubs"
    if version.startswith("2.1."):  # it asks the ldconfig on PATH, and takes no setting
        line = shlex.quote("libcuda.so => %s/libcuda.so" % stubs)
        script = '#!/bin/sh\n/sbin/ldconfig "$@" || exit\n[ "$*" != -p ] || echo %s\n' % line
        replace_file(prefix / "bin/ldconfig", script)
    elif version.startswith(("2.2.", "2.3.")):
        setting = "import os; os.environ.setdefault('TRITON_LIBCUDA_PATH', %a)\n" % str(stubs)
        run_at_start(prefix, "triton-libcuda", setting)


def set_up_nvcc(prefix: Path) -> None:
    """Lays CUDA_HOME out as NVIDIA's toolkit is, with links to the framework's own libraries."""
    home, files = prefix / "cuda", prefix / "nvcc" / _CUDA_FILES
    home.mkdir()
    for name in ("bin", "nvvm", "targets"):
        link(home / name, prefix / "nvcc" / name)
    link(home / "include", files / "include")
    link(home / "lib64", files / "lib")
    add_command(prefix, "nvcc", home / "bin/nvcc")
    for folder in (_CUDA_FILES, "lib/python3*/site-packages/nvidia/*"):
        for library in prefix.glob(folder + "/lib/lib*.so.*"):
            for name in (library.name, library.name.partition(".so.")[0] + ".so"):
                link(files / "lib" / name, library)


def main(prefix: str, part: str, version: str = "") -> None:
    if part == "compiler":
        set_up_compiler(Path(prefix))
    elif part == "nvcc":
        set_up_nvcc(Path(prefix))
    else:
        set_up_triton(Path(prefix), version)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as problem:
        sys.exit("error: %s" % problem)
