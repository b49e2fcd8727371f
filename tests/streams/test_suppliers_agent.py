import json
import time

import redis

from purveyor.models.suppliers import scoring
from purveyor.schemas.outputs import SupplierRanking
from purveyor.schemas.topics import DEAD_LETTERS, EVENTS, HISTORY_HEADER, PARTICIPATIONS, RANKINGS, SUPPLIERS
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


def test_before_any_model_the_most_active_are_listed_through_repeats_and_a_lost_cache(settings):
    history = [new("old", event_id=f"e{n}", participants=["busy", "middling"][: 2 - n // 3]) for n in range(4)]
    parts = [{"event_id": "e0", "supplier_id": "rare", "status": status} for status in ("invited", "bid", "awarded")]
    expected = [["Took part in 4 events"], ["Took part in 3 events"], ["Took part in 1 event"]]
    with running(settings):
        purchaser, letters = Purchaser(settings), Subscriber(settings, DEAD_LETTERS)
        assert "no other suppliers are known" in purchaser.ask()["note"]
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


def test_the_stream_answers_as_score_does_and_follows_the_directory(settings):
    model = planted.model()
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

        send(settings, SUPPLIERS, [None], key=best)
        wait_for(lambda: best in ids(purchaser.ask("steel beams")))
