import asyncio
import json
from types import SimpleNamespace

import pytest

from purveyor.schemas import topics
from purveyor.streams.dead_letters import read
from purveyor.streams.dead_letters.read import RecentLetters, Selection, all_letters, dismiss, search
from purveyor.streams.dead_letters.replay import replay
from purveyor.streams.dead_letters.write import NOT_COPIED, write_dead_letters
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster, ensure_topics
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.trainer.erase import forget
from tests.running import purveyor, send


@pytest.fixture(autouse=True)
async def _topics(settings):
    await ensure_topics(settings)


async def records_of(settings, topic):
    async with reading(Cluster.of(settings), settings.topic(topic.name)) as reader:
        return [record async for _, records in reader.catch_up() for record in records]


async def lettered(settings, topic, value, **record):
    """Send a message, write its letter twice as a worker that crashed would, and give its letter."""
    send(settings, topic, [value], partition=0, **record)
    batch = Batch(topic, (await records_of(settings, topic))[-1:], [0])
    async with Publisher(Cluster.of(settings)) as publisher:
        for _ in range(2):
            await write_dead_letters(publisher, settings, batch, {0: "it is bad"}, "decode")
    return [letter async for letters in all_letters(settings) for letter in letters][-1]


def content(record):
    return SimpleNamespace(key=record.key, value=record.value, at=record.timestamp, headers=list(record.headers))


async def test_a_letter_goes_back_as_it_came_and_only_once(settings):
    headers, sent = [("trace", b"\x00\xfe"), ("trace", None)], 1_790_000_000_123
    letter = await lettered(settings, topics.ORDERS, b"\xff{", key=b"\x80k", headers=headers, timestamp=sent)
    await lettered(settings, topics.EVENTS, b"[]")

    assert (await replay(settings, topic=letter.topic)).replayed == 1
    first, second = map(content, await records_of(settings, topics.ORDERS))
    assert first == second == SimpleNamespace(key=b"\x80k", value=b"\xff{", at=sent, headers=headers)

    outcome = await replay(settings, [letter.id, "unknown"])
    assert (outcome.replayed, set(outcome.skipped)) == (0, {letter.id, "unknown"})
    assert [bool(one["replayed_at"]) for one in await RecentLetters(settings).refresh()] == [False, True]
    assert (await replay(settings, [letter.id], again=True)).replayed == 1

    both = await asyncio.gather(replay(settings), replay(settings), return_exceptions=True)
    assert both[0].replayed == 1 and "Another replay" in str(both[1])
    assert len(await records_of(settings, topics.EVENTS)) == 2


async def test_a_replay_does_no_harm(settings):
    old = await lettered(settings, topics.SUPPLIERS, b'{"supplier_id": "a", "blocked": 7}', key=b"a")
    send(settings, topics.SUPPLIERS, [{"supplier_id": "a", "blocked": True}], partition=0)
    large = await lettered(settings, topics.ITEMS, b"large", key=b"k")
    uncopied = large.model_copy(update={"id": "uncopied", "key": None, "value": None, "reason": NOT_COPIED})
    foreign = large.model_copy(update={"id": "foreign", "topic": settings.topic(topics.RELEASES.name)})
    send(settings, topics.DEAD_LETTERS, [uncopied.model_dump(), foreign.model_dump(), b"no letter", None])

    outcome = await replay(settings, [old.id, "uncopied", "foreign"])
    assert "would be overwritten" in outcome.skipped[old.id] and "not one of" in outcome.skipped["foreign"]
    assert [record.value for record in await records_of(settings, topics.ITEMS)] == [b"large", b"large"]
    assert len(await records_of(settings, topics.SUPPLIERS)) == 2
    assert not await records_of(settings, topics.RELEASES)


async def test_the_commands(settings):
    letter = await lettered(settings, topics.ORDERS, b"{")
    assert json.loads(purveyor("dead-letters", "list").stdout)["id"] == letter.id
    assert "--all" in purveyor("dead-letters", "replay", check=False).stderr
    assert purveyor("dead-letters", "replay", letter.id).stderr == "Replayed 1.\n"
    assert purveyor("dead-letters", "list").stdout == ""


async def test_a_letter_of_someone_who_was_forgotten_is_not_replayed(settings):
    orders = ({"buyer_id": buyer, "lines": [{"item_id": "milk"}]} for buyer in ("leaver", "stayer"))
    leaver, _ = [await lettered(settings, topics.ORDERS, order) for order in orders]
    async with connect_redis(settings) as redis:
        await forget(settings, redis, "buyer", "leaver")
    outcome = await replay(settings)
    assert outcome.replayed == 1 and list(outcome.skipped) == [leaver.id]


async def test_all_letters_are_counted_searched_whole_and_dismissed(settings, monkeypatch):
    monkeypatch.setattr(read, "RECENT", 2)
    values = [b"x" * 5000 + b"Needle", b"one", b"two", b"three"]
    letters = [await lettered(settings, topics.ORDERS, value, key=b"key-%d" % len(value)) for value in values]
    await (recent := RecentLetters(settings)).refresh()
    assert recent.waiting.total() == 4

    total, (found,) = await search(settings, Selection(text="needle"), 5)
    assert (total, found["key"], found["text"]) == (1, "key-5006", values[0].decode())
    assert (await replay(settings, text="needle")).replayed == 1
    assert await dismiss(settings, Selection(text="key-3")) == 2
    await recent.refresh()
    assert recent.waiting.total() == 1 == (await replay(settings)).replayed
    assert (await replay(settings, [letters[1].id])).replayed == 1
