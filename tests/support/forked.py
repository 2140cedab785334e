"""Running the command in a fork of a Python that has imported it, which saves half a second."""

import atexit
import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "tests.support.preloaded"])


def can_fork(environment):
    """These variables are read as a process starts."""
    names = {name for name in {*environment, *os.environ} if name.startswith(("LD_", "PYTHON"))}
    names -= {"PYTHONPATH"} | ({"LD_LIBRARY_PATH"} - {*os.environ})
    return all(environment.get(name) == os.environ.get(name) for name in names)


@cache
def _library_folder():
    """The server starts with this folder on its library path, which no fork can change."""
    folder = tempfile.TemporaryDirectory()
    with mock.patch.dict(os.environ):
        os.environ.setdefault("LD_LIBRARY_PATH", folder.name)
        multiprocessing.forkserver.ensure_running()
    return folder


def _offer_libraries(search_path):
    links = Path(_library_folder().name)
    for link in links.iterdir():
        link.unlink()
    for folder in filter(None, search_path.split(":")):
        for library in Path(folder).glob("*.so*"):
            with suppress(FileExistsError):  # an earlier folder has one of that name
                (links / library.name).symlink_to(library)


def run(words, folder, environment):
    _offer_libraries(environment.get("LD_LIBRARY_PATH", ""))
    with tempfile.TemporaryDirectory() as name:
        outputs = [Path(name, stream) for stream in ("stdout", "stderr")]
        process = _context.Process(target=_main, args=(words, folder, environment, outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, outputs))


def _main(words, folder, environment, outputs):
    from runner.cli import main

    for descriptor, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[:], tempfile.tempdir = ["__main__.py", *words], None
    try:
        sys.exit(main())
    finally:
        atexit._run_exitfuncs()
