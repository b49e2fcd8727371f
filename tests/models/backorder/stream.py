"""The stream's own logic on records that are kept in a dict, packed as they would be in Redis."""

import numpy as np
import polars as pl

from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.alerts.tracking import Surroundings, Tracking
from purveyor.models.backorder.memory.orders import Calendar
from purveyor.models.backorder.memory.records import ItemRecords
from purveyor.schemas.settings.backorder import BackorderSettings
from purveyor.streams.state.alerts import item_of
from purveyor.streams.state.arrivals import Arrivals
from tests.models.backorder.planted import day

SENT = day(300)


class Stream:
    def __init__(self, model=None):
        self.scorer, self.around = BackorderScorer(model, BackorderSettings()), Surroundings({}, Calendar({}), {})
        self.stored, self.changes, self.open, self.scored, self._offset = {}, [], {}, {}, 0

    def published(self, table, *, history=False, at=SENT):
        """The rows as records, each sent a second after the one before."""
        offsets = self._offset + np.arange(1, len(table) + 1)
        self._offset += len(table)
        sent = at + pl.duration(seconds=pl.lit(pl.Series(offsets)))
        return table.with_columns(
            pl.col("as_of").fill_null(sent),
            offset=offsets,
            received_at=sent,
            dated=pl.col("as_of").is_not_null(),
            history=history,
        )

    def deliver(self, records):
        work = Arrivals.of_table(records)
        return self._judge(work.keys, lambda tracking: tracking.observe(work.incoming))

    def send(self, table, **how):
        return self.deliver(self.published(table, **how))

    def sweep(self, now=SENT, clocks=None):
        return self._judge(list(self.stored), lambda tracking: tracking.review(now.timestamp(), clocks or {}))

    def _judge(self, keys, judge):
        """Returns the changes, as (change, severity)."""
        skus, locations = np.array([item_of(key) for key in keys], object).T
        records = ItemRecords(skus, locations, [self.stored.get(key) for key in keys])
        judgement = judge(tracking := Tracking(self.scorer, records, self.around))
        self.stored |= zip(keys, records.pack(), strict=True)
        rows = tracking.scored.rows
        self.scored |= zip(
            zip(rows.skus, rows.locations, rows.at, strict=True), tracking.scored.probabilities, strict=True
        )
        self.open |= {alert["sku"]: alert for alert in judgement.current.values()}
        self.open = {sku: alert for sku, alert in self.open.items() if alert["status"] == "firing"}
        self.changes += (alerts := [change.alert for change in judgement.changes])
        return [(alert["change"], alert["severity"]) for alert in alerts]
