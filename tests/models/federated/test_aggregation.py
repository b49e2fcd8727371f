import numpy as np
import pytest

from purveyor.models.federated.aggregation import PULL, combine, pool


def test_honest_updates_are_averaged_by_sample_count():
    means, rows = np.float32([[1, 0], [0, 1], [1, 0]]), np.array([100.0, 150, 120])
    np.testing.assert_allclose(combine(means * rows[:, None], rows), np.average(means, 0, rows), rtol=1e-6)


@pytest.mark.parametrize("method", ["mean", "trimmed-mean", "median"])
@pytest.mark.parametrize("seed", range(20))
def test_one_party_moves_the_result_little_whatever_it_claims(seed, method):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 12)
    sums, rows = (100 * rng.normal(1, 0.1, (count, 30))).astype(np.float32), np.full(count, 100.0)
    honest = combine(sums, rows, method)
    sums[0], rows[0] = rng.normal(size=30) * 10 ** rng.uniform(-5, 37), 10 ** rng.integers(0, 13)
    assert np.linalg.norm(combine(sums, rows, method) - honest) < (PULL + 1.2) / (count - 1) * np.linalg.norm(honest)


def test_the_median_and_trimmed_mean_drop_extremes():
    sums, rows = np.float32([[-3], [2], [3], [3.5], [4]]), np.ones(5)
    assert combine(sums, rows, "median") == 3
    assert combine(sums, rows, "trimmed-mean") == pytest.approx(8.5 / 3)


def test_a_party_cannot_pile_its_allowance_into_one_histogram():
    counts = np.ones((3, 2, 50, 4), np.float32)
    counts[0] = 0
    counts[0, :, 0, 0] = 200
    assert pool(counts)[0, 0].sum() == pytest.approx(8 + 4 * PULL)


def test_inflated_counts_are_scaled_down_whole():
    counts = np.float32([[[90], [10]], [[90], [10]], [[0], [3e38]]])
    np.testing.assert_allclose(pool(counts), [[180], [20 + 10 * PULL]], rtol=1e-6)
