"""What archiving costs, and whether models that nobody trained by hand are as good as ones trained from files.

python -m benchmarks.retraining [--snapshots N] [--real]
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from purveyor.models import ranking_metrics
from purveyor.models.backorder.evaluation import pr_auc
from purveyor.models.kinds import KINDS
from purveyor.ops.demo import stock
from purveyor.ops.servers import discovery
from purveyor.ops.servers.process import Child
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.streams.archive.files import Archive
from purveyor.streams.trainer.run_log import RunLog
from purveyor.streams.trainer.schedule import look_at
from tests.real_data import REAL_DATA

PURVEYOR = [sys.executable, "-m", "purveyor.ops.cli"]
# By kind: the folder, the history as files to train on and as files by topic, and what to answer.
SETS = {
    "suppliers": ("suppliers/assam", "history.jsonl.gz", {"procurement-events": "history.jsonl.gz"}, "new.jsonl.gz"),
    "backorder": ("backorder/kaggle", "history.csv.gz", {"inventory-snapshots": "history.csv.gz"}, "new.csv.gz"),
    "items": ("items/retail", "history", {n: f"history/{n}.csv.gz" for n in ("items", "buyers", "orders")}, "history"),
}


def purveyor(*arguments: object) -> str:
    done = subprocess.run([*PURVEYOR, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode not in (0, 3):  # 3 is for rows that could not be read
        sys.exit(done.stderr)
    return done.stdout


@contextmanager
def up(folder: Path, **variables: str) -> Iterator[tuple[Settings, Child]]:
    os.environ.update(PURVEYOR_DATA=str(folder), PURVEYOR_WEB_PORT="0")
    child = Child("purveyor up", [*PURVEYOR, "up"], log=folder.with_suffix(".log"), environment=os.environ | variables)
    try:
        child.wait_until(lambda: discovery.running(Settings()) is not None, 600)
        yield Settings(), child
    finally:
        child.terminate()
        child.wait()


def wait(child: Child, ready: Callable[[], bool]) -> None:
    child.wait_until(lambda: ready() or bool(time.sleep(0.5)), 3600)  # type: ignore[func-returns-value]


def peak_megabytes(pid: int) -> float:
    """Linux only."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def archiving(folder: Path, count: int) -> None:
    rows = stock.generate(count)[topics.SNAPSHOTS.name]
    rows.write_parquet(file := folder / "snapshots.parquet")
    with up(folder / "archiving", PURVEYOR_TRAINER__START_AFTER_SECONDS="1e6") as (settings, child):
        (trainer,) = (one for one in psutil.Process(child.pid).children() if one.cmdline()[-1:] == ["trainer"])
        archive = Archive(settings)
        wait(child, lambda: archive.job() is not None)
        began = sum(trainer.cpu_times()[:2])
        purveyor("publish", topics.SNAPSHOTS.name, file, "--history")
        wait(child, lambda: sum(one.rows for one in archive.files(topics.SNAPSHOTS)) >= len(rows))
        seconds = sum(trainer.cpu_times()[:2]) - began
        time.sleep(15)  # for the merges
        size = sum(len(content) for _, content in archive.contents(topics.SNAPSHOTS))
        print(
            "| Generated snapshots | Trainer's peak memory | CPU time | Files | On disk |", "| --- " * 5 + "|", sep="\n"
        )
        files, peak = len(archive.files(topics.SNAPSHOTS)), peak_megabytes(trainer.pid)
        print(f"| {len(rows):,} | {peak:.0f} MB | {seconds:.1f} s | {files} | {size / 1e6:.0f} MB |\n", flush=True)


def figures(kind: str, output: str) -> dict[str, float]:
    with gzip.open(REAL_DATA / SETS[kind][0] / "answers.jsonl.gz") as file:
        answers = list(map(json.loads, file))
    key = KINDS[kind].answers_on.key[0]
    given = {result[key]: result for result in map(json.loads, output.splitlines())}
    if kind == "backorder":
        probabilities = np.array([given[answer[key]]["probability"] for answer in answers])
        return {"PR-AUC": pr_auc(np.array([answer["went_on_backorder"] for answer in answers]), probabilities)}

    def ndcg(listed: str, entry: str, wanted: str) -> float:
        cases: list[Any] = [answer for answer in answers if answer[wanted] and not answer.get("cold")]
        lists = [[one[entry] for one in given.get(case[key], {}).get(listed, [])] for case in cases]
        sets = [set(case[wanted]) for case in cases]
        return float(ranking_metrics.ndcg(ranking_metrics.hits(lists, sets, 10), list(map(len, sets)), 10).mean())

    if kind == "suppliers":
        return {"NDCG@10": ndcg("suppliers", "supplier_id", "participants")}
    return {f"NDCG@10, {name}": ndcg(name, "item_id", name) for name in ("new_items", "next_order")}


def unattended(folder: Path) -> None:
    with up(folder / "unattended") as (settings, child):
        for place, _, by_topic, _ in SETS.values():
            for topic, file in by_topic.items():
                purveyor("publish", topic, REAL_DATA / place / file, "--history")
        journal, archive = RunLog(settings), Archive(settings)

        def is_done(kind: str) -> bool:
            runs = journal.runs(kind)
            is_current = runs.seen.newest == look_at(archive, KINDS[kind].learns_from).newest
            return runs.failures > 1 or (bool(runs.history) and is_current and not runs.running)

        wait(child, lambda: all(map(is_done, SETS)))
    print("| Data | Figure | From files | Unattended | Difference | Runs |", "| --- " * 6 + "|", sep="\n")
    for kind, (place, history, _, new) in SETS.items():
        purveyor("train", kind, REAL_DATA / place / history, "--out", model := folder / f"{kind}.safetensors")
        by_hand = figures(kind, purveyor("score", kind, REAL_DATA / place / new, "--model", model))
        runs = ", ".join(run.outcome for run in journal.runs(kind).history)
        for name, value in figures(kind, purveyor("score", kind, REAL_DATA / place / new)).items():
            cells = Path(place).name, name, f"{by_hand[name]:.3f}", f"{value:.3f}", f"{value / by_hand[name] - 1:+.1%}"
            print("|", " | ".join(cells), "|", runs, "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", type=int, default=1_000_000, help="0 skips the archiving")
    parser.add_argument("--real", action="store_true", help="also compare models, on the data in PURVEYOR_REAL_DATA")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="purveyor-bench-") as folder:
        if given.snapshots:
            archiving(Path(folder), given.snapshots)
        if given.real:
            unattended(Path(folder))


if __name__ == "__main__":
    main()
