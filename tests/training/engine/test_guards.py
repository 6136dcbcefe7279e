"""What must not end a healthy run, and what must end a hopeless one at once."""

import json

import pytest

from dalsegno.documents import merge
from dalsegno.errors import DalSegnoError
from dalsegno.training.engine.feed import Feed
from dalsegno.training.parallel.world import World
from support import troubled_ranks
from support.cluster import QUICK
from support.training import Trained, on_ranks, set_up

pytestmark = pytest.mark.slow

SHARDED = {
    "train": {"steps": 4, "micro_batches": 4, "parallel": "fsdp"},
    "optimizer": {"warmup_steps": 1},
    "resources": {"processes_per_node": 2, "device": "cpu"},
}


@pytest.fixture
def spec(starter):
    return merge(starter("audio_ssl")["run.yaml"], QUICK, SHARDED)


@pytest.mark.parametrize(("is_supervised", "option"), [(False, "start_seconds"), (True, "stall_seconds")])
def test_every_group_of_ranks_waits_as_long_as_the_spec_allows(spec, is_supervised, option, tmp_path):
    hybrid = {"train": {"parallel": "hsdp", "shard_ranks": 2}, "resources": {"processes_per_node": 4, option: 9000}}
    on_ranks(4, troubled_ranks.note_timeouts, is_supervised, merge(spec, hybrid), tmp_path)
    assert json.loads((tmp_path / "timeouts-3.json").read_text()) == [9060] * 3


def test_a_rank_with_no_room_for_the_whole_model_costs_one_round_of_samples(spec, tmp_path):
    rendering = merge(spec, {"samples": {"every_steps": 2, "count": 2}})
    on_ranks(2, troubled_ranks.train_with_no_room_on_rank_1, rendering, tmp_path)
    assert max(Trained(tmp_path).checkpoints) == 4
    assert {sample.parent.name for sample in tmp_path.glob("samples/*/*")} == {"step-00000004"}


def test_a_run_goes_on_if_fsdp_cannot_be_timed(spec, tmp_path):
    on_ranks(2, troubled_ranks.train_with_fsdps_insides_moved, spec, tmp_path)
    assert max(Trained(tmp_path).checkpoints) == 4


def test_epochs_that_make_more_steps_than_can_be_counted_are_refused_by_name(spec, tmp_path):
    with set_up(tmp_path, spec, {"resources": {"processes_per_node": 1}}) as run:
        given = run.method.spec

    def feed_for(steps):
        train = given.train.model_copy(update={"steps": None, "epochs": (steps - 0.5) / run.feed.steps_per_epoch})
        run.method.spec = given.model_copy(update={"train": train})
        return Feed(run.method, run.corpus, World.join("cpu"))

    assert feed_for(2**31 - 1).total_steps == 2**31 - 1
    with pytest.raises(DalSegnoError, match=r"^train\.epochs: .* 2,147,483,647 steps"):
        feed_for(2**31)
