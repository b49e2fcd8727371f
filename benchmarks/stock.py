"""Warnings on the two public series of stock counts, beside the plain rule and LightGBM. Prints Markdown.

python -m benchmarks.stock [--peers]

Each is trained on its history, and judged on the later snapshots that were still in stock.
"""

from collections.abc import Iterator
from time import process_time

import numpy as np
import polars as pl
import typer
from sklearn.metrics import precision_recall_curve
from threadpoolctl import threadpool_limits

from benchmarks.backorder import Line, show
from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.evaluation import days_of_notice, f1, pr_auc
from purveyor.models.backorder.features import features
from purveyor.models.backorder.labels import examples, labelled
from purveyor.models.backorder.memory.track_records import IN_STOCK
from purveyor.models.backorder.snapshots import LABEL, Floats, matrix
from purveyor.models.backorder.training import train
from purveyor.schemas.files import read_tables
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from tests.real_data import REAL_DATA

HORIZONS = {"liquor": 14, "clinics": 35}


def lightgbm(history: pl.DataFrame, x: Floats, y: np.ndarray) -> tuple[float, float]:
    """With our features. The best of three settings and the best threshold on the test rows, which favours it."""
    import lightgbm

    rows = examples(history).filter(IN_STOCK)
    rows = rows.sample(min(len(rows), 300_000), seed=0)
    data, results = (
        lightgbm.Dataset(
            features(matrix(rows)).T, rows[LABEL].to_numpy(), params={"feature_pre_filter": False, "verbose": -1}
        ),
        [],
    )
    for leaves, least, trees in (7, 50, 200), (15, 100, 200), (31, 300, 300):
        parameters = {"num_leaves": leaves, "min_data_in_leaf": least, "feature_fraction": 0.3, "lambda_l2": 10}
        parameters |= {"objective": "binary", "learning_rate": 0.03, "num_threads": 1, "verbose": -1}
        risk = lightgbm.train(parameters, data, trees).predict(features(x).T, num_threads=1)
        precision, recall, _ = precision_recall_curve(y, risk)
        results.append((pr_auc(y, risk), float(np.max(2 * precision * recall / (precision + recall + 1e-12)))))
    return max(results)


def lines(name: str, peers: bool) -> Iterator[Line]:
    folder, settings = REAL_DATA / "stock" / name, Settings(backorder={"horizon_days": HORIZONS[name]})
    history, everything = (
        labelled(read_tables([folder / f"{part}.parquet"], [SNAPSHOTS]), settings.backorder)
        for part in ("history", "all")
    )
    answers = pl.read_ndjson(folder / "answers.jsonl.gz").with_columns(pl.col("as_of").str.to_datetime(time_zone="UTC"))
    later = everything.filter(pl.col("as_of") >= answers["as_of"].min(), IN_STOCK)
    graded = answers.cast({LABEL: pl.Boolean}).join(later.drop(LABEL), on=["sku", "location", "as_of"])
    assert len(graded) > 0.99 * len(answers)
    y, stock_outs = graded[LABEL].to_numpy(), len(days_of_notice(later))
    for label, parties in ("The plain rule", 0), ("One company", 1), ("Five companies", 5):
        start = process_time()
        model = train({SNAPSHOTS.name: history}, settings, parties=parties) if parties else None
        seconds, scorer = process_time() - start, BackorderScorer(model, settings.backorder)
        scored = scorer.labelled(graded)
        fired, notice = scored.calls > 0, days_of_notice(later.filter(scorer.labelled(later).calls > 0))["notice"]
        warnings = f"{y[fired].mean():.0%}", f"{len(notice):,} of {stock_outs:,}", f"{notice.median():.0f}"
        yield label, pr_auc(y, scored.probabilities), f1(y, fired), *warnings, parties and f"{seconds:.0f}"
    if peers:
        yield "LightGBM, with our features", *lightgbm(history, scored.rows.x, y), None, None, None, None


def main(peers: bool = False) -> None:
    if not REAL_DATA.is_dir():
        raise SystemExit("There is no real data. Set PURVEYOR_REAL_DATA.")
    figures = "PR-AUC", "F1", "Warnings that came true", "Stock-outs warned of", "Days of notice", "Training, CPU s"
    with threadpool_limits(1):
        for name, days in HORIZONS.items():
            show((f"{name.title()}, {days} days ahead", *figures), lines(name, peers))


if __name__ == "__main__":
    typer.run(main)
