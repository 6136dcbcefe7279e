"""On audio_ssl at its smallest, with validation losses that the tests choose."""

import shutil

import pytest

from dalsegno.documents import merge
from dalsegno.errors import DalSegnoError, SpecError
from dalsegno.training.engine.step import Stepper
from dalsegno.training.launch import standalone
from dalsegno.wire.journal import Finished
from support.cluster import QUICK
from support.training import resolved, train

LOSSES = {0: 5.0, 2: 4.0, 4: 3.0, 6: 3.5, 8: 3.2, 10: 1.0, 12: 2.0, 14: 2.0}


@pytest.fixture
def spec(starter):
    watched = {"steps": 20, "micro_batches": 1, "validate_every": 2, "early_stop": {"patience": 2}}
    keeping = {"every_steps": None, "keep_last": 1}
    return merge(
        starter("audio_ssl")["run.yaml"],
        QUICK,
        {"train": watched, "checkpoint": keeping, "optimizer": {"warmup_steps": 0}},
    )


@pytest.fixture(autouse=True)
def validated(monkeypatch):
    """The steps, as they are validated."""
    steps = []
    monkeypatch.setattr(
        Stepper, "validate", lambda self, _: steps.append(self.progress.step) or {"val/loss": LOSSES[steps[-1]]}
    )
    return steps


def test_a_run_ends_on_a_plateau_with_its_best_step_saved_kept_and_evaluated(spec, tmp_path, monkeypatch):
    records, evaluated, write = [], [], standalone.FolderReporter.write
    monkeypatch.setattr(standalone.FolderReporter, "write", lambda self, one: records.append(one) or write(self, one))
    monkeypatch.setattr(standalone, "evaluate", lambda assignment, *_: evaluated.append(assignment.checkpoint))
    run = train(tmp_path, spec, {"evaluation": {"when": "final"}})
    assert list(run.checkpoints) == [4, 8] and evaluated == [run.checkpoints[4]]
    [end] = [record for record in records if isinstance(record, Finished)]
    assert end.complete and end.stopped_early and end.why.endswith("in 2 validations, and the best was at step 4")


def test_a_run_that_improves_too_slowly_says_so(spec, tmp_path, monkeypatch):
    records, write = [], standalone.FolderReporter.write
    monkeypatch.setattr(standalone.FolderReporter, "write", lambda self, one: records.append(one) or write(self, one))
    train(tmp_path, spec, {"train": {"early_stop": {"min_delta": 2.5}}})
    [end] = [record for record in records if isinstance(record, Finished)]
    assert "step 4: val/loss has not improved by more than 2.5 (min_delta) in 2 validations" in end.why


def test_a_stop_at_every_validation_changes_nothing_and_takes_no_further_step(spec, tmp_path, validated):
    for step in (0, 2, 4, 6, 8, 8):
        before = len(validated)
        run = train(tmp_path, spec, stop_requested=lambda: step in validated[before:])  # noqa: B023
        assert max(run.checkpoints) == max(run.series("train/loss"), default=0) == step
    assert list(train(tmp_path, spec).checkpoints) == [4, 8]


def test_a_fork_has_new_patience_and_a_best_checkpoint_of_its_own(spec, tmp_path, monkeypatch):
    parent = train(tmp_path / "parent", spec)
    assert list(train(tmp_path / "fork", {"fork_from": str(parent.final)}).checkpoints) == [10, 14]
    worse = train(tmp_path / "worse", {"fork_from": str(parent.checkpoints[4])})
    shutil.rmtree(parent.out)
    assert list(worse.checkpoints) == [4, 8]


def test_an_unknown_metric_fails_before_the_first_step(spec, tmp_path, validated):
    with pytest.raises(DalSegnoError, match=r"train\.early_stop\.metric: no such metric; did you mean 'val/loss'"):
        train(tmp_path, spec, {"train": {"early_stop": {"metric": "val/los"}}})
    assert validated == [0]


def test_without_validation_a_run_keeps_its_curve_and_is_still_evaluated(spec, tmp_path, validated):
    brief = {"train": {"steps": 2, "early_stop": None}}
    off = train(tmp_path / "off", spec, brief, {"train": {"validate_every": None}, "evaluation": {"when": "final"}})
    assert (validated, off.series("val/loss"), "retrieval" in off.scores) == ([], {}, True)
    assert off.series("train/loss") == train(tmp_path / "on", spec, brief).series("train/loss")


def test_what_goes_by_validations_is_refused_without_them(spec):
    off = {"train": {"validate_every": None}}
    with pytest.raises(SpecError, match=r"train\.early_stop: it goes by validations"):
        resolved(spec, off)
    with pytest.raises(SpecError, match=r"checkpoint\.best_by: .* no val/loss; give a score, such as retrieval"):
        resolved(spec, off, {"train": {"early_stop": None}, "checkpoint": {"best_by": "val/loss"}})


def test_a_presets_validation_metric_gives_way_to_the_primary_score():
    spec = {"method": "tts", "preset": "small", "data": {"train": "/clips.jsonl"}}
    on, off = resolved(spec), resolved(spec, {"train": {"validate_every": None}})
    assert (on.checkpoint.best_by, off.checkpoint.best_by) == ("val/flow_loss", off.primary_score)
