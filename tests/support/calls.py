"""Calls of operators, as a tracer would describe them."""

from runner.model.findings import Call, Tensor, Values
from runner.replay.tensors import dense_strides

_BYTES = {"float32": 4, "int64": 8, "bfloat16": 2, "bool": 1}


def tensor(*shape, dtype="float32", values=None, **more):
    """`values` are all its distinct ones, in their order."""
    if values:
        ordered = sorted(set(values))
        is_sorted = list(values) == sorted(values)
        more["values"] = Values(lowest=ordered[:2], highest=ordered[::-1][:2], is_sorted=is_sorted)
    usual = {
        "strides": dense_strides(shape, range(len(shape))),
        "item_size": _BYTES[dtype],
        "storage_bytes": 1 << 50,
        "address": 1 << 20,
        "device": "cuda:0",
    }
    return Tensor(name="", shape=shape, dtype=dtype, **usual | more)


def index(*values, shape=None):
    return tensor(*shape or [len(values)], dtype="int64", values=values)


def call(name, /, overload="default", **arguments):
    tensors = []

    def described(key, value):
        if isinstance(value, list):
            return [described(f"{key}[{n}]", each) for n, each in enumerate(value)]
        if not isinstance(value, Tensor):
            return value
        tensors.append(value.model_copy(update={"name": key}))
        return {"tensor": len(tensors) - 1}

    plain = {key: described(key, value) for key, value in arguments.items()}
    operator = name if "::" in name else f"aten::{name}"
    return Call(
        operator=operator,
        overload=overload,
        arguments=plain,
        tensors=tensors,
        positional=len(plain),
    )
