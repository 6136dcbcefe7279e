import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.training.methods.audio_ssl.masking import draw_mask, draw_masks, strategy_shares
from dalsegno.training.methods.audio_ssl.spec import Objective


@given(st.integers(2, 40), st.integers(1, 8), st.floats(0.3, 0.7), st.integers(0, 2**32), st.integers(1, 3))
def test_every_patch_is_either_visible_or_masked_on_any_grid(times, bands, ratio, seed, clips):
    visible, masked = draw_masks(np.random.default_rng(seed), (times, bands), clips, Objective(mask_ratio=ratio), 1.0)
    assert (np.sort(np.concatenate([visible, masked], 1)) == np.arange(times * bands)).all()
    assert abs(masked.shape[1] - ratio * times * bands) <= 1


@pytest.mark.parametrize(
    ("grid", "strategy", "visible"),
    [((256, 8), "random", 409), ((10, 8), "random", 15), ((256, 8), "block", 410), ((10, 8), "stripes", 16)],
)
def test_the_counts_are_the_makers(grid, strategy, visible):
    assert (~draw_mask(np.random.default_rng(0), grid, 0.8, strategy)).sum() == visible


def test_blocks_clump_and_stripes_span_all_bands():
    def shape(strategy):
        masks = np.stack(
            [draw_mask(np.random.default_rng(n), (256, 8), 0.5, strategy).reshape(256, 8) for n in range(10)]
        )
        return (masks[:, 1:] == masks[:, :-1]).mean(), masks.all(2).mean()

    (random_clumps, random_spans), (block_clumps, block_spans), (_, stripe_spans) = map(
        shape, ("random", "block", "stripes")
    )
    assert (random_clumps, random_spans) == pytest.approx((0.5, 0), abs=0.02)
    assert block_clumps > 0.8
    assert stripe_spans > max(0.35, block_spans)


def test_the_curriculum_moves_from_random_to_the_stated_mix():
    mixes = [list(strategy_shares(Objective(), progress).values()) for progress in (0, 0.1, 0.3, 0.5, 1)]
    np.testing.assert_allclose(mixes, [[1, 0, 0], [1, 0, 0], [0.7, 0.15, 0.15], [0.4, 0.3, 0.3], [0.4, 0.3, 0.3]])
    assert strategy_shares(Objective(curriculum_end=0), 0)["block"] == 0.3


def test_each_clip_gets_its_own_mask():
    visible, _ = draw_masks(np.random.default_rng(0), (16, 4), 8, Objective(), 1.0)
    assert len(np.unique(visible, axis=0)) == 8
