"""What the engine promises of a model that was not written for it."""

import shutil
from functools import cache
from unittest.mock import patch

import pytest
import torch
from torch import nn
from transformers import Qwen2Config, Qwen2ForCausalLM

from dalsegno import load
from dalsegno.documents import merge
from dalsegno.errors import DataError
from dalsegno.training.checkpoints.inference import export
from dalsegno.training.parallel.building import materialize
from dalsegno.training.parallel.world import World
from support.cluster import QUICK
from support.plain_method import Plain, in_place_of_audio_ssl, train_plain
from support.training import Trained, on_ranks, resolved, set_up

pytestmark = pytest.mark.slow

SHORT = {
    "train": {"steps": 6, "micro_batches": 4, "validate_every": 3},
    "optimizer": {"warmup_steps": 1, "lr": 0.01},
    "emas": [{"name": "slow", "decay": 0.9}],
    "checkpoint": {"every_steps": 4},
    "evaluation": {"weights": "slow"},
    "samples": {"every_steps": 6, "count": 1},
}
LAYOUTS = {
    "alone": (1, {}),
    "ddp": (3, {"parallel": "ddp"}),
    "fsdp": (3, {"parallel": "fsdp"}),
    "hsdp": (4, {"parallel": "hsdp", "shard_ranks": 2, "activation_checkpointing": True}),
}


@pytest.fixture(scope="module")
def spec(starter):
    return merge(starter("audio_ssl")["run.yaml"], QUICK, SHORT, {"resources": {"device": "cpu"}})


def train(spec, layout, out):
    ranks, options = LAYOUTS[layout]
    on_ranks(ranks, train_plain, merge(spec, {"train": options, "resources": {"processes_per_node": ranks}}), out)
    return Trained(out)


@pytest.fixture(scope="module")
def runs(spec, tmp_path_factory):
    return cache(lambda layout: train(spec, layout, tmp_path_factory.mktemp(layout)))


@pytest.fixture
def make(spec, tmp_path):
    """`make(build)` gives a method with that `build`, no blocks, and any other attributes."""

    def method(build=None, seed=0, **attributes):
        attributes |= {"build": lambda _: build(), "blocks": lambda *_: []} if build else {}
        return type("Own", (Plain,), attributes)(resolved(spec, {"seed": seed}), tmp_path, None, torch.device("cpu"))

    return method


def assert_equal(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_a_model_starts_with_the_values_that_its_constructor_gives_for_the_seed(make):
    model = materialize(make(), None)
    assert {*model.blocks[1].gain.tolist(), *model.blocks[1].mix.bias.tolist()} == {0.25, 0.5}
    assert not model.blocks[0].attention.out_proj.bias.any()  # which its parent zeroes
    assert_equal(materialize(make(), None).state_dict(), model.state_dict())
    assert not torch.equal(materialize(make(seed=1), None).shift, model.shift)


def test_a_parameter_that_nothing_fills_is_named(make):
    with pytest.raises(RuntimeError, match="does not initialise 'forgotten'"):
        materialize(make(lambda: nn.ParameterDict({"forgotten": nn.Parameter(torch.empty(3))})), None)


def test_a_pretrained_model_keeps_its_weights_and_its_tie(make, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    theirs = Qwen2ForCausalLM(Qwen2Config(vocab_size=9, num_hidden_layers=1, tie_word_embeddings=True, **sizes))
    theirs.save_pretrained(tmp_path / "theirs")
    model = materialize(make(lambda: Qwen2ForCausalLM.from_pretrained(tmp_path / "theirs")), None)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_equal(model.state_dict(), theirs.state_dict())


def test_ties_hold_in_a_model_that_is_built_empty_and_the_first_owner_fills_them(make):
    def initialize(_, name, module):
        for parameter in module.parameters(recurse=False):
            parameter.fill_(len(name))

    model = materialize(make(is_built_empty=True, initialize=initialize), None)
    assert model.is_tied()
    assert model.last.weight.unique().tolist() == [len("first")]


def test_a_tied_tensor_loads_under_any_of_its_names_unless_they_disagree(make):
    weights = materialize(make(seed=1), None).state_dict()
    under_one = {name: tensor for name, tensor in weights.items() if name not in ("first.weight", "last.weight")}
    assert_equal(materialize(make(), under_one).state_dict(), weights)
    with pytest.raises(DataError, match=r"'first\.weight' and 'last\.weight' differ"):
        materialize(make(), weights | {"last.weight": weights["last.weight"] + 1})


@pytest.mark.parametrize("layout", ["ddp", "fsdp", "hsdp"])
def test_losses_weights_and_buffers_do_not_depend_on_the_ranks(runs, layout):
    alone, spread = runs("alone"), runs(layout)
    for name in ("train/loss", "train/grad_norm", "val/loss"):
        assert spread.series(name) == pytest.approx(alone.series(name), rel=1e-3), name
    for name in ("first.weight", "blocks.0.mix.weight", "blocks.1.codebook.codes", "blocks.1.norm.running_var"):
        torch.testing.assert_close(spread.tensors()[name], alone.tensors()[name], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_ranks_and_the_checkpoint_hold_the_same_buffers(runs, layout):
    run = runs(layout)
    held = [torch.load(run.out / f"buffers-{rank}.pt") for rank in range(LAYOUTS[layout][0])]
    for own in held:
        assert_equal(own, held[0])
    last = held[0][-1]
    assert_equal({name: run.tensors()[name] for name in last}, last)
    assert last["blocks.0.norm.num_batches_tracked"] == 6
    assert last["blocks.0.codebook.level"] == pytest.approx(0.06)
    assert last["blocks.0.codebook.usage"][-1] == pytest.approx(0.9**6)
    assert [bool(step["blocks.0.codebook.overflow"]) for step in held[0]] == [False] * 2 + [True] * 4


@pytest.mark.parametrize("layout", ["alone", "ddp", "fsdp"])
def test_a_resume_is_bit_equal(spec, runs, layout, tmp_path):
    whole = runs(layout)
    shutil.copytree(whole.out, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "checkpoints" / whole.final.name)
    resumed = train(spec, layout, tmp_path)
    assert resumed.series("train/loss") == whole.series("train/loss")
    assert_equal(resumed.tensors(), whole.tensors())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_ema_is_tied_and_the_same_in_samples_a_checkpoint_and_an_export(runs, layout, tmp_path):
    run = runs(layout)
    with in_place_of_audio_ssl():
        export(run.final, tmp_path / "export", "slow")
        models = load(run.final, weights="slow", device="cpu"), load(tmp_path / "export", device="cpu")
    for model in models:
        assert model.is_tied()
        assert_equal(model.last.weight.data, run.tensors()["ema/slow/first.weight"])
        assert_equal(model.state_dict(), torch.load(run.out / "rendered-0.pt"))


def test_the_warm_up_and_a_skipped_step_leave_buffers_as_they_were(spec, tmp_path):
    with in_place_of_audio_ssl(), set_up(tmp_path, spec) as run:
        step = next(run.feed.steps(1, 1))
        step[0].batch.waveform.fill_(torch.nan)
        run.stepper.step(step)
        assert run.stepper.progress.skipped_in_a_row == 1
        assert_equal(dict(run.replica.model.named_buffers()), dict(materialize(run.method, None).named_buffers()))


def test_constant_buffers_are_never_exchanged_and_repeat_no_pass(spec, tmp_path):
    class Frozen(Plain):
        def sums(self, model, batch):
            passes.append(batch)
            return super().sums(model.eval(), batch)

    passes = []
    with in_place_of_audio_ssl(Frozen), set_up(tmp_path, spec) as run, patch.object(World, "add_up_on_device") as sent:
        passes.clear()
        run.stepper.step(next(run.feed.steps(1, 1)))
    assert (len(passes), sent.call_count) == (4, 0)
