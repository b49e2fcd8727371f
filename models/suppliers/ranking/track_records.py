"""Each supplier's track record: overall, and with each purchaser, region and category."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.history import AWARDED, EventHistory
from purveyor.models.suppliers.data.vocabulary import Encoded
from purveyor.models.suppliers.fm.model import Floats

HALF_LIVES = (60, 365)  # days
RECORDED = 6  # the first so many of FACETS
FACET_SIGNALS = 3
PROFILE_SIGNALS = 7


@dataclass(frozen=True)
class TrackRecords:
    events: NDArray[np.int32]  # by supplier
    last_days: NDArray[np.float64]
    profiles: Floats  # suppliers by the signals that no event changes
    usual_values: Floats  # suppliers by (the mean and spread of the log values of its events)
    keys: NDArray[np.int64]  # sorted: facet term * suppliers + supplier. The last stands for no record.
    signals: Floats  # keys by FACET_SIGNALS
    tallies: NDArray[np.int32]  # keys by (events, awards)

    @classmethod
    def of(cls, history: EventHistory, encoded: Encoded, weights: Floats) -> Self:
        """`weights` has an entry for each of the history's stages."""
        rows, suppliers = history.stages.nonzero()
        whole = ~history.is_lot[rows]
        rows, suppliers, weights, won = (
            rows[whole],
            suppliers[whole],
            weights[whole],
            history.stages.data[whole] >= AWARDED,
        )
        count, ages = len(history.suppliers), history.ages[rows]
        sizes = np.diff(history.stages.indptr)[rows]
        recent, lasting = (weights * 0.5 ** (ages / half_life) / np.sqrt(sizes) for half_life in HALF_LIVES)

        def total(amounts: NDArray[np.generic] | None = None) -> NDArray[np.float64]:
            return np.bincount(suppliers, amounts, count).astype(np.float64)

        events, idle, known_for = total(), np.full(count, np.inf), np.zeros(count)
        np.minimum.at(idle, suppliers, ages)
        np.maximum.at(known_for, suppliers, ages)
        profiles = [
            np.log(events),
            np.log(total(recent) + 0.02),
            np.log(total(lasting) + 0.02),
            np.log(idle + 15),
            np.log(known_for + 15),
            total(won) / (events + 1),
            total(np.log(sizes)) / events,
        ]
        values = encoded.log_values[rows]
        valued, values = total(~np.isnan(values)), np.nan_to_num(values)
        mean = total(values) / np.where(valued, valued, np.nan)
        spread = np.sqrt((total(values**2) - valued * mean**2 + 1) / (valued + 1))

        part, facet = np.nonzero(encoded.facets[rows, :RECORDED] >= 0)
        terms = encoded.facets[rows[part], facet].astype(np.int64)
        keys, cell = np.unique(terms * count + suppliers[part], return_inverse=True)
        signals = np.zeros((len(keys) + 1, FACET_SIGNALS), np.float32)
        for column, amounts in enumerate((recent[part], lasting[part])):
            share = np.bincount(cell, amounts) / (np.bincount(terms, amounts)[keys // count] + 1)
            signals[:-1, column] = np.log1p(share * 300)
        signals[:-1, 2] = np.bincount(cell, lasting[part]) / (total(lasting)[keys % count] + 0.3)
        tallies = np.zeros((len(keys) + 1, 2), np.int32)
        tallies[:-1] = np.column_stack([np.bincount(cell), np.bincount(cell, won[part])])
        return cls(
            events.astype(np.int32),
            history.last_day - idle,
            np.stack(profiles, axis=1, dtype=np.float32),
            np.stack([mean, spread], axis=1, dtype=np.float32),
            np.append(keys, np.iinfo(np.int64).max),
            signals,
            tallies,
        )

    def find(self, encoded: Encoded, suppliers: NDArray[np.intp]) -> NDArray[np.intp]:
        """Queries by suppliers by recorded facets: the row of `signals` and `tallies`."""
        wanted = encoded.facets[:, :RECORDED, None].astype(np.int64) * len(self.events) + suppliers[:, None, :]
        rows = self.keys.searchsorted(wanted)
        return np.where(self.keys[rows] == wanted, rows, -1).transpose(0, 2, 1)

    def value_fit(self, encoded: Encoded, suppliers: NDArray[np.intp]) -> list[Floats]:
        """How far the event's value is above what is usual for the supplier, and how unusual that is."""
        usual = self.usual_values.take(suppliers, axis=0)
        above = encoded.log_values[:, None] - usual[:, :, 0]
        unknown = np.isnan(above)
        return [np.where(unknown, 0, above), np.where(unknown, 0.7, np.log1p(np.abs(above) / usual[:, :, 1]))]


def new_profiles(events: NDArray[np.int32], awards: NDArray[np.int32]) -> Floats:
    """The `profiles` of suppliers whose events all came after training."""
    count, today = np.log(np.maximum(events, 1)), np.full(len(events), np.log(15))
    return np.stack([count, count, count, today, today, awards / (events + 1), 0 * count], axis=1, dtype=np.float32)
