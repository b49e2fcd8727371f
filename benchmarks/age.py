"""A backorder run's and a quality check's peak memory and CPU time, as the archive grows.

python -m benchmarks.age --days 250 2500
"""

import argparse
import multiprocessing
import resource
import sys
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.gate import as_archived
from purveyor.models.kinds import silent
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.archive.files import Archive
from purveyor.streams.trainer.quality import measure
from purveyor.streams.trainer.retraining import Retraining
from purveyor.streams.trainer.tasks import Retrain

ITEMS, DAYS_A_FILE = 4000, 50


def fill(folder: str, days: int) -> None:
    """Generated daily stock, which sells at a steady rate and is refilled at random."""
    rng, archive, start = np.random.default_rng(0), Archive(Settings(data=folder)), datetime.now(UTC) - timedelta(days)
    skus, rate = [f"sku-{number}" for number in range(ITEMS)], rng.gamma(2, 2, ITEMS)
    stock, parts = rate * 30, []
    for day in range(days):
        stock = np.maximum(0, stock - rng.poisson(rate)) + rate * 40 * (stock < rate * 15) * (rng.random(ITEMS) < 0.15)
        parts.append(pl.DataFrame({"sku": skus, "national_inv": stock.round(), "as_of": start + timedelta(day)}))
        if len(parts) == DAYS_A_FILE or day == days - 1:
            archive.write(SNAPSHOTS, as_archived(pl.concat(parts), (day + 1 - len(parts)) * ITEMS))
            parts = []


def work(folder: str, days: int, task: str) -> None:
    settings = Settings(data=folder)
    if task == "Run":
        task += f" ({Retraining(settings, Retrain(kind='backorder'), silent).run()[0].outcome})"
    else:
        measure(settings, "backorder")
    used = resource.getrusage(resource.RUSAGE_SELF)
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"| {days * ITEMS:,} | {task} | {megabytes:,.0f} MB | {used.ru_utime + used.ru_stime:.0f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, nargs="+", default=(250, 2500))
    print("| Snapshots | Work | Peak memory | CPU time |\n| --- | --- | --- | --- |")
    for days in parser.parse_args().days:
        with TemporaryDirectory() as folder:
            for step, arguments in (fill, ()), (work, ("Run",)), (work, ("Check",)):
                process = multiprocessing.get_context("spawn").Process(target=step, args=(folder, days, *arguments))
                process.start()
                process.join()


if __name__ == "__main__":
    main()
