import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import redis

from purveyor.models.suppliers import scoring
from purveyor.schemas.outputs import SupplierRanking
from purveyor.schemas.topics import DEAD_LETTERS, DECISIONS, EVENTS, HISTORY_HEADER, PARTICIPATIONS, RANKINGS, SUPPLIERS
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.topic_reader import reading
from tests.models.suppliers import planted
from tests.models.suppliers.planted import ids, new
from tests.running import Subscriber, release, running, send, wait_for


class Purchaser:
    def __init__(self, settings):
        self.settings, self.rankings = settings, Subscriber(settings, RANKINGS)

    def ask(self, description="anything", **more):
        name = f"asked-{time.monotonic_ns()}"
        send(self.settings, EVENTS, [new(description, event_id=name, **more)])
        answers = self.rankings.until(lambda answers: name in {answer["event_id"] for answer in answers})
        return next(answer for answer in answers if answer["event_id"] == name)


def latest(settings, topic):
    async def read():
        async with reading(Cluster.of(settings), settings.topic(topic.name)) as reader:
            return {one.key.decode(): json.loads(one.value) async for _, some in reader.catch_up() for one in some}

    return asyncio.run(read())


def test_before_any_model_the_most_active_are_listed_through_repeats_and_a_lost_cache(settings):
    history = [new("old", event_id=f"e{n}", participants=["busy", "middling"][: 2 - n // 3]) for n in range(4)]
    parts = [{"event_id": "e0", "supplier_id": "rare", "status": status} for status in ("invited", "bid", "awarded")]
    expected = [["Took part in 4 events"], ["Took part in 3 events"], ["Took part in 1 event"]]
    with running(settings):
        purchaser, letters = Purchaser(settings), Subscriber(settings, DEAD_LETTERS)
        assert "No suppliers are known" in purchaser.ask()["note"]
        send(settings, EVENTS, [*history, *history, {"event_id": "bad"}])
        send(settings, EVENTS, [new("no outcome yet", event_id="e9")], headers={HISTORY_HEADER: b"1"})
        send(settings, PARTICIPATIONS, parts * 2)

        def counted():
            return [entry["reasons"] for entry in purchaser.ask()["suppliers"]] == expected

        wait_for(counted)
        answer = SupplierRanking(**purchaser.ask())
        assert [entry.supplier_id for entry in answer.suppliers] == ["busy", "middling", "rare"]
        assert (answer.basis, answer.model_version) == ("most-active", None)
        assert "purchaser_id" in letters.until(1)[0]["reason"]

        with redis.Redis.from_url(settings.redis.get_secret_value()) as client:
            client.delete(*client.keys(f"{settings.prefix}*"))
        assert counted()
        assert all(answer["event_id"].startswith("asked") for answer in purchaser.rankings.messages)


def test_the_stream_answers_as_score_does_and_keeps_up_with_blocks_and_outcomes(settings, kafka_admin):
    model, tomorrow = planted.model(), datetime.now(UTC) + timedelta(1)
    events = [{**event, "participants": None} for event in planted.events(40)]
    with running(settings):
        purchaser = Purchaser(settings)
        release(settings, model)
        wait_for(lambda: purchaser.ask()["model_version"] == model.card.version)
        before = len(purchaser.rankings.messages)
        send(settings, EVENTS, events)
        streamed = {answer["event_id"]: answer for answer in purchaser.rankings.until(before + len(events))}
        for scored in scoring.score(model, planted.tables(events), settings):
            assert ids(streamed[scored["event_id"]]) == ids(scored)

        best = ids(purchaser.ask("steel beams"))[0]
        newcomer = {"supplier_id": "newcomer", "description": "Galvanised steel beams"}
        send(settings, SUPPLIERS, [{"supplier_id": best, "blocked": True}, newcomer])
        wait_for(lambda: {best, "newcomer"} & set(ids(purchaser.ask("steel beams"))) == {"newcomer"})
        assert best not in json.dumps(purchaser.ask("steel beams", requirements={"include": [best]}, lots=[{}]))

        send(
            settings, SUPPLIERS, [{"supplier_id": best, "name": "Best Steel"}, {"supplier_id": "newcomer", "name": "N"}]
        )
        wait_for(lambda: purchaser.ask(requirements={"include": ["N"]}, k=1)["suppliers"][0]["name"] == "N")
        assert best not in ids(purchaser.ask("steel beams"))

        loads = [new("Wedding flowers", event_id=f"load-{n}") for n in range(3)]
        award = {"supplier_id": "florist", "supplier_name": "Rose & Co.", "status": "awarded"}
        send(settings, PARTICIPATIONS, [award | {"event_id": load["event_id"]} for load in loads])
        send(settings, EVENTS, [*loads, loads[0]])
        wait_for(lambda: "florist" in ids(purchaser.ask("flowers")))
        wait_for(lambda: "3 similar events" in str(purchaser.ask("flowers")["suppliers"][0]["reasons"]))
        learned = purchaser.ask("flowers", created_at=tomorrow)
        assert learned["suppliers"][0]["name"] == "Rose & Co."
        twice = purchaser.rankings.until(lambda answers: sum(one["event_id"] == "load-0" for one in answers) == 2)
        assert twice, "an event that is published again gets an answer with a new id"
        wait_for(lambda: latest(settings, DECISIONS).get(best, {}).get("blocked"))

    # Another worker finds Redis empty, and no entry that tells of the block.
    with redis.Redis.from_url(settings.redis.get_secret_value()) as client:
        client.delete(*client.keys(f"{settings.prefix}*"))
    for deleted in kafka_admin.delete_topics([settings.topic(SUPPLIERS.name)]).values():
        deleted.result()
    with running(settings):
        assert purchaser.ask("flowers", created_at=tomorrow)["suppliers"] == learned["suppliers"]
        assert best not in ids(purchaser.ask("steel beams"))
        send(settings, SUPPLIERS, [{"supplier_id": best, "blocked": False}])
        wait_for(lambda: best in ids(purchaser.ask("steel beams")))
        wait_for(lambda: latest(settings, DECISIONS)[best]["blocked"] is False)
