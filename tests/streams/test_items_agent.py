import asyncio
import subprocess
import sys
from datetime import timedelta
from itertools import count

import psutil
import redis

from purveyor.models.items import scoring
from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.order_lines import line
from purveyor.models.items.data.order_log import OrderLog
from purveyor.schemas.outputs import ItemRecommendation
from purveyor.schemas.topics import HISTORY_HEADER, ITEMS, ORDERS, PRODUCTS, RECOMMENDATIONS, SNAPSHOTS
from purveyor.streams.state.buyers import BuyerState, Change, forget_buyer
from purveyor.streams.state.offsets import StateOffsets
from purveyor.streams.state.redis import connect_redis, redis_key
from tests.models.items import planted
from tests.models.items.planted import DISHES, LATER, ids, order, product
from tests.running import Subscriber, release, running, send, wait_for


class Buyers:
    def __init__(self, settings):
        self.settings, self.answers, self.numbers = settings, Subscriber(settings, RECOMMENDATIONS), count()
        self.redis = redis.Redis.from_url(settings.redis.get_secret_value())

    def tell(self, topic, *messages, **record):
        """The answer to the last of them, once the state holds them all."""
        before = len(self.answers.messages)
        send(self.settings, topic, messages, **record)
        answer = self.answers.until(before + len(messages))[-1]
        ItemRecommendation(**answer)
        return answer

    def ask(self, buyer):
        """An empty line changes nothing, and is answered."""
        lines = [{"item_id": "box0", "quantity": 0}]
        return self.tell(ORDERS, order(buyer, order_id=next(self.numbers)) | {"lines": lines})

    def state(self):
        stored = self.redis.hgetall(redis_key(self.settings, "buyers"))
        popular = self.redis.zrange(redis_key(self.settings, "popular-items"), 0, -1, withscores=True)
        return {buyer.decode(): BuyerHistory.from_bytes(value) for buyer, value in stored.items()}, dict(popular)


def test_before_any_model_the_plain_rule_answers_through_repeats_and_a_lost_cache(settings):
    history = [order(f"b{number}", *["salt", "oil", "rice"][: number + 1]) for number in range(3)]
    with running(settings):
        buyers = Buyers(settings)
        send(settings, ORDERS, history * 2, keyed=False, headers={HISTORY_HEADER: b"1"})
        wait_for(lambda: buyers.state()[1] == {b"salt": 3, b"oil": 2, b"rice": 1})
        answer = buyers.tell(ORDERS, order("new", "oil"))
        assert (answer["basis"], answer["model_version"]) == ("popular-and-repeats", None)
        assert (ids(answer["new_items"]), ids(answer["next_order"])) == (["salt", "rice"], ["oil", "salt", "rice"])
        soup = product("new", "soup", ingredients=[{"category": "veg", "item_id": "leek"}])
        assert ids(buyers.tell(PRODUCTS, soup)["new_items"])[0] == "leek"
        wait_for(lambda: buyers.state()[0]["new"].products)
        assert "leek" not in ids(buyers.tell(PRODUCTS, None, key="new/soup")["new_items"])
        wait_for(lambda: not buyers.state()[0]["new"].listings())

        before = buyers.state()
        assert buyers.tell(ORDERS, order("new", "oil"))["id"] != answer["id"]
        buyers.ask("new")
        assert buyers.state() == before

        undated = order("old", "salt", "lid", at=None)
        for _ in range(2):
            send(settings, ORDERS, [undated], headers={HISTORY_HEADER: b"1"})
        answer = buyers.tell(ORDERS, order("old") | {"lines": [{"item_id": "lid", "quantity": -1}]})
        assert ids(answer["next_order"]) == ["salt", "oil", "rice"]
        assert answer["next_order"][0]["reasons"] == ["Ordered once before"]
        wait_for(lambda: buyers.state()[0].get("old", BuyerHistory()).returned)
        before = buyers.state()
        assert before[1] == {b"salt": 4, b"oil": 3, b"rice": 1}
        in_a_file = OrderLog.of(planted.as_tables({ORDERS: [undated]})).histories["old"]
        assert in_a_file.merge(before[0]["old"]) == before[0]["old"]
        buyers.redis.delete(*buyers.redis.keys(f"{settings.prefix}*"))
        wait_for(lambda: buyers.state() == before)


def test_the_stream_answers_as_score_does_and_follows_products_and_the_catalogue(settings):
    model = planted.model()
    orders = [order("italian-0", item, at=LATER + timedelta(days=day)) for day, item in enumerate(["rice", "soy", "x"])]
    release(settings, model)
    with running(settings) as worker:
        buyers = Buyers(settings)
        buyers.tell(ORDERS, *orders)
        for told, streamed in enumerate(buyers.answers.messages, 1):
            (scored,) = scoring.score(model, planted.as_tables({ORDERS: orders[:told]}), settings)
            assert streamed["model_version"] == model.card.version
            assert [ids(streamed[name]) for name in ("new_items", "next_order")] == [
                ids(scored[name]) for name in ("new_items", "next_order")
            ]

        dish = product("cold", "falafel of the streamed kind")
        streamed = buyers.tell(PRODUCTS, dish)
        (scored,) = scoring.score(model, planted.as_tables({PRODUCTS: [dish]}), settings)
        assert ItemRecommendation(**streamed).new_items == ItemRecommendation(**scored).new_items
        assert set(ids(streamed["new_items"])[:2]) == set(DISHES["falafel"])
        wait_for(lambda: "cold" in buyers.state()[0])
        send(settings, ITEMS, [None], key="cumin")
        wait_for(lambda: "cumin" not in ids(buyers.ask("cold")["new_items"]))
        assert (
            buyers.tell(PRODUCTS, None, key=f"cold/{dish['product_id']}")["new_items"] == buyers.ask("x")["new_items"]
        )

        def stock(units, items, day):
            send(settings, SNAPSHOTS, [{"sku": sku, "national_inv": units, "as_of": LATER + day} for sku in items])

        def offered():
            return {entry["item_id"]: entry["available"] for entry in buyers.ask("x")["new_items"]}

        stock(0, set(planted.ALL_ITEMS) - {"box1", "box2"}, timedelta(0))
        wait_for(lambda: offered() == {"box1": None, "box2": None})
        stock(7, ["tuna", "box1"], timedelta(days=1))
        wait_for(lambda: offered() == {"box1": 7, "box2": None, "tuna": 7})

        process = psutil.Process(worker.pid)
        children = process.children()
        assert children
        if sys.platform == "linux":
            assert not any("torch" in mapped.path for mapped in process.memory_maps())
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


def test_two_workers_that_write_one_buyer_lose_nothing_and_forgetting_leaves_nothing(settings):
    async def race():
        async with connect_redis(settings) as client:
            state = BuyerState(settings, StateOffsets(client, redis_key(settings, "ledger"), ()))
            for items in ("ab", "bc"):  # both made from the empty state
                await state.write(
                    None, [Change.of("b", b"", BuyerHistory(), BuyerHistory(dict.fromkeys(items, line(1, 1, 1))))]
                )
            stored = await state.read(None, ["b"])
            assert set(BuyerHistory.from_bytes(stored["b"]).ordered) == set("abc")
            assert await state.popular(None) == dict.fromkeys("abc", 1)
            await forget_buyer(client, settings, "b")
            assert await client.keys(f"{settings.prefix}*") == []

    asyncio.run(race())


def test_a_worker_with_no_model_imports_none_of_it():
    code = "import sys, purveyor.streams.agents; print(*sys.modules)"
    modules = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "purveyor.streams.agents.items" in modules
    assert not modules & {"torch", "transformers", "purveyor.models.items.ranking.recommender"}
