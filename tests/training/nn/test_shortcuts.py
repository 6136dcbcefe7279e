"""Each quicker way against the plain one, in its values and its gradients."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention, silu

from dalsegno.training.nn.attention import attend, split_heads
from dalsegno.training.nn.feed_forward import FeedForward
from dalsegno.training.nn.rotary import Rotation, angles


def assert_alike(quick, plain, *shape):
    x = torch.randn(*shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    results = quick(x), plain(x)
    gradient = torch.randn(results[1].mT.shape, generator=torch.Generator().manual_seed(1)).mT
    torch.testing.assert_close(*((result, *torch.autograd.grad(result, x, gradient)) for result in results))


@pytest.mark.parametrize("interleaved", [True, False])
def test_rotation(interleaved):
    phases = angles(torch.arange(5), 8)

    def plain(x):
        p, q = (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :4], x[..., 4:])
        return torch.stack([p * phases.cos() - q * phases.sin(), p * phases.sin() + q * phases.cos()], -1).flatten(-2)

    quick = Rotation.of(phases, interleaved).apply
    assert_alike(lambda x: quick(split_heads(x, 3)), lambda x: plain(split_heads(x, 3)), 2, 5, 24)


def test_swiglu():
    quick, plain = FeedForward(6, 10, silu, gated=True), FeedForward(6, 10, lambda x: silu(x), gated=True)
    plain.load_state_dict(quick.state_dict())
    assert_alike(quick, plain, 2, 5, 6)


@pytest.mark.parametrize(("queries", "causal"), [(5, True), (5, False), (2, False)])
def test_attention_over_a_few_tokens(queries, causal):
    def parts(x):
        q, k, v = (split_heads(part, 4) for part in x.chunk(3, -1))
        return q[:, :, :queries], k, v

    def plain(x):
        return scaled_dot_product_attention(*parts(x), is_causal=causal, scale=0.3).transpose(1, 2).flatten(2)

    assert_alike(lambda x: attend(*parts(x), causal=causal, scale=0.3), plain, 3, 5, 48)
