"""Generated snapshots, a model trained on others like them, and the alerts that any right implementation gives."""

import json
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import polars as pl

from purveyor.models.backorder.scoring import BackorderScorer, matrix
from purveyor.models.backorder.training import train
from purveyor.models.model_file import ModelFile
from purveyor.ops.demo import stock
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS

Alert = tuple[str, str, str, str]  # sku, location, day, status


def identify(value: bytes) -> Alert:
    alert = json.loads(value)
    return alert["sku"], alert["location"], alert["as_of"][:10], alert["status"]


@dataclass(frozen=True)
class Workload:
    model: ModelFile
    keys: list[bytes]
    values: list[bytes]
    partitions: list[int]
    alerts: dict[Alert, int]  # with the position of the snapshot that causes each

    def expected(self, count: int) -> dict[Alert, int]:
        """From the first `count` snapshots."""
        return {alert: position for alert, position in self.alerts.items() if position < count}


def make(size: int, settings: Settings) -> Workload:
    model = train(stock.generate(60_000, seed=1), settings)
    scorer = BackorderScorer(model, settings.backorder)
    table = stock.generate(size, seed=2)[SNAPSHOTS.name].drop(SNAPSHOTS.outcomes)
    risk = scorer.probabilities(matrix(table))
    # Rounding depends on the size of a batch, so an item that comes this close to a level has no one right answer.
    borderline = np.minimum(abs(risk - scorer.threshold), abs(risk - scorer.clear)) < 2e-5
    table = table.with_columns(risk=risk, borderline=borderline).filter(~pl.col("borderline").any().over(SNAPSHOTS.key))

    alerts: dict[Alert, int] = {}
    firing = set()
    facts = table.select("sku", "location", pl.col("as_of").dt.to_string("%F"), "risk")
    for position, (sku, location, day, risk) in enumerate(facts.iter_rows()):
        if (sku, location) in firing and risk < scorer.clear:
            firing.remove((sku, location))
            alerts[sku, location, day, "resolved"] = position
        elif (sku, location) not in firing and risk >= scorer.threshold:
            firing.add((sku, location))
            alerts[sku, location, day, "firing"] = position
    keys = [key.encode() for key in table["sku"] + "/" + table["location"]]
    values = table.drop("risk", "borderline").write_ndjson().encode().splitlines()
    return Workload(model, keys, values, [crc32(key) % settings.partitions for key in keys], alerts)
