"""Linux inside Windows: which kind this is, and what keeps the GPU from it."""

import platform

from runner.engines.gpus import WSL_FOLDER
from runner.guest import inventory


def wsl_version() -> int | None:
    """A kernel of one's own can have any name, so the device counts too."""
    release = platform.release()
    if release.endswith("-Microsoft"):
        return 1
    return 2 if "microsoft" in release.lower() or inventory.has_wsl_device() else None


def how_to_get_the_gpu() -> str:
    libraries = WSL_FOLDER / "lib"
    if wsl_version() == 1:
        return "WSL1 never has one. In Windows, run `wsl --set-version DISTRIBUTION 2`."
    if not inventory.has_wsl_device():
        return (
            f"WSL2 gets it through {inventory.WSL_DEVICE}, which is missing. In Windows, run "
            "`wsl --update`; or if this is a container, start it with --gpus all."
        )
    if not (libraries / "libcuda.so.1").exists():
        return (
            "WSL2 uses the driver of Windows. Install NVIDIA's there, never a Linux driver here, "
            "and run `wsl --shutdown`."
        )
    return (
        f"The driver of Windows is in {libraries}. Put that first on LD_LIBRARY_PATH, remove any "
        f"Linux driver that hides it, and get {libraries / 'nvidia-smi'} working."
    )
