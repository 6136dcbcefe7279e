import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.cluster import QUICK
from support.training import train

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))


def test_metrics_reach_tensorboard_and_weights_and_biases(starter, tmp_path):
    run = train(tmp_path / "out", starter("audio_ssl")["run.yaml"], QUICK, {"trackers": ["tensorboard", "wandb"]})
    scalars = EventAccumulator(str(run.out / "tensorboard" / "run")).Reload().Scalars("train/loss")
    assert {one.step: one.value for one in scalars} == pytest.approx(run.series("train/loss"))
    [recording] = run.out.glob("wandb/offline-run-*/*.wandb")
    assert repr(run.series("train/loss")[40]).encode() in recording.read_bytes()


def test_a_tracker_that_fails_is_noted_and_the_run_goes_on(starter, tmp_path, capfd):
    (tmp_path / "tensorboard").write_text("a file, where its folder should be")
    run = train(tmp_path, starter("audio_ssl")["run.yaml"], QUICK, {"trackers": ["tensorboard"]})
    assert max(run.checkpoints) == 40
    assert "the tensorboard tracker failed" in capfd.readouterr().out


def test_labels_that_weights_and_biases_would_refuse_are_fitted_to_it(starter, tmp_path):
    labels = {"project": "speech/tts: 100% #1?" + "p" * 150, "tags": ["t" * 200], "trackers": ["wandb"]}
    run = train(tmp_path / "out", starter("audio_ssl")["run.yaml"], QUICK, labels)
    [recording] = run.out.glob("wandb/offline-run-*/*.wandb")
    assert b"speech-tts- 100- -1-ppp" in recording.read_bytes()
