import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from purveyor.models.backorder import validation
from purveyor.models.backorder.coordinator import Coordinator, plan
from purveyor.models.backorder.evaluation import f1
from purveyor.models.backorder.party import Party, held_out
from purveyor.models.backorder.scoring import BackorderScorer, matrix
from purveyor.models.backorder.training import deal, simulate, train
from purveyor.models.federated.rounds import Update
from purveyor.models.kinds import NotEnoughData
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from tests.models.backorder.planted import planted, quick, tables, trained

ROWS = planted()[0]
NEW, TRUE_RISK = planted(20_000, seed=1)
Y = NEW["went_on_backorder"].to_numpy()
BEST = average_precision_score(Y, TRUE_RISK)


def risk(model, rows=NEW):
    return BackorderScorer(model, Settings().backorder).probabilities(matrix(rows))


def share_of_best(model):
    return average_precision_score(Y, risk(model)) / BEST


def test_it_learns_the_planted_risk_and_is_calibrated():
    assert share_of_best(trained()) > 0.92 > share_of_best(None)
    assert risk(trained()).mean() == pytest.approx(Y.mean(), rel=0.25)
    assert np.mean((risk(trained()) - Y) ** 2) < 1.1 * np.mean((TRUE_RISK - Y) ** 2)


def test_it_copes_with_two_columns():
    few = NEW.with_columns(pl.selectors.exclude("sku", "national_inv", "sales_3_month").first().filter(False).first())
    assert average_precision_score(Y, risk(trained(), few)) > 0.6 * BEST


@pytest.mark.parametrize(("parties", "split_by"), [(5, None), (4, "forecast_3_month"), (1, "location")])
def test_parties_learn_as_much_as_one_owner(parties, split_by):
    model = train(tables(ROWS), quick(), parties=parties, split_by=split_by)
    assert model.card.settings["parties"] == (3 if split_by == "location" else parties)
    assert share_of_best(model) > 0.88


def test_training_is_repeatable_and_held_out_rows_do_not_shape_the_weights():
    held = pl.Series(held_out(ROWS))
    changed = ROWS.with_columns(pl.when(held).then(7.0).otherwise("national_inv").alias("national_inv"))
    first, second = (train(tables(rows), quick(rounds=3)) for rows in (ROWS, changed))
    np.testing.assert_array_equal(first.tensors["weights"], second.tensors["weights"])
    assert first.card.metrics != second.card.metrics


@pytest.mark.parametrize(
    ("factor", "claim", "method"),
    [(1e6, 1, "mean"), (-1, 1, "mean"), (-1e30, 10**6, "mean"), (-100, 1, "median"), (-100, 1, "trimmed-mean")],
)
def test_one_bad_party_in_five_does_not_spoil_the_model(factor, claim, method):
    coordinator = Coordinator(plan(quick(rounds=40, aggregation=method)))
    parties = [Party(name, rows) for name, rows in deal(ROWS, 5, None).items()]
    while (task := coordinator.task).stage != "done":
        updates = {party.name: party.answer(task) for party in parties}
        honest = updates["party-1"]
        updates["party-1"] = Update(honest.rows * claim, honest.values * np.float32(factor))
        coordinator.advance({name: update for name, update in updates.items() if not coordinator.fault(update)})
    assert share_of_best(coordinator.model()) > 0.8


def test_the_only_party_with_backorders_is_not_taken_for_an_opponent():
    safe = ~pl.col("went_on_backorder")
    shares = {"a": ROWS[:2000].filter(safe), "b": ROWS[2000:4000].filter(safe), "c": ROWS[4000:]}
    assert simulate(shares, quick(rounds=5, aggregation="mean")).card.settings["parties"] == 3


@pytest.mark.parametrize(("network", "hidden"), [("8-4-2", [8, 4, 2]), ("single-layer", [])])
def test_the_papers_recipe_validates_on_rows_as_they_are(network, hidden):
    model = train(tables(ROWS), Settings(backorder={"paper_network": network}), recipe="paper", parties=2)
    assert (model.card.recipe, model.tensors["sizes"].tolist()) == ("paper", [6, *hidden, 1])
    assert model.card.metrics["backorder_rate"] == pytest.approx(
        ROWS.filter(held_out(ROWS))["went_on_backorder"].mean()
    )
    assert np.ptp(risk(model)) > 0


def test_too_little_to_learn_from_is_said_plainly():
    with pytest.raises(NotEnoughData, match="No snapshot has a known outcome"):
        train(tables(ROWS.with_columns(went_on_backorder=pl.lit(None, pl.Boolean))), quick())
    with pytest.raises(NotEnoughData, match="there are 0 and"):
        train(tables(ROWS.with_columns(went_on_backorder=False)), quick())
    with pytest.raises(NotEnoughData):
        train({}, quick())


def test_dealing():
    low, high = deal(ROWS, 2, "national_inv").values()
    assert len(low) == len(high) and low["national_inv"].max() <= high["national_inv"].min()
    assert list(deal(ROWS, 1, "location")) == ["north", "south", "west"]
    assert sorted(rows["location"].n_unique() for rows in deal(ROWS, 2, "location").values()) == [1, 2]
    for parties, column in (2, "colour"), (2, "min_bank"), (1, "lead_time"), (1, "sku"), (10**6, None):
        with pytest.raises(UserError):
            deal(ROWS, parties, column)


def test_figures_from_counts_match_those_from_rows():
    logits = np.log(TRUE_RISK / (1 - TRUE_RISK))
    counts = validation.count((logits - 1) / 1.25, matrix(NEW), Y).astype(float)
    line = validation.calibration(counts)
    np.testing.assert_allclose(line, [1.25, 1], atol=0.12)
    figures = validation.figures(counts, line)
    assert figures["pr_auc"] == pytest.approx(BEST, abs=0.01)
    assert figures["roc_auc"] == pytest.approx(roc_auc_score(Y, TRUE_RISK), abs=0.002)
    threshold = validation.threshold(counts, np.array([1.25, 1]))
    stocked = NEW["national_inv"].to_numpy() > 0
    best = max(f1(Y[stocked], TRUE_RISK[stocked] >= cut) for cut in np.arange(0.02, 0.9, 0.02))
    assert threshold == pytest.approx(best / 2, abs=0.03)  # where it is for any calibrated model


@pytest.mark.parametrize("method", ["secure", "mean"])
def test_a_tiny_party_does_not_keep_a_large_one_from_training(method):
    tiny = pl.concat([NEW.filter("went_on_backorder")[:2], NEW.filter(~pl.col("went_on_backorder"))[:60]])
    assert share_of_best(simulate({"large": ROWS, "tiny": tiny}, quick(aggregation=method))) > 0.8
