"""Watching one GPU's memory and Xid errors. The host sends pynvml in with the agent."""

import time
from contextlib import suppress
from typing import Dict, List, Optional

import pynvml

_MOST_EVENTS = 100
_TIME_TO_FREE = 1.0  # seconds
_MIB = 1 << 20
_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)


class GpuWatch:
    """What the driver does not offer stays unknown; a trial never fails for it."""

    def __init__(self, uuid: str) -> None:
        self._device = self._events = None
        self._memory: Optional[Dict[str, int]] = None
        self._has_answered = False
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._device = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            events = pynvml.nvmlEventSetCreate()
            kind = pynvml.nvmlEventTypeXidCriticalError
            pynvml.nvmlDeviceRegisterEvents(self._device, kind, events)
            self._events = events
            # pynvml calls only the second version, which drivers before 450 lack.
            if not hasattr(pynvml.nvmlLib, "nvmlEventSetWait_v2"):
                pynvml.nvmlLib.nvmlEventSetWait_v2 = pynvml.nvmlLib.nvmlEventSetWait

    def start(self) -> None:
        self._memory = None
        self.xids()  # those from before the trial
        self.sample()

    def sample(self) -> None:
        if self._device is None:
            return
        with suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(self._device)
            self._has_answered, used = True, memory.used // _MIB
            self._memory = self._memory or {"before": used, "peak": used}
            self._memory.update(peak=max(self._memory["peak"], used), total=memory.total // _MIB)

    def finish(self) -> None:
        """Once the trial's processes are gone, what is in use is another program's."""
        deadline = time.monotonic() + _TIME_TO_FREE
        with suppress(pynvml.NVMLError):
            while self._memory:
                used = pynvml.nvmlDeviceGetMemoryInfo(self._device).used // _MIB
                self._memory["after"] = used
                is_in_doubt = used > max(self._memory["before"], self._memory["total"] / 2)
                if not is_in_doubt or time.monotonic() > deadline:
                    return
                time.sleep(_TIME_TO_FREE / 20)

    def is_lost(self) -> bool:
        if self._device is None:
            return False
        try:
            pynvml.nvmlDeviceGetMemoryInfo(self._device)
        except pynvml.NVMLError as error:
            # Some drivers give only an unknown error for a card that was there a moment ago.
            has_vanished = error.value == pynvml.NVML_ERROR_UNKNOWN and self._has_answered
            return error.value in _LOST or has_vanished
        return False

    def memory(self) -> Optional[Dict[str, int]]:
        return self._memory

    def xids(self, wait_ms: int = 0) -> List[int]:
        found: List[int] = []
        with suppress(pynvml.NVMLError):  # which is also how it says that there are no more
            for _ in range(0 if self._events is None else _MOST_EVENTS):
                xid = pynvml.nvmlEventSetWait(self._events, 0 if found else wait_ms).eventData
                if xid not in found:
                    found.append(xid)
        return found
