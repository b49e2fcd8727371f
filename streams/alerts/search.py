"""A copy of the open alerts that can be searched without troubling Redis."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

import msgspec
import polars as pl
from redis.asyncio import Redis

from purveyor.schemas import outputs
from purveyor.schemas.settings import Settings
from purveyor.streams.state.alerts import open_alerts_key

SEVERITIES = outputs.SEVERITIES[::-1]  # the worst first
SortOrder = Literal["severity", "risk", "cover", "shortfall", "newest"]
Shown = Literal["active", "snoozed", "all"]

_STEP = 500  # alerts for each HSCAN: about a millisecond of Redis's time
_FIELDS = pl.Struct(
    {
        "sku": pl.String,
        "location": pl.String,
        "severity": pl.String,
        "probability": pl.Float64,
        "days_of_cover": pl.Float64,
        "shortfall": pl.Float64,
        "as_of": pl.String,
        "reasons": pl.List(pl.String),
    }
)
_ORDERS = {  # a column, and whether it descends; ties keep the order of severity and risk
    "risk": ("probability", True),
    "cover": ("days_of_cover", False),
    "shortfall": ("shortfall", True),
    "newest": ("as_of", True),
}

Snoozed = Mapping[str, datetime]


@dataclass(frozen=True)
class OpenAlerts:
    table: pl.DataFrame  # the gravest first

    @classmethod
    async def read(cls, redis: Redis, settings: Settings) -> Self:
        pieces, cursor = [], 0
        while True:
            cursor, found = await redis.hscan(open_alerts_key(settings), cursor, count=_STEP)
            assert isinstance(found, dict)
            pieces.append(
                pl.DataFrame({"key": list(found), "json": list(found.values())}, {"key": pl.Binary, "json": pl.Binary})
            )
            if not cursor:
                return cls(await asyncio.to_thread(_indexed, pieces))

    def matching(
        self, snoozed: Snoozed, search: str = "", shown: Shown = "active", names: Mapping[str, str] | None = None
    ) -> Self:
        """Those that have every word of `search` in their SKU, location or reasons, or in their SKU's name."""
        tests = []
        for word in set(search.lower().split()):
            named = [sku for sku, name in (names or {}).items() if word in name.lower()]
            tests.append(pl.col("text").str.contains(word, literal=True) | _among("sku", named))
        if shown != "all":
            tests.append(_among("key", snoozed) == (shown != "active"))
        return type(self)(self.table.filter(tests) if tests else self.table)

    def of_severity(self, severities: Collection[str]) -> Self:
        return type(self)(self.table.filter(pl.col("severity").is_in(list(severities or SEVERITIES))))

    def locations(self, sku: str) -> list[str | None]:
        return self.table.filter(sku=sku)["location"].to_list()

    def counts(self) -> dict[str, int]:
        return dict.fromkeys(SEVERITIES, 0) | dict(self.table["severity"].value_counts().rows())

    def page(
        self, snoozed: Snoozed, order: SortOrder = "severity", start: int = 0, size: int | None = None
    ) -> list[dict[str, Any]]:
        """Each alert as it was published, and its `snoozed_until`."""
        table = self.table.lazy()
        if order in _ORDERS:
            column, descending = _ORDERS[order]
            table = table.sort(column, descending=descending, nulls_last=True, maintain_order=True)
        return [
            msgspec.json.decode(json) | {"snoozed_until": snoozed[key].isoformat() if key in snoozed else None}
            for key, json in table.slice(start, size).select("key", "json").collect().iter_rows()
        ]


def _among(column: str, values: Collection[str]) -> pl.Expr:
    return pl.col(column).is_in(pl.Series(list(values), dtype=pl.String).implode()) if values else pl.lit(False)


def _indexed(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    table = pl.concat(map(_decoded, pieces)).unique("key", keep="last")  # a scan can give a field twice
    return table.sort("severity", "probability", "key", descending=[False, True, False])


def _decoded(piece: pl.DataFrame) -> pl.DataFrame:
    """A piece at a time, since the parser needs many times the size of its input."""
    text = pl.concat_str("sku", "location", pl.col("reasons").list.join("\n"), separator="\n", ignore_nulls=True)
    return (
        piece.lazy()
        .cast(pl.String)
        .with_columns(fields=pl.col("json").str.json_decode(_FIELDS))
        .unnest("fields")
        .with_columns(pl.col("severity").cast(pl.Enum(SEVERITIES)), text=text.str.to_lowercase())
        .drop("reasons")
        .collect()
    )
