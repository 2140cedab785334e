import os

import pytest

from runner.engines.gpus import find_gpus
from tests.support.cli import Project


@pytest.fixture
def project(tmp_path):
    host = find_gpus()
    if not host.gpus:
        pytest.skip(f"needs a GPU, and {host.why_none}")
    return Project(tmp_path)


def stack(flag, variable):
    return [flag, os.environ[variable]] if variable in os.environ else ["--torch", "auto"]
