from datetime import UTC, datetime
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from purveyor.models.backorder.coordinator import Coordinator, plan
from purveyor.models.backorder.features import NAMES
from purveyor.models.backorder.party import Party, held_out
from purveyor.models.backorder.scoring import BackorderScorer, matrix
from purveyor.models.backorder.training import train, training_rows
from purveyor.models.federated.privacy import Noise, epsilon, honest_parties, multiplier_for
from purveyor.models.federated.rounds import Task
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import Enrolment
from tests.models.backorder.planted import day, planted, quick, snapshots, tables

ZEROS = np.zeros(20_000, np.int64)
ROWS = planted()[0][:1500]


def task_at(round):
    coordinator, party = Coordinator(plan(quick(rounds=2), private=True)), Party("any", ROWS, private=True)
    coordinator.advance_by_sum(party.answer(coordinator.task), [])
    return Task(coordinator.plan, round, coordinator.public)


def one_item(count, **values):
    """An item with so many snapshots, each on backorder."""
    rows = ROWS[[0] * count].with_columns(as_of=pl.Series([day(number) for number in range(count)]))
    return rows.with_columns(sku=pl.lit("chosen"), went_on_backorder=True, **values)


@pytest.mark.parametrize("budget", [0.5, 8])
def test_the_noise_of_the_honest_parties_meets_the_exact_gaussian_bound(budget):
    multiplier = multiplier_for(budget, 1e-6)
    parties = [Noise(multiplier) for _ in range(3)]
    deviation = np.std([sum(party.add(ZEROS, 3000, 1 / 4, honest=3) for party in parties) for _ in range(4)])
    mu = 3000 * 4**0.5 / deviation
    assert 1e-8 < norm.cdf(mu / 2 - budget / mu) - np.exp(budget) * norm.cdf(-mu / 2 - budget / mu) <= 1e-6
    assert 0.99 * budget < epsilon(parties[0].spent / multiplier**2, 1e-6) <= budget


@pytest.mark.parametrize("seed", range(20))
def test_any_sum_holds_enough_noise_for_each_party_whatever_the_others_terms(seed):
    rng, at = np.random.default_rng(seed), datetime.now(UTC)
    group = [
        Enrolment(key=bytes(32), at=at, quorum=3, noise=rng.choice([0, 1, 1, 1, 2]), colluders=rng.choice([0, 1, 1, 9]))
        for _ in range(7)
    ]
    variances = [own.noise**2 / honest_parties(own, group, 5) for own in group]
    for summed in combinations(range(7), 5):
        for own in summed:
            others = sorted((variances[other] for other in summed if other != own), reverse=True)
            assert variances[own] + sum(others[group[own].colluders :]) >= group[own].noise ** 2 - 1e-9


def test_a_spent_budget_releases_only_noise_even_after_a_restart():
    recorded = []
    assert Noise(1, record=recorded.append).add(ZEROS + 500, 16, 0.9, 1).mean() == pytest.approx(500, abs=1)
    noisy = Noise(1, recorded[-1]).add(ZEROS + 500, 16, 0.25, 1)
    assert (noisy.mean(), noisy.std()) == pytest.approx((0, 32), abs=1.5)


@pytest.mark.parametrize("round", [0, 1, 3], ids=["survey", "gradient", "validation"])
def test_an_item_with_all_its_snapshots_moves_a_sum_no_more_than_the_noise_allows_for(round):
    class Recorder:
        def add(self, sums, sensitivity, *_):
            self.moved = np.linalg.norm(sums) / sensitivity
            return sums

    Party("any", one_item(300), private=True, noise=(noise := Recorder())).answer(task_at(round))
    assert (0.3 if round == 1 else 0.1 / len(NAMES)) < noise.moved <= 1


@pytest.mark.parametrize("round", [1, 3], ids=["gradient", "validation"])
@pytest.mark.parametrize("gain", [1e30, 3e38])
def test_an_encoding_that_overflows_on_one_value_does_not_show_whether_a_row_has_it(round, gain):
    task = task_at(round)
    trap = np.flatnonzero(task.tensors["source"] == NAMES.index("national_inv"))[-1]
    for name, value in ("low", 20), ("high", 20.1), ("gain", gain), ("centre", 0):
        task.tensors[name][trap] = value
    task.tensors["weights"] *= 1000
    task.tensors["sampling"][:] = 1e9
    party = Party("any", one_item(300, national_inv=1e9), private=True)
    assert np.linalg.norm(party.answer(task).values) <= 1.02


def test_tensors_that_do_not_fit_fail_alike_whether_or_not_a_row_is_drawn():
    party, task = Party("any", ROWS, private=True), task_at(1)
    task.tensors["sampling"][:] = 0
    assert not party.answer(task).values.any()
    task.tensors["centre"] = task.tensors["centre"][1:]
    with pytest.raises(ValueError, match=r"mismatch|broadcast"):
        party.answer(task)


def test_under_privacy_no_other_item_changes_an_items_rows():
    def inputs(*items):
        rows = [{"sku": sku, "national_inv": 9 - n % 10, "as_of": day(n)} for sku, days in items for n in range(days)]
        party = Party("any", training_rows(tables(snapshots(*rows)), quick(epsilon=1)), private=True)
        return party.x[party._items == 1]

    np.testing.assert_array_equal(inputs(("a", 90)), inputs(("a", 90), ("b", 200)))


def test_whether_a_row_is_held_out_depends_on_no_other_item():
    rows = pl.concat([one_item(40), ROWS[:400]])
    assert 0 < held_out(rows)[:40].sum() < 10
    for count in 40, 238, 239, 240:
        np.testing.assert_array_equal(held_out(rows[:count]), held_out(rows)[:count])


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
