"""Following NaN from the operator that makes it to the place where the script reads it.

Many a NaN does no harm, as in the unused branch of `where`. So each is followed through the
operators that pass it on, and only one that the script gets to see is noted.
"""

import contextlib
import math
from typing import Any, Callable, Dict, Iterable, List, Optional

from .. import endings
from .calls import Call, storage_of

Json = Dict[str, Any]

NAN, INFINITY, GIVEN = "makes NaN", "makes infinity", "is given NaN"
_MOST_STORAGES, _MOST_ELEMENTS_TO_CHECK = 10000, 1 << 22
_UNINITIALISED = ("empty", "resize", "set_")
_READS = ("aten::_local_scalar_dense", "aten::item")


class Origins:
    """Knows, for each storage that holds NaN or infinity, the call that it came from."""

    def __init__(self, torch: Any, record: Callable[[Call], Json]) -> None:
        self._torch, self._record = torch, record
        self._origins: Dict[int, Json] = {}
        self._last: Optional[Json] = None
        self._is_noted = False
        endings.last_steps.append(self._note_last)

    def _state(self, tensor: Any) -> Optional[str]:
        with contextlib.suppress(Exception):  # sparse, nested and fake tensors cannot be asked
            if tensor.is_floating_point() and not bool(self._torch.isfinite(tensor).all()):
                return NAN if bool(self._torch.isnan(tensor).any()) else INFINITY
        return None

    def before(self, call: Call, inputs: Iterable[Any]) -> List[Json]:
        """The origins of what is not finite among its inputs. The call may overwrite those."""
        found = []
        is_blind = self._is_noted or call.operator.startswith(
            ("aten::copy_", "aten::fill_", "aten::zero_")
        )
        for tensor in list(inputs)[int(is_blind) :] if not self._is_noted else ():
            state = self._state(tensor)
            if state:
                origin = self._origins.get(storage_of(tensor).data_ptr())
                unknown = {"error": GIVEN} if state == NAN else {"is_intended": True}
                found.append(dict(origin or unknown, state=state))
        return found

    def after(self, call: Call, given: List[Json], outputs: Iterable[Any]) -> None:
        if self._is_noted or any(word in call.operator for word in _UNINITIALISED):
            return
        if call.operator in _READS and given:
            self._note(self._origin(call, given, given[0]["state"]))
        for tensor in outputs:
            state = self._state(tensor)
            if state:
                origin = self._origin(call, given, state)
                if len(self._origins) > _MOST_STORAGES:
                    self._origins.clear()
                self._origins[storage_of(tensor).data_ptr()] = origin
                self._last = origin if state == NAN or not self._last else self._last

    def _origin(self, call: Call, given: List[Json], state: str) -> Json:
        """An infinity that was asked for, such as a mask, is no origin of anything."""
        passed_on = [each for each in given if not each.get("is_intended")]
        origin = max(passed_on, key=lambda each: each["state"] == NAN, default=None)
        if origin and "call" in origin:
            return origin
        is_asked_for = any(isinstance(v, float) and not math.isfinite(v) for _, v in call.arguments)
        if state == INFINITY and (given or is_asked_for):
            return {"is_intended": True}
        error = GIVEN if origin or is_asked_for else state
        return dict(self._record(call), error=error, is_undefined=self._is_undefined(call, given))

    def _is_undefined(self, call: Call, given: List[Json]) -> bool:
        """Whether the same call gives no finite result on the CPU in float64 either."""
        torch, name = self._torch, call.operator.rpartition("::")[2]
        tensors = [value for _, value in call.arguments if isinstance(value, torch.Tensor)]
        if name.endswith("_") or sum(each.numel() for each in tensors) > _MOST_ELEMENTS_TO_CHECK:
            return False  # its inputs are gone, or too large

        def exact(value: Any) -> Any:
            is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
            return value.to("cpu", torch.float64) if is_float else value

        with contextlib.suppress(Exception):
            values, count = [exact(value) for _, value in call.arguments], call.facts["positional"]
            named = dict(zip([each for each, _ in call.arguments[count:]], values[count:]))
            result = getattr(getattr(torch.ops.aten, name), call.facts["overload"])(
                *values[:count], **named
            )
            return bool(self._state(result[0] if isinstance(result, (list, tuple)) else result))
        return False

    def _note(self, origin: Json) -> None:
        if "call" in origin and not self._is_noted:
            self._is_noted = True
            endings.note(failed_call={k: v for k, v in origin.items() if k != "state"})

    def _note_last(self) -> None:
        """Printing a tensor reads it without any operator."""
        self._note(self._last or {})


def watch_backward(torch: Any) -> None:
    """Before torch 1.13, anomaly mode is all that there is, and it only sees the backward pass."""
    backward = torch.autograd.backward

    def checked(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            roots = tensors if isinstance(tensors, (list, tuple)) else [tensors]
            if not all(math.isfinite(each.sum().item()) for each in roots):
                endings.note(failed_call={"error": GIVEN})
        return backward(tensors, *args, **kwargs)

    torch.autograd.backward = checked
    torch.autograd.set_detect_anomaly(True)
