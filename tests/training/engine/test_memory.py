"""The spec's estimate of memory, against what torch really allocates."""

import gc
from itertools import accumulate

import pytest
from torch.profiler import profile, record_function

from dalsegno.documents import merge
from dalsegno.spec import METHODS, memory
from support.training import resolved, set_up

# Narrow, for speed, and deep enough that the blocks matter.
SIZES = {
    "audio_ssl": {"model": {"depth": 4, "predictor_depth": 4}, "train": {"micro_batch_size": 4}},
    "composer": {"model": {"layers": 5, "sequence_length": 80}},  # as long as the starter's pieces
    "audio_diffusion": {"model": {"depth": 5}},
    "tts": {"model": {"flow_head": {"depth": 4}}, "train": {"micro_batch_seconds": 6}},
    "world_model": {"model": {"depth": 5}},
}


def peak_gb(folder, spec):
    """Of all tensors, during a step that follows a checkpoint."""
    gc.collect()  # or what an earlier test left is freed meanwhile, and counts against the peak
    with profile(profile_memory=True) as watched, set_up(folder, spec) as run:
        run.writer.save(run.stepper.optimizer.state(), run.stepper.progress)
        with record_function("the step"):
            run.stepper.step(next(run.feed.steps(1, 1)))
        run.writer.wait()
    events = sorted(watched.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    in_use = list(accumulate(event.nbytes() for event in events))
    return max(in_use[[event.name() for event in events].index("the step") :]) / 1e9


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_the_estimate_is_within_30_percent_of_the_peak(starter, method, recomputes, tmp_path):
    train = {"micro_batches": 2, "activation_checkpointing": recomputes}
    spec = merge(starter(method)["run.yaml"], SIZES[method], {"train": train, "resources": {"processes_per_node": 1}})
    estimated = memory.estimate(resolved(spec), on_gpu=False)
    assert estimated.state + estimated.activations == pytest.approx(peak_gb(tmp_path, spec), rel=0.3)


def base(*layers):
    return resolved({"method": "audio_diffusion", "preset": "base", "data": {"train": "/music"}}, *layers)


def on(nodes, **train):
    return base({"resources": {"nodes": nodes, "processes_per_node": 8}, "train": train})


def test_sharding_divides_the_state_among_the_ranks_that_share_a_copy():
    ddp, hsdp, fsdp = (memory.estimate(on(4, parallel=mode), on_gpu=True) for mode in ("ddp", "hsdp", "fsdp"))
    assert ddp.state == pytest.approx(28 * base().parameter_count() / 1e9)  # with two EMAs and DDP's buckets
    assert fsdp.state < hsdp.state < ddp.state / 5
    assert hsdp == memory.estimate(on(1, parallel="fsdp"), on_gpu=True)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"train": {"micro_batch_size": 16}}, "train.activation_checkpointing"),
        ({"train": {"micro_batch_size": 64, "activation_checkpointing": True}}, "train.micro_batch_size"),
        ({"train": {"micro_batch_size": 1}}, "resources"),
        ({"train": {"micro_batch_size": 1, "parallel": "ddp"}, "resources": {"nodes": 8}}, "train.parallel"),
    ],
)
def test_a_run_that_cannot_fit_is_told_which_option_has_most_to_give(changes, field):
    warning = memory.shortage(base(changes), on_gpu=True, device_gb=24)
    assert warning.field == field
    assert "a device has 24.0" in warning.message
    assert memory.shortage(base(changes), on_gpu=True, device_gb=1000) is None
