"""WSL, with stand-ins for its kernel's name, its device and its folder."""

import platform
from pathlib import Path

import pytest

from runner.commands import host, wsl
from runner.context import Context
from runner.engines.docker.gpu_ways import ways_to_try
from runner.engines.gpus import HostGpus
from runner.guest import inventory
from runner.model.gpu import Gpu
from runner.model.settings import Settings
from runner.stacks.indexes.sources import Sources

WSL2 = "5.15.146.1-microsoft-standard-WSL2"


@pytest.mark.parametrize(
    ("release", "files", "system", "cure"),
    [
        ("4.4.0-19041-Microsoft", [], "Linux under WSL1", "wsl --set-version"),
        (WSL2, [], "Linux under WSL2", "wsl --update"),
        (WSL2, ["dxg"], "Linux under WSL2", "never a Linux driver"),
        ("6.6.0-my-own", ["dxg", "lib/libcuda.so.1"], "Linux under WSL2", "LD_LIBRARY_PATH"),
        ("6.1.0-amd64", ["dxg", "nvidia0"], "Linux", "get `nvidia-smi` working first"),
        ("6.1.0-amd64", [], "Linux", "get `nvidia-smi` working first"),
    ],
)
def test_doctor_names_it_and_what_keeps_the_gpu_away(
    monkeypatch, tmp_path, release, files, system, cure
):
    (tmp_path / "lib").mkdir()
    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setattr(platform, "release", lambda: release)
    monkeypatch.setattr(inventory, "WSL_DEVICE", tmp_path / "dxg")
    monkeypatch.setattr(wsl, "WSL_FOLDER", tmp_path)
    monkeypatch.setattr(host, "gpus_for", lambda *_: HostGpus(why_none="none answers"))
    for needs_a_service in ("docker", "pip_index", "conda_forge", "torch_index"):
        monkeypatch.setattr(host._Doctor, needs_a_service, lambda self: "")
    context = Context(tmp_path, tmp_path, Settings(tmp_path), Sources(tmp_path), lambda _: None)
    found = {finding.topic: finding.message for finding in host.examine(context)}
    assert found["System"].startswith(f"{system} on x86-64")
    assert cure in found["GPU"]


def test_toolkit_is_asked_for_all_gpus(monkeypatch):
    monkeypatch.setattr(inventory, "WSL_DEVICE", Path("/dev/null"))
    gpu = Gpu(index=1, uuid="GPU-1", name="any", capability="8.6", driver="546.80", on_windows=True)
    runtime, request, cdi, _ = ways_to_try(gpu, {"Runtimes": ["nvidia"]}, same_machine=True)
    assert runtime.environment["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert request.host_config["device_requests"][0].count == -1
    assert cdi.host_config["device_requests"][0].device_ids == ["nvidia.com/gpu=all"]
