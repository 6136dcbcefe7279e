import pytest

from dalsegno.training.methods.world_model import method
from support.training import set_up

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("model", "passes"), [({}, 2), ({"predict_actions": True}, 2), ({"dropout": 0.1}, 4)])
def test_small_micro_batches_of_a_domain_take_one_pass_to_the_same_end(starter, tmp_path, monkeypatch, model, passes):
    def steps():
        with set_up(tmp_path, starter("world_model")["run.yaml"], {"model": model}) as run:
            calls = []
            run.replica.model.register_forward_hook(lambda *_: calls.append(None))
            return [run.stepper.step(step) for step in run.feed.steps(1, 4)][-1], len(calls) / 4

    joined, joined_passes = steps()
    monkeypatch.setattr(method, "JOINED_VALUES", 0)
    apart, apart_passes = steps()
    assert (joined_passes, apart_passes) == (passes, 4)
    assert joined == pytest.approx(apart, rel=1e-4)
