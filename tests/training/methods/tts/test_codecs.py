import sys

import numpy as np
import pytest

import dalsegno
from dalsegno.code.installed import install_folder
from dalsegno.errors import SpecError
from dalsegno.spec import registry
from dalsegno.spec.registry import UntrustedCode
from dalsegno.training.codecs.projection import PROJECTION
from support.codecs import FRAMES, small_model
from support.own_code import Own
from support.training import resolved, train

SHORT = {"max_seconds": 0.1, "steps": 1, "stop_threshold": 1.0}


def test_a_wide_codec_is_projected_and_a_tuned_model_keeps_that_projection(spec, manifest, tmp_path):
    small_model("dac").save_pretrained(tmp_path / "dac")
    codec = {"codec": "dac", "codec_name": str(tmp_path / "dac"), "codec_channels": 16, "sample_rate": 8000, "hop": 48}
    first = train(tmp_path / "first", spec, {"model": {**codec, "latent_dim": 6, "patch_size": 16}})
    tuned = train(tmp_path / "tuned", spec, {"init_from": str(first.final), "data": {"train": manifest(clips=3)}})
    assert len({(run.final / "assets" / PROJECTION).read_bytes() for run in (first, tuned)}) == 1

    model = dalsegno.load(tuned.final)
    assert (
        sum(weight.numel() for weight in model.network.parameters())
        == resolved(spec, {"model": {**codec, "latent_dim": 6, "patch_size": 16}}).parameter_count()
    )
    speech = model.speak("ai", voice=tmp_path / "0.wav", voice_text="ai", **SHORT)
    assert (speech.samples.shape, speech.sample_rate) == ((2 * 16 * 48,), 8000)


def test_a_users_codec_is_heard_and_runs_elsewhere_only_with_trust(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_trusted", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder := tmp_path / "code" / "source").mkdir(parents=True)
    (folder / "framing.py").write_text(FRAMES)
    code, _ = install_folder(folder, [], folder.parent)
    model = {"codec": "framing:Frames", "sample_rate": 8000, "hop": 80, "latent_dim": 80, "patch_size": 16}
    run = Own(code, spec | {"code": code.digest, "model": model}, tmp_path).train()

    monkeypatch.setattr(registry, "_trusted", [])
    del sys.modules["framing"]
    with pytest.raises(UntrustedCode, match="trust_code=True"):
        dalsegno.load(run.final)
    loaded = dalsegno.load(run.final, trust_code=True)
    sound = np.linspace(-1, 1, 160, dtype=np.float32)
    assert np.array_equal(loaded.codec.decode(loaded.codec.encode(sound).mean), sound)
    assert len(loaded.speak("a", **SHORT).samples) == 16 * 80
    assert "framing" not in sys.modules


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"codec": "mimy"}}, "model.codec: no such codec; did you mean 'mimi'"),
        ({"model": {"codec": "dac"}}, "model.codec_name: name the weights of dac"),
        ({"model": {"codec": "mine:Vae"}}, "model.codec: say which folder holds it"),
        ({"model": {"codec_name": "kyutai/mimi"}}, "model.codec_name: the codec mel has no use for it"),
        ({"preset": "mimi_tiny", "model": {"latent_dim": 513}}, "model.latent_dim: cannot exceed"),
    ],
)
def test_a_codec_that_cannot_work_is_refused(spec, changes, message):
    with pytest.raises(SpecError, match=message):
        resolved(spec, changes)
