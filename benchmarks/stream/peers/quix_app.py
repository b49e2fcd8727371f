"""Quix Streams: a dataframe step for each message, or a sink, which is how it gives batches."""

import asyncio
from typing import Any

from confluent_kafka import Producer
from quixstreams import Application
from quixstreams.sinks import BaseSink

from benchmarks.stream import peers
from benchmarks.stream.peers.jobs import OurJob, UsualJob

app = Application(
    peers.SETTINGS.kafka,
    consumer_group=peers.GROUP,
    auto_offset_reset="earliest",
    auto_create_topics=False,
    loglevel="ERROR",
    state_dir=f"{peers.SETTINGS.data}/quix",
    consumer_extra_config=peers.LIBRDKAFKA_CONSUMER,
    producer_extra_config=peers.LIBRDKAFKA_PRODUCER,
    # A sink gets its batch at each commit.
    commit_every=0 if peers.STYLE == "single" else peers.BATCH,
    commit_interval=5 if peers.STYLE == "single" else 0.005 if peers.AIM == "latency" else 0.2,
    consumer_poll_timeout=0.002 if peers.AIM == "latency" else 0.1,
)
frame = app.dataframe(app.topic(peers.SOURCE, value_deserializer="bytes"))
usual, ours, loop = UsualJob(), OurJob(), asyncio.new_event_loop()


class Alerts(BaseSink):
    def __init__(self) -> None:
        super().__init__()
        self._producer = Producer({"bootstrap.servers": peers.SETTINGS.kafka} | peers.LIBRDKAFKA_PRODUCER)
        self._rows: list[tuple[Any, ...]] = []

    def add(self, value: Any, key: Any, timestamp: int, headers: Any, topic: str, partition: int, offset: int) -> None:
        self._rows.append((value, timestamp, offset, headers))

    def flush(self) -> None:
        if not self._rows:
            return
        columns, self._rows = list(zip(*self._rows, strict=True)), []
        own = peers.STYLE == "ours"
        alerts, remember = loop.run_until_complete(ours.decide(*columns)) if own else usual.decide(columns[0])
        for key, value, headers in alerts:
            self._producer.produce(peers.SINK, value, key, headers=headers)
        self._producer.flush()
        loop.run_until_complete(remember()) if own else remember()


def answer(value: bytes) -> list[bytes | None]:
    alerts, remember = usual.decide([value])
    remember()
    return [alert for _, alert, _ in alerts]


if peers.STYLE == "single":
    frame.apply(answer, expand=True).to_topic(app.topic(peers.SINK, value_serializer="bytes"))
else:
    frame.sink(Alerts())
peers.tune_interpreter()
app.run()
