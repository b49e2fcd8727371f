"""Time and memory of publishing a file of generated snapshots, beside the scripts that people write for it.

    python benchmarks/files.py [--rows N] [--formats csv parquet jsonl json xlsx] [--kafka HOST:PORT]

Every row of the table is a process of its own, timed from its start until the broker has every message.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

BIDS = 4  # for each event
PEERS = {"pandas": "pandas and confluent-kafka, unchecked", "pydantic": "csv, pydantic and confluent-kafka"}


def generate(rows: int, path: Path) -> None:
    from purveyor.ops.demo import stock

    table = stock.generate(rows)["inventory-snapshots"].head(rows)
    if path.suffix == ".xlsx":
        import polars as pl

        table.with_columns(pl.col("as_of").dt.replace_time_zone(None)).write_excel(path)
    else:
        getattr(table, "write_" + path.suffix[1:].replace("jsonl", "ndjson"))(path)


def generate_bids(rows: int, path: Path) -> None:
    import numpy as np
    import polars as pl

    firm, event = np.random.default_rng(0).integers(0, 5000, rows), pl.int_range(rows) // BIDS
    pl.select(
        event_id=pl.format("T-{}", event),
        purchaser_id=pl.format("Department {}", event % 300),
        description=pl.format("Resurfacing and drainage of district road {}, with signs", event),
        created_at=(pl.datetime(2020, 1, 1) + pl.duration(minutes=event)).dt.to_string("%d-%b-%Y %I:%M %p"),
        value=event * 3.5,
        supplier_name=pl.format("Firm {} Co., Ltd.", pl.lit(firm)),
        awarded=pl.int_range(rows) % BIDS == 0,
    ).write_csv(path)


def peer(name: str, path: str, kafka: str, topic: str) -> None:
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": kafka, "enable.idempotence": True, "linger.ms": 50})

    def produce(key: str, value: str) -> None:
        while True:
            try:
                return producer.produce(topic, value, key)
            except BufferError:
                producer.poll(0.05)

    if name == "pandas":
        import pandas as pd

        for chunk in pd.read_csv(path, dtype={"sku": str}, chunksize=20_000):
            values = chunk.to_json(orient="records", lines=True).splitlines()
            for key, value in zip((chunk["sku"] + "/" + chunk["location"]).tolist(), values, strict=True):
                produce(key, value)
            producer.poll(0)
    else:
        from purveyor.schemas.inputs import InventorySnapshot

        with open(path, newline="") as file:
            for row in csv.DictReader(file):
                message = InventorySnapshot.model_validate({name: cell for name, cell in row.items() if cell})
                produce(f"{message.sku}/{message.location}", message.model_dump_json(exclude_none=True))
    assert producer.flush(60) == 0


def measured(*arguments: object) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return f"{time.perf_counter() - start:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {megabytes:.0f}"


def messages_in(kafka: str, topic: str) -> int:
    from confluent_kafka import Consumer, TopicPartition

    client = Consumer({"bootstrap.servers": kafka, "group.id": "unused"})
    partitions = client.list_topics(topic, timeout=30).topics[topic].partitions
    count = sum(client.get_watermark_offsets(TopicPartition(topic, number))[1] for number in partitions)
    client.close()
    return count


def compare(rows: int, formats: list[str], kafka: str, folder: Path, peers: bool) -> None:
    from confluent_kafka.admin import AdminClient

    prefix = f"bench-{os.getpid()}."
    topic, counts = prefix + "inventory-snapshots", [0]
    print("| Publisher | File | Seconds | CPU seconds | Peak MB |\n| --- | --- | --- | --- | --- |")
    try:
        for ending in formats:
            path = folder / f"stock.{ending}"
            measured(__file__, "--rows", rows, "--generate", path)  # a child inherits this process's peak memory
            own = ("-m", "purveyor.ops.cli", "publish", topic, path, "--kafka", kafka, "--prefix", prefix)
            runs = {"`purveyor publish`": own}
            if peers and ending == "csv":
                runs |= {title: (__file__, "--peer", name, path, kafka, topic) for name, title in PEERS.items()}
            for title, arguments in runs.items():
                print(f"| {title} | {ending} | {measured(*arguments)} |", flush=True)
                counts.append(messages_in(kafka, topic))
                assert counts[-1] - counts[-2] == counts[1] > 0.99 * rows, counts
            path.unlink()
        measured(__file__, "--rows", rows, "--generate", path := folder / "bids.csv")
        own = ("-m", "purveyor.ops.cli", "publish", "procurement-events", path, "--kafka", kafka, "--prefix", prefix)
        print(f"| `purveyor publish` | csv, a row for each bid | {measured(*own)} |")
        assert messages_in(kafka, prefix + "procurement-events") == -(-rows // BIDS)
    finally:
        admin = AdminClient({"bootstrap.servers": kafka})
        if made := [name for name in admin.list_topics(timeout=30).topics if name.startswith(prefix)]:
            for deletion in admin.delete_topics(made).values():
                deletion.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet", "jsonl"])
    parser.add_argument("--kafka", help="a broker to use, in place of a new one")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--generate", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--peer", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.generate:
        return (generate_bids if given.generate.stem == "bids" else generate)(given.rows, given.generate)
    if given.peer:
        return peer(*given.peer)
    from purveyor.ops.servers.kafka import Kafka

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        kafka = given.kafka or stack.enter_context(Kafka(folder / "kafka")).address
        return compare(given.rows, given.formats, kafka, folder, not given.no_peers)


if __name__ == "__main__":
    main()
