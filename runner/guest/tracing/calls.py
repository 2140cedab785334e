"""Describing one call of an operator as JSON: its arguments, and the layout of its tensors."""

import contextlib
import math
from typing import Any, Callable, Dict, List, NamedTuple, Sequence, Tuple

Json = Dict[str, Any]

_MOST_ITEMS = 64  # of a list, such as the parameters that an optimiser updates at once
_LONGEST_TEXT = 200
_TORCH_CONSTANTS = ("dtype", "layout", "memory_format")


class Call(NamedTuple):
    operator: str
    arguments: Sequence[Tuple[str, Any]]
    """Each with its name."""
    facts: Json = {}  # noqa: RUF012 (never changed)
    """More fields of the description."""

    @property
    def name(self) -> str:
        """Without its namespace."""
        return self.operator.rpartition("::")[2]


def flattened(value: Any) -> List[Any]:
    if isinstance(value, (list, tuple)):
        return [item for each in value for item in flattened(each)]
    return [value]


def tensors_of(torch: Any, call: Call) -> List[Any]:
    return [each for each in flattened([v for _, v in call.arguments]) if torch.is_tensor(each)]


def mapped(torch: Any, call: Call, change: Callable[[str, Any], Any]) -> Call:
    """`change` gets each tensor, with the name of its argument."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [changed(name, each) for each in value]
        return change(name, value) if torch.is_tensor(value) else value

    return call._replace(arguments=[(name, changed(name, v)) for name, v in call.arguments])


def describe(call: Call, torch: Any) -> Tuple[Json, List[Any]]:
    """Also returns the tensors themselves, in the order of their descriptions."""
    tensors: List[Any] = []
    layouts: List[Json] = []

    def plain(name: str, value: Any) -> Any:
        kind = type(value).__name__
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            layouts.append(dict(_layout(value), name=name))
            return {"tensor": len(tensors) - 1}
        if isinstance(value, (list, tuple)):
            items = [plain("%s[%d]" % (name, n), v) for n, v in enumerate(value[:_MOST_ITEMS])]
            return items + [{"other": "..."}] * (len(value) > _MOST_ITEMS)
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, (bool, int, float)):
            return value
        if isinstance(value, str) and len(value) <= _LONGEST_TEXT:
            return value
        if kind == "device":
            return {"device": value.type}
        if kind in _TORCH_CONSTANTS:
            return {"torch": str(value).rpartition(".")[2]}
        return None if kind == "Generator" else {"other": kind}

    arguments = {name: plain(name, value) for name, value in call.arguments}
    found = dict(call.facts, operator=call.operator, arguments=arguments, tensors=layouts)
    return dict(found, settings=_settings(torch)), tensors


def _settings(torch: Any) -> List[str]:
    """Those that choose another kernel for the same call."""
    cudnn = torch.backends.cudnn
    found = {"cudnn-off": not cudnn.enabled, "cudnn-benchmark": cudnn.benchmark}
    found["cudnn-deterministic"] = cudnn.deterministic
    with contextlib.suppress(Exception):  # old releases lack these, and new ones may refuse
        found["deterministic"] = torch.are_deterministic_algorithms_enabled()
        found["tf32"] = torch.backends.cuda.matmul.allow_tf32
    return [name for name, is_set in found.items() if is_set]


def storage_of(tensor: Any) -> Any:
    return (getattr(tensor, "untyped_storage", None) or tensor.storage)()


def _layout(tensor: Any) -> Json:
    """This reads no GPU memory, so it works after a kernel has died."""
    found = {"dtype": str(tensor.dtype).rpartition(".")[2], "device": str(tensor.device)}
    layout: Json = dict(found, requires_grad=tensor.requires_grad, is_ordinary=False)
    with contextlib.suppress(Exception):  # sparse and nested tensors lack some of these
        layout.update(shape=[int(size) for size in tensor.shape], item_size=tensor.element_size())
        layout.update(strides=[int(stride) for stride in tensor.stride()])
        storage = storage_of(tensor)
        layout.update(
            address=tensor.data_ptr(),
            offset=tensor.storage_offset(),
            storage_bytes=storage.size() * storage.element_size(),
            is_borrowed=not getattr(storage, "resizable", lambda: True)(),
            is_ordinary=type(tensor).__name__ in ("Tensor", "Parameter"),
        )
    return layout
