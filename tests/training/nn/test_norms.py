import pytest
import torch
from torch import nn

from dalsegno.training.nn.norms import RMSNorm


@pytest.mark.parametrize("eps", [None, 1e-6])
@pytest.mark.parametrize("shape", [(24,), (5, 24), (2, 3, 7, 24), (2, 0, 24)])
def test_the_norm_and_its_gradients_are_torchs(shape, eps):
    torch.manual_seed(0)
    x, weight, pull = (
        torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]) + 2,
        torch.randn(24),
        torch.randn(shape),
    )
    results = []
    for norm in (RMSNorm(24, eps), nn.RMSNorm(24, eps)):
        norm.load_state_dict({"weight": weight})
        y = norm(x.requires_grad_())
        results.append((y, *torch.autograd.grad(y, (x, norm.weight), pull)))
    torch.testing.assert_close(*results)
