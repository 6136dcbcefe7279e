import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from dalsegno.spec import resolve
from dalsegno.training.engine.method import make_method
from dalsegno.training.methods.audio_diffusion.conditions import collate
from dalsegno.training.methods.audio_diffusion.model import Denoiser
from dalsegno.training.parallel.building import build_empty, materialize
from support.audio_diffusion import (
    CHANNELS,
    CPU,
    FRAMES,
    SMALL,
    full_conditions,
    full_given,
    model_options,
    random_network,
)
from support.training import resolved

FORMS = pytest.mark.parametrize("form", ["prefix", "cross_attention"])
PATCHES = pytest.mark.parametrize("patch", [1, 2])
NOISY, T = torch.randn(1, FRAMES, CHANNELS, generator=torch.Generator().manual_seed(1)), torch.tensor([0.4])


@FORMS
@PATCHES
@pytest.mark.parametrize("kind", ["text", "semantic", "context", "infill", "stem"])
def test_every_condition_and_its_order_reach_the_output(form, patch, kind):
    options = model_options(form=form, patch_frames=patch)
    network, reversed_ = random_network(options), full_given(options)
    values = reversed_.latents[kind] if kind in options.heard else getattr(reversed_, kind)
    values[:] = values[::-1].copy()
    assert (network(NOISY, T, collate([reversed_])) - network(NOISY, T, full_conditions(options))).abs().max() > 1e-4


@FORMS
@PATCHES
def test_what_lies_under_a_mask_does_not_matter(form, patch):
    options = model_options(form=form, patch_frames=patch)
    network, given, valid = random_network(options), full_given(options), torch.arange(FRAMES)[None] < 5
    for known in given.known.values():
        known[:3] = False
    before = network(NOISY, T, collate([given]), valid)
    for latents in given.latents.values():
        latents[:3] = 50
    after = network(torch.where(valid[..., None], NOISY, 50), T, collate([given]), valid)
    assert torch.equal(after[:, :5], before[:, :5])


def test_codes_share_their_rotary_index_with_the_frames_of_their_instant_and_context_lies_before():
    options = model_options(form="prefix", infill_frames=0, stem_frames=0, text={"length": 2})
    positions = random_network(options).embedder(NOISY, T, full_conditions(options)).positions
    assert positions.tolist() == [0, 0, 1, 0, 2, 4, 6, *range(-6, 0), *range(FRAMES)]


def test_patches_shorten_the_sequence_and_keep_codes_at_their_instant():
    options = model_options(form="prefix", patch_frames=2, infill_frames=0, stem_frames=0, text={"length": 2})
    positions = random_network(options).embedder(NOISY, T, full_conditions(options)).positions
    assert positions.tolist() == [0, 0, 1, *range(4), *range(-3, 0), *range(4)]


def test_a_patch_is_consecutive_frames_on_the_way_in_and_out():
    options = model_options(patch_frames=2)
    network, conditions, changed = random_network(options), full_conditions(options), NOISY.clone()
    network.blocks = torch.nn.ModuleList()
    changed[0, 5] += 1
    moved = (network(changed, T, conditions) != network(NOISY, T, conditions))[0].any(1)
    assert moved.nonzero().flatten().tolist() == [4, 5]


def test_a_patch_tells_which_frame_is_masked_from_silence_and_the_order_of_its_codes():
    options = model_options(form="cross_attention", patch_frames=2, semantic={"length": FRAMES, "rate": 50})
    embedder, tokens = random_network(options).embedder, []
    for known, codes in (((1, 1), (0, 1)), ((0, 1), (0, 1)), ((1, 0), (0, 1)), ((1, 1), (1, 0))):
        given = full_given(options)
        given.latents["infill"][:2], given.known["infill"][:2], given.semantic[:2] = 0, known, codes
        tokens.append(embedder(NOISY, T, collate([given])).tokens.flatten())
    assert torch.pdist(torch.stack(tokens)).min() > 0.01


def test_cross_attention_adds_each_code_to_its_own_frames():
    options = model_options(form="cross_attention")
    embedder, changed = random_network(options).embedder, full_given(options)
    changed.semantic[1] = options.semantic.padding
    before, after = (embedder(NOISY, T, c).tokens[0, -FRAMES:] for c in (full_conditions(options), collate([changed])))
    assert (before != after).any(1).nonzero().flatten().tolist() == [2, 3]


@FORMS
def test_new_blocks_change_nothing_and_a_new_model_predicts_zero(form, tmp_path):
    spec = resolved(SMALL, {"data": {"train": "/unused"}, "model": {"form": form}})
    network = materialize(make_method(spec, tmp_path, None, CPU), None).policy
    conditions = full_conditions(spec.model)
    tokens, _, _, text = network.embedder(NOISY, T, conditions)
    assert torch.equal(network.blocks[0](tokens, None, None, text), tokens)
    assert not network(NOISY, T, conditions).any()


@FORMS
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"patch_frames": 2},
        {"share_context_projection": True, "mlp_ratio": 1.3},
        {"text": {"length": 0}, "semantic": {"length": 0}, "context_frames": 0, "infill_frames": 0, "stem_frames": 0},
    ],
)
def test_the_stated_size_is_true_and_every_weight_gets_a_gradient(form, changes):
    spec = resolved(SMALL, {"data": {"train": "/unused"}, "model": {"form": form, **changes}})
    network = Denoiser(spec.model)
    assert spec.parameter_count() == sum(parameter.numel() for parameter in network.parameters())
    network(NOISY, T, full_conditions(spec.model)).sum().backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.fixture
def eight_pretended_ranks():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
    yield init_device_mesh("cpu", (8,))
    dist.destroy_process_group()


@pytest.mark.slow
def test_large_builds_on_the_meta_device_and_no_rank_holds_the_whole(eight_pretended_ranks, tmp_path):
    spec = resolve({"method": "audio_diffusion", "preset": "large", "init_from": "/a", "data": {"train": "/b"}}).spec
    method = make_method(spec, tmp_path, None, CPU)
    model = build_empty(method)
    assert all(parameter.is_meta for parameter in model.parameters())
    whole = sum(parameter.numel() for parameter in model.parameters())
    assert whole == spec.parameter_count() > 4e9

    # A rank holds its shards and, while it builds or runs one, a whole block and what lies outside all blocks.
    blocks = [sum(parameter.numel() for parameter in block.parameters()) for block in method.blocks(model)]
    for unit in (*method.blocks(model), model):
        fully_shard(unit, mesh=eight_pretended_ranks)
    for network in (model.policy, model.reference):
        assert sum(p.to_local().numel() for p in network.parameters()) == pytest.approx(whole / 2 / 8, rel=1e-3)
    assert max(blocks) + whole - sum(blocks) < whole / 30
