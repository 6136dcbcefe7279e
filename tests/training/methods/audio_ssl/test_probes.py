import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from dalsegno import DalSegnoError
from dalsegno.documents import merge
from dalsegno.training.evaluation.scores import Report, Results
from dalsegno.training.methods.audio_ssl import probes
from dalsegno.training.methods.audio_ssl.labels import read_labels
from dalsegno.training.methods.audio_ssl.probes import Labelled, average_precision, probe, r_squared, ridge, roc_auc
from support.cluster import QUICK
from support.training import evaluate, resolved, train


def test_the_arithmetic_is_that_of_scikit_learn():
    """The figures are from its version 1.9.1: the three metrics, and `Ridge(alpha=3)` after a `StandardScaler`."""
    rng = np.random.default_rng(0)
    truth = rng.random((200, 5)) < [0.02, 0.1, 0.3, 0.5, 0.9]
    guess = (truth + rng.normal(size=truth.shape)).round(1)  # with many ties
    x = rng.normal(size=(50, 4)) * [1, 10, 100, 0.1] + 3
    y = x @ [1, 0.1, 0.02, 5] + rng.normal(size=50)
    [fitted] = ridge(x[:30], y[:30, None], x[30:], [0.1])
    ours = roc_auc(truth, guess), average_precision(truth, guess), r_squared(y[30:], fitted[:, 0])
    assert ours == pytest.approx((0.786429538192, 0.577495616332, 0.614980537986), abs=1e-9)
    have, lack = guess[truth[:, 2], 2], guess[~truth[:, 2], 2]
    assert roc_auc(truth[:, 2:3], guess[:, 2:3]) == pytest.approx(mannwhitneyu(have, lack)[0] / len(have) / len(lack))


def test_what_cannot_be_ranked_or_explained_is_left_out():
    truth, guess = np.array([[1, 1, 0], [0, 1, 0]], bool), np.array([[2.0, 0, 0], [1, 1, 1]])
    assert (roc_auc(truth, guess), average_precision(truth, guess)) == (1, 1)
    assert np.isnan([roc_auc(truth[:, 1:], guess[:, 1:]), r_squared(np.full(3, 0.1), np.arange(3))]).all()


def probed(folder, kind, vectors, labels):
    files, report, names = [str(n // 5) for n in range(len(labels))], Report(folder), ["a", "b"][: 1 + (kind == "tags")]
    sides = (Labelled(files[part], files[part], vectors[part], labels[part]) for part in np.s_[:150, 150:])
    probe(names, kind, *sides, report)
    return list(report.close().scores.values())


@pytest.mark.parametrize(("kind", "chance"), [("class", 0.5), ("tags", 0.5), ("number", 0)])
def test_a_probe_finds_what_the_vectors_hold_and_nothing_in_noise(tmp_path, kind, chance):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(300, 8))
    labels = {
        "class": ["up" if x > 0 else "down" for x in vectors[:, 0]],
        "tags": [[tag for tag, x in zip("ab", row, strict=False) if x > 0] for row in vectors],
        "number": list(100 + vectors[:, 0]),
    }[kind]
    assert all(score.value > 0.9 for score in probed(tmp_path, kind, vectors, labels))
    noise = probed(tmp_path, kind, rng.normal(size=(300, 140)), labels)[0]  # which too weak a penalty would fit
    assert noise.low < noise.value < noise.high and noise.value == pytest.approx(chance, abs=0.12)
    assert np.isnan(probed(tmp_path, kind, vectors * np.nan, labels)[0].value)


def test_a_class_that_only_the_scored_split_has_counts_as_a_miss(tmp_path):
    assert probed(tmp_path, "class", np.ones((300, 2)), ["old"] * 225 + ["new"] * 75)[0].value == 0.5


@pytest.mark.parametrize(("kind", "labels"), [("class", ["a", "A"]), ("tags", [["a"], ["A"]])])
def test_a_probe_that_knows_none_of_the_scored_labels_gives_no_score(tmp_path, capsys, kind, labels):
    assert probed(tmp_path, kind, np.ones((300, 2)), [labels[0]] * 150 + [labels[1]] * 150) == []
    assert "none of the scored labels" in capsys.readouterr().out


@pytest.mark.parametrize(
    "cell", ["b c, a", "a;b c;a;", "a|b c", ["b c", "a"], '["a", "b c"]', "['a', 'b c']", "['a'\n 'b c']", "[a, b c]"]
)
def test_tags_are_read_as_people_write_them(cell):
    assert read_labels({"x": cell, "y": None}, {"x": "tags", "y": "number"}) == {"x": ["a", "b c"]}


def test_a_number_may_have_a_decimal_comma_unless_that_could_separate_thousands():
    assert [read_labels({"x": cell}, {"x": "number"})["x"] for cell in ("-0,50", " 0,125", 3)] == [-0.5, 0.125, 3]
    with pytest.raises(ValueError, match="with a decimal point, not '1,234'"):
        read_labels({"x": "1,234"}, {"x": "number"})


def write_manifest(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["path", "start", "end", "split", "label", "Mood (tags)", "level"], *rows])
    return str(path)


@pytest.fixture
def rows(starter):
    """Two segments of each of 24 tracks, a third of which lie in each split."""
    tracks = sorted((Path(starter("audio_ssl")["run.yaml"]["data"]["train"]).parent / "audio").iterdir())[::4]
    return [
        [track, start, start + 0.2, ("train", "validation", "test")[n % 3], track.stem[:-3], f"t{n % 2};all", n]
        for n, track in enumerate(tracks)
        for start in (0, 1)
    ]


@pytest.fixture
def spec(starter):
    brief = {"train": {"steps": 1, "validate_every": None}, "optimizer": {"warmup_steps": 0}, "samples": {"count": 0}}
    kinds = {"label": "class", "mood (tags)": "tags", "level": "number"}
    return merge(starter("audio_ssl")["run.yaml"], QUICK, brief, {"data": {"probes": kinds}})


def test_probes_are_fitted_on_the_train_split_and_scored_on_the_given_one(spec, rows, tmp_path, capsys):
    spec = merge(spec, {"data": {"train": write_manifest(tmp_path / "own.csv", rows)}})
    run = train(tmp_path / "run", spec, {"evaluation": {"when": "final"}})
    names = ["label_accuracy", "level_r2", "mood_tags_roc_auc", "mood_tags_average_precision"]
    assert list(run.scores)[-4:] == names and all(run.scores[name]["low"] is not None for name in names)
    assert "level has 16 examples to be fitted on and 16 to be scored on" in capsys.readouterr().out

    def on(name, rows):
        tested = {"data": write_manifest(tmp_path / "other.csv", rows), "gate": [{"score": names[1], "min": -99}]}
        evaluate(tmp_path / name, resolved(spec, {"evaluation": tested}), run.final)
        return Results.read(tmp_path / name)

    # Another data set brings its own train split, less what is cut from a recording that is also scored.
    leaked = [rows[4][0], 2, 2.2, "train", *rows[4][4:]]
    first = on("first", [*rows[2:], leaked])
    assert "level has 14 examples to be fitted on and 16 to be scored on" in capsys.readouterr().out
    scored = {Path(one.file).name for one in first.observations["label_accuracy"]}
    assert scored == {row[0].name for row in rows if row[3] == "test"}
    second = on("second", [[*row[:6], row[6] + 1000 * (row[3] == "train")] for row in rows[2:]])
    assert second.scores["level_r2"].value < -1000 < first.scores["level_r2"].value
    assert second.cache_key != first.cache_key

    on("third", [row for row in rows if row[3] == "test"])
    assert "level has 16 examples to be fitted on" in capsys.readouterr().out


def test_a_probes_folds_are_the_same_under_any_name_of_the_manifest(spec, rows, tmp_path, monkeypatch):
    spec = merge(spec, {"data": {"train": write_manifest(tmp_path / "own.csv", rows)}})
    run, folded = train(tmp_path / "run", spec), []
    monkeypatch.setattr(probes, "best_penalty", lambda x, y, files: folded.append(files) or 1.0)
    for name in ("a", "b"):
        tested = {"data": write_manifest(tmp_path / f"{name}.csv", rows)}
        evaluate(tmp_path / name, resolved(spec, {"evaluation": tested}), run.final)
    assert len(folded) == 6 and folded[:3] == folded[3:]


def test_a_bad_cell_or_column_fails_before_the_first_step(spec, rows, tmp_path):
    good = {"train": write_manifest(tmp_path / "good.csv", rows)}
    with pytest.raises(DalSegnoError, match=r"data\.probes\.levle: no example"):
        train(tmp_path / "a", spec, {"data": good | {"probes": {"levle": "number"}}})
    rows[1][-1] = "nan"
    with pytest.raises(DalSegnoError, match=r"bad\.csv, line 3: level should be a finite number .*, not 'nan'"):
        train(tmp_path / "b", spec, {"data": {"train": write_manifest(tmp_path / "bad.csv", rows)}})
    with pytest.raises(DalSegnoError, match=r"data\.probes\.probe: another score is already named probe_accuracy"):
        resolved(spec, {"data": {"probes": {"probe": "class"}}})
    with pytest.raises(DalSegnoError, match="another score is already named mood_tags_average_precision"):
        resolved(spec, {"data": {"probes": {"mood_tags": "tags"}}})
