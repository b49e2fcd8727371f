"""Endless numbered messages of the three jobs, and what is due for them.

They are made so that timing cannot change an answer. Each key stays on one partition. A buyer sends orders or lists
products, never both, since two topics have no order between them. For the same reason, participations are in events
that never come. Both backorder models make the same call on each snapshot, so the alerts are the same whenever a swap
comes, and a SKU's snapshots are too far apart to be a swing.
"""

import random
from collections import Counter, deque
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from purveyor.models.backorder.alerts.status import CLOSED, CRITICAL, MEDIUM, NEAR, SAFE
from purveyor.models.backorder.scoring import COLUMNS, BackorderScorer
from purveyor.ops.demo import END
from purveyor.schemas import topics
from purveyor.schemas.outputs import SEVERITIES
from purveyor.schemas.settings.backorder import BackorderSettings
from tests.faults.versions import generated

PARTITIONS = 6
_MARGIN = 0.01  # of the threshold; a probability moves by under 1e-5 with the batch that it is in
_FIRST, _STEP = datetime(1980, 6, 1, 12, tzinfo=UTC), timedelta(days=8)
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


def _stocked_items():
    """No buyer is offered these, or an answer would depend on how far the backorder job had come."""
    return [row | {"item_id": f"stocked-{row['item_id']}"} for row in _rows(topics.ITEMS)[:12]]


def directories():
    rows = {topics.SUPPLIERS: _rows(topics.SUPPLIERS), topics.ITEMS: _rows(topics.ITEMS) + _stocked_items()}
    return [_message(topic, *entry) for topic in rows for entry in enumerate(rows[topic])]


def _stock_by_call(models):
    """The ends of snapshots' JSON, by the call that every one of the models makes."""
    table, calls = generated()[topics.SNAPSHOTS.name].filter(pl.col("national_inv") != 0), []
    for model in models:
        usual = BackorderScorer(model, BackorderSettings()).threshold
        for side in 1 - _MARGIN, 1 + _MARGIN:
            calls.append(BackorderScorer(model, BackorderSettings(threshold=usual * side)).labelled(table).calls)
    agreed = {call: table.filter((np.array(calls) == call).all(axis=0)) for call in (SAFE, NEAR, MEDIUM, CRITICAL)}
    return {
        call: [msgspec.json.encode(row)[1:] for row in rows.select(COLUMNS).head(2000).to_dicts()]
        for call, rows in agreed.items()
    }


class Messages:
    """One message in `one_in` is for each of the suppliers and items jobs, and the rest are snapshots."""

    def __init__(self, seed, backorder_models, skus, one_in):
        self._rng, self._one_in = random.Random(seed), one_in
        self._near = {}
        self._stock = _stock_by_call(backorder_models)
        catalogue = [row["item_id"] for row in _stocked_items()]  # their alerts name suppliers
        self._skus = [*catalogue, *(f"SKU-{number}" for number in range(len(catalogue), skus))]
        self._events = _rows(topics.EVENTS, "participants", "winners")
        self._orders, self._products = _rows(topics.ORDERS), _rows(topics.PRODUCTS)
        self._suppliers = generated()[topics.SUPPLIERS.name]["supplier_id"].to_list()
        self._numbers = {topic: count() for topic in _ASKING}
        self._next, self._recent, self._newest = count(), deque(maxlen=5000), {}
        self.alerts, self.open = [], {}  # due, as (sku, severity, as_of), and the level of each SKU that is firing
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
        """Snapshots older than their SKU's newest, which would change its status. None is the last of its day."""
        late = []
        for index in self._rng.sample(sorted(self._newest), min(200, len(self._newest))):
            call = SAFE if self._skus[index] in self.open else CRITICAL
            late.append(
                self._encode(
                    self._skus[index],
                    index,
                    self._newest[index] - self._rng.randint(0, min(9, self._newest[index])) - 0.01,
                    call,
                )
            )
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
            self.open |= dict.fromkeys(skus.values(), CRITICAL)
            self.alerts += [(sku, "critical", _FIRST) for sku in skus.values()]
        return [self._encode(sku, number, 0, CRITICAL) for number, sku in skus.items()]

    def _encode(self, sku, index, step, call):
        start = f'{{"sku":"{sku}","as_of":"{(_FIRST + step * _STEP).isoformat()}",'.encode()
        return Message(topics.SNAPSHOTS.name, index % PARTITIONS, sku, start + self._rng.choice(self._stock[call]))

    def _snapshot(self):
        number = next(self._numbers[topics.SNAPSHOTS])
        (step, index), draw = divmod(number, len(self._skus)), self._rng.random()
        sku, self._newest[index] = self._skus[index], step
        before = self.open.pop(sku, CLOSED)
        call = (
            self._rng.choice((MEDIUM, CRITICAL)) if draw < (0.3 if before else 0.01) else NEAR if draw > 0.8 else SAFE
        )
        if call == NEAR and self._near.get(sku) == step - 1:
            call = SAFE
        self._near[sku] = step if call == NEAR else None
        if level := min(before, MEDIUM) if call == NEAR else max(call, CLOSED):
            self.open[sku] = level
        if level != before:
            self.alerts.append((sku, SEVERITIES[level], _FIRST + step * _STEP))
        return self._encode(sku, index, step, call)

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
