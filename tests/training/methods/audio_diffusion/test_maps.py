import json
import sys

import numpy as np
import pytest
import soundfile

import dalsegno
from dalsegno.code.installed import install_folder
from dalsegno.documents import merge
from dalsegno.errors import DalSegnoError, DataError
from dalsegno.spec import registry
from dalsegno.training.methods.audio_diffusion.options import Generation
from support.audio_diffusion import CHANNELS, FRAMES, HOP, RATE, SMALL, open_data, write_rows
from support.own_code import Own
from support.training import train

ROWS = 6
LATENTS = np.random.default_rng(0).standard_normal((ROWS, FRAMES, CHANNELS)).astype(np.float16)
CODES = np.random.default_rng(0).integers(5, size=(ROWS, 4)).astype(np.int16)
SCALED = 2.5 * LATENTS.astype(np.float32)


def write_maps(folder, changes=None, *, latents=LATENTS, codes=CODES, lines=None):
    latents.tofile(folder / "latents.bin")
    codes.tofile(folder / "codes.bin")
    write_rows(folder / "rows.jsonl", [(lines or {}).get(row, {}) for row in range(len(codes))])
    description = {
        "latents": {"path": "latents.bin", "dtype": "float16", "shape": latents.shape, "rate": 50, "scale": 2.5},
        "codes": {"path": "codes.bin", "dtype": "int16", "shape": codes.shape},
        "rows": "rows.jsonl",
    }
    (folder / "maps.json").write_text(json.dumps(merge(description, changes or {})))
    return folder / "maps.json"


def test_even_rows_are_rejected_and_odd_rows_chosen_and_latents_are_scaled(tmp_path):
    lines = {2: {"length": 5, "text": "lost"}, 3: {"text": "won", "weight": 2, "context": 0, "infill": 5}}
    batch = open_data(tmp_path, write_maps(tmp_path, lines=lines), tuning="ipo").batch([0, 1])
    assert batch.good.tolist() == [[True, False]] * 2
    np.testing.assert_array_equal(batch.clean[0], SCALED[[1, 0]])
    np.testing.assert_array_equal(batch.conditions.semantic, CODES[[1, 3]])
    assert (batch.valid.sum(1).tolist(), batch.weight.tolist()) == ([FRAMES, 5], [1, 2])
    assert bytes(batch.conditions.text[1, :3].tolist()) == b"won"
    np.testing.assert_array_equal(batch.conditions.latents["context"][1], SCALED[0, -6:])
    np.testing.assert_array_equal(batch.conditions.latents["infill"][1, :5], SCALED[5, :5])


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1)])
def test_any_axis_order_reads_alike(tmp_path, order):
    axes = {"latents": {"axes": [("rows", "time", "channels")[axis] for axis in order]}, "pairs": False}
    maps = write_maps(tmp_path, axes, latents=LATENTS.transpose(order))
    np.testing.assert_array_equal(open_data(tmp_path, maps).batch(range(ROWS)).clean[:, 0], SCALED)


def test_contexts_may_lie_in_a_map_of_their_own(tmp_path):
    (-LATENTS[:2, :3]).tofile(tmp_path / "contexts.bin")
    own = {"contexts": {"path": "contexts.bin", "dtype": "float16", "shape": [2, 3, CHANNELS]}}
    data = open_data(tmp_path, write_maps(tmp_path, own, lines={1: {"context": 1}}), tuning="ipo")
    _, _, heard, known = data.batch().conditions
    np.testing.assert_array_equal(heard["context"][known["context"]], -SCALED[1, :3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"changes": {"latents": {"dtype": "float32"}}}, r"maps.json: 'latents.bin' has 768 bytes, .* needs 1,536"),
        ({"changes": {"codes": {"shape": [6, 5]}}}, r"maps.json: 'codes.bin' has 48 bytes, .* needs 60"),
        ({"latents": LATENTS[:5], "codes": CODES[:5]}, r"maps.json: 'latents.bin' has an odd number of rows \(5\)"),
        ({"codes": CODES[:4]}, "'codes.bin' has 4 rows, and 'latents.bin' has 6"),
        ({"codes": CODES[:, :2]}, "the codes span 0.08 s, and the latents 0.16 s"),
        ({"codes": CODES[:4], "changes": {"codes": None}}, "rows.jsonl has 4 lines, and 'latents.bin' has 6 rows"),
        ({"latents": LATENTS[..., :4]}, "has 4 channels, and model.codec.channels is 8"),
        ({"changes": {"latents": {"rate": 25}}}, "is at 25 Hz, and model.codec at 50 Hz"),
        ({"changes": {"latents": {"dtype": "half-ish"}}}, "latents.dtype: 'half-ish' will not do"),
        ({"changes": {"latents": {"axes": ["rows", "time", "time"]}}}, "shape and axes should each have"),
        ({"changes": {"latents": {"path": "gone.bin"}}}, "gone.bin' does not exist"),
        ({"changes": {"latents": {"scal": 1}}}, "latents.scal: unknown key; did you mean 'scale'"),
        (
            {"codes": np.where(np.arange(ROWS)[:, None] == 4, 9, CODES)},
            "rows.jsonl, line 5: row 4 of 'codes.bin': semantic id 9",
        ),
        ({"lines": {2: {"length": 9}}}, "rows.jsonl, line 3: length should be a whole number from 1 to 8"),
        ({"lines": {1: {"context": 6}}}, "rows.jsonl, line 2: context should be a whole number from 0 to 5"),
    ],
)
def test_a_bad_map_is_named(tmp_path, arguments, message):
    with pytest.raises(DataError, match=message):
        open_data(tmp_path, write_maps(tmp_path, **arguments), tuning="ipo")


def test_a_row_that_is_not_finite_is_named(tmp_path):
    maps = write_maps(tmp_path, latents=np.where(np.arange(ROWS)[:, None, None] == 2, np.inf, LATENTS))
    with pytest.raises(DataError, match=r"row 2 of '.*latents.bin' holds values that are not finite"):
        open_data(tmp_path, maps, tuning="ipo").batch([1])


def test_a_scale_that_is_not_the_models_is_refused(tmp_path):
    data = open_data(tmp_path, write_maps(tmp_path), {"model": {"codec": {"scale": 1}}}, tuning="ipo")
    with pytest.raises(DataError, match=r"latents\.scale is 2\.5, and this model takes the scale 1"):
        data.batch()


@pytest.mark.slow
def test_both_stages_run_on_maps_with_no_decoder_and_give_unscaled_latents(tmp_path):
    own = {"data": {"train": str(write_maps(tmp_path))}, "model": {"codec": {"kind": "oobleck"}}}
    first = train(tmp_path / "first", SMALL, own, {"data": {"denoise_on": "both"}, "optimizer": {"lr": 1e-12}})
    tuning = {"init_from": str(first.final), "evaluation": {"when": "final"}}
    scores = train(tmp_path / "tuned", SMALL, own, tuning).scores
    assert "preference_accuracy" in scores
    assert "mel_distance" not in scores

    generator = dalsegno.load(first.final)  # it still predicts 0, so the sampler keeps its noise of spread 1
    generator.write(Generation(seconds=2.0, steps=100), tmp_path / "made.npy")
    assert np.load(tmp_path / "made.npy").std() == pytest.approx(1 / 2.5, rel=0.1)
    with pytest.raises(DalSegnoError, match="names no autoencoder"):
        generator.generate()


VAE = f"""\
import dalsegno


class Steps(dalsegno.Codec):
    sample_rate, hop, channels = {RATE}, {HOP}, {CHANNELS}

    def encode(self, waveform):
        return 10 * waveform.reshape(-1, self.channels, self.hop // self.channels).mean(-1)

    def decode(self, latents):
        return latents.flatten().repeat_interleave(self.hop // self.channels)[None] / 10
"""


def test_maps_from_a_users_own_autoencoder_can_be_heard(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_trusted", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    (source := tmp_path / "source").mkdir()
    (source / "steps_vae.py").write_text(VAE)
    code, _ = install_folder(source, [], tmp_path)
    own = {
        "code": code.digest,
        "data": {"train": str(write_maps(tmp_path, {"pairs": False}))},
        "model": {"codec": {"kind": "steps_vae:Steps"}},
        "evaluation": {"when": "final"},
    }
    misstated = merge(SMALL, own, {"model": {"codec": {"sample_rate": 2 * RATE, "hop": 2 * HOP}}})
    (apart := tmp_path / "misstated").mkdir()
    with pytest.raises(DalSegnoError, match=rf"model\.codec\.sample_rate: it is {2 * RATE}; .* has {RATE}"):
        Own(code, misstated, apart).train()
    assert not list(apart.rglob("checkpoints/*"))

    run = Own(code, merge(SMALL, own), tmp_path).train()
    assert run.scores["mel_distance"]["value"] > 0
    assert soundfile.info(run.out / "evaluation/samples/sample-1.wav").frames == FRAMES * HOP

    with pytest.raises(DalSegnoError, match="trust_code"):
        dalsegno.load(run.final)
    generator = dalsegno.load(run.final, trust_code=True)
    generator.write(Generation(steps=1), tmp_path / "made.npy")
    heard = generator.generate(steps=1).samples[:: HOP // CHANNELS, 0]
    np.testing.assert_allclose(10 * heard, np.load(tmp_path / "made.npy").flatten(), atol=1e-5)
