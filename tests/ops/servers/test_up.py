"""`purveyor up` as a user runs it, on its own Kafka and Redis."""

import json
import signal
import socket
import subprocess
from contextlib import contextmanager
from urllib.request import urlopen

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from purveyor.ops.servers.discovery import running
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.server import HOST
from purveyor.schemas.settings import Settings
from tests.ops.servers.processes import is_alive, listening_hosts, survivors
from tests.running import PURVEYOR

UP = [*PURVEYOR, "up"]
SHORT = {"national_inv": 0, "lead_time": 8, "forecast_3_month": 900, "sales_3_month": 900}


@contextmanager
def started(log):
    up = Child("up", [*UP, "--set", "partitions=1"], log=log)
    try:
        up.wait_until(lambda: "Data " in log.read_text())
        yield up, running(Settings())
    finally:
        up.kill()


def family(up):
    return psutil.Process(up.pid).children(recursive=True)


def role(up, name):
    return [child for child in family(up) if is_alive(child) and child.cmdline()[-1:] == [name]]


def alerts_after(up, found, sku):
    """Publishes a shortage, and returns every alert's SKU once it has raised its own."""
    producer = Producer({"bootstrap.servers": found.kafka})
    producer.produce("purveyor.inventory-snapshots", json.dumps(SHORT | {"sku": sku}))
    assert producer.flush(30) == 0
    consumer = Consumer({"bootstrap.servers": found.kafka, "group.id": "test", "enable.auto.commit": False})
    consumer.assign([TopicPartition("purveyor.backorder-alerts", 0, 0)])
    skus = []
    up.wait_until(
        lambda: skus.extend(json.loads(m.value())["sku"] for m in consumer.consume(9, 0.1)) or sku in skus, 90
    )
    consumer.close()
    return list(dict.fromkeys(skus))


def test_up_serves_recovers_and_leaves_nothing_behind(tmp_path):
    with started(tmp_path / "first.log") as (up, first):
        assert alerts_after(up, first, "A") == ["A"]
        assert urlopen(first.dashboard).status == 200
        assert set().union(*(listening_hosts(child.pid) for child in family(up))) == {HOST}

        second = subprocess.run(UP, capture_output=True, text=True)
        assert second.returncode == 1 and "already running" in second.stderr

        (worker,) = role(up, "worker")
        worker.kill()
        assert alerts_after(up, first, "B") == ["A", "B"]

        everyone = family(up)
        psutil.Process(up.pid).send_signal(signal.SIGINT)
        up.wait(90)
        assert up.status == 0 and survivors(everyone) == []
        printed = up.log.read_text()
        assert first.kafka in printed and first.dashboard in printed and "Traceback" not in printed
        assert first.redis.get_secret_value().split(":")[2].split("@")[0] not in printed

    with started(tmp_path / "again.log") as (up, again):
        assert (again.kafka, again.redis) == (first.kafka, first.redis)
        assert alerts_after(up, again, "C") == ["A", "B", "C"]
        everyone = family(up)
        psutil.Process(up.pid).kill()
        assert survivors(everyone) == []
        assert running(Settings()) is None


def test_a_chosen_port_that_is_taken_is_an_error():
    with socket.create_server((HOST, 0)) as taken:
        result = subprocess.run([*UP, "--set", f"web_port={taken.getsockname()[1]}"], capture_output=True, text=True)
    assert result.returncode == 1 and "PURVEYOR_WEB_PORT" in result.stderr
