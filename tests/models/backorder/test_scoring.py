import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from purveyor.models.backorder.encoding import Encoding
from purveyor.models.backorder.evaluation import f1
from purveyor.models.backorder.scoring import COLUMNS, BackorderScorer, matrix, score
from purveyor.models.federated import perceptron
from purveyor.models.model_file import ModelFile
from purveyor.schemas import limits
from purveyor.schemas.outputs import BackorderAlert
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.backorder import BackorderSettings
from tests.models.backorder.planted import START, planted, snapshots, tables, trained

DEFAULTS = BackorderSettings()


def answers(model, *rows):
    return list(score(model, tables(snapshots(*rows)), Settings()))


def test_the_served_network_equals_the_trained_one():
    tensors, x = trained().tensors, matrix(planted()[0])
    network = perceptron.layers(tensors["weights"], tensors["sizes"])
    slope, intercept = tensors["calibration"]
    logits = slope * perceptron.forward(network, Encoding.from_tensors(tensors)(x))[-1][0] + intercept
    served = BackorderScorer(ModelFile.from_bytes(trained().to_bytes(), "it"), DEFAULTS).probabilities(x)
    np.testing.assert_allclose(served, 1 / (1 + np.exp(-logits)), atol=1e-4)


def test_a_row_does_not_depend_on_its_batch_and_the_input_is_left_alone():
    scorer, x = BackorderScorer(trained(), DEFAULTS), matrix(planted()[0][:1200])
    before = x.copy()
    alone = np.concatenate([scorer.probabilities(row[None]) for row in x])
    np.testing.assert_allclose(scorer.probabilities(x), alone, atol=2e-5)
    np.testing.assert_array_equal(x, before)


def test_unknown_is_not_zero_and_a_column_never_trained_on_is_ignored():
    row = {"national_inv": 2, "sales_3_month": 50}
    unknown, zero, extra = answers(trained(), row, row | {"forecast_3_month": 0}, row | {"in_transit_qty": 900})
    assert unknown["probability"] > 1.2 * zero["probability"]
    assert extra["probability"] == pytest.approx(unknown["probability"], abs=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("with_model", [True, False])
def test_any_valid_snapshot_gets_a_valid_answer(with_model):
    rng = np.random.default_rng(0)
    extremes = [None, 0, 1, -99, 1e-44, 0.3, limits.MAGNITUDE, -limits.MAGNITUDE]
    flags = [name for name in COLUMNS if snapshots().schema[name] == pl.Boolean]
    rows = [
        {name: rng.choice([None, True, False] if name in flags else extremes) for name in COLUMNS}
        | {"national_inv": rng.choice(extremes[1:]), "lead_time": rng.choice([None, 0, 1e15]), "as_of": START}
        for _ in range(1500)
    ]
    settings = Settings(backorder={"threshold": 0.001})
    for answer in score(trained() if with_model else None, tables(snapshots(*rows)), settings):
        alert = BackorderAlert.model_validate(answer)
        assert 0 <= alert.probability <= 1
        assert bool(alert.reasons) == (alert.status == "firing") == (alert.severity != "low")
        assert np.isfinite([alert.days_of_cover or 0, alert.shortfall or 0, alert.order_quantity or 0]).all()


def test_thresholds():
    scorer = BackorderScorer(trained(), DEFAULTS)
    rows = planted(seed=1)[0].filter(pl.col("national_inv") > 0)
    y, risk = rows["went_on_backorder"].to_numpy(), scorer.probabilities(matrix(rows))
    assert f1(y, risk >= scorer.threshold) > 0.95 * max(f1(y, risk >= cut) for cut in np.arange(0.02, 0.9, 0.02))
    assert BackorderScorer(trained(), BackorderSettings(threshold=0.25)).threshold == 0.25
    assert BackorderScorer(trained(), BackorderSettings(cost_ratio=7)).threshold == 0.125
    with pytest.raises(ValueError, match="not both"):
        BackorderSettings(threshold=0.25, cost_ratio=7)


def test_reasons_name_what_the_model_learned_and_not_an_idle_flag():
    row = {"national_inv": 3, "forecast_3_month": 91, "lead_time": 2, "potential_issue": True, "deck_risk": True}
    (answer,) = score(trained(), tables(snapshots(row)), Settings(backorder={"threshold": 0.3}))
    assert answer["reasons"][0] == "3 units in stock, 3 days of cover"
    assert "The source has a known problem" in answer["reasons"]
    assert "Flagged for deck risk" not in answer["reasons"]
    assert (answer["days_of_cover"], answer["shortfall"]) == (3.0, 11.0)


@pytest.mark.parametrize(
    ("row", "status"),
    [
        ({"national_inv": 10, "sales_1_month": 30, "lead_time": 2}, "firing"),
        ({"national_inv": 10, "sales_1_month": 30, "lead_time": 1}, "resolved"),
        ({"national_inv": 10, "sales_1_month": 30, "lead_time": 2, "in_transit_qty": 10}, "resolved"),
        ({"national_inv": 2, "sales_1_month": 30, "lead_time": 2, "in_transit_qty": 500}, "firing"),
        ({"national_inv": 30, "reserved_qty": 25, "sales_1_month": 30, "lead_time": 2}, "firing"),
        ({"national_inv": 10, "sales_9_month": 900}, "firing"),
        ({"national_inv": 10, "min_bank": 20}, "firing"),
        ({"national_inv": 10}, "resolved"),
        ({"national_inv": 0}, "firing"),
        ({"national_inv": 0, "sales_3_month": 0}, "resolved"),
        ({"national_inv": -1, "sales_3_month": 0}, "firing"),
    ],
)
def test_the_plain_rule(row, status):
    (answer,) = answers(None, row)
    assert (answer["status"], answer["basis"], answer["model_version"]) == (status, "days-of-cover", None)


def test_an_empty_batch():
    assert BackorderScorer(trained(), DEFAULTS).probabilities(matrix(snapshots())).shape == (0,)
    assert answers(trained()) == []


def test_serving_imports_nothing_heavy():
    code = "import sys, purveyor.models.backorder.scoring; print({'torch', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_model_file_of_the_first_release_gives_the_answers_that_it_gave():
    folder = Path(__file__).parents[2] / "released"
    rows = pl.read_csv(folder / "backorder-answers.csv")
    scorer = BackorderScorer(ModelFile.read(folder / "backorder.model"), DEFAULTS)
    np.testing.assert_allclose(scorer.probabilities(matrix(rows)), rows["probability"], atol=1e-5)
