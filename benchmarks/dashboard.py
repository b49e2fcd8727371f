"""The dashboard, `status` and `alerts list` with few and with many open alerts: `python benchmarks/dashboard.py`.

The alerts are generated. Kafka, Redis and the dashboard are this script's own.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import redis
import requests

from purveyor.ops.servers.kafka import Kafka
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.redis import Redis
from purveyor.ops.servers.server import accepts, free_port
from purveyor.schemas.settings import Settings
from purveyor.streams.state.alerts import open_alerts_key, state_keys

SIZES = 1_000, 100_000
WATCHED = 25  # seconds over which the load on Redis is measured
PURVEYOR = [sys.executable, "-m", "purveyor.ops.cli"]
REQUESTS = {
    "First page": "alerts",
    "Search for two words": "alerts?search=valve+lyon",
    "One severity, last page": "alerts?severity=high&start={last}",
    "Ordered by cover": "alerts?order=cover",
    "Status": "status",
}


def open_alerts(client: redis.Redis, count: int) -> None:
    draw = random.Random(0)
    for start in range(0, count, 1000):
        alerts = [
            {
                "id": f"{draw.getrandbits(96):024x}",
                "sku": f"{draw.choice(['VALVE', 'BELT', 'PUMP', 'HOSE'])}-{number}",
                "location": draw.choice(["Lyon", "Poznan", "Rotterdam"]),
                "status": "firing",
                "probability": draw.random(),
                "as_of": f"2026-03-{draw.randint(1, 28):02}T00:00:00Z",
                "severity": ("critical", "high", "medium", "high")[number % 4],
                "reasons": [f"{draw.randrange(900)} units {what}" for what in ("in stock", "forecast", "sold lately")],
                "days_of_cover": draw.random() * 30,
                "shortfall": draw.randrange(500),
                "model_version": "20260301-000000-abcdef",
                "basis": "model",
            }
            for number in range(start, start + 1000)
        ]
        keys = state_keys([one["sku"] for one in alerts], [one["location"] for one in alerts])
        client.hset(open_alerts_key(Settings()), mapping=dict(zip(keys, map(json.dumps, alerts), strict=True)))


def command_seconds(*arguments: str) -> float:
    began = time.perf_counter()
    assert subprocess.run([*PURVEYOR, *arguments], capture_output=True).stdout
    return time.perf_counter() - began


def measure(count: int, client: redis.Redis, redis_pid: int, folder: Path) -> dict[str, str]:
    open_alerts(client, count)
    port, figures = free_port(), {}
    environment = os.environ | {"PURVEYOR_WEB_PORT": str(port)}
    dashboard = Child("The dashboard", [*PURVEYOR, "dashboard"], log=folder / "log", environment=environment)
    try:
        dashboard.wait_until(lambda: accepts(port))
        api, session = f"http://127.0.0.1:{port}/api/", requests.Session()
        session.trust_env = False
        assert session.get(api + "alerts").json()["total"] == count
        for name, path in REQUESTS.items():
            answers = [session.get(api + path.format(last=count // 2 - 50)) for _ in range(21)]
            assert all(answer.ok for answer in answers)
            figures[name] = f"{statistics.median(answer.elapsed.total_seconds() for answer in answers) * 1000:.0f} ms"

        processes = {"Redis's": psutil.Process(redis_pid), "The dashboard's": psutil.Process(dashboard.pid)}
        for process in processes.values():
            process.cpu_percent()
        memory = 0
        for _ in range(WATCHED * 10):
            time.sleep(0.1)
            memory = max(memory, processes["The dashboard's"].memory_info().rss)
        figures |= {f"{whose} use of a core": f"{process.cpu_percent():.1f}%" for whose, process in processes.items()}
        figures["The dashboard's peak memory"] = f"{memory / 1e6:.0f} MB"
    finally:
        dashboard.kill()
    for arguments in ("status",), ("alerts", "list"):
        figures[f"`purveyor {' '.join(arguments)}`"] = f"{command_seconds(*arguments):.1f} s"
    return figures


def main() -> None:
    with TemporaryDirectory() as data, Kafka(Path(data, "kafka")) as kafka, Redis(Path(data, "redis")) as server:
        for name in [name for name in os.environ if name.startswith("PURVEYOR_")]:
            del os.environ[name]
        os.environ.update(
            PURVEYOR_CONFIG=os.devnull, PURVEYOR_DATA=data, PURVEYOR_KAFKA=kafka.address, PURVEYOR_REDIS=server.url
        )
        with redis.Redis.from_url(server.url) as client:
            columns = [measure(count, client, server.child.pid, Path(data)) for count in SIZES]
    print("| Open alerts |", " | ".join(f"{count:,}" for count in SIZES), "|\n| --- |" + " ---: |" * len(SIZES))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")


if __name__ == "__main__":
    main()
