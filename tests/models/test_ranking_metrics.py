import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from purveyor.models import ranking_metrics as metrics


def test_a_worked_example_with_short_and_empty_lists():
    found = metrics.hits([list("abcde"), ["x"], []], [set("bdz"), {"x"}, set()], 4)
    assert metrics.precision(found, 4) == pytest.approx([0.5, 0.25, 0])
    assert metrics.recall(found, [3, 1, 0], 4) == pytest.approx([2 / 3, 1, 0])
    assert metrics.ndcg(found, [3, 1, 0], 1) == pytest.approx([0, 1, 0])
    assert metrics.hit_rate(found, 2) == pytest.approx([1, 1, 0])
    assert metrics.mrr(found, 4) == pytest.approx([0.5, 1, 0])


@pytest.mark.parametrize("k", [1, 5, 20])
def test_ndcg_equals_scikit_learns(k):
    rng = np.random.default_rng(k)
    scores, relevant = rng.random((50, 30)), rng.random((50, 30)) < 0.2
    found = metrics.hits(np.argsort(-scores).tolist(), [set(np.flatnonzero(row)) for row in relevant], k)
    assert metrics.ndcg(found, relevant.sum(axis=1), k).mean() == pytest.approx(ndcg_score(relevant, scores, k=k))
