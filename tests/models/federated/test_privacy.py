import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from purveyor.models.backorder.scoring import BackorderScorer, matrix
from purveyor.models.backorder.training import train
from purveyor.models.federated.privacy import Noise, NoisySums, epsilon
from purveyor.schemas.errors import UserError
from tests.models.backorder.planted import planted, quick, tables

ZEROS = np.zeros(20_000, np.float32)


@pytest.mark.parametrize("budget", [0.5, 8])
def test_the_noise_meets_the_exact_gaussian_bound(budget):
    noise = Noise(budget, 1e-6, 4, NoisySums())
    deviation = np.std([noise.add(ZEROS, 3) for _ in range(4)])
    mu = 3 * 4**0.5 / deviation
    assert 1e-8 < norm.cdf(mu / 2 - budget / mu) - np.exp(budget) * norm.cdf(-mu / 2 - budget / mu) <= 1e-6
    assert 0.99 * budget < epsilon(noise.releases.history, 1e-6) <= budget


def test_a_spent_budget_releases_nothing_even_after_a_restart():
    noise = Noise(1, 1e-6, 1, NoisySums())
    assert noise.add(ZEROS, 1).any() and noise.add(ZEROS, 1, held_out=True).any()
    restarted = Noise(1, 1e-6, 1, NoisySums.model_validate_json(noise.releases.model_dump_json()))
    assert not restarted.add(ZEROS + 5, 1).any() and not restarted.add(ZEROS + 5, 1, held_out=True).any()


def test_a_private_run_learns_and_reports_what_it_spent():
    settings, (new, _) = quick(epsilon=10), planted(seed=1)
    model = train(tables(planted(20_000, seed=2)[0]), settings, parties=2)
    assert 9.9 < model.card.metrics["epsilon"] <= 10
    assert (
        roc_auc_score(new["went_on_backorder"], BackorderScorer(model, settings.backorder).probabilities(matrix(new)))
        > 0.8
    )
    with pytest.raises(UserError, match="no differential privacy"):
        train(tables(new), settings, recipe="paper")
