import pytest

from support.audio_diffusion import SMALL, write_manifests
from support.training import train


@pytest.fixture(scope="session")
def manifests(tmp_path_factory):
    return write_manifests(tmp_path_factory.mktemp("sounds"))


@pytest.fixture(scope="session")
def denoised(manifests, tmp_path_factory):
    """A finished first stage, with an EMA."""
    own = {"data": {"train": manifests["clips"]}, "train": {"steps": 20}, "emas": [{"name": "slow", "decay": 0.9}]}
    return train(tmp_path_factory.mktemp("denoised"), SMALL, own)


@pytest.fixture(scope="session")
def tuning(manifests, denoised):
    """A spec that tunes it."""
    optimizer = {"lr": 1e-4, "warmup_steps": 0}
    return {**SMALL, "init_from": str(denoised.final), "data": {"train": manifests["pairs"]}, "optimizer": optimizer}
