import pytest

from dalsegno.documents import merge
from dalsegno.errors import SpecError
from dalsegno.spec import read_spec, resolve

BARE = {"method": "audio_ssl", "data": {"train": "/data/music"}}


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"method": "audio-ssl"}, "method", "did you mean 'audio_ssl'?"),
        ({"preset": "huge"}, "preset", "choose from tiny, small"),
        ({"train": {"micro_batch": 2}}, "train.micro_batch", "did you mean 'micro_batches'?"),
        ({"data": {"train": [{"uri": "/a", "wieght": 1}]}}, "data.train.0.wieght", "did you mean 'weight'?"),
        ({"data": {"train": [{"uri": "/a", "weight": 1}, "/b"]}}, "data.train", "every source a weight"),
        ({"data": {"train": "music"}}, "data.train", "is relative"),
        ({"data": {"train": "https://example.org/a"}}, "data.train", "neither a local path nor"),
        ({"data": {"train": 3}}, "data.train", "a path or a list"),
        ({"train": {"steps": True}}, "train.steps", "valid integer"),
        ({"train": {"steps": 0}}, "train.steps", "greater than or equal to 1"),
        ({"train": {"steps": 5, "epochs": 2}}, "train.steps", "either"),
        ({"train": 5}, "train", "a section"),
        ({"name": 2026}, "name", "put 2026 in quotes"),
        ({"optimizer": {"lr": float("nan")}}, "optimizer.lr", "finite"),
        ({"evaluation": {"weights": "slow"}}, "evaluation.weights", "no such EMA"),
        ({"checkpoint": {"best_by": "retreival"}}, "checkpoint.best_by", "did you mean 'retrieval'?"),
        ({"model": {"width": 36, "heads": 2}}, "model.width", "head size divisible by 4"),
        ({"objective": {"mask_ratio": 0.999}}, "objective.mask_ratio", "at least one must be seen"),
    ],
)
def test_a_mistake_is_named_by_its_field(change, field, words):
    with pytest.raises(SpecError) as refusal:
        resolve(merge(BARE, change))
    [problem] = refusal.value.problems
    assert problem.field == field
    assert words in problem.message


def test_a_spec_without_data_names_the_field_that_it_lacks():
    with pytest.raises(SpecError, match=r"data\.train: this is required"):
        resolve({"method": "audio_ssl"})


def test_the_preset_fills_in_around_what_is_given():
    spec = resolve(
        merge(BARE, {"train": {"epochs": 2, "micro_batch_size": 1e1}, "model": None, "init_from": None})
    ).spec
    assert (spec.train.steps, spec.train.epochs, spec.train.micro_batch_size, spec.model.width) == (None, 2, 10, 64)
    assert (spec.name, spec.checkpoint.best_by, spec.checkpoint.best_is) == ("audio_ssl-tiny", "retrieval", "highest")


def test_sources_get_distinct_names():
    spec = resolve(merge(BARE, {"data": {"train": ["/a/my music", "/b/my music/", "s3://b/x.csv"]}})).spec
    assert [source.name for source in spec.data.train] == ["my_music", "my_music_2", "x"]


def test_paths_start_at_the_file_and_those_of_set_start_here(tmp_path, monkeypatch):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs" / "run.yaml").write_text(
        "method: audio_ssl\ninit_from: r1:best\ndata: {train: [{uri: ../a}, b]}"
    )
    monkeypatch.chdir(tmp_path)
    document = read_spec(tmp_path / "specs" / "run.yaml", ["data.validation=c"])
    assert document["data"] == {
        "train": [{"uri": f"{tmp_path}/a"}, f"{tmp_path}/specs/b"],
        "validation": f"{tmp_path}/c",
    }
    assert document["init_from"] == "r1:best"
    assert read_spec(tmp_path / "specs" / "run.yaml", ["init_from=specs"])["init_from"] == f"{tmp_path}/specs"


@pytest.mark.parametrize(("preset", "millions"), [("m2d_tiny", 7.1), ("base", 113), ("large", 403)])
def test_the_published_encoders_have_their_sizes(preset, millions):
    spec = resolve(BARE | {"preset": preset}).spec
    deeper = resolve(BARE | {"preset": preset, "model": {"depth": 2 * spec.model.depth}}).spec
    assert (deeper.parameter_count() - spec.parameter_count()) / 2e6 == pytest.approx(millions, rel=0.01)
    assert spec.checkpoint.keep_every_steps
