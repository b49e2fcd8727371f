"""`make bench`: prints Markdown tables. Run it on a quiet machine."""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.stream import contenders, measures, width
from benchmarks.stream.forms import FORMS, MAPPED, MAPPING, MIX
from benchmarks.stream.rig import Contender, Rig
from benchmarks.stream.workload import Workload
from purveyor.ops.servers.kafka import Kafka
from purveyor.ops.servers.redis import Redis
from purveyor.schemas.errors import UserError
from purveyor.schemas.topics import ALERTS
from purveyor.streams.monitoring import logs

RATE = 20_000  # offered snapshots a second


def latency(rig: Rig, contender: Contender, capacity: float, seconds: float) -> list[float]:
    """Milliseconds: the median alone, then p50 and p99 at RATE, unless the contender would fall behind."""
    with rig.trial(job=contender.job) as trial:
        alerts = trial.subscribe(ALERTS.name)
        trial.start(contender, "latency")
        alone = measures.milliseconds(measures.lone_latencies(trial, alerts, 60), 50)
        if capacity < RATE:
            return [alone]
        delays = measures.latencies(trial, alerts, RATE, seconds)
        return [alone, measures.milliseconds(delays, 50), measures.milliseconds(delays, 99)]


def compare(rig: Rig, chosen: list[Contender], rounds: int, seconds: float) -> None:
    runs, delays, failed = defaultdict(list), defaultdict(list), set()
    for _ in range(rounds):  # interleaved, so that a slow minute does not fall on one contender
        for number, contender in enumerate(chosen):
            try:
                runs[number].append(measures.throughput(rig, contender))
                if seconds:
                    delays[number].append(latency(rig, contender, runs[number][0].per_second, seconds))
            except (AssertionError, UserError) as error:
                if not number:
                    raise
                failed.add(number)
                print(contender.name, contender.form, "failed:", error, file=sys.stderr)
            else:
                print(contender.name, contender.form, runs[number][-1], *delays[number][-1:], file=sys.stderr)
    print("| | Form | Messages/s | Purveyor's lead | CPU, µs | Redis, µs | Peak MB | Alone, ms | p50, ms | p99, ms |")
    print("| --- | --- |" + " ---: |" * 8)
    ours = median(run.per_second for run in runs[0])
    for number, contender in enumerate(chosen):
        if number in failed:
            print(f"| {contender.name} | {contender.form} | failed |")
            continue
        speed = median(run.per_second for run in runs[number])
        waits = [f"{median(each):.1f}" for each in zip(*delays[number], strict=True)]
        waits += ["falls behind" if waits else ""] * (3 - len(waits))
        print(
            f"| {contender.name} | {contender.form} | {round(speed, -2):,.0f} | {ours / speed:.2f}x",
            f"| {median(run.cpu for run in runs[number]):.1f} | {median(run.redis_cpu for run in runs[number]):.1f}",
            f"| {max(run.megabytes for run in runs[number]):.0f}",
            f"| {' | '.join(waits)} |",
            flush=True,
        )
    sys.exit(bool(failed))


def compare_forms(rig_for: Callable[[Sequence[str]], Rig], rounds: int) -> None:
    print("| Every snapshot with | Messages/s | Against tidy | CPU, µs |\n| --- | ---: | ---: | ---: |")
    tidy = 0.0
    for form in FORMS:
        rig, worker = rig_for([form]), replace(contenders.PURVEYOR, environment=MAPPING if form == MAPPED else {})
        runs = [measures.throughput(rig, worker) for _ in range(rounds)]
        speed, cpu = median(run.per_second for run in runs), median(run.cpu for run in runs)
        tidy = tidy or speed
        print(f"| {form} | {round(speed, -2):,.0f} | {speed / tidy:.0%} | {cpu:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stream", description=__doc__)
    parser.add_argument("--peers", default=".", metavar="REGEX", help="of a peer's name and form")
    parser.add_argument("--rounds", type=int, default=3, help="the median is given")
    parser.add_argument("--seconds", type=float, default=8, help="at the fixed rate; 0 leaves latency out")
    parser.add_argument("--width", action="store_true", help="time Purveyor's other paths instead")
    parser.add_argument("--forms", action="store_true", help="time Purveyor on each form of message instead")
    parser.add_argument("--items", type=int, default=200_000)
    parser.add_argument("--past", type=int, default=30, help="readings that each item has already; 64 fill its memory")
    parser.add_argument("--backlog", type=int, default=600_000, help="snapshots, at most")
    options = parser.parse_args()
    peers = [peer for peer in contenders.PEERS if re.search(options.peers, f"{peer.name} {peer.form}", re.IGNORECASE)]
    contenders.install([] if options.width or options.forms else peers)
    logs.configure("error")
    with TemporaryDirectory() as folder, Kafka(Path(folder, "kafka")) as kafka, Redis(Path(folder, "redis")) as redis:

        def rig_for(forms: Sequence[str]) -> Rig:
            work = Workload(options.items, options.past, options.backlog, forms)
            return Rig(kafka.address, redis.url, Path(folder), work)

        if options.forms:
            compare_forms(rig_for, options.rounds)
            return
        rig = rig_for(MIX)
        size = len(rig.workload.values)
        changes = [len(rig.workload.expected(size, job)) / size for job in ("ours", "no-memory")]
        print(
            f"{size:,} generated snapshots of {sum(map(len, rig.workload.values)) / size:.0f} bytes, for",
            f"{options.items:,} items with {options.past} readings each. {changes[0]:.1%} change an alert",
            f"({changes[1]:.1%} with no item memory).\n",
        )
        if options.width:
            width.report(rig, RATE)
        else:
            compare(rig, [contenders.PURVEYOR, *peers], options.rounds, options.seconds)


main()
