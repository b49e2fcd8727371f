"""Real `purveyor` processes, and a user's own Kafka client to talk to them."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.registry.files import RegistryEntry
from purveyor.streams.registry.releases import open_registry

PURVEYOR = [sys.executable, "-m", "purveyor.ops.cli"]
_alive = []


def purveyor(*arguments, check=True):
    done = subprocess.run([*PURVEYOR, *map(str, arguments)], capture_output=True, text=True, timeout=240)
    assert not check or done.returncode == 0, done.stderr
    return done


@contextmanager
def running(settings, command="worker", *arguments):
    """A process with the test's settings. Its log is printed afterwards, which pytest shows on a failure."""
    asyncio.run(ensure_topics(settings))
    log = f"{settings.data}-{command}-{time.monotonic_ns()}.log"
    with open(log, "wb") as file:
        process = subprocess.Popen([*PURVEYOR, command, *arguments], stderr=file, stdin=subprocess.DEVNULL)
    process.log = log
    _alive.append(process)
    try:
        yield process
    finally:
        _alive.remove(process)
        process.kill()
        process.wait()
        with open(log) as file:
            print(file.read())


def release(settings, model):
    async def publish():
        async with open_registry(settings) as registry:
            await registry.publish(model, RegistryEntry(card=model.card, decision="released", reason="a test"))

    asyncio.run(publish())


def producer(settings, **options):
    return Producer({"bootstrap.servers": settings.kafka, "enable.idempotence": True, **options})


def send(settings, topic, messages, *, keyed=True, **record):
    """Dicts are sent as JSON, and anything else as it is. `record` may give a key, headers or a partition."""
    client = producer(settings)
    for message in messages:
        plain = isinstance(message, dict)
        key = topic.key_of(message) if keyed and plain and topic.key[0] in message else None
        value = json.dumps(message, default=str) if plain else message
        client.produce(settings.topic(topic.name), value, **{"key": key, **record})
    assert client.flush(30) == 0


class Subscriber:
    """Reads a topic from its beginning. `messages` holds each id once, and `records` everything."""

    def __init__(self, settings, topic):
        name = settings.topic(topic.name)
        self._client = Consumer(
            {
                "bootstrap.servers": settings.kafka,
                "group.id": "unused",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 50,
            }
        )
        partitions = self._client.list_topics(name, timeout=30).topics[name].partitions
        self._client.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in partitions])
        self.records, self._by_id = [], {}

    @property
    def messages(self):
        return list(self._by_id.values())

    def poll(self, seconds=0.05):
        for record in self._client.consume(10_000, seconds):
            if not record.error() and record.value() is not None:
                self.records.append(record)
                message = json.loads(record.value())
                self._by_id.setdefault(message["id"], message)

    def until(self, condition, timeout=90):
        """Wait for so many messages, or for a function of them to hold."""
        holds = condition if callable(condition) else lambda messages: len(messages) >= condition
        wait_for(lambda: self.poll() or holds(self.messages), timeout, lambda: self.messages[-3:])
        return self.messages

    def __del__(self):
        self._client.close()


def wait_for(condition, timeout=90, shown=lambda: None):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert not any(process.poll() == 1 for process in _alive), "a process crashed"
        assert time.monotonic() < deadline, f"timed out, with {shown()}"
        time.sleep(0.02)
    return result
