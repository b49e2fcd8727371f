"""Backorder accuracy and speed on the public data sets, beside peers. Prints Markdown.

python -m benchmarks.backorder [--peers] [--options] [--kafka]
"""

import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from time import process_time
from timeit import repeat
from typing import Any

import numpy as np
import polars as pl
import typer
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.backorder_kafka import SCENARIOS, over_kafka
from purveyor.models.backorder import report
from purveyor.models.backorder.evaluation import pr_auc
from purveyor.models.backorder.features import features
from purveyor.models.backorder.scoring import COLUMNS, BackorderScorer, matrix
from purveyor.models.backorder.snapshots import LABEL, Floats
from purveyor.models.backorder.training import deal, simulate, train
from purveyor.models.model_file import ModelFile
from purveyor.schemas.files import read_tables
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from tests.real_data import REAL_DATA

Line = Sequence[object]
Predict = Callable[[Floats], Any]

FOUR = ("national_inv", "lead_time", "sales_3_month", "forecast_3_month")
QUALITY = ("PR-AUC", "ROC-AUC", "Recall at 1%", "Brier skill")


@cache
def kaggle() -> tuple[pl.DataFrame, pl.DataFrame]:
    """The history, and the later snapshots with their answers."""
    folder = REAL_DATA / "backorder" / "kaggle"
    history, new = (
        read_tables([folder / f"{name}.csv.gz"], [SNAPSHOTS])[SNAPSHOTS.name] for name in ("history", "new")
    )
    answers = pl.read_ndjson(folder / "answers.jsonl.gz").cast({LABEL: pl.Boolean})
    return history, new.drop(LABEL).join(answers, on="sku")


def only_four(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.lit(None, table.schema[name]).alias(name) for name in COLUMNS if name not in FOUR)


def quality(predict: Predict, test: pl.DataFrame | None = None) -> Line:
    test = kaggle()[1] if test is None else test
    y, p = test[LABEL].to_numpy(), predict(matrix(test))
    recall = report.hits(y, p, len(y) // 100) / y.sum()
    return pr_auc(y, p), float(roc_auc_score(y, p)), float(recall), float(1 - np.mean((p - y) ** 2) / y.var())


def predictor(model: ModelFile | None) -> Predict:
    return BackorderScorer(model, Settings().backorder).probabilities


def ours(table: pl.DataFrame, settings: Settings | None = None, **options: Any) -> Predict:
    return predictor(train({SNAPSHOTS.name: table}, settings or Settings(), **options))


def lightgbm(table: pl.DataFrame, inputs: Callable[[Floats], Floats]) -> Predict:
    """The best of three settings on the test rows themselves, which favours it."""
    import lightgbm

    fits = []
    for leaves, least, penalty, trees in (31, 50, 10, 200), (15, 100, 50, 400), (63, 100, 100, 300):
        parameters = {"num_leaves": leaves, "min_data_in_leaf": least, "lambda_l2": penalty, "feature_fraction": 0.5}
        parameters |= {"objective": "binary", "learning_rate": 0.04, "num_threads": 1, "verbose": -1}
        booster = lightgbm.train(parameters, lightgbm.Dataset(inputs(matrix(table)), table[LABEL].to_numpy()), trees)
        fits.append(lambda x, booster=booster: booster.predict(inputs(x), num_threads=1))
    return max(fits, key=lambda predict: quality(predict)[0])


def timed(name: str, fit: Callable[[], Predict], fitted: dict[str, Predict]) -> Line:
    start = process_time()
    fitted[name] = fit()
    seconds = process_time() - start
    return name, *quality(fitted[name]), f"{seconds:.1f}"


def accuracy(fitted: dict[str, Predict], peers: bool) -> Iterator[Line]:
    history, new = kaggle()
    yield "Days-of-cover rule", *quality(predictor(None))[:3], None, None
    if peers:
        for network in "8-4-2", "single-layer":
            paper = partial(ours, history, Settings(backorder={"paper_network": network}), parties=5, recipe="paper")
            yield timed(f"The paper's recipe, {network}, 5 parties", paper, fitted)
        yield timed(
            "LightGBM, pooled, best of three", partial(lightgbm, history, lambda x: x[:, : len(COLUMNS)]), fitted
        )
        yield timed("The same, with our features", partial(lightgbm, history, lambda x: features(x).T), fitted)
    runs = {
        "One party": partial(ours, history),
        "5 parties": partial(ours, history, parties=5),
        "5 parties, by `sales_9_month`": partial(ours, history, parties=5, split_by="sales_9_month"),
        "50 parties": partial(ours, history, parties=50),
        "One of the 5 alone": partial(ours, deal(history, 5, None)["party-1"]),
        "One of the 50 alone": partial(ours, deal(history, 50, None)["party-1"]),
        "Trained on four columns": partial(ours, only_four(history)),
    }
    yield from (timed(name, fit, fitted) for name, fit in runs.items())
    yield "5 parties, given four columns", *quality(fitted["5 parties"], only_four(new)), None


def speed(fitted: dict[str, Predict]) -> Iterator[Line]:
    x = np.ascontiguousarray(matrix(kaggle()[1]))
    for name in "5 parties", "LightGBM, pooled, best of three":
        if name in fitted:
            calls = {size: partial(fitted[name], x[:size]) for size in (1, 4000)}
            least = {size: min(repeat(call, timer=process_time, number=10, repeat=10)) for size, call in calls.items()}
            yield name, *(f"{seconds / 10 / size * 1e6:.2f}" for size, seconds in least.items())


def clinics() -> Iterator[Line]:
    mapping = Mapping(**tomllib.loads((Path(__file__).parents[1] / "docs/mappings/clinics.toml").read_text()))
    tables = read_tables([REAL_DATA / "exports/clinics/stock_reports.csv.gz"], [SNAPSHOTS], mapping, keep=["region"])
    result = report.of_training(tables, Settings(), 1, "region", paper=False)
    parties = pl.DataFrame(result.parties).drop_nulls("gain")
    alone, together, gainers = parties["alone"].mean(), parties["together"].mean(), (parties["gain"] > 0).sum()
    for line in result.quality:
        yield line["model"], line["pr_auc"], line["pr_auc_in_stock"], line["roc_auc"]
    print(f"\nMean PR-AUC in a region: {alone:.3f} alone, {together:.3f} together; {gainers} of {len(parties)} gain.")


def options_table() -> Iterator[Line]:
    for name, value in ("aggregation", "trimmed-mean"), ("aggregation", "median"):
        yield f"`{name} = {value}`", *quality(ours(kaggle()[0], Settings(federation={name: value}), parties=5))


def kafka_table() -> Iterator[Line]:
    shares = deal(kaggle()[0], 5, None)
    simulated = simulate(shares, Settings()).tensors["weights"]
    for name, model, *seconds in over_kafka(shares, SCENARIOS):
        same = np.array_equal(model.tensors["weights"], simulated)
        yield name, *quality(predictor(model)), "yes" if same else "no", *(f"{each:.1f}" for each in seconds)


def show(columns: Sequence[str], lines: Iterable[Line]) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for line in lines:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell or "") for cell in line)
        print(f"| {' | '.join(cells)} |", flush=True)


def main(peers: bool = False, options: bool = False, kafka: bool = False, basics: bool = True) -> None:
    if not REAL_DATA.is_dir():
        raise SystemExit("There is no real data. Set PURVEYOR_REAL_DATA.")
    fitted: dict[str, Predict] = {}
    with threadpool_limits(1):
        if basics:
            show(("Kaggle", *QUALITY, "Training, CPU s"), accuracy(fitted, peers))
            show(("Scoring, µs a row", "One row", "Batch of 4,000"), speed(fitted))
            show(("Clinics", "PR-AUC", "PR-AUC, rows in stock", "ROC-AUC"), clinics())
        if options:
            show(("5 parties", *QUALITY), options_table())
        if kafka:
            show(("5 processes over Kafka", *QUALITY, "Weights as simulated", "Seconds", "CPU s"), kafka_table())


if __name__ == "__main__":
    typer.run(main)
