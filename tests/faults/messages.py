"""Endless numbered messages of the three jobs, and what is due for them.

They are made so that timing cannot change an answer. Each key stays on one partition. A buyer sends orders or lists
products, never both, since two topics have no order between them. For the same reason, participations are in
events that never come. Both backorder models put each snapshot on the same
side of their thresholds, so the alerts are the same whenever a swap comes.
"""

import random
from collections import Counter, deque
from datetime import timedelta
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from purveyor.models.backorder.scoring import COLUMNS, BackorderScorer, matrix
from purveyor.ops.demo import END
from purveyor.schemas import topics
from purveyor.schemas.settings.backorder import BackorderSettings
from purveyor.streams.state.alerts import BETWEEN, HIGH, LOW
from tests.faults.versions import generated

PARTITIONS = 6
_MARGIN = 1e-3  # a probability moves by under 1e-5 with the batch that it is in
_POISON = (b"\xff\x00{", b"[]", b'{"nothing": 1}', b'{"sku": "cut', b"[" * 5000, b"\x00\x00\x00\x00\x07not JSON")
_ASKING = (topics.SNAPSHOTS, topics.EVENTS, topics.ORDERS, topics.PRODUCTS, topics.PARTICIPATIONS)


class Message(NamedTuple):
    topic: str
    partition: int
    key: str
    value: bytes


def _message(topic, number, fields):
    return Message(topic.name, number % PARTITIONS, topic.key_of(fields), msgspec.json.encode(fields))


def _rows(topic, *dropped):
    return generated()[topic.name].drop(dropped).to_dicts()


def directories():
    return [_message(topic, *entry) for topic in (topics.SUPPLIERS, topics.ITEMS) for entry in enumerate(_rows(topic))]


def _stock_by_level(models):
    """The ends of snapshots' JSON, by the level that every one of the models gives them."""
    table = generated()[topics.SNAPSHOTS.name]
    levels = []
    for model in models:
        scorer = BackorderScorer(model, BackorderSettings())
        risk = scorer.probabilities(matrix(table))
        levels += [np.searchsorted([scorer.clear, scorer.threshold], risk + side) for side in (-_MARGIN, _MARGIN)]
    agreed = {level: table.filter((np.array(levels) == level).all(axis=0)) for level in (LOW, BETWEEN, HIGH)}
    return {
        level: [msgspec.json.encode(row)[1:] for row in rows.select(COLUMNS).head(2000).to_dicts()]
        for level, rows in agreed.items()
    }


class Messages:
    """One message in `one_in` is for each of the suppliers and items jobs, and the rest are snapshots."""

    def __init__(self, seed, backorder_models, skus, one_in):
        self._rng, self._one_in = random.Random(seed), one_in
        self._stock = _stock_by_level(backorder_models)
        catalogue = generated()[topics.ITEMS.name]["item_id"].to_list()[:12]  # their alerts name suppliers
        self._skus = [*catalogue, *(f"SKU-{number}" for number in range(len(catalogue), skus))]
        self._events = _rows(topics.EVENTS, "participants", "winners")
        self._orders, self._products = _rows(topics.ORDERS), _rows(topics.PRODUCTS)
        self._suppliers = generated()[topics.SUPPLIERS.name]["supplier_id"].to_list()
        self._numbers = {topic: count() for topic in _ASKING}
        self._next, self._recent, self._newest = count(), deque(maxlen=5000), {}
        self.alerts, self.open = [], set()  # due, as (sku, status, as_of), and the SKUs that are left firing
        self.events, self.buyers, self.poison = [], Counter(), Counter()

    def take(self, size):
        makers = {0: self._event, 1: self._order, 2: self._participation}
        taken = [makers.get(next(self._next) % self._one_in, self._snapshot)() for _ in range(size)]
        self._recent.extend(taken[-1000:])
        return taken

    def one_for_each_partition(self):
        makers = self._snapshot, self._event, self._order, self._product, self._participation
        return [make() for make in makers for _ in range(PARTITIONS)]

    def repeats(self):
        again = self._rng.sample(self._recent, min(300, len(self._recent)))
        # A message that is published again is answered again, under a new id.
        self.buyers.update(message.key for message in again if message.topic == topics.ORDERS.name)
        self.events += [message.key for message in again if message.topic == topics.EVENTS.name]
        return again

    def late(self):
        """Snapshots older than their SKU's newest, each of which would change its status."""
        late = []
        for index in self._rng.sample(sorted(self._newest), min(200, len(self._newest))):
            level = LOW if self._skus[index] in self.open else HIGH
            late.append(self._encode(self._skus[index], index, self._newest[index] - self._rng.randint(1, 9), level))
        return late

    def poisoned(self):
        bad = [Message(topic.name, self._rng.randrange(PARTITIONS), "bad", v) for topic in _ASKING for v in _POISON]
        self.poison.update((message.topic, message.value) for message in bad)
        return bad

    def transaction(self, committed):
        """Snapshots that fire if they are read. Another producer sends them, so they have SKUs of their own."""
        first = next(self._next) * 100
        skus = {number: f"transacted-{number}" for number in range(first, first + 2 * PARTITIONS)}
        if committed:
            self.open.update(skus.values())
            self.alerts += [(sku, "firing", END) for sku in skus.values()]
        return [self._encode(sku, number, 0, HIGH) for number, sku in skus.items()]

    def _encode(self, sku, index, second, level):
        start = f'{{"sku":"{sku}","as_of":"{(END + timedelta(seconds=second)).isoformat()}",'.encode()
        return Message(topics.SNAPSHOTS.name, index % PARTITIONS, sku, start + self._rng.choice(self._stock[level]))

    def _snapshot(self):
        number = next(self._numbers[topics.SNAPSHOTS])
        index, draw = number % len(self._skus), self._rng.random()
        sku, self._newest[index] = self._skus[index], number
        firing = sku in self.open
        level = HIGH if draw < (0.3 if firing else 0.01) else BETWEEN if draw > 0.8 else LOW
        if level == (LOW if firing else HIGH):
            self.open ^= {sku}
            self.alerts.append((sku, "resolved" if firing else "firing", END + timedelta(seconds=number)))
        return self._encode(sku, index, number, level)

    def _event(self):
        number = next(self._numbers[topics.EVENTS])
        self.events.append(f"E-{number}")
        own = {"event_id": self.events[-1], "created_at": END + timedelta(minutes=number)}
        return _message(topics.EVENTS, number, self._rng.choice(self._events) | own)

    def _participation(self):
        number = next(self._numbers[topics.PARTICIPATIONS])
        part = {"event_id": f"P-{number}", "supplier_id": self._rng.choice(self._suppliers), "status": "bid"}
        return _message(topics.PARTICIPATIONS, number, part | {"at": END + timedelta(minutes=number)})

    def _order(self):
        number = next(self._numbers[topics.ORDERS])
        own = {"order_id": f"O-{number}", "ordered_at": END + timedelta(minutes=10 * number)}
        return self._of_buyer(topics.ORDERS, number, self._rng.choice(self._orders) | own)

    def _product(self):
        number = next(self._numbers[topics.PRODUCTS])
        own = {"product_id": f"P-{number}", "listed_at": END + timedelta(minutes=10 * number)}
        return self._of_buyer(topics.PRODUCTS, number, self._rng.choice(self._products) | own)

    def _of_buyer(self, topic, number, fields):
        buyer = f"{topic.name}-{number % (10 * PARTITIONS)}"
        self.buyers[buyer] += 1
        return _message(topic, number, fields | {"buyer_id": buyer})
