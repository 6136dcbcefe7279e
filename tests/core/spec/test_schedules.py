import pytest

from dalsegno.spec.schedules import ema_decay, ema_warnings, learning_rate, weight_decay
from dalsegno.spec.sections import Ema, Optimizer


@pytest.mark.parametrize(
    ("schedule", "quarter", "end"), [("constant", 2, 2), ("linear", 1.55, 0.2), ("cosine", 1.7364, 0.2)]
)
def test_the_rate_warms_up_falls_to_its_floor_and_stays(schedule, quarter, end):
    options = Optimizer(lr=2, warmup_steps=4, schedule=schedule, floor=0.1)
    rates = [learning_rate(options, step, 104) for step in (1, 4, 5, 30, 105, 500)]
    assert rates == pytest.approx([0.5, 2, 2, quarter, end, end], rel=1e-4)


def test_warm_up_can_start_from_a_given_rate():
    options = Optimizer(lr=2, warmup_steps=4, warmup_from=0.2)
    assert [learning_rate(options, step, 100) for step in (1, 3, 5)] == pytest.approx([0.4, 1.2, 2])


def test_weight_decay_follows_a_cosine_from_the_first_step():
    options = Optimizer(weight_decay=0.04, final_weight_decay=0.4)
    assert [weight_decay(options, step, 100) for step in (1, 51, 101, 999)] == pytest.approx([0.04, 0.22, 0.4, 0.4])


def test_an_emas_decay_warms_up_and_is_compounded():
    ema = Ema(name="a", decay=0.9, every_steps=2)
    assert [ema_decay(ema, step) for step in (2, 1000)] == pytest.approx([0.25**2, 0.81])


def test_an_ema_is_a_copy_during_its_warm_up_steps_and_begins_after_them():
    ema = Ema(name="a", decay=0.9, every_steps=2, warmup_steps=10)
    assert [ema_decay(ema, step) for step in (2, 10, 12, 1000)] == pytest.approx([0, 0, 0.25**2, 0.81])
    rare = Ema(name="a", decay=0.9, every_steps=10, warmup=False, warmup_steps=3)
    assert [ema_decay(rare, step) for step in (10, 20)] == pytest.approx([0, 0.9**10])


def test_an_ema_that_the_run_is_too_short_for_is_warned_of():
    emas = [Ema(name="a", decay=0.9, warmup=False, warmup_steps=steps) for steps in (0, 95, 100)]
    late, never = ema_warnings(emas, 100)
    assert (late.field, never.field) == ("emas.1.decay", "emas.2.warmup_steps")
    assert "mostly the model of step 95" in late.message
