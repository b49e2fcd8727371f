"""The runtime under a job that misbehaves, in a worker of this process."""

import asyncio
import json
import re
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from confluent_kafka import Consumer, TopicPartition

from purveyor.models.model_file import Card, ModelFile
from purveyor.schemas.errors import UserError
from purveyor.schemas.topics import ALERTS, BUYERS, DEAD_LETTERS, RANKINGS
from purveyor.streams import app
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.kafka.producer import as_event
from purveyor.streams.kafka.transport import group_of
from purveyor.streams.monitoring.heartbeat import heartbeats
from purveyor.streams.registry.files import RegistryEntry
from purveyor.streams.registry.releases import open_registry
from purveyor.streams.runtime import runner
from purveyor.streams.runtime.job import Job, JobResult
from purveyor.streams.state.redis import connect_redis
from tests.running import Subscriber, producer, send
from tests.streams.in_process import working
from tests.watching import alert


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


def committed(settings, job=Echo.name):
    client = Consumer({"bootstrap.servers": settings.kafka, "group.id": group_of(settings, job)})
    try:
        return client.committed([TopicPartition(settings.topic(BUYERS.name), 0)], 30)[0].offset
    finally:
        client.close()


def buyers(profiles, count):
    return [{"buyer_id": str(number), "profile": profiles.get(number, "plain")} for number in range(count)]


async def test_a_bad_message_is_a_dead_letter_and_the_rest_of_its_batch_is_answered(settings):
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


async def test_a_job_that_fails_on_everything_halts_and_goes_on_once_repaired(settings, monkeypatch):
    monkeypatch.setattr(runner, "_HALTED_RETRY", 0.05)
    settings = settings.model_copy(update={"failure_limit": 5})
    send(settings, BUYERS, buyers(dict.fromkeys(range(40), "raises"), 50), partition=0)
    answers, letters = Subscriber(settings, RANKINGS), Subscriber(settings, DEAD_LETTERS)
    async with working(settings), connect_redis(settings) as redis:
        async with asyncio.timeout(60):
            while "halted" not in str(beats := await heartbeats(redis, settings)):
                await asyncio.sleep(0.1)
        assert beats[0].live and "ZeroDivisionError" in beats[0].problems[0]
        monkeypatch.setattr(Echo, "prepare", lambda _, batch: [one.message for one in batch.messages()])
        await asyncio.to_thread(answers.until, 45)
    assert [letter["offset"] for letter in letters.until(5)] == list(range(5))


async def test_a_model_that_fails_on_everything_gives_way_to_the_last_good_one(settings, monkeypatch):
    class Modelled(Echo):
        name = "items"

        def __init__(self, context):
            super().__init__(context)
            self.model = context.serving.serve(self.name, lambda model: model and model.card.version)

        async def start(self):
            await self.model.ready.wait()

        async def answer(self, batch, buyers):
            assert self.model.current == "good"
            return await super().answer(batch, buyers)

    def model(version, weight=1.0):
        return ModelFile(Card(kind="items", version=version, rows=1), {"weights": np.array([weight])})

    monkeypatch.setattr(app, "JOBS", (Modelled,))
    settings = settings.model_copy(update={"failure_limit": 3})
    async with open_registry(settings) as registry:

        async def publish(model):
            await registry.publish(model, RegistryEntry(card=model.card, decision="released", reason="a test"))

        await publish(model("good"))
        await publish(model("rejected"))
        await registry.rollback("items")
        await publish(model("broken"))
        with pytest.raises(UserError, match="not numbers"):
            await publish(model("nan", np.nan))
    send(settings, BUYERS, buyers({}, 200), partition=0)
    answers = Subscriber(settings, RANKINGS)
    async with working(settings), connect_redis(settings) as redis:
        await asyncio.to_thread(answers.until, 197)
        async with asyncio.timeout(60):
            while not (beats := await heartbeats(redis, settings)) or not beats[0].warnings:
                await asyncio.sleep(0.1)
    assert beats[0].models == {"items": "good"} and "model broken" in beats[0].warnings[0]


OWN_AGENT = """
outages = [ConnectionError()]

def register(app):
    @app.agent(app.topic("buyers"))
    async def echo(buyers):
        async for buyer in buyers:
            if buyer.profile == "outage" and outages:
                raise outages.pop()
            assert buyer.profile != "raises"
            await app.topic("supplier-rankings").send(value={"id": buyer.buyer_id}, partition=0)
"""


async def test_a_users_agent_has_the_same_retries_letters_and_commits(settings, tmp_path, monkeypatch):
    (file := tmp_path / "own.py").write_text(OWN_AGENT)
    monkeypatch.setattr(app, "JOBS", ())
    send(settings, BUYERS, buyers({2: "raises", 5: "outage"}, 9), partition=0)
    answers = Subscriber(settings, RANKINGS)
    async with working(settings.model_copy(update={"agents": [file]})):
        await asyncio.to_thread(answers.until, 8)
    assert [json.loads(record.value())["id"] for record in answers.records] == list("01345678")
    assert [letter["offset"] for letter in Subscriber(settings, DEAD_LETTERS).until(1)] == [2]
    assert committed(settings, "agent-echo") == 9


async def test_the_agent_in_the_manual(settings, tmp_path, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/agents.md").read_text(), re.DOTALL)[1]
    (file := tmp_path / "purchasing.py").write_text(code.replace("purchase-requests", settings.topic(RANKINGS.name)))
    monkeypatch.setattr(app, "JOBS", ())
    send(settings, ALERTS, [alert("a", status="resolved"), alert("b")], partition=0)
    requests = Subscriber(settings, RANKINGS)
    async with working(settings.model_copy(update={"agents": [file]})):
        assert await asyncio.to_thread(requests.until, 1) == [{"id": alert("b")["id"], "sku": "b"}]
    assert requests.records[0].key() == b"b"
