import math

import numpy as np
import pytest
import torch

from dalsegno.errors import DataError, SpecError
from dalsegno.spec.encoders import Encoder
from dalsegno.training.methods.tts.recognition import Recognizer, digits_apart, word_errors
from support.needs import missing
from support.training import resolved, train

WHISPER = "openai/whisper-tiny"


@pytest.mark.parametrize(
    ("freeze", "still"),
    [
        (["embeddings", "stop_head"], ("llm.model.embed_tokens.", "eos_proj.")),
        (["llm", "patch_encoder"], ("llm.", "patch_encoder.")),
        (
            ["flow_head"],
            ("velocity_field_predictor.", "hidden_proj.", "latent_proj.", "coordinate_proj.", "xvec_proj."),
        ),
    ],
)
@pytest.mark.slow
def test_frozen_parts_stay_as_they_are_and_all_others_move(spec, release, tmp_path, freeze, still):
    changes = {"init_from": str(release), "train": {"freeze": freeze}, "checkpoint": {"at_start": True}}
    run = train(tmp_path / "run", spec, changes)
    before, after = run.tensors(0), run.tensors(2)
    for name in (name for name in before if "/" not in name):
        assert torch.equal(before[name], after[name]) == name.startswith(still), name
        assert (f"adamw/mean/{name}" in after) != name.startswith(still)


def test_each_part_moves_at_its_own_rate(spec, release, tmp_path):
    scales = {"llm": 0.5, "patch_encoder": 0.1, "flow_head": 2.0, "stop_head": 1.0}
    optimizer = {"lr": 1e-3, "lr_scale": scales, "weight_decay": 0, "schedule": "constant"}
    changes = {"init_from": str(release), "optimizer": optimizer, "train": {"steps": 1}}
    run = train(tmp_path / "run", spec, changes, {"checkpoint": {"at_start": True}})
    before, after = run.tensors(0), run.tensors(1)
    names = ("llm.model.norm.weight", "patch_encoder.in_proj.bias", "hidden_proj.bias", "eos_proj.2.bias")
    moves = [(after[name] - before[name]).abs().max().item() for name in names]
    assert moves == pytest.approx(
        [1e-3 * scale for scale in scales.values()], rel=0.01
    )  # Adam's first step is its rate


def test_sources_are_mixed_by_weight_and_logged_apart_and_tokens_are_counted(spec, manifest, tmp_path):
    uri = manifest(clips=1)  # "ai": 0.32 s and two edges, which make 11 patches
    sources = [{"name": "a", "uri": uri, "weight": 3}, {"name": "b", "uri": uri, "weight": 1, "layout": "interleave"}]
    changes = {"data": {"train": sources, "validation": uri}, "train": {"micro_batches": 4}}
    run = train(tmp_path / "run", spec, changes, {"objective": {"flow_weight": 2, "stop_weight": 0.5}})
    flow, stop, a, b = (
        run.series(f"train/{name}")[2] for name in ("flow_loss", "stop_loss", "flow_loss/a", "flow_loss/b")
    )
    assert flow == pytest.approx((3 * a + b) / 4)
    assert run.series("train/loss")[2] == pytest.approx(2 * flow + 0.5 * stop)
    assert run.series("train/audio_tokens") == {1: 44, 2: 88}
    assert run.series("train/text_tokens")[1] == 3 * (2 + 4) + (2 + 3)


@pytest.mark.slow
def test_fewer_clips_than_ranks_still_train(spec, manifest, tmp_path):
    changes = {"data": {"train": manifest(clips=2)}, "train": {"micro_batches": 3, "steps": 4}}
    run = train(tmp_path / "run", spec, changes, ranks=3)
    assert [source["examples"] for source in run.data["sources"]] == [1, 1]
    assert run.series("val/loss")[4] < run.series("val/loss")[0]


def test_bf16_follows_fp32(spec, tmp_path):
    exact, rough = (train(tmp_path / kind, spec, {"train": {"precision": kind}}) for kind in ("fp32", "bf16"))
    assert rough.series("train/loss") != exact.series("train/loss")
    assert rough.series("train/loss") == pytest.approx(exact.series("train/loss"), rel=0.02)


@pytest.mark.slow
def test_a_short_run_learns_to_use_the_text(starter, tmp_path):
    changes = {"train": {"steps": 150, "micro_batches": 1}, "evaluation": {"utterances": 0}, "samples": {"count": 0}}
    scores = train(tmp_path, starter("tts")["run.yaml"], changes).scores
    assert scores["flow_loss"]["high"] < 0.5 * scores["flow_loss_of_zero"]["low"]
    assert scores["text_advantage"]["low"] > 0
    assert scores["stop_loss"]["high"] < math.log(2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"patch_size": 3}}, "model.patch_size: should be a multiple of 2"),
        ({"model": {"codec": "audio_vae"}}, "model.codec: .* set init_from"),
        ({"model": {"flow_head": {"heads": 5}}}, "model.flow_head.width: 64 is not divisible"),
        ({"model": {"llm": {"kv_heads": 3}}}, "model.llm.kv_heads: must divide"),
        ({"train": {"freeze": ["llm", "patch_encoder", "flow_head", "stop_head"]}}, "nothing to train"),
        ({"checkpoint": {"best_by": "word_error_rate"}}, "needs evaluation.recognizer"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(spec, changes, message):
    with pytest.raises(SpecError, match=message):
        resolved(spec, changes)


@pytest.mark.parametrize(
    ("said", "heard", "expected"),
    [
        ("press one now", "press won", (2, 3)),
        ("one", "", (1, 1)),
        ("你好世界 ok", "你号世界 ok", (1, 5)),
        ("", "a", (0, 0)),
    ],
)
def test_word_errors_count_characters_in_scripts_without_spaces(said, heard, expected):
    assert word_errors(said, heard) == expected


def test_digits_count_apart_however_they_are_grouped():
    assert {" ".join(digits_apart(text).split()) for text in ("dial 1869", "dial one 8 69", "dial 1.8.69")} == {
        "dial 1 8 6 9"
    }


def test_a_folder_without_whisper_is_named_by_its_field(tmp_path):
    with pytest.raises(DataError, match=r"evaluation\.recognizer: cannot load"):
        Recognizer(Encoder("evaluation.recognizer", str(tmp_path), "recognition"), None, torch.device("cpu"))


@pytest.mark.slow
def test_whisper_scores_the_model_and_the_codec(spec, tmp_path):
    try:
        recognizer = Recognizer(Encoder("", WHISPER, "recognition"), "en", torch.device("cpu"))
    except DataError:
        missing(f"cannot download {WHISPER}")
    errors, words, _ = recognizer.errors(np.zeros(8000, np.float32), 8000, "Dial, twenty-one!")
    assert (words, errors >= 2) == (2, True)  # "dial 21"
    by_digit = Recognizer(Encoder("", WHISPER, "recognition"), "en", torch.device("cpu"), by_digit=True)
    assert by_digit.errors(np.zeros(8000, np.float32), 8000, "zero one one five")[1] == 4

    evaluation = {"when": "final", "utterances": 1, "recognizer": WHISPER, "language": "en"}
    scores = train(tmp_path / "run", spec, {"evaluation": evaluation}).scores
    assert scores["word_error_rate"]["n"] == scores["codec_word_error_rate"]["n"] == 1
    assert scores["word_error_rate"]["value"] >= 1  # after two steps the model says no word right
