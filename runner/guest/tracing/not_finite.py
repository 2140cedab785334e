"""Following NaN from the operator that makes it to the place where the script reads it.

Many a NaN does no harm, as in the unused branch of `where`. So each is followed through the
operators that pass it on, and only one that the script gets to see is noted.
"""

import collections
import contextlib
import functools
import math
from typing import Any, Callable, Dict, Iterable, List, Optional, Set

from .. import endings
from .calls import Call, flattened, storage_of
from .checks import reference_for_nan

Json = Dict[str, Any]

NAN, INFINITY, GIVEN = "makes NaN", "makes infinity", "is given NaN"
_MOST_STORAGES, _MOST_REFERENCES = 10000, 20
_UNINITIALISED = ("empty", "resize", "set_")
_OVERWRITES = ("copy_", "fill_", "zero_", "normal_", "uniform_")
_READS = ("aten::_local_scalar_dense", "aten::item")
_READS_WITHOUT_OPERATOR = ("__repr__", "tolist", "numpy")
_SCALERS_CHECK = "_amp_foreach_non_finite_check_and_unscale_"


class Origins:
    """Knows, for each storage that holds NaN or infinity, the call that it came from."""

    def __init__(self, torch: Any, record: Callable[[Call], Json]) -> None:
        self._torch, self._record = torch, record
        self._origins: Dict[int, Json] = {}
        self._last: Optional[Json] = None
        self._is_noted = False
        self._references: Dict[str, int] = collections.Counter()
        self._candidates: Set[str] = set()
        endings.last_steps.append(self._note_last)
        for name in _READS_WITHOUT_OPERATOR:
            setattr(
                torch.Tensor, name, self._watched(getattr(torch.Tensor, name), name == "__repr__")
            )

    def _watched(self, read: Callable[..., Any], is_shown: bool) -> Callable[..., Any]:
        @functools.wraps(read)
        def read_and_note(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if self._origins and not self._is_noted:
                with contextlib.suppress(Exception):
                    origin = self._origins[storage_of(tensor).data_ptr()]
                    # Missing values in the data are read too, and do no harm.
                    if origin["error"] != GIVEN and self._is_still_not_finite(tensor):
                        self._note_read(origin, is_shown)
            return read(tensor, *args, **kwargs)

        return read_and_note

    def _is_still_not_finite(self, tensor: Any) -> bool:
        with self._torch._C._DisableTorchDispatch():
            return bool(self._state(tensor))

    def _state(self, tensor: Any) -> Optional[str]:
        with contextlib.suppress(Exception):  # sparse, nested and fake tensors cannot be asked
            if tensor.is_floating_point() and not bool(self._torch.isfinite(tensor).all()):
                return NAN if bool(self._torch.isnan(tensor).any()) else INFINITY
        return None

    def before(self, call: Call, inputs: Iterable[Any]) -> List[Json]:
        """The origins of what is not finite among its inputs. The call may overwrite those."""
        found = []
        for tensor in list(inputs)[call.name in _OVERWRITES :] if not self._is_noted else ():
            state = self._state(tensor)
            if state:
                origin = self._origins.get(storage_of(tensor).data_ptr())
                unknown = {"error": GIVEN} if state == NAN else {"is_intended": True}
                found.append(dict(origin or unknown, state=state))
        return found

    def after(
        self, operator: Any, call: Call, given: List[Json], kept: Optional[Call], outputs: List[Any]
    ) -> None:
        """`kept` is the call with its inputs as they were."""
        if self._is_noted or any(word in call.operator for word in _UNINITIALISED):
            return
        if call.operator in _READS and given:
            self._note_read(self._origin(call, given, given[0]["state"]), is_shown=True)
        if all(each is None for each in outputs):
            outputs = _written(operator, call)
        for tensor in outputs:
            state = self._state(tensor)
            if state:
                origin = self._origin(call, given, state)
                if origin.get("error") in (NAN, INFINITY) and "reference" not in origin:
                    origin["reference"] = kept and self._ask_reference(operator, kept, outputs)
                if call.name == _SCALERS_CHECK:
                    origin["is_skipped"] = origin.get("is_backward")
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
        return dict(self._record(call), error=error)

    def _ask_reference(self, operator: Any, call: Call, outputs: List[Any]) -> Optional[str]:
        """It is slow, and an operator may make a harmless NaN at every step."""
        self._references[call.operator] += 1
        if self._references[call.operator] > _MOST_REFERENCES:
            return None
        return reference_for_nan(self._torch, operator, call, outputs)

    def _note_read(self, origin: Json, is_shown: bool) -> None:
        """An array may go to `nanmean`, and mixed precision skips a step that overflows.

        So those are only candidates, which count if nothing else is read.
        """
        if "call" not in origin or self._is_noted:
            return
        record = {k: v for k, v in origin.items() if k not in ("state", "is_skipped")}
        is_skipped = bool(origin.get("is_skipped"))
        place = repr([is_skipped, (record.get("forward") or record)["frames"][-1:]])
        if is_shown and not is_skipped:
            self._is_noted = True
            endings.note(failed_call=record)
        elif place not in self._candidates:
            self._candidates.add(place)
            endings.note(**{"skipped_nan" if is_skipped else "read_nan": record})

    def _note_last(self) -> None:
        """Native code may have read it."""
        if self._last and not self._candidates:
            self._note_read(self._last, is_shown=True)


def _written(operator: Any, call: Call) -> List[Any]:
    """What an operator without results has changed, as an optimiser's do on a GPU."""
    arguments = getattr(getattr(operator, "_schema", None), "arguments", ())
    names = {each.name for each in arguments if each.alias_info and each.alias_info.is_write}
    return flattened([value for name, value in call.arguments if name in names])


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
