import json
import math
import shutil

import numpy as np
import pytest
import soundfile
import torch

from dalsegno.training.evaluation.scores import Report, read_outputs
from dalsegno.training.methods.audio_diffusion.distances import mel_distance, stft_distance
from dalsegno.training.parallel.building import materialize
from support.audio_diffusion import FRAMES, HOP, RATE, open_data
from support.layouts import encoded, write_lines, write_shard
from support.training import train

EVALUATED = {"evaluation": {"when": "final"}}


def test_distances_of_a_sound_at_twice_the_level():
    sound = np.random.default_rng(0).standard_normal((8000, 2), np.float32)
    assert (stft_distance(sound, sound), mel_distance(sound, sound, 16_000)) == (0, 0)
    assert stft_distance(2 * sound, sound) == pytest.approx(1 + math.log(2), abs=1e-3)
    assert stft_distance(sound, 2 * sound) == pytest.approx(0.5 + math.log(2), abs=1e-3)
    assert mel_distance(2 * sound, sound, 16_000) == pytest.approx(math.log(2), abs=1e-3)


def values(run):
    return {name: score["value"] for name, score in run.scores.items()}


def test_a_policy_that_is_its_reference_scores_chance_and_sounds_the_same(tuning, tmp_path):
    scores = values(train(tmp_path, tuning, EVALUATED, {"optimizer": {"lr": 1e-30}}))
    assert (scores["preference_accuracy"], scores["reward_margin"]) == (0.5, 0)
    assert scores["denoising_error"] == scores["reference_error"]
    by_time = [scores[f"denoising_error/t{t}"] for t in (0.1, 0.3, 0.5, 0.7, 0.9)]
    assert scores["denoising_error"] == pytest.approx(np.mean(by_time))
    assert scores["stft_distance"] == scores["stft_distance/reference"] > 0
    policy, reference = (
        soundfile.read(tmp_path / f"evaluation/samples/sample-1{s}.wav")[0] for s in ("", "-reference")
    )
    assert len(policy) == FRAMES * HOP
    assert policy.any()
    assert np.array_equal(policy, reference)


def test_runs_of_other_seeds_and_batch_sizes_meet_the_same_test(tuning, tmp_path):
    first = values(train(tmp_path / "a", tuning, EVALUATED))
    second = values(train(tmp_path / "b", tuning, EVALUATED, {"seed": 5, "train": {"micro_batch_size": 1}}))
    assert first["denoising_error"] != second["denoising_error"]
    assert first["reference_error"] == pytest.approx(second["reference_error"], rel=1e-5)
    assert first["mel_distance/reference"] == pytest.approx(second["mel_distance/reference"], rel=1e-2)


def test_the_sample_options_change_the_distances(tuning, tmp_path):
    run = train(tmp_path / "base", tuning, EVALUATED)
    for name, value in (("steps", 3), ("guidance", 3), ("scored", 1)):
        shutil.copytree(run.out, tmp_path / name)
        changed = train(tmp_path / name, tuning, EVALUATED, {"samples": {name: value}})
        assert values(changed)["mel_distance"] != values(run)["mel_distance"], name


def test_data_without_preferences_gives_no_accuracy_rather_than_a_made_up_one(tuning, manifests, tmp_path):
    scores = train(tmp_path, tuning, {"evaluation": {"when": "final", "data": manifests["clips"]}}).scores
    assert (scores["preference_accuracy"]["value"], scores["preference_accuracy"]["n"]) == ("NaN", 0)
    assert scores["denoising_error"]["n"] == 16


@pytest.mark.parametrize("layout", ["segment", "shard"])
def test_scorers_get_the_chosen_side_as_it_was_recorded_beside_its_round_trip(layout, tmp_path):
    rate, clip = 2 * RATE, 2 * FRAMES * HOP
    chosen, rejected = np.random.default_rng(0).integers(-9000, 9000, (2, 4 * clip), np.int16)
    files = {"a.chosen.flac": encoded(chosen, rate=rate), "a.rejected.flac": encoded(rejected, rate=rate)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    times = {"offset": clip / rate, "duration": 2 * clip / rate}
    if layout == "segment":
        source = write_lines(tmp_path / "a.jsonl", [{name.split(".")[1]: name for name in files} | times])
    else:
        source = write_shard(tmp_path / "a.tar", files | {"a.json": json.dumps(times).encode()})
    method, corpus = open_data(tmp_path, source, {"data": {"denoise_on": "chosen"}})
    report = Report(tmp_path / "results", outputs=tmp_path / "outputs")
    with torch.no_grad():
        method.evaluate(materialize(method, None), corpus, report)
    report.join()

    examples = {name.rpartition("@")[2]: example for name, _, example, _ in read_outputs(tmp_path / "outputs")}
    for number, example in enumerate((examples["0"], examples[str(FRAMES)]), start=1):
        assert (example["recording_rate"], example["sample_rate"], len(example["audio"])) == (rate, RATE, clip // 2)
        np.testing.assert_array_equal(example["recording"][:, 0] * 2**15, chosen[number * clip :][:clip])
