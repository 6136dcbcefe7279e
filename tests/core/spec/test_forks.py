import pytest

from dalsegno.documents import merge
from dalsegno.errors import SpecError
from dalsegno.spec import METHODS, Parent, rates_at_join, resolve, resolve_fork, spec_class

BASE = {
    "method": "audio_ssl",
    "data": {"train": "/data/music"},
    "train": {"steps": 100},
    "objective": {"momentum": 0.9},
}


def parent(*layers, step=40):
    return Parent(resolve(merge(BASE, *layers)).spec, step, 100)


def fork(changes, of=None):
    return resolve_fork({"fork_from": "c1", **changes}, of or parent())


def refused(changes, of=None):
    with pytest.raises(SpecError) as caught:
        fork(changes, of)
    return [problem.field for problem in caught.value.problems]


@pytest.mark.parametrize("method", METHODS)
def test_an_unchanged_fork_has_its_parents_spec_and_is_a_valid_submission_itself(method):
    for preset in spec_class(method).presets:
        spec = resolve({"method": method, "preset": preset, "data": {"train": "/data"}}).spec
        theirs = Parent(spec, 1, spec.train.steps or 100)
        ours = fork({}, theirs).spec.model_dump(mode="json")
        stated = {"name": f"{spec.name}-fork", "fork_from": "c1", "optimizer": {"decay_steps": theirs.horizon}}
        assert ours == merge(spec.model_dump(mode="json"), stated)
        assert fork(ours, theirs).spec.model_dump(mode="json") == ours


def test_an_extension_keeps_the_horizon_unless_that_is_set_too():
    theirs = parent({"optimizer": {"lr": 1.0, "schedule": "linear", "warmup_steps": 0, "floor": 0}}, step=100)
    kept = fork({"train": {"steps": 200}}, theirs)
    assert rates_at_join(kept.spec, theirs) == pytest.approx((0.01, 0))
    assert [warning.field for warning in kept.warnings] == ["optimizer.decay_steps"]
    for horizon in (200, None):
        moved = fork({"train": {"steps": 200}, "optimizer": {"decay_steps": horizon}}, theirs)
        assert (rates_at_join(moved.spec, theirs), moved.warnings) == (pytest.approx((0.01, 0.5)), [])


def test_a_run_in_epochs_can_be_extended_in_either_unit():
    theirs = parent({"train": {"steps": None, "epochs": 2}}, step=100)
    assert refused({}, theirs) == ["train.steps"]
    for length in ({"steps": 150}, {"epochs": 3}):
        spec = fork({"train": length}, theirs).spec
        assert spec.train.model_dump(include={"steps", "epochs"}, exclude_none=True) == length
        assert spec.optimizer.decay_steps == 100


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"model": {"width": 128}}, "model.width"),
        ({"method": "tts"}, "method"),
        ({"preset": "small"}, "preset"),
        ({"data": {"train": "/data/other"}}, "data.train"),
        ({"data": {"validation_share": 0.5}}, "data.validation_share"),
        ({"init_from": "c2"}, "init_from"),
        ({"emas": [{"name": "new", "decay": 0.9}]}, "emas.0.name"),
        ({"train": {"steps": 40}}, "train.steps"),
        ({"optimizer": {"rate": 1}}, "optimizer.rate"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_field(changes, field):
    assert refused(changes) == [field]


def test_dropout_may_change_and_a_new_mixture_is_allowed_with_a_warning():
    sources = [{"uri": "/data/a", "weight": 1}, {"uri": "/data/b", "weight": 1}]
    changes = {"model": {"drop_path": 0.3}, "data": {"train": [sources[0], sources[1] | {"weight": 3}]}}
    spec, warnings = fork(changes, parent({"data": {"train": sources}}))
    assert (spec.model.drop_path, spec.data.train[1].weight) == (0.3, 3)
    assert [warning.field for warning in warnings] == ["data.train"]


def test_a_value_that_followed_from_another_goes_on_following_it():
    theirs = Parent(
        resolve(BASE | {"method": "composer", "objective": {}, "optimizer": {"lr_factor": 1}}).spec, 40, 100
    )
    assert fork({"optimizer": {"lr_factor": 2}}, theirs).spec.optimizer.lr == 2 * theirs.spec.optimizer.lr
    assert fork({"checkpoint": {"best_by": "val/loss"}}).spec.checkpoint.best_is == "lowest"
