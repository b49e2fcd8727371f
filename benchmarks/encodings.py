"""A worker's CPU time for the same generated snapshots as JSON, Avro and Protobuf.

    python -m benchmarks.encodings [--messages N]

The brokers are those of PURVEYOR_TEST_KAFKA and PURVEYOR_TEST_REDIS, or new ones. The registry is a folder of files.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import fastavro
import msgspec
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from tenacity import retry, stop_after_delay, wait_fixed

from purveyor.ops.servers.kafka import Kafka
from purveyor.ops.servers.redis import Redis
from purveyor.schemas.inputs import InventorySnapshot
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.kafka.cluster import ensure_topics

NUMBERS = [name for name in InventorySnapshot.model_fields if name.endswith(("_month", "_qty", "_inv", "_time"))]
FLAGS = ["potential_issue", "deck_risk", "oe_constraint", "ppap_risk", "stop_auto_buy", "rev_stop"]
Encode = Callable[[dict[str, Any]], bytes]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def snapshot(number: int, now: datetime) -> dict[str, Any]:
    row = {"sku": f"S-{number}", "location": f"D{number % 20}", "as_of": now} | dict.fromkeys(FLAGS, False)
    return row | {name: float(1 + number % (5 + at)) for at, name in enumerate(NUMBERS)} | {"national_inv": 500.0}


def avro(stock: Any) -> tuple[str, Encode]:
    kinds = {"sku": "string", "location": "string", "as_of": {"type": "long", "logicalType": "timestamp-micros"}}
    kinds |= dict.fromkeys(FLAGS, "boolean") | {name: ["null", "double"] for name in NUMBERS} | {"national_inv": stock}
    schema = {"type": "record", "name": "Stock", "fields": [{"name": name, "type": own} for name, own in kinds.items()]}
    parsed = fastavro.parse_schema(schema)

    def encode(row: dict[str, Any]) -> bytes:
        row = row if stock == "double" else row | {"national_inv": Decimal(row["national_inv"])}
        fastavro.schemaless_writer(stream := BytesIO(), parsed, row)
        return stream.getvalue()

    return json.dumps(schema), encode


def protobuf() -> tuple[str, Encode]:
    file = descriptor_pb2.FileDescriptorProto(name="stock.proto", dependency=[timestamp_pb2.DESCRIPTOR.name])
    fields, kind = file.message_type.add(name="Stock").field, descriptor_pb2.FieldDescriptorProto
    kinds = dict.fromkeys(("sku", "location"), kind.TYPE_STRING) | dict.fromkeys(FLAGS, kind.TYPE_BOOL)
    for name, own in (kinds | dict.fromkeys(NUMBERS, kind.TYPE_DOUBLE)).items():
        fields.add(name=name, number=len(fields) + 1, type=own, label=kind.LABEL_OPTIONAL)
    fields.add(name="as_of", number=99, type_name=".google.protobuf.Timestamp", label=kind.LABEL_OPTIONAL)
    descriptor_pool.Default().Add(file)
    message = message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName("Stock"))
    return b64encode(file.SerializeToString()).decode(), lambda row: b"\0" + message(**row).SerializeToString()


def cpu_seconds(settings: Settings, worker: psutil.Process, values: list[bytes]) -> float:
    """From publishing until the backorder job has committed it all."""
    topic, before = settings.topic(SNAPSHOTS.name), sum(worker.cpu_times()[:2])
    producer = Producer({"bootstrap.servers": settings.kafka, "queue.buffering.max.messages": 0, "linger.ms": 50})
    worker.suspend()  # so that it meets a backlog
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(120) == 0
    worker.resume()
    group = Consumer({"bootstrap.servers": settings.kafka, "group.id": settings.prefix + "backorder"})
    end = group.get_watermark_offsets(where := TopicPartition(topic, 0))[1]
    committed = retry(stop=stop_after_delay(30), wait=wait_fixed(0.5))(group.committed)  # a new broker needs a while
    while committed([where])[0].offset < end:
        time.sleep(0.1)
    assert group.get_watermark_offsets(TopicPartition(settings.topic("dead-letters"), 0))[1] == 0
    group.close()
    return float(sum(worker.cpu_times()[:2]) - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000)
    count = parser.parse_args().messages
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        (schemas := folder / "schemas" / "ids").mkdir(parents=True)
        registry = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=str(folder)))
        Thread(target=registry.serve_forever, daemon=True).start()
        os.environ.update(
            PURVEYOR_KAFKA=os.environ.get("PURVEYOR_TEST_KAFKA") or stack.enter_context(Kafka(folder / "k")).address,
            PURVEYOR_REDIS=os.environ.get("PURVEYOR_TEST_REDIS") or stack.enter_context(Redis(folder / "r")).url,
            PURVEYOR_SCHEMA_REGISTRY__URL=f"http://127.0.0.1:{registry.server_port}",
            PURVEYOR_PREFIX=f"bench-{token_hex(4)}.",
            PURVEYOR_DATA=str(folder),
            PURVEYOR_PARTITIONS="1",
            PURVEYOR_WEB_PORT="0",
            PURVEYOR_LOG_LEVEL="error",
        )
        asyncio.run(ensure_topics(settings := Settings()))
        worker = psutil.Popen([sys.executable, "-m", "purveyor.ops.cli", "worker"], stdin=subprocess.DEVNULL)
        stack.callback(worker.kill)
        forms = {
            "JSON": ("", msgspec.json.encode),
            "Avro": avro("double"),
            "Avro with a decimal": avro({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}),
            "Protobuf": protobuf(),
        }
        print("| Encoding | Messages a CPU second |\n| --- | --- |")
        for number, (title, (schema, encode)) in enumerate(forms.items()):
            (schemas / str(number)).write_text(json.dumps({"schema": schema}))
            frame = b"\0" + number.to_bytes(4) if schema else b""
            for size in 20_000, count:  # the first round warms up
                now = datetime.now(UTC)
                seconds = cpu_seconds(settings, worker, [frame + encode(snapshot(n, now)) for n in range(size)])
            print(f"| {title} | {count / seconds:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
