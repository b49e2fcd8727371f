"""Generated snapshots of items that have a past, a model trained on others, and the alerts that must follow.

A few thousand items are simulated week by week. Every item of the workload is a copy of one, under its own SKU.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from itertools import islice
from typing import Any, Literal
from unittest.mock import patch
from zlib import crc32

import msgspec
import numpy as np
import polars as pl

from benchmarks.stream import usual_job
from benchmarks.stream.forms import DATE, FORMS, MIX
from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.alerts.tracking import Surroundings, Tracking
from purveyor.models.backorder.memory.orders import Calendar
from purveyor.models.backorder.memory.records import HEAD, ItemRecords
from purveyor.models.backorder.memory.series import DAY, LENGTH
from purveyor.models.backorder.training import train
from purveyor.models.model_file import ModelFile
from purveyor.ops.demo import END, stock
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.state.alerts import state_keys
from purveyor.streams.state.arrivals import Arrivals

Alert = tuple[str, str, str, str, str]  # sku, location, day, change, severity
Job = Literal["ours", "usual", "no-memory"]

LONE = 1200  # further items, each of which is one snapshot away from an alert
_PATTERNS = 4500  # simulated items
_MOST_WEEKS = 6  # after seven, the worker would close the alerts of the LONE items for their silence
_CLOSE = 1e-4  # rounding depends on the size of a batch, so a risk this close to a level has no one right answer


def identify(value: bytes) -> Alert:
    alert = json.loads(value)
    return alert["sku"], alert["location"], alert["as_of"][:10], alert["change"], alert["severity"]


@cache
def model() -> ModelFile:
    return train(stock.generate(60_000, seed=1, end=END - timedelta(weeks=100)), Settings())


@dataclass(frozen=True)
class Replayed:
    """What Purveyor's own logic, with no server, makes of the simulated items."""

    records: list[bytes]  # after their past
    changes: list[dict[int, dict[str, Any]]]  # for each later week, by item
    borderline: set[int]


class Workload:
    def __init__(self, items: int, past: int, size: int, forms: Sequence[str] = MIX) -> None:
        """`past` is in weekly readings. At most `size` snapshots follow, each SKU's in one of the forms."""
        self.model, self._settings, self._past = model(), Settings(), past
        self._scorer = BackorderScorer(self.model, self._settings.backorder)
        weeks = min(-(-size // items), _MOST_WEEKS)
        with patch.object(stock, "WEEKS", past + weeks):
            table = stock.generate(_PATTERNS * stock.WEEKS, seed=2)[SNAPSHOTS.name].drop(SNAPSHOTS.outcomes)
        number = pl.int_range(pl.len()) % _PATTERNS
        self._forms = [forms[pattern // len(stock.LOCATIONS) % len(forms)] for pattern in range(_PATTERNS)]
        timed = pl.lit(pl.Series([form != DATE for form in self._forms])).gather(number)
        as_of = pl.col("as_of").dt.truncate("1d") + pl.duration(seconds=number * 19 % DAY * timed)
        table = table.with_columns(sku=number.cast(pl.String), as_of=as_of).drop("reserved_qty", "supplier_id")
        self._weeks = list(table.drop("discontinued").iter_slices(_PATTERNS))
        self._replayed = {remembers: self._replay(remembers) for remembers in (True, False)}

        unsure = self._replayed[True].borderline | self._replayed[False].borderline
        numbers = islice((n for n in range(2 * items) if n % _PATTERNS not in unsure), items)
        self._items = [(str(1_000_000 + n // len(stock.LOCATIONS)), n % _PATTERNS) for n in numbers]
        self._rows = [week.to_dicts() for week in self._weeks[past:]]
        self._locations = self._weeks[0]["location"].to_list()
        keys = [f"{sku}/{self._locations[pattern]}".encode() for sku, pattern in self._items]
        self.keys = (keys * weeks)[:size]
        self.partitions = [crc32(key) % self._settings.partitions for key in self.keys]
        self.values = [
            msgspec.json.encode(FORMS[self._forms[pattern]](self._rows[week][pattern] | {"sku": sku}))
            for week, sku, pattern in self._snapshots(size)
        ]
        opening = (
            {pattern for pattern, alert in own.changes[0].items() if alert["change"] == "opened" and alert["stock"] > 0}
            for own in self._replayed.values()
        )
        self._lone = min(set.intersection(*opening) - unsure)

    def expected(self, count: int, job: Job = "ours") -> dict[Alert, int]:
        """From the first `count` snapshots, with the position of the one that causes each."""
        changes = self._replayed[job != "no-memory"].changes
        return {
            (sku, alert["location"], str(alert["as_of"].date()), alert["change"], alert["severity"]): position
            for position, (week, sku, pattern) in enumerate(self._snapshots(count))
            if (alert := changes[week].get(pattern))
        }

    def lone(self, number: int) -> tuple[str, bytes]:
        """The SKU and snapshot of one of the LONE items."""
        return f"lone-{number}", msgspec.json.encode(self._rows[0][self._lone] | {"sku": f"lone-{number}"})

    def state(self, job: Job) -> dict[str, dict[str, bytes]]:
        """The Redis hashes that the job holds after the items' past, by the ends of their names."""
        items = [*self._items, *((self.lone(number)[0], self._lone) for number in range(LONE))]
        if job != "ours":
            known = self._usual_states(LENGTH + 1 if job == "usual" else 1)
            return {"state": {usual_job.key_of(sku, self._locations[own]): known[own] for sku, own in items}}
        keys = state_keys([sku for sku, _ in items], [self._locations[own] for _, own in items])
        places: dict[str, bytes] = {}
        for sku, own in items:
            places[sku] = places.get(sku, b"") + msgspec.json.encode((sku, self._locations[own])) + b"\n"
        records = (self._replayed[True].records[own] for _, own in items)
        return {"stock:items": dict(zip(keys, records, strict=True)), "stock:places": places}

    def _snapshots(self, count: int) -> Iterator[tuple[int, str, int]]:
        return islice(((week, *item) for week in range(len(self._rows)) for item in self._items), count)

    def _replay(self, remembers: bool) -> Replayed:
        packed: list[Any] = [None] * _PATTERNS
        after_past, changes, borderline = packed, [], set()
        for week, work in enumerate(self._arrivals):
            records = ItemRecords(work.skus, work.locations, packed)
            tracking = Tracking(self._scorer, records, Surroundings({}, Calendar({}), {}))
            changes.append({change.item: change.alert for change in tracking.observe(work.incoming).changes})
            packed = [record if remembers else record[: HEAD.itemsize] for record in records.pack()]
            after_past = packed if week < self._past else after_past
            distance = abs(tracking.scored.probabilities[:, None] / self._scorer._steps - 1).min(axis=1)
            borderline.update(np.flatnonzero(distance < _CLOSE).tolist())
        return Replayed(after_past, changes[self._past :], borderline)

    @cached_property
    def _arrivals(self) -> list[Arrivals]:
        """All as if published just now, since the worker also closes alerts by the time since publishing."""
        absent = {"reserved_qty": None, "discontinued": None, SNAPSHOTS.outcomes[0]: None, "supplier_id": None}
        now = pl.lit(np.datetime64("now", "us")).dt.replace_time_zone("UTC")
        known = {"received_at": now, "offset": pl.int_range(pl.len()), "dated": True, "history": False}
        return [Arrivals.of_table(week.with_columns(**absent, **known)) for week in self._weeks]

    def _usual_states(self, kept: int) -> list[bytes]:
        states: dict[str, bytes] = {}
        for week in self._weeks[: self._past]:
            snapshots = usual_job.parse(week.write_ndjson().encode().splitlines())
            states.update(usual_job.decide(self._scorer, snapshots, lambda keys: list(map(states.get, keys)), kept)[1])
        return list(states.values())
