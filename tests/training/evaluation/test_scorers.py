import numpy as np
import pytest
import torch

from dalsegno.errors import DataError, SpecError
from dalsegno.spec import anchor, locations, resolve, restore
from dalsegno.spec.scorers import Scorer
from dalsegno.training.evaluation.built_in import Embedder
from support.own_code import LINE

FAD = {"score": "frechet_audio_distance", "encoder": "lab/ears"}
# It hums at the pitch that the line gives, and the examples are at the true one.
HUMMER = (
    LINE
    + """
def hum(pitch):
    return 0.3 * torch.sin(torch.arange(4000) * (0.2 + 0.5 * pitch))


class Hummer(Line):
    def load(self, path, training):
        x, y = super().load(path, training)
        return {"x": x, "y": y, "recording": hum(y), "audio": hum(y).round(decimals=4), "sample_rate": 8000}

    def loss(self, model, batch):
        return (model(batch["x"]) - batch["y"]).square()

    def predict(self, model, batch):
        pitch = model(batch["x"] - 0.15)
        return {"audio": hum(pitch), "pitch": pitch}


def pitches(example, output):
    return (example["y"][0], output["pitch"][0]) if example["y"][0] > 0 else None


pitches.statistic = lambda pairs: {"variety": np.std([pair[1] for pair in pairs]) / np.std([pair[0] for pair in pairs])}
"""
)


def spec_with(*scorers, method="tts", **evaluation):
    document = {"method": method, "data": {"train": "/a"}, "evaluation": {"scorers": list(scorers), **evaluation}}
    return resolve(document).spec


def test_a_built_in_scorer_needs_no_code_and_is_known_to_the_gate(tmp_path):
    spec = spec_with(FAD, FAD | {"name": "fad_fine", "encoder": "/models/ears", "window_seconds": 0.1}, baseline="c1")
    assert restore(spec.model_dump(mode="json")) == spec
    assert not spec.runs_own_code
    assert [rule.score for rule in spec.gate_rules()] == [spec.primary_score, "frechet_audio_distance", "fad_fine"]
    assert spec.known_scores["fad_fine"].better == "lowest"
    assert "by /models/ears on windows of 0.1 s" in spec.known_scores["fad_fine"].description
    assert locations(spec)["evaluation.scorers.1.encoder"] == "/models/ears"
    written = {"method": "tts", "evaluation": {"scorers": ["a:b", FAD, FAD | {"encoder": "./ears"}]}}
    anchored = anchor(written, tmp_path)["evaluation"]["scorers"]
    assert anchored == ["a:b", FAD, FAD | {"encoder": str(tmp_path / "ears")}]


@pytest.mark.parametrize(
    ("scorers", "more", "message"),
    [
        (["frechet_audio_distance"], {}, r"scorers\.0: say which model it goes by"),
        (["scores.py"], {}, r"scorers\.0: should be MODULE:NAME, .*, not 'scores\.py'"),
        ([FAD | {"name": "my fad"}], {}, r"scorers\.0\.name: should be one word, .*, not 'my fad'"),
        ([{"score": "frechet_audio_distance"}], {}, r"scorers\.0\.encoder: this is required"),
        ([FAD | {"window": 1}], {}, r"scorers\.0\.window: unknown key; did you mean 'window_seconds'"),
        ([FAD | {"score": "fad"}], {}, r"scorers\.0\.score: should be 'frechet_audio_distance', "),
        ([FAD, FAD], {}, r"scorers\.1\.name: another score is named"),
        ([FAD | {"name": "flow_loss"}], {}, r"scorers\.0\.name: another score is named"),
        ([FAD], {"method": "world_model"}, "it judges generated audio, and world_model makes none"),
        ([FAD | {"score": "text_audio_agreement", "window_seconds": 1}], {}, "only a distance of audio has windows"),
        ([FAD], {"gate": [{"score": "frechet_audio", "max": 1}]}, "did you mean 'frechet_audio_distance'"),
        ([FAD, "a:b"], {}, "say which folder holds them"),
    ],
)
def test_a_mistake_in_a_scorer_is_named_once(scorers, more, message):
    with pytest.raises(SpecError, match=message) as refused:
        spec_with(*scorers, **more)
    assert len(refused.value.problems) == 1


def test_distances_and_an_own_statistic_show_a_gate_that_training_helped(own, encoder):
    ears = {"encoder": encoder("whisper")}
    scorers = [FAD | ears, {"score": "kernel_audio_distance"} | ears, "mine:pitches"]
    evaluation = {"scorers": scorers, "scores": {"variety": "highest"}}
    spec = {"method": "mine:Hummer", "data": {"validation_share": 0.4}, "evaluation": evaluation}
    mine = own(HUMMER, spec, {"optimizer": {"lr": 0.05}})
    untrained = mine.train("untrained", {"train": {"steps": 1}, "optimizer": {"lr": 1e-6}})
    trained = mine.train("trained", {"train": {"steps": 60}, "evaluation": {"when": "never"}})
    names = ("frechet_audio_distance", "kernel_audio_distance", "variety")
    gate = {"gate": [{"score": name, "min_improvement": 0} for name in names]}
    evaluated = mine.evaluate(trained, gate, untrained, mine.code)
    assert [check.passed for check in evaluated.checks] == [True] * 3, evaluated.checks
    for name, check in zip(names, evaluated.checks, strict=True):
        assert evaluated.scores[name].low < check.value < evaluated.scores[name].high
        assert check.baseline == untrained.scores[name]["value"]
    assert 0 < evaluated.scores["frechet_audio_distance/codec"].value < evaluated.scores["frechet_audio_distance"].value


def test_a_missing_encoder_stops_a_run_before_it_trains(own, tmp_path):
    mine = own(LINE, {"evaluation": {"scorers": [FAD | {"encoder": str(tmp_path / "ears")}]}})
    with pytest.raises(DataError, match=r"evaluation\.scorers\.0\.encoder: cannot load '.*ears'"):
        mine.train()
    assert not (mine.folder / "out").exists()
    assert mine.train("unjudged", {"evaluation": {"when": "never"}}).checkpoints


def embedding(encoder, score):
    embedder = Embedder(Scorer(score=score, encoder=encoder), 3, torch.device("cpu"), lambda: None)
    return lambda example, output: embedder.embed(("a.wav", "a", example, output))


def test_the_real_side_is_the_recording_where_there_is_one(encoder):
    rng = np.random.default_rng(0)
    embed, (recorded, decoded) = embedding(encoder("whisper"), "kernel_audio_distance"), rng.normal(0, 0.1, (2, 16000))
    example = {"audio": decoded, "sample_rate": 16000, "recording": recorded, "recording_rate": 8000}
    found = embed(example, {"audio": recorded, "sample_rate": 8000})
    np.testing.assert_array_equal(found.real, found.made)
    np.testing.assert_array_equal(found.recoded, embed(example, example).made)
    assert embed({"text": "it has only words"}, example) is None

    embed, (recorded, decoded) = embedding(encoder("videomae"), "kernel_video_distance"), rng.random((2, 3, 8, 8, 3))
    found = embed({"frames": decoded, "recording": recorded}, {"frames": recorded})
    np.testing.assert_array_equal(found.real, found.made)
    np.testing.assert_array_equal(found.recoded, embed({"frames": decoded}, {"frames": recorded}).real)

    embed, sound = embedding(encoder("clap"), "text_audio_agreement"), {"audio": rng.random(99), "sample_rate": 8000}
    assert embed({"text": None}, sound) is None
    assert not np.allclose(embed({"text": "a bell"}, sound).real, embed({"text": "a drum"}, sound).real)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros(9), "should be a dict with 'audio'"),
        ({"wave": np.zeros(9)}, "should be a dict with 'audio' .*; it has wave"),
        ({"audio": np.zeros(9, np.int16)}, r"has int16 of shape \[9\] as 'audio'"),
        ({"audio": np.zeros(9), "sample_rate": 16}, "has 16 as 'sample_rate', which should be a number of hertz"),
    ],
)
def test_an_output_that_is_no_sound_is_named(encoder, output, message):
    with pytest.raises(DataError, match=rf"evaluation\.scorers\.3: the output for a\.wav {message}"):
        embedding(encoder("whisper"), "frechet_audio_distance")({"audio": np.zeros(9), "sample_rate": 8000}, output)
