"""Purveyor's other paths: start-up, each agent alone and beside a flood, two workers, retraining and `tail`."""

import subprocess
import sys
from collections.abc import Iterator
from itertools import count
from time import perf_counter, sleep

import msgspec
import polars as pl
from confluent_kafka import Consumer

from benchmarks.stream import measures
from benchmarks.stream.contenders import PURVEYOR
from benchmarks.stream.measures import milliseconds
from benchmarks.stream.rig import Contender, Rig, Trial
from purveyor.models.kinds import KINDS
from purveyor.models.model_file import ModelFile
from purveyor.ops.demo import catering, freight
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import ALERTS, EVENTS, ORDERS, RANKINGS, RECOMMENDATIONS, SNAPSHOTS, Topic

Row = tuple[str, str]
TRAINER = Contender("The trainer", "", ("purveyor.ops.cli", "trainer"), 0, {"PURVEYOR_TRAINER__SETTLE_SECONDS": "1"})
_numbers = count()


class Asker:
    """Sends copies of generated messages, each under a new id, and waits for their answers."""

    def __init__(self, trial: Trial, topic: Topic, answers_on: Topic, table: pl.DataFrame, id_field: str) -> None:
        self._trial, self._topic, self._id_field = trial, topic, id_field
        self._messages = table.drop(topic.outcomes).to_dicts()
        self.answers: Consumer = trial.subscribe(answers_on.name)

    def send(self, size: int) -> None:
        for number in (next(_numbers) for _ in range(size)):
            message = self._messages[number % len(self._messages)] | {self._id_field: f"new-{number}"}
            name = self._trial.settings.topic(self._topic.name)
            self._trial.rig.producer.produce(name, msgspec.json.encode(message), self._topic.key_of(message))
        self._trial.rig.producer.flush()

    def receive(self, size: int) -> None:
        deadline = perf_counter() + 240
        while size:
            self._trial.check(deadline)
            size -= len(self.answers.consume(min(size, 1000), 0.1))

    def seconds(self, size: int) -> float:
        began = perf_counter()
        self.send(size)
        self.receive(size)
        return perf_counter() - began

    def alone(self, times: int = 100) -> list[float]:
        return [sleep(0.01) or self.seconds(1) for _ in range(times)]


def _spread(delays: list[float]) -> str:
    return f"{milliseconds(delays, 50):.1f} ms, p99 {milliseconds(delays, 99):.0f} ms"


def agents(rig: Rig, tenders: pl.DataFrame, orders: pl.DataFrame, models: list[ModelFile]) -> Iterator[Row]:
    with rig.trial(None, *models) as trial:
        alerts = trial.subscribe(ALERTS.name)
        events = Asker(trial, EVENTS, RANKINGS, tenders, "event_id")
        buyers = Asker(trial, ORDERS, RECOMMENDATIONS, orders, "order_id")
        began = perf_counter()
        trial.start(PURVEYOR)
        measures.lone(trial, alerts, 0)
        yield "From starting a worker with three models to its first answer", f"{perf_counter() - began:.1f} s"
        for name, asker in ("event", events), ("order", buyers):
            asker.seconds(200)
            yield f"A lone {name}", _spread(asker.alone())
            yield f"A backlog of {name}s", f"{10_000 / asker.seconds(10_000):,.0f} a second"
        yield "A lone snapshot", _spread(measures.lone_latencies(trial, alerts, first=1))
        events.send(30_000)
        yield "A lone snapshot in a flood of events", _spread(measures.lone_latencies(trial, alerts, 40, first=1000))

    with rig.trial(rig.backlog(len(rig.workload.values)), *models) as trial:
        events = Asker(trial, EVENTS, RANKINGS, tenders, "event_id")
        trial.start(PURVEYOR)
        events.seconds(20)
        yield "A lone event in a flood of snapshots", _spread(events.alone(40))


def scaling(rig: Rig) -> Iterator[Row]:
    for workers in 1, 2:
        run = measures.throughput(rig, PURVEYOR, workers)
        figures = f"{round(run.per_second, -3):,.0f} a second, {run.cpu:.1f} µs each and {run.redis_cpu:.1f} in Redis"
        yield f"A backlog of snapshots, {workers} worker{'s' * (workers > 1)}", figures


def retraining(rig: Rig, rate: int) -> Iterator[Row]:
    history = freight.generate(30_000)[EVENTS.name].write_ndjson().splitlines()
    for training in False, True:
        with rig.trial() as trial:
            alerts = trial.subscribe(ALERTS.name)
            trial.start(PURVEYOR)
            trainer = trial.start(TRAINER)
            for event in history if training else ():
                rig.producer.produce(trial.settings.topic(EVENTS.name), event)
            deadline = perf_counter() + 120
            while training and not any(child.cpu_times().user > 5 for child in trainer.children(recursive=True)):
                trial.check(deadline)
                sleep(0.1)
            measures.lone_latencies(trial, alerts, 100)
            delays = measures.latencies(trial, alerts, rate, 8)
            if training and not trainer.children():
                raise AssertionError("the training run ended before the measurement did")
            yield f"{rate:,} snapshots a second, the trainer {'training' if training else 'archiving'}", _spread(delays)


def tail(rig: Rig) -> Iterator[Row]:
    size = len(rig.workload.values)
    flags = "--kafka", rig.kafka, "--set", f"topics.{SNAPSHOTS.name}={rig.backlog(size)}", "--prefix", "tail."
    command = sys.executable, "-m", "purveyor.ops.cli", "tail", SNAPSHOTS.name, "--from-start", f"--count={size}"
    began = perf_counter()
    subprocess.run([*command, *flags], stdout=subprocess.DEVNULL, check=True)
    yield f"`purveyor tail` of {size:,} snapshots", f"{perf_counter() - began:.1f} s"


def report(rig: Rig, rate: int) -> None:
    data = {"suppliers": freight.generate(), "items": catering.generate()}
    models = [KINDS[kind].training.train(tables, Settings()) for kind, tables in data.items()]
    tenders, orders = data["suppliers"][EVENTS.name], data["items"][ORDERS.name]
    print("| Path | Measured |\n| --- | --- |")
    for rows in agents(rig, tenders, orders, models), scaling(rig), retraining(rig, rate), tail(rig):
        for path, figures in rows:
            print(f"| {path} | {figures} |", flush=True)
