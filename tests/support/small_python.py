"""A conda channel whose Python 3.7 installs in a moment.

It is conda-forge's own build, repacked without the parts that no test uses. The original comes in
26 packages of 240 MB, and its bzip2 archive alone takes 7 seconds to unpack.
"""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import zipfile

from tests.support.needs import need

_KEPT = re.compile(
    r"bin/python(3|3\.7)?$|lib/lib(crypto|ffi|lzma|ssl|z)\.so|include/python3\.7m/pyconfig\.h"
    r"|lib/python3\.7/(?!site-packages/|idlelib/|lib2to3/|tkinter/|test/|config-.*\.[ao]$)"
)
_AS_THEY_ARE = {"pip": ["python", "wheel"], "wheel": ["python"]}


def make_channel(prefix, archives, channel):
    """`prefix` holds the real Python, which was installed from the files under `archives`."""
    python = _record(prefix, "python") | {"build": "small_cpython", "depends": []}
    _write(channel / "linux-64", [(python, _repacked(prefix, python))])
    records = [_record(prefix, name) | {"depends": needs} for name, needs in _AS_THEY_ARE.items()]
    files = [next(archives.glob(f"*/{_stem(record)}.conda")).read_bytes() for record in records]
    _write(channel / "noarch", zip(records, files, strict=True))
    shutil.copy(next(archives.glob("*/libzlib-*")), channel / "linux-64")  # the tiny compiler


def _record(prefix, name):
    installed = json.loads(next(prefix.glob(f"conda-meta/{name}-[0-9]*.json")).read_text())
    return {key: installed[key] for key in ("name", "version", "build", "build_number")}


def _stem(record):
    return "{name}-{version}-{build}".format(**record)


def _write(folder, packages):
    folder.mkdir(parents=True)
    listed = {}
    for record, content in packages:
        name = f"{_stem(record)}.conda"
        (folder / name).write_bytes(content)
        facts = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
        listed[name] = record | facts | {"subdir": folder.name}
    (folder / "repodata.json").write_text(json.dumps({"packages.conda": listed}))


def _lay_out(prefix, record, folder):
    """Returns the names of the package's files."""
    paths = (str(path.relative_to(prefix)) for path in prefix.rglob("*") if not path.is_dir())
    kept = sorted(filter(_KEPT.match, paths))
    for name in kept:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(prefix / name, folder / name, follow_symlinks=False)
    need(shutil.which("strip"), "needs binutils")
    binaries = [folder / "bin/python3.7", *folder.glob("lib/python3.7/lib-dynload/*.so")]
    subprocess.run(["strip", "--strip-debug", *binaries], check=True)
    (folder / "info").mkdir()
    (folder / "info/index.json").write_text(json.dumps(record))
    (folder / "info/files").write_text("\n".join(kept))
    return kept


def _repacked(prefix, record):
    import zstandard  # late: a GPU host with no network may lack it

    folder = prefix.with_name("small")
    kept = _lay_out(prefix, record, folder)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as package:
        package.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
        for part, names in (("info", ["info/index.json", "info/files"]), ("pkg", kept)):
            with (
                package.open(f"{part}-{_stem(record)}.tar.zst", "w") as member,
                zstandard.ZstdCompressor(level=1).stream_writer(member) as packed,
                tarfile.open(fileobj=packed, mode="w|", format=tarfile.GNU_FORMAT) as archive,
            ):
                for name in names:
                    archive.add(folder / name, name)
    return content.getvalue()
