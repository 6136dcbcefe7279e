"""Every method on a pretend GPU, so that a tensor on the wrong device is found without a real one."""

import pytest
import torch

from dalsegno import load
from dalsegno.spec import METHODS
from dalsegno.training.methods.audio_ssl import objective
from support.cluster import QUICK
from support.plain_method import in_place_of_audio_ssl
from support.pretend_gpu import DeviceMistake, pretend_gpu
from support.training import conforming, train

pytestmark = pytest.mark.slow

BRIEF = {
    "train": {"steps": 2, "epochs": None, "micro_batches": 1, "validation_batches": 1},
    "optimizer": {"warmup_steps": 1},
    "emas": [{"name": "slow", "decay": 0.9}],
    "samples": {"every_steps": 2, "count": 1},
    "data": {"max_validation_files": 2},
    "evaluation": {"when": "final"},
}


@pytest.mark.parametrize("method", METHODS)
def test_a_method_keeps_to_its_device_and_its_attention_suits_an_h100(starter, method, tmp_path, monkeypatch):
    monkeypatch.setenv("DALSEGNO_HOME", str(tmp_path))  # so that the data is prepared on it too
    parent = {}
    for name, spec in starter(method).items():
        with pretend_gpu() as gpu:
            run = train(tmp_path / name, conforming(method, name, spec, BRIEF), parent, device="cuda")
        assert gpu.operations and not gpu.mistakes
        assert list(run.series("val/loss")) == [0, 2] and list(run.out.glob("samples/*/*")) and run.scores
        assert gpu.attentions and not any(may_use_cudnn for may_use_cudnn, _ in gpu.attentions)
        assert {stride % 8 for _, strides in gpu.attentions if strides for stride in strides[:-1]} <= {0}
        parent = {"init_from": str(run.final)}


def test_a_plain_model_keeps_to_its_device_and_is_loaded_without_cudnns_attention(starter, tmp_path):
    with in_place_of_audio_ssl():
        with pretend_gpu() as gpu:
            run = train(
                tmp_path, starter("audio_ssl")["run.yaml"], BRIEF, {"evaluation": {"when": "never"}}, device="cuda"
            )
        assert not gpu.mistakes and (tmp_path / "rendered-0.pt").exists()
        with pretend_gpu():
            assert load(run.final, device="cuda").last.weight.device.type == "cuda"
            assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda target: (target * torch.ones(target.shape[-1])).sum(), "on the CPU and on the GPU"),
        (lambda target: torch.tensor(target.numpy().std()), "NumPy"),
        (lambda target: torch.randn((), generator=torch.Generator(), device=target.device), "generator"),
    ],
)
def test_a_planted_mistake_passes_on_the_cpu_and_is_caught(starter, mistake, complaint, tmp_path, monkeypatch):
    monkeypatch.setattr(objective, "summed_spread", mistake)
    layers = starter("audio_ssl")["run.yaml"], QUICK, {"train": {"steps": 1}, "optimizer": {"warmup_steps": 0}}
    train(tmp_path / "cpu", *layers)
    with pretend_gpu(), pytest.raises(DeviceMistake, match=complaint):
        train(tmp_path / "gpu", *layers, device="cuda")
