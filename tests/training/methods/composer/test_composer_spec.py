import pytest

from dalsegno.errors import SpecError
from dalsegno.spec import resolve
from dalsegno.training.data.tables import TABLE_SUFFIXES
from dalsegno.training.methods.composer.spec import MANIFEST_SUFFIXES
from support.midi import composer_spec


@pytest.mark.parametrize(
    ("sections", "field", "words"),
    [
        ({"model": {"target": "text"}, "data": {"train": "/midi"}}, "data.train", "'/midi' is not a manifest"),
        ({"model": {"target": "text"}, "evaluation": {"data": "/midi"}}, "evaluation.data", "needs captions"),
        ({"model": {"width": 18}}, "model.width", "even size"),
        ({"model": {"width": 18, "heads": 3}}, "model.heads", "even number"),
        ({"data": {"train": "/midi", "max_tokens": 129}}, "data.max_tokens", "128"),
        ({"data": {"train": "/midi", "min_tokens": 128}}, "data.min_tokens", "119"),
        ({"data": {"train": "/midi", "augment": {"transpose": 7}}}, "data.augment.transpose", "6"),
        ({"model": {"target": "infill"}, "objective": {"infill_bars": 40}}, "objective.infill_bars", "no room"),
        ({"optimizer": {"lr": 0.5, "lr_factor": 1}}, "optimizer.lr_factor", "either"),
    ],
)
def test_a_mistake_is_named_by_its_field(sections, field, words):
    with pytest.raises(SpecError, match=words) as caught:
        composer_spec(**sections)
    assert [problem.field for problem in caught.value.problems] == [field]


def test_the_rate_can_follow_from_the_width():
    spec = composer_spec(model={"width": 400}, optimizer={"lr_factor": 2})
    assert spec.optimizer.lr == pytest.approx(0.01)
    assert resolve(spec.model_dump(mode="json")).spec == spec


def test_a_shut_gate_in_a_short_run_is_warned_of():
    document = composer_spec(model={"target": "text", "initial_gate": 0}).model_dump(mode="json")
    assert [warning.field for warning in resolve(document).warnings] == ["model.initial_gate"]


def test_what_the_spec_takes_for_a_manifest_is_what_the_trainer_reads():
    assert set(MANIFEST_SUFFIXES) == set(TABLE_SUFFIXES)
