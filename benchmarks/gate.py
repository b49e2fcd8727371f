"""How often the gate refuses a sound backorder model, and what a flawed day does to the one that it lets through.

python -m benchmarks.gate SNAPSHOTS.parquet --horizon 14
"""

import argparse
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from purveyor.models.backorder.scoring import latest
from purveyor.models.kinds import silent
from purveyor.schemas.outputs import ModelRelease
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT, TIME
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.registry.files import ModelFiles, Releases
from purveyor.streams.trainer.retraining import Retraining
from purveyor.streams.trainer.tasks import Retrain


def as_archived(rows: pl.DataFrame, first_offset: int) -> pl.DataFrame:
    """As if each snapshot had been published at its own time."""
    flags = {"dated": True, "history": False, "deleted": False}
    origin = {"partition": pl.lit(0, pl.Int32), "offset": pl.int_range(pl.len()) + first_offset, RECEIVED_AT: "as_of"}
    return pl.concat([Batch(SNAPSHOTS, [], []).table(), rows.with_columns(**origin, **flags)], how="diagonal_relaxed")


def play(title: str, stream: pl.DataFrame, clean: pl.DataFrame, days: list[datetime], horizon: float) -> None:
    """Retrain at each of the days. Risks are of the clean stock, so that they show the model alone."""
    with TemporaryDirectory() as folder:
        settings = Settings(data=folder, backorder={"horizon_days": horizon})
        archive, files, sent = Archive(settings), ModelFiles(settings), 0
        task, model = Retrain(kind="backorder"), None
        print(f"\n{title}\n\n| Run | Outcome | Mean risk | Windows left out | Why |\n| --- | --- | --- | --- | --- |")
        for number, day in enumerate(days, 1):
            rows = stream.filter(pl.col("as_of") <= day)
            archive.write(SNAPSHOTS, as_archived(rows[sent:], sent))
            sent = len(rows)
            result, released = Retraining(settings, task, silent).run()
            if released and result.entry:
                files.put(result.entry, (model := released).to_bytes())
                release = ModelRelease(id="", kind="backorder", version=model.card.version, at=day, reason="")
                files.write_releases("backorder", Releases(history=[release]))
            suspect = task.suspect if result.suspect is None else result.suspect
            task = Retrain(
                kind="backorder", serving=model and model.card.version, digest=result.digest, suspect=suspect
            )
            recent = as_archived(clean.filter(pl.col("as_of").is_between(day - timedelta(days=60), day)), 0)
            answers = latest(model, {SNAPSHOTS.name: recent}, settings)
            risk = np.mean([answer["probability"] for answer in answers if not answer["out_of_stock"]])
            print(f"| {number} | {result.outcome} | {risk:.3f} | {len(suspect)} | {result.reason} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshots", help="a Parquet file of daily snapshots")
    parser.add_argument("--horizon", type=float, default=14)
    parser.add_argument("--items", type=int, default=400)
    parser.add_argument("--history", type=int, default=100, help="days before the first run")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--streams", nargs="+", choices=("clean", "zeros"), default=("clean", "zeros"))
    given = parser.parse_args()

    rows = pl.read_parquet(given.snapshots).cast({"as_of": TIME}).sort("as_of", "sku")
    skus = rows["sku"].unique().sort().sample(given.items, seed=0)
    days = rows["as_of"].unique().sort().tail(given.history + given.runs)
    rows = rows.filter(pl.col("sku").is_in(skus.implode()), pl.col("as_of") >= days[0])
    shift = timedelta(days=(datetime.now(UTC) - days[-1]).days)
    rows, runs = rows.with_columns(pl.col("as_of") + shift), (days + shift).tail(given.runs).to_list()
    # One warehouse in four reports no stock at all on the day of the third run.
    flawed = pl.col("sku").is_in(skus.head(given.items // 4).implode()) & (pl.col("as_of") == runs[2])
    zeros = rows.with_columns(national_inv=pl.when(flawed).then(0).otherwise("national_inv"))
    for name in given.streams:
        play(name, zeros if name == "zeros" else rows, rows, runs, given.horizon)


if __name__ == "__main__":
    main()
