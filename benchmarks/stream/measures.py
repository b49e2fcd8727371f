"""Throughput on a backlog, and latency at a fixed offered rate. Both fail if the alerts are not the expected ones."""

from dataclasses import dataclass
from time import perf_counter, sleep

import numpy as np
from confluent_kafka import Consumer

from benchmarks.stream.rig import Contender, Rig, Trial
from benchmarks.stream.workload import Alert, identify
from purveyor.schemas.topics import ALERTS

_WARM_UP = 0.15  # the share of a run that is not measured
_PATIENCE = 120  # seconds


@dataclass(frozen=True)
class Throughput:
    per_second: float
    cpu: float  # microseconds for a snapshot, in the contender
    redis_cpu: float
    megabytes: float


def _arrivals(alerts: Consumer, expected: dict[Alert, int], wait: float) -> list[int]:
    """The positions of the snapshots whose alerts have just come."""
    found = [identify(record.value()) for record in alerts.consume(10_000, wait)]
    if wrong := [alert for alert in found if alert not in expected]:
        raise AssertionError(f"unexpected alerts, such as {wrong[0]}")
    return [expected[alert] for alert in found]


def throughput(rig: Rig, contender: Contender, workers: int = 1) -> Throughput:
    size = min(contender.backlog, len(rig.workload.values))
    expected, partitions = rig.workload.expected(size, contender.job), np.array(rig.workload.partitions[:size])
    # Progress is read off the alerts: each shows how many snapshots of its partition are done.
    rank = np.zeros(size, int)
    for partition in np.unique(partitions):
        rank[partitions == partition] = np.arange((partitions == partition).sum()) + 1
    with rig.trial(rig.backlog(size), job=contender.job) as trial:
        alerts = trial.subscribe(ALERTS.name)
        processes = [trial.start(contender) for _ in range(workers)]

        def cpu() -> np.ndarray:
            used = rig.redis.info("cpu")
            return np.array(
                [sum(sum(own.cpu_times()[:2]) for own in processes), used["used_cpu_sys"] + used["used_cpu_user"]]
            )

        waiting, done, peak = set(expected.values()), np.zeros(partitions.max() + 1, int), 0
        deadline, first = perf_counter() + _PATIENCE, None
        while waiting:
            trial.check(deadline)
            arrived = _arrivals(alerts, expected, 0.02)
            waiting.difference_update(arrived)
            np.maximum.at(done, partitions[arrived], rank[arrived])
            peak = max(peak, *(own.memory_info().rss for own in processes))
            if first is None and done.sum() > _WARM_UP * size:
                first = perf_counter(), cpu(), done.sum()
        assert first is not None
        handled = int(done.sum() - first[2])
        return Throughput(
            handled / (perf_counter() - first[0]), *((cpu() - first[1]) / handled * 1e6).tolist(), peak / 1e6
        )


def lone(trial: Trial, alerts: Consumer, number: int) -> float:
    """Seconds from publishing one snapshot of an item with a past, to the alert that it opens."""
    rig = trial.rig
    sku, snapshot = rig.workload.lone(number)
    began = perf_counter()
    rig.producer.produce(trial.source, snapshot, sku, number % trial.settings.partitions)
    rig.producer.flush()
    while (record := alerts.poll(0.5)) is None or identify(record.value())[0] != sku:
        trial.check(began + _PATIENCE)
    return perf_counter() - began


def lone_latencies(trial: Trial, alerts: Consumer, count: int = 120, first: int = 0) -> list[float]:
    """After enough others to warm up every partition."""
    warm_up = 2 * trial.settings.partitions
    return [sleep(0.01) or lone(trial, alerts, first + number) for number in range(warm_up + count)][warm_up:]


def latencies(trial: Trial, alerts: Consumer, rate: int, seconds: float) -> list[float]:
    """Seconds from when each alert's snapshot was due to be published, so that falling behind counts."""
    size = min(int(rate * seconds), len(trial.rig.workload.values))
    expected = trial.rig.workload.expected(size, trial.job)
    waiting, delays, sent = set(expected.values()), [], 0
    began = perf_counter()
    while waiting:
        trial.check(began + _PATIENCE)
        due = min(size, int((perf_counter() - began) * rate))
        trial.rig.produce(trial.source, sent, due)
        trial.rig.producer.poll(0)
        sent = due
        arrived = _arrivals(alerts, expected, 0.001)
        now = perf_counter() - began
        delays += [now - position / rate for position in arrived if position in waiting and position > _WARM_UP * size]
        waiting.difference_update(arrived)
    return delays


def milliseconds(delays: list[float], percentile: float) -> float:
    return float(np.percentile(delays, percentile)) * 1000
