"""NaN and wrong numbers on a real GPU. The stack is as in test_real_gpu.py."""

import pytest

from tests.gpu.conftest import stack
from tests.support.silent_faults import (
    SILENT,
    assert_nothing_is_blamed,
    assert_silent_fault_located,
)

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]

STACK = stack("--env", "CUDAMATRIX_TEST_ENV")


@pytest.mark.parametrize("name", SILENT)
def test_line_and_operator(project, name):
    assert assert_silent_fault_located(project, STACK, name)["device"] == "gpu"


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_healthy_training_is_not_blamed(project, precision):
    checked = assert_nothing_is_blamed(project, STACK, precision)["checked_operators"]
    assert {"aten::_cudnn_rnn", "aten::_cudnn_rnn_backward"} <= set(checked)
