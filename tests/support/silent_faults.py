"""What `locate` should say of the scripts in tests/faults that end without an error."""

import shutil

from tests.support.faults import FAULTS, copy_fault

SILENT = {
    "wrong_gradient": ("numbers", "aten::avg_pool2d_backward", "backward", "library"),
    "wrong_last_rows": ("numbers", "aten::_softmax", "forward", "library"),
    "wrong_compiled": ("numbers", "aten::atan", "forward", "library"),
    "nan_behind_mask": ("nan", "aten::log", "forward", "input"),
    "nan_through_optimizer": ("nan", "aten::div", "backward", "unknown"),
    "nan_after_overflow": ("nan", "aten::log", "forward", "input"),
    "nan_without_end": ("nan", "aten::sqrt", "forward", "input"),
    "nan_in_half_adam": ("nan", "aten::_foreach_addcdiv_", "forward", "input"),
    "nan_in_place": ("nan", "aten::div_", "forward", "input"),
    "nan_after_harmless_array": ("nan", "aten::log", "forward", "input"),
    "nan_in_array": ("nan", "aten::sqrt", "forward", "input"),
    "nan_gradient": ("nan", "aten::div", "backward", "unknown"),
}


def assert_silent_fault_located(project, stack, name):
    line, (symptom, *expected) = copy_fault(project, name), SILENT[name]
    flags = ["--symptom", symptom, *["--survive", "10s"] * (name == "nan_without_end")]
    found = project.json("locate", *stack, *flags, "--script", f"{name}.py")
    location = found["location"]
    assert (found["verdict"], location["line"]) == ("located", line)
    assert [location["operator"], location["phase"], found["blame"]] == expected
    return found


def assert_nothing_is_blamed(project, stack, precision):
    shutil.copy(FAULTS / "healthy.py", project.folder)
    command = "python", "healthy.py", precision
    found = project.json("locate", *stack, "--symptom", "numbers", "--", *command)
    assert found["verdict"] == "not-reproduced"
    assert {"aten::convolution_backward", "aten::addmm"} <= set(found["checked_operators"])
    return found
