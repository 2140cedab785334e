"""A real disk that is full or read-only is no fault of the network, or of a package."""

import subprocess

import pytest

from runner.engines.base import BuildLog
from runner.model.errors import HostProblem, StackUnavailable
from runner.model.events import Progress
from runner.stacks.indexes.sources import Sources
from tests.support.cli import command
from tests.support.needs import need

UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def on_disk(project, tmp_path):
    """Runs a command whose cache is on a small disk of its own, and returns what it said."""
    need(subprocess.run([*UNSHARE, "true"]).returncode == 0, "needs a mount namespace")
    (disk := tmp_path / "disk").mkdir()

    def run(options, *words):
        script = f'mount -t tmpfs -o {options} disk "$0" && exec "$@"'
        # Without this capability, even root is held to a folder's mode.
        unprivileged = ["setpriv", "--bounding-set=-dac_override"]
        done = subprocess.run(
            [*UNSHARE, "sh", "-c", script, disk, *unprivileged, *command(*words)],
            capture_output=True,
            **project.options({"CUDAMATRIX_CACHE": disk}),
        )
        assert done.returncode == 3, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    return run


FAULTS = [("size=4k", "is full"), ("ro", "is read-only"), ("mode=555", "cannot be written to")]


@pytest.mark.parametrize(("options", "words"), FAULTS)
def test_asking_conda_forge(on_disk, options, words):
    said = on_disk(options, "render", "--torch", "1.6")
    assert words in said
    assert "mirror" not in said


@pytest.mark.parametrize(("options", "words"), FAULTS)
def test_asking_the_pip_index(on_disk, options, words):
    said = on_disk(options, "list", "--torch", "99.0")
    assert words in said
    assert "network" not in said


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("error: Cannot fetch torch.whl: [Errno 30] Read-only file system", HostProblem),
        ("error: [Errno 13] Permission denied: '{cache}/downloads/archives'", HostProblem),
        ("error: Failed to download cause: Too many open files (os error 24)", HostProblem),
        ("error: git@host: Permission denied (publickey), into {cache}/uv", StackUnavailable),
        ("error: setup.py: [Errno 13] Permission denied: '/etc/thing'", StackUnavailable),
    ],
)
def test_installing(tmp_path, line, kind):
    log = BuildLog(Sources(tmp_path), Progress(lambda event: None))
    log.add(line.format(cache=tmp_path))
    assert type(log.failure("The installer ended with status 1.")) is kind
