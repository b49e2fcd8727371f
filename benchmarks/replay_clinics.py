"""The clinics' reports, published a month at a time to an empty `purveyor up`, with no other command. Prints Markdown.

python -m benchmarks.replay_clinics

A case is a report of an item in stock. It was warned of if the item's alert was open once the month had been answered.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.backorder import show
from purveyor.models.backorder.evaluation import f1
from purveyor.models.backorder.labels import labelled
from purveyor.models.backorder.scoring import BackorderScorer
from purveyor.models.backorder.snapshots import LABEL
from purveyor.schemas.files import read_tables
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from tests.real_data import REAL_DATA
from tests.running import PURVEYOR, purveyor

PAUSE = 7  # seconds after each month, in which the trainer may run


def replay(reports: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Each report, with whether its alert was open, and whether a model was serving."""
    months = []
    for _, month in reports.sort("as_of").group_by("as_of", maintain_order=True):
        month.write_parquet(folder / "month.parquet")
        purveyor("publish", SNAPSHOTS.name, folder / "month.parquet")
        time.sleep(2)
        alerts = [json.loads(line) for line in purveyor("alerts", "list").stdout.splitlines()]
        firing = {(alert["sku"], alert["location"]) for alert in alerts}
        warned = pl.Series([item in firing for item in month.select("sku", "location").iter_rows()])
        by_model = any(alert["basis"] == "model" for alert in alerts)
        months.append(month.select("sku", "location", "as_of", warned=warned, by_model=by_model))
        time.sleep(PAUSE - 2)
    return pl.concat(months)


def main() -> None:
    tables, settings = read_tables([REAL_DATA / "stock/clinics/all.parquet"], [SNAPSHOTS]), Settings()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"PURVEYOR_DATA": folder, "PURVEYOR_WEB_PORT": "0"}
        with subprocess.Popen([*PURVEYOR, "up"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as up:
            try:
                while purveyor("alerts", "list", check=False).returncode or purveyor("status", check=False).returncode:
                    assert up.poll() is None, "`purveyor up` stopped"
                served = replay(tables[SNAPSHOTS.name], Path(folder))
            finally:
                up.terminate()
    cases = labelled(tables, settings.backorder).filter(pl.col("national_inv") > 0).join(served, on=served.columns[:3])
    lines = []
    for (by_model,), own in cases.sort("by_model").group_by("by_model", maintain_order=True):
        y, rule = own[LABEL].to_numpy(), BackorderScorer(None, settings.backorder).labelled(own).calls > 0
        figures = f1(y, own["warned"].to_numpy()), f1(y, rule)
        stock_outs = own.filter(LABEL)
        lines.append(("A model" if by_model else "The rule", len(stock_outs), stock_outs["warned"].sum(), *figures))
    show(("Serving", "Stock-outs", "Warned of", "F1", "F1 of the rule in `score`"), lines)


if __name__ == "__main__":
    main()
