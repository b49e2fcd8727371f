import numpy as np
import pytest

from purveyor.models.federated import perceptron
from purveyor.models.federated.optimisers import muon


@pytest.mark.parametrize("sizes", [(5, 1), (5, 8, 4, 1)])
def test_the_gradient_matches_finite_differences_with_dropout(sizes):
    rng = np.random.default_rng(0)
    weights, inputs, errors = rng.normal(size=perceptron.size(sizes)), rng.normal(size=(5, 20)), rng.normal(size=20)

    def activations(weights):
        return perceptron.forward(perceptron.layers(weights, sizes), inputs, 0.25, np.random.default_rng(1))

    steps = 1e-6 * np.eye(len(weights))
    expected = [
        (activations(weights + step)[-1] - activations(weights - step)[-1])[0] @ errors / 2e-6 for step in steps
    ]
    found = perceptron.gradient(perceptron.layers(weights, sizes), activations(weights), errors, 0.25)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("magnitude", [1, 1e-30, 1e19, 1e38, np.inf, np.nan])
def test_no_row_moves_a_bounded_gradient_by_more_than_its_error(magnitude):
    rng, sizes = np.random.default_rng(0), (5, 8, 4, 1)
    network = perceptron.layers(perceptron.glorot(sizes, rng), sizes)
    inputs, errors = rng.normal(size=(5, 30)).astype(np.float32), rng.uniform(-1, 1, 30).astype(np.float32)

    def total(rows):
        return perceptron.bounded_gradient(network, perceptron.forward(network, inputs[:, rows]), errors[rows])

    with np.errstate(all="ignore"):
        inputs[:, :5] *= np.float32(magnitude)
        moves = [np.linalg.norm(total(np.arange(30)) - total(np.delete(np.arange(30), row))) for row in range(30)]
    np.testing.assert_allclose(moves[5:], np.abs(errors[5:]), rtol=1e-3)
    assert (moves[:5] <= np.abs(errors[:5]) * 1.001).all()


def test_muon_evens_out_singular_values():
    matrix = np.random.default_rng(0).normal(size=(8, 25)) * np.logspace(0, 1.5, 8)[:, None]
    assert np.linalg.cond(muon(matrix.astype(np.float32))) < 2 < 20 < np.linalg.cond(matrix)
