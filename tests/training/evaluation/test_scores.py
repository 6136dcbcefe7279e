import numpy as np

from dalsegno.training.evaluation.observations import Observation, summarise


def test_the_interval_resamples_files_so_more_crops_of_each_do_not_narrow_it():
    levels = np.random.default_rng(0).normal(size=30)
    few, many = (
        summarise(
            [Observation(f"{file}@{n}", str(file), level, 1) for file, level in enumerate(levels) for n in range(crops)]
        )
        for crops in (1, 20)
    )
    np.testing.assert_allclose([many.low, many.value, many.high], [few.low, levels.mean(), few.high])
    np.testing.assert_allclose(few.high - few.low, 2 * 1.96 * levels.std() / 30**0.5, rtol=0.1)
    assert (few.n, many.n) == (30, 600)


def test_weights_give_a_ratio_of_sums_and_one_file_gives_no_interval():
    score = summarise([Observation("a", "file", 1, 3), Observation("b", "file", 5, 1)])
    assert (score.value, score.low, score.high) == (2, None, None)
