from statistics import median

import pytest

from dalsegno.documents import merge
from support.cluster import QUICK
from support.training import Trained, on_ranks, train_with_rank_1_held_up

pytestmark = pytest.mark.slow
DELAY = 0.2  # seconds a micro-batch: far more than this model's own time


@pytest.mark.parametrize(("parallel", "part"), [("ddp", "compute"), ("fsdp", "compute"), ("ddp", "data")])
def test_a_slow_rank_is_named_and_the_other_ranks_wait_counts_as_communication(starter, tmp_path, parallel, part):
    train = {"steps": 6, "micro_batches": 2, "validation_batches": 1, "loader_workers": 1, "parallel": parallel}
    document = merge(starter("audio_ssl")["run.yaml"], QUICK, {"train": train})
    on_ranks(2, train_with_rank_1_held_up, part, DELAY, document, tmp_path)
    run = Trained(tmp_path)
    assert run.series("time/slowest_rank")[6] == 1
    for name in (part, "communication"):  # each is a mean over the two ranks
        assert median(run.series(f"time/{name}").values()) > DELAY / 8
