"""The runtime under a job that misbehaves, in a worker of this process."""

import asyncio
import json
from base64 import b64decode
from contextlib import asynccontextmanager

import pytest
from confluent_kafka import Consumer, TopicPartition

from purveyor.schemas.topics import BUYERS, DEAD_LETTERS, RANKINGS
from purveyor.streams import app
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.kafka.producer import as_event
from purveyor.streams.kafka.transport import group_of
from purveyor.streams.runtime.job import Job, JobResult
from tests.running import Subscriber, producer, send


class Echo(Job):
    name, topics, answers_on, batch_size = "echo", (BUYERS,), RANKINGS, 64
    outages = 2

    def prepare(self, batch):
        buyers = [one.message for one in batch.messages()]
        if any(buyer.profile == "raises" for buyer in buyers):
            raise ZeroDivisionError("in the model")
        return buyers

    async def answer(self, batch, buyers):
        profiles = {buyer.profile for buyer in buyers}
        if "outage" in profiles and self.outages:
            self.outages -= 1
            raise ConnectionError("away")
        if "exhausts" in profiles:
            raise MemoryError
        answers = (
            {"id": buyer.buyer_id, "event_id": buyer.buyer_id, "padding": "x" * 2_000_000 * (buyer.profile == "huge")}
            for buyer in buyers
        )
        return JobResult([as_event(RANKINGS, answer) for answer in answers])


@pytest.fixture(autouse=True)
async def _only_echo(monkeypatch, settings):
    monkeypatch.setattr(app, "JOBS", (Echo,))
    await ensure_topics(settings)


@asynccontextmanager
async def working(settings):
    stop = asyncio.Event()
    task = asyncio.create_task(app.Worker(settings, "test").run(stop))
    try:
        yield task
    finally:
        stop.set()
        await task


def committed(settings):
    client = Consumer({"bootstrap.servers": settings.kafka, "group.id": group_of(settings, Echo.name)})
    try:
        return client.committed([TopicPartition(settings.topic(BUYERS.name), 0)], 30)[0].offset
    finally:
        client.close()


def buyers(profiles, count):
    return [{"buyer_id": str(number), "profile": profiles.get(number, "plain")} for number in range(count)]


async def test_a_bad_message_is_buried_and_the_rest_of_its_batch_is_answered(settings):
    profiles = {3: "raises", 4: "raises", 70: "huge", 90: "outage"}
    send(settings, BUYERS, buyers(profiles, 200), partition=0)
    answers, letters = Subscriber(settings, RANKINGS), Subscriber(settings, DEAD_LETTERS)
    async with working(settings):
        await asyncio.to_thread(answers.until, 197)
        await asyncio.to_thread(letters.until, 3)
    assert {int(answer["id"]) for answer in answers.messages} == set(range(200)) - {3, 4, 70}
    assert [(letter["offset"], letter["stage"]) for letter in letters.messages] == [(n, "model") for n in (3, 4, 70)]
    assert letters.messages[0]["reason"] == "ZeroDivisionError: in the model"
    assert json.loads(b64decode(letters.messages[0]["value"])) == {"buyer_id": "3", "profile": "raises"}
    assert committed(settings) == 200


async def test_a_sweep_publishes_with_no_message_and_goes_on_while_it_has_outputs(settings, monkeypatch):
    due = ["a", "b", "c"]

    async def sweep(self, batch):
        self.sweep_every = 1000

        async def remember():
            del due[:1]

        return JobResult([as_event(RANKINGS, {"id": one, "event_id": one}) for one in due[:1]], remember)

    monkeypatch.setattr(Echo, "sweep_every", 1)
    monkeypatch.setattr(Echo, "sweep", sweep)
    answers = Subscriber(settings, RANKINGS)
    async with working(settings):
        await asyncio.to_thread(answers.until, 3)
    assert len(answers.records) == 3


async def test_an_agent_that_dies_ends_the_worker_without_acknowledging(settings):
    send(settings, BUYERS, buyers({100: "exhausts"}, 300), partition=0)
    with pytest.raises(MemoryError):
        async with working(settings) as task:
            await asyncio.wait([task], timeout=60)
    assert 0 < committed(settings) <= 100


async def test_commits_pass_gaps_and_resume_inside_a_compressed_batch(settings):
    client = producer(settings, **{"transactional.id": settings.prefix, "compression.type": "zstd", "linger.ms": 200})
    client.init_transactions()
    for turn in range(4):
        client.begin_transaction()
        for number in range(turn * 1500, (turn + 1) * 1500):
            client.produce(settings.topic(BUYERS.name), json.dumps({"buyer_id": number, "profile": ""}), "k", 0)
        client.flush()
        client.commit_transaction() if turn % 2 else client.abort_transaction()
    early = Consumer({"bootstrap.servers": settings.kafka, "group.id": group_of(settings, Echo.name)})
    early.commit(offsets=[TopicPartition(settings.topic(BUYERS.name), 0, 2001)], asynchronous=False)
    early.close()
    answers = Subscriber(settings, RANKINGS)
    async with working(settings):
        await asyncio.to_thread(answers.until, 2500)
    assert sorted(int(answer["id"]) for answer in answers.messages) == [*range(2000, 3000), *range(4500, 6000)]
    assert committed(settings) == 6003  # three transaction markers lie before the last record
