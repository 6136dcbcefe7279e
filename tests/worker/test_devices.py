"""NVML is stood in for here, since these machines have no GPU."""

from types import SimpleNamespace

import pynvml
import pytest

from dalsegno.protocol import Launch
from dalsegno.worker import devices
from dalsegno.worker.torchrun import environment


@pytest.fixture(autouse=True)
def three_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, answer in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{'abc'[handle] * 4}",
        "nvmlDeviceGetName": lambda handle: "H100",
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(used=handle * 1e9, total=80e9),
        "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=50 * handle),
    }.items():
        monkeypatch.setattr(pynvml, name, answer)


@pytest.mark.parametrize(
    ("listed", "handles"),
    [(None, [0, 1, 2]), ("", []), ("2, 0", [2, 0]), ("GPU-bb", [1]), ("0,-1,1", [0]), ("7,0", [])],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(monkeypatch, listed, handles):
    if listed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.handle for gpu in devices.discover()] == handles


def test_a_machine_without_the_driver_has_no_gpus(monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    assert devices.discover() == []


def test_an_attempt_sees_and_reports_only_its_own_gpus(tmp_path):
    own = devices.discover()[1:]
    launch = Launch.model_construct(nodes=1, spec={})
    assert environment(launch, own, "127.0.0.1")["CUDA_VISIBLE_DEVICES"] == "GPU-bbbb,GPU-cccc"
    assert devices.readings(own, "a") == {"gpu/memory_gb/a": 2, "gpu/utilisation/a": 0.75}
