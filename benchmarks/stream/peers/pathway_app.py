"""Pathway, with a subscriber that takes each of its minibatches. Without a licence key it sends no telemetry."""

import asyncio
from typing import Any

import pathway as pw
from confluent_kafka import Producer

from benchmarks.stream import peers
from benchmarks.stream.peers.jobs import OurJob, UsualJob

OURS = peers.STYLE == "ours"
pw.set_license_key(None)
pw.set_monitoring_config(server_endpoint=None)
servers = {"bootstrap.servers": peers.SETTINGS.kafka}
reading = servers | {"group.id": peers.GROUP, "auto.offset.reset": "earliest"} | peers.LIBRDKAFKA_CONSUMER
table = pw.io.kafka.read(
    {name: str(value) for name, value in reading.items()},
    peers.SOURCE,
    format="raw",
    autogenerate_key=True,
    with_metadata=OURS,
    autocommit_duration_ms=2 if peers.AIM == "latency" else 50,
    max_backlog_size=4 * peers.BATCH,
)
if OURS:
    place = pw.this._metadata
    table = table.select(pw.this.data, sent=place["timestamp_millis"].as_int(), offset=place["offset"].as_int())
usual, ours, loop = UsualJob(), OurJob(), asyncio.new_event_loop()
producer = Producer(servers | peers.LIBRDKAFKA_PRODUCER)
rows: list[dict[str, Any]] = []


def answer(time: int) -> None:
    """The rows of a minibatch come in no set order."""
    if OURS:
        rows.sort(key=lambda row: row["offset"])
        columns = ([row[name] for row in rows] for name in ("data", "sent", "offset"))
        alerts, remember = loop.run_until_complete(ours.decide(*columns, [None] * len(rows)))
    else:
        alerts, remember = usual.decide([row["data"] for row in rows], in_order=False)
    rows.clear()
    for key, value, headers in alerts:
        producer.produce(peers.SINK, value, key, headers=headers)
    producer.flush()
    loop.run_until_complete(remember()) if OURS else remember()


pw.io.subscribe(table, lambda key, row, time, is_addition: rows.append(row), on_time_end=lambda at: rows and answer(at))
peers.tune_interpreter()
pw.run(monitoring_level=pw.MonitoringLevel.NONE)
