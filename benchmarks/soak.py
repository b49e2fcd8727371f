"""Whether memory stays flat, on generated messages and servers of its own. Prints a Markdown table.

python -m benchmarks.soak             20 minutes of all three jobs, with model swaps
python -m benchmarks.soak --backlog   one worker and the trainer, started behind five million snapshots
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from purveyor.models.kinds import KINDS
from tests.faults.deployment import WORKERS, Deployment, Servers, forget_own_settings
from tests.faults.messages import Messages, directories
from tests.faults.traffic import Traffic
from tests.faults.versions import VERSIONS, trained

SKUS = 20_000
RATE = 500  # messages a second, one in a hundred for each of the suppliers and items jobs
SWAP_EVERY = 30  # seconds
PARTS = 5
FLAT = 1.1  # the most that the last part may be of the second; the first includes warming up

Samples = dict[str, list[list[float]]]  # megabytes, by process and part of the run


def watch(site: Deployment, progress: Callable[[], float]) -> Samples:
    """Sample resident memory until `progress` reaches 1."""
    children = {f"Worker {number}": worker for number, worker in enumerate(site.workers, 1)} | {"Trainer": site.trainer}
    samples: Samples = defaultdict(lambda: [[] for _ in range(PARTS)])

    def sample() -> bool:
        done = progress()
        for name, child in children.items():
            samples[name][min(int(done * PARTS), PARTS - 1)].append(psutil.Process(child.pid).memory_info().rss / 1e6)
        return done >= 1

    site.until(sample, "the run to end", patience=24 * 3600)
    return samples


def soak(site: Deployment, traffic: Traffic, minutes: float) -> Samples:
    for _ in range(WORKERS):
        site.start_worker()
    site.start_trainer()
    site.wait_for_workers()
    began, swaps = time.monotonic(), 0

    def progress() -> float:
        nonlocal swaps
        time.sleep(1)
        if time.monotonic() - began > SWAP_EVERY * (swaps + 1):
            swaps += 1
            for kind in KINDS:
                site.serve(kind, VERSIONS[swaps % len(VERSIONS)])
        return (time.monotonic() - began) / (60 * minutes)

    with traffic:
        samples = watch(site, progress)
    traffic.flush()
    site.catch_up()
    print(f"{traffic.sent:,} messages in {minutes:g} minutes, with {swaps} swaps of each model.\n")
    return samples


def backlog(site: Deployment, traffic: Traffic, size: int) -> Samples:
    for _ in range(size // 50_000):
        traffic.send(lambda: traffic.messages.take(50_000))
        traffic.flush()
    ends = site.ends(KINDS["backorder"].learns_from)
    site.start_worker()
    site.start_trainer()
    site.wait_for_workers()
    groups = {"backorder": KINDS["backorder"].learns_from}
    samples = watch(site, lambda: 1 - site.behind(ends, groups)["backorder"] / sum(ends.values()))
    print(f"A backlog of {traffic.sent:,} messages over {SKUS:,} SKUs; the parts follow the worker's progress.\n")
    return samples


def report(samples: Samples) -> bool:
    print("| Median MB in each part |", *(f"{part} |" for part in range(1, PARTS + 1)), "Peak | Flat |")
    print("| --- " * (PARTS + 3) + "|")
    verdicts = []
    for name, parts in samples.items():
        medians = [median(part or [float("nan")]) for part in parts]
        verdicts.append(medians[-1] <= FLAT * medians[1])
        cells = [name, *(f"{size:.0f}" for size in [*medians, max(size for part in parts for size in part)])]
        print("|", " | ".join(cells), "|", "yes" if verdicts[-1] else "no", "|")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--backlog", type=int, nargs="?", const=5_000_000, metavar="MESSAGES")
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models between runs")
    given = parser.parse_args()
    forget_own_settings()
    archiving_only: dict[str, Any] = {"start_after_seconds": 24 * 3600}  # training has a process of its own
    with tempfile.TemporaryDirectory(prefix="purveyor-soak-") as name, Servers(folder := Path(name)) as servers:
        models = trained(given.models or folder / "models")
        messages = Messages(0, models["backorder"].values(), SKUS, one_in=10_000 if given.backlog else 100)
        with Deployment(servers, folder / "data", trainer=archiving_only) as site:
            site.stock(models, VERSIONS[0])
            traffic = Traffic(site.settings, messages, RATE)
            traffic.send(directories)
            traffic.flush()
            samples = backlog(site, traffic, given.backlog) if given.backlog else soak(site, traffic, given.minutes)
    sys.exit(0 if report(samples) else 1)


if __name__ == "__main__":
    main()
