"""fp16, compiling and sharding across ranks and resumes, on audio_ssl at its smallest."""

import json
import math
import shutil

import pytest
import torch

from dalsegno.documents import merge
from dalsegno.errors import DalSegnoError, SpecError
from dalsegno.spec import resolve
from dalsegno.training.engine import loss_scale
from dalsegno.training.launch.failures import describe
from dalsegno.training.methods.audio_ssl.method import AudioSsl
from dalsegno.training.monitoring.flops import published_peak
from dalsegno.training.parallel import compiling
from support.cluster import QUICK
from support.training import Trained, count_gradient_exchanges, on_ranks, set_up, train, train_traced

FP16 = {
    "train": {"precision": "fp16", "max_skipped_steps": 2, "steps": 12},
    "checkpoint": {"every_steps": 2, "keep_last": 6},
}


@pytest.fixture
def spec(starter):
    return merge(starter("audio_ssl")["run.yaml"], QUICK, {"train": {"steps": 4}, "optimizer": {"warmup_steps": 0}})


def cut_back(run, step, out):
    shutil.copytree(run.out, out)
    for later, folder in Trained(out).checkpoints.items():
        if later > step:
            shutil.rmtree(folder)
    return out


def test_an_overflowing_scale_settles_without_divergence_and_a_resume_is_bit_equal(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(AudioSsl, "terms", {"loss": 200.0})
    monkeypatch.setattr(loss_scale, "GROWTH_STEPS", 3)
    whole = train(tmp_path / "whole", spec, FP16)
    scales, norms = (list(whole.series(f"train/{name}").values()) for name in ("loss_scale", "grad_norm"))
    settled = [*map(math.isfinite, norms)].index(True)
    assert settled > FP16["train"]["max_skipped_steps"]
    assert scales[: settled + 4] == [2 ** (16 - n) for n in (*range(settled), *[settled] * 3, settled - 1)]
    for step in (2, settled + 2 - settled % 2):  # while it falls, and on its way to a rise
        resumed = train(cut_back(whole, step, tmp_path / str(step)), spec, FP16)
        assert resumed.series("train/loss_scale") == whole.series("train/loss_scale")
        torch.testing.assert_close(resumed.tensors(), whole.tensors(), rtol=0, atol=0)


def test_a_gradient_that_no_scale_cures_is_divergence(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(AudioSsl, "terms", {"loss": 1e20})
    with pytest.raises(DalSegnoError, match="not finite in 2 steps in a row, up to step 18"):
        train(tmp_path, spec, FP16, {"train": {"steps": 30}})


@pytest.mark.slow
def test_fp16_has_the_same_scale_and_curve_on_other_ranks(spec, tmp_path):
    alone = train(tmp_path / "alone", spec, FP16)
    spread = train(tmp_path / "spread", spec, FP16, {"train": {"parallel": "fsdp"}}, ranks=3)
    for name in ("train/loss_scale", "train/loss", "train/grad_norm"):
        assert spread.series(name) == pytest.approx(alone.series(name), rel=1e-3, nan_ok=True)


@pytest.mark.slow
def test_compiled_blocks_keep_the_curve_under_sharding(spec, tmp_path):
    spec = merge(spec, {"model": {"drop_path": 0}})
    on_ranks(2, train_traced, merge(spec, {"train": {"compile": True, "parallel": "fsdp"}}), tmp_path / "compiled")
    plain = train(tmp_path / "plain", spec).series("train/loss")
    assert Trained(tmp_path / "compiled").series("train/loss") == pytest.approx(plain, rel=1e-5)


def test_input_that_fits_no_graph_runs_uncompiled_where_a_resume_must_be_bit_equal(spec, monkeypatch, capsys):
    monkeypatch.setattr(compiling, "compiled", lambda forward: torch.compile(forward, backend="eager", dynamic=True))
    layer, options = torch.nn.Linear(4, 4), resolve(merge(spec, {"train": {"compile": True}})).spec.train
    runner = compiling.BlockRunner([layer], options, torch.device("cpu"))
    with runner.training(warming_up=True):
        layer(torch.ones(2, 4))
    with runner.training():
        layer(torch.ones(5, 4))
        assert runner.uncompiled_calls == 0
        assert layer(torch.ones(2, 2, 4)).shape == (2, 2, 4)
    assert runner.uncompiled_calls == 1
    assert "a Linear met input that fits no graph" in capsys.readouterr().out
    torch.compiler.reset()


def test_a_compiler_that_fails_is_named_and_not_retried():
    def broken(graph, inputs):
        raise OSError("no C++ compiler")

    with pytest.raises(RuntimeError) as caught:
        torch.compile(lambda x: x + 1, backend=broken)(torch.ones(2))
    failed = describe(caught.value, rank=0)
    assert (failed.cause, failed.message.partition(":")[0]) == ("fatal", "train.compile")


@pytest.mark.slow
def test_hsdp_reduces_within_a_group_each_micro_batch_and_across_groups_once(spec, tmp_path):
    options = {"parallel": "hsdp", "shard_ranks": 2, "micro_batches": 12}
    on_ranks(4, count_gradient_exchanges, merge(spec, {"train": options}), tmp_path)
    calls = json.loads((tmp_path / "calls.json").read_text())
    units = 2 + 1 + 1  # the student's blocks, the predictor's, and the rest
    assert (calls["c10d::_reduce_scatter_base_"], calls["c10d::allreduce_"]) == (3 * units, units)


@pytest.mark.parametrize(("nodes", "asked", "sharers"), [(4, None, 2), (4, 4, 4), (3, 4, 2)])
def test_a_group_is_a_node_unless_given_and_always_divides_the_ranks(spec, nodes, asked, sharers):
    train = {"parallel": "hsdp", "shard_ranks": asked, "micro_batches": 24}
    resolved, warnings = resolve(merge(spec, {"train": train, "resources": {"nodes": nodes}}))
    assert resolved.train.sharers(2 * nodes, 2) == sharers
    assert ("train.shard_ranks" in [warning.field for warning in warnings]) == (asked not in (None, sharers))
    with pytest.raises(SpecError, match=r"train\.shard_ranks: is for train\.parallel: hsdp"):
        resolve(merge(spec, {"train": {"shard_ranks": 2}}))


def test_the_logged_rates_agree_with_each_other_and_with_the_batch(spec, tmp_path):
    run = train(tmp_path / "run", spec, {"train": {"log_every": 2}})
    steps, examples, flops, mfu = (
        run.series(f"speed/{name}")[4]
        for name in ("steps_per_second", "examples_per_second", "flops_per_second", "mfu")
    )
    with set_up(tmp_path, spec) as fresh:
        each = fresh.replica.warm_up(next(fresh.feed.steps(1, 1))[0].batch)
    assert (examples / steps, flops / steps) == pytest.approx((4 * 2, 4 * each))
    assert 0 < mfu < 1


def test_a_gpus_peak_goes_by_whole_words_of_its_name():
    names = ("NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA A100-SXM4-80GB", "NVIDIA RTX A1000")
    assert [published_peak(name) for name in names] == [989e12, 756e12, 312e12, None]
