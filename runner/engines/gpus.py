"""A machine's NVIDIA GPUs, and this one's driver files."""

import ctypes
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from runner.engines.session import GUEST_PACKAGE, Session, pynvml_source
from runner.guest import driver, inventory
from runner.model.errors import BadInput, HostProblem
from runner.model.gpu import Gpu
from runner.model.trial import TrialSpec

# What CUDA and NVML load of the driver. Its folder may hold glibc too, so only these go in.
_DRIVER_LIBRARIES = (
    "libcuda.so*",
    "libnvidia-ml.so*",
    "libnvidia-ptxjitcompiler.so*",
    "libnvidia-fatbinaryloader.so*",
    "libnvidia-nvvm*.so*",
    "libnvidia-gpucomp.so*",
)
WSL_FOLDER = Path("/usr/lib/wsl")
"""Its `lib` holds loaders, which look for the driver of Windows in its `drivers`."""
_NO_MIG = "MIG is not supported (name a whole card with --gpu, or turn MIG off with nvidia-smi)"


@dataclass(frozen=True)
class HostGpus:
    gpus: tuple[Gpu, ...] = ()
    why_none: str = ""
    remote: str | None = None
    """The name of the Docker host, where that is another machine."""
    in_mig_mode: tuple[int, ...] = ()
    """The indexes of those that are split into instances."""

    @classmethod
    def from_inventory(cls, taken: dict[str, Any], remote: str | None) -> "HostGpus":
        gpus = tuple(map(Gpu.model_validate, taken["gpus"]))
        found = cls(gpus, taken["why_none"], remote, tuple(taken["in_mig_mode"]))
        return replace(found, why_none=found.why_hidden()) if gpus else found

    def why_hidden(self) -> str:
        """Why a machine that has GPUs may offer none."""
        is_mig = "MIG-" in (self._variable or "") or (self.in_mig_mode and self._listed())
        return _NO_MIG if is_mig else "CUDA_VISIBLE_DEVICES hides them"

    def choose(self, wanted: Sequence[str] = ()) -> list[Gpu]:
        """By nvidia-smi's index, UUID or `all`; or else the first that the user's CUDA sees."""
        if not wanted:
            return self._without_mig(self._seen_by_cuda[:1])
        if not self.gpus:
            raise HostProblem(f"--gpu needs a GPU, and {self.why_none}.")
        names = [name.strip() for text in wanted for name in text.split(",") if name.strip()]
        chosen = []
        for name in names or ['""']:
            chosen += self._all() if name.lower() == "all" else [self._named(name)]
        return list(dict.fromkeys(chosen))

    def _all(self) -> list[Gpu]:
        if found := self._without_mig(self.gpus if self._variable is None else self._seen_by_cuda):
            return found
        raise HostProblem(f"--gpu needs a GPU, and {self.why_none}.")

    def _named(self, name: str) -> Gpu:
        if name.upper().startswith("MIG-"):
            raise HostProblem(f"{name} is a MIG instance, and {_NO_MIG}.")
        if not (found := self._find(name)):
            listed = "; ".join(f"{gpu.index} ({gpu.name}, {gpu.uuid})" for gpu in self.gpus)
            machine = self.remote or "This machine"
            raise BadInput(f"There is no GPU {name}. {machine} has: {listed}.")
        if not self._without_mig(found):
            raise HostProblem(f"GPU {name} is in MIG mode, and {_NO_MIG}.")
        return found[0]

    def _without_mig(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        return [gpu for gpu in gpus if gpu.index not in self.in_mig_mode]

    @property
    def _variable(self) -> str | None:
        return None if self.remote else os.environ.get("CUDA_VISIBLE_DEVICES")

    @cached_property
    def _seen_by_cuda(self) -> list[Gpu]:
        """In CUDA's order. Starting CUDA can take seconds, so it is asked only where in doubt."""
        has_numbers = self._variable is None or any(
            name.strip().isdigit() for name in self._variable.split(",")
        )
        if has_numbers and not self.remote and self.may_be_renumbered():
            return self.offered(driver.ask("visible_gpus")) or self._listed()
        return self._listed()

    def may_be_renumbered(self) -> bool:
        """CUDA passes over cards that it may not use, and by default puts the fastest first."""
        has_gaps = any(gpu.index != place for place, gpu in enumerate(self.gpus))
        has_mig = bool(self.in_mig_mode) and len(self.gpus) > 1
        kinds = {(gpu.name, gpu.capability, gpu.memory_mib) for gpu in self.gpus}
        is_by_bus = not self.remote and os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        return has_gaps or has_mig or (len(kinds) > 1 and not is_by_bus)

    def offered(self, answer: Any) -> list[Gpu]:
        """`answer` is that of `driver.visible_gpus`, if it gave one."""
        uuids = answer["uuids"] if answer else ()
        return [gpu for uuid in uuids for gpu in self.gpus if gpu.uuid == uuid]

    def _listed(self) -> list[Gpu]:
        """What CUDA_VISIBLE_DEVICES shows, if its numbers are nvidia-smi's."""
        if self._variable is None:
            return list(self.gpus)
        found = takewhile(bool, (self._find(name.strip()) for name in self._variable.split(",")))
        return [gpu for (gpu,) in found]  # CUDA, too, stops at the first that it cannot find

    def _find(self, name: str) -> list[Gpu]:
        by_uuid = name.upper().startswith("GPU-")
        found = [
            gpu
            for gpu in self.gpus
            if (gpu.uuid.lower().startswith(name.lower()) if by_uuid else str(gpu.index) == name)
        ]
        return found if len(found) == 1 else []


def find_gpus() -> HostGpus:
    return HostGpus.from_inventory(inventory.take(), remote=None)


def gpus_in(session: Session, host: str) -> HostGpus:
    """Those of a Docker host, in the order of its CUDA."""

    def ask(module: str, *arguments: str) -> Any:
        python = ("env", "-u", "CUDA_VISIBLE_DEVICES", "python")
        spec = TrialSpec(
            argv=(*python, "-m", f"{GUEST_PACKAGE}.{module}", *arguments),
            deadline=60,
            files={"pynvml.py": pynvml_source().encode()},
        )
        seen = session.run(spec, lambda line: None)
        return json.loads(seen.log.splitlines()[-1]) if seen.exit_code == 0 else None

    if not (taken := ask("inventory")):
        return HostGpus(remote=host)
    found = HostGpus.from_inventory(taken, host)
    first = found.offered(ask("driver", "visible_gpus")) if found.may_be_renumbered() else []
    return replace(found, gpus=tuple(dict.fromkeys([*first, *found.gpus])))


def driver_libraries() -> dict[str, Path]:
    """Each name that the driver's libraries go by, and the file behind it. Empty with no driver."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {}
    mapped = (
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    )
    folder = next(Path(path).parent for path in mapped if "/libcuda.so" in path)
    paths = (path for pattern in _DRIVER_LIBRARIES for path in sorted(folder.glob(pattern)))
    return {path.name: path.resolve() for path in paths if path.is_file()}


def device_nodes(gpu: Gpu) -> list[Path]:
    if gpu.on_windows:
        return [inventory.WSL_DEVICE]
    # nvidia-uvm only appears once something on the host has started CUDA.
    if not Path("/dev/nvidia-uvm").exists():
        driver.ask("visible_gpus")
    own = f"nvidia{gpu.index if gpu.minor_number is None else gpu.minor_number}"
    nodes = (Path("/dev", name) for name in (own, "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"))
    return [node for node in nodes if node.exists()]
