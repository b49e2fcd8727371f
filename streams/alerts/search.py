"""A copy of the open alerts that can be searched without troubling Redis."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec
import polars as pl
from redis.asyncio import Redis

from purveyor.schemas import outputs
from purveyor.schemas.inputs import Supplier
from purveyor.schemas.settings import Settings
from purveyor.streams.alerts.snoozes import Notice, Snoozed
from purveyor.streams.state.alerts import open_alerts_key

SEVERITIES = outputs.SEVERITIES[::-1]  # the worst first
SortOrder = Literal["urgency", "severity", "value", "risk", "cover", "shortfall", "newest"]
Shown = Literal["active", "snoozed", "all"]
Suppliers = Mapping[str, Supplier | None]

_STEP = 500  # alerts for each HSCAN: about a millisecond of Redis's time
_FIELDS = pl.Struct(
    dict.fromkeys(("sku", "location", "name", "supplier_id", "severity", "as_of", "runs_out_on"), pl.String())
    | dict.fromkeys(("probability", "days_of_cover", "shortfall", "value_at_risk"), pl.Float64())
    | dict.fromkeys(("out_of_stock", "stale"), pl.Boolean())
    | {"notice": pl.Int64, "reasons": pl.List(pl.String), "suppliers": pl.List(pl.Struct({"supplier_id": pl.String}))}
)
_ORDERS = {  # a column, and whether it descends; ties keep the order of urgency
    "severity": ("severity", False),
    "value": ("value_at_risk", True),
    "risk": ("probability", True),
    "cover": ("days_of_cover", False),
    "shortfall": ("shortfall", True),
    "newest": ("as_of", True),
}
# The letters that Unicode does not split into a plain one and a mark.
_PLAIN = dict(zip("ßæœþøłđð\u0131ς", ["ss", "ae", "oe", "th", *"olddi\u03c3"], strict=True))


@dataclass(frozen=True)
class OpenAlerts:
    table: pl.DataFrame  # the most urgent first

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

    def __len__(self) -> int:
        return len(self.table)

    def where(self, **wanted: str | None) -> Self:
        """Those with exactly this `sku`, `location` or `supplier_id`. None is any, and "" is none."""
        tests = [pl.col(name).fill_null("") == value for name, value in wanted.items() if value is not None]
        return self._filtered(tests)

    def search(self, text: str, suppliers: Suppliers) -> Self:
        """Those that have every word in their SKU, name, location, reasons or suppliers, whatever its accents.

        A location's whole name is kept together, so that "DC 1" finds neither DC 2 nor DC 12.
        """
        if not (words := pl.select(_folded(pl.lit(text))).item().split()):
            return self
        if (phrase := " ".join(words)) in self.table.select(_folded(pl.col("location").unique())).to_series():
            patterns = [rf"(^|\W){pl.escape_regex(phrase)}($|\W)"]
        else:
            patterns = list(map(pl.escape_regex, set(words)))
        ids = self.table["suppliers"].explode().drop_nulls().unique()
        names = pl.Series([getattr(suppliers.get(one), "name", None) for one in ids], dtype=pl.String)
        labels = pl.select(_folded(pl.concat_str(ids, names, separator="\n", ignore_nulls=True))).to_series()
        return self._filtered(
            [
                pl.col("text").str.contains(pattern) | _has_supplier(ids.filter(labels.str.contains(pattern)))
                for pattern in patterns
            ]
        )

    def showing(self, shown: Shown, snoozed: Snoozed) -> Self:
        if shown == "all" or (shown == "active" and not snoozed):
            return self
        notices = pl.DataFrame(list(snoozed), {"key": pl.String, "notice": pl.Int64}, orient="row")
        how: Literal["anti", "semi"] = "anti" if shown == "active" else "semi"
        return type(self)(self.table.join(notices, on=["key", "notice"], how=how, maintain_order="left"))

    def of_severity(self, severities: Collection[str]) -> Self:
        return self._filtered([pl.col("severity").is_in(list(severities))] if severities else [])

    def counts(self) -> dict[str, int]:
        return dict.fromkeys(SEVERITIES, 0) | dict(self.table["severity"].value_counts().rows())

    def commonest(self, column: Literal["location", "supplier_id"], most: int) -> list[str]:
        counted = self.table[column].drop_nulls().value_counts().sort("count", column, descending=[True, False])
        return counted[column].head(most).to_list()

    def notices(self) -> dict[str, int]:
        return dict(self.table.select("key", "notice").iter_rows())

    def value_at_risk(self) -> float | None:
        """None where no alert has one."""
        known = self.table["value_at_risk"].drop_nulls()
        return round(float(known.sum()), 2) if len(known) else None

    def page(
        self, snoozed: Snoozed, order: SortOrder = "urgency", start: int = 0, size: int | None = None
    ) -> list[dict[str, Any]]:
        """Each alert as it stands, and its `snoozed_until`."""
        table, alerts = self.table.lazy(), []
        if order in _ORDERS:
            column, descending = _ORDERS[order]
            table = table.sort(column, descending=descending, nulls_last=True, maintain_order=True)
        for key, notice, json in table.slice(start, size).select("key", "notice", "json").collect().iter_rows():
            until = snoozed.get(Notice(key, notice))
            alerts.append(msgspec.json.decode(json) | {"snoozed_until": until and until.isoformat()})
        return alerts

    def _filtered(self, tests: list[pl.Expr]) -> Self:
        return type(self)(self.table.filter(tests)) if tests else self


def _folded(text: pl.Expr) -> pl.Expr:
    """In lower case, without accents."""
    return text.str.normalize("NFKD").str.replace_all(r"\p{Mn}", "").str.to_lowercase().str.replace_many(_PLAIN)


def _has_supplier(ids: pl.Series) -> pl.Expr:
    if ids.is_empty():
        return pl.lit(False)
    return pl.col("suppliers").list.eval(pl.element().is_in(ids.implode())).list.any()


def _indexed(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    """The most urgent runs out first. Those that are out already share a day, so the value decides between them."""
    table = pl.concat(map(_decoded, pieces)).unique("key", keep="last")  # a scan can give a field twice
    counted_on, day = _day("as_of"), _day("runs_out_on")
    day, today = day.fill_null(counted_on + pl.col("days_of_cover").floor()), counted_on.max()
    is_out = pl.col("out_of_stock") | (day < today) | (day.is_null() & (pl.col("severity") == "critical"))
    falling = (-pl.col(name) for name in ("value_at_risk", "shortfall"))
    day = pl.when(is_out).then(today).otherwise(day)
    return table.sort("stale", day, *falling, "severity", -pl.col("probability"), "key", nulls_last=True)


def _day(column: str) -> pl.Expr:
    return pl.col(column).str.head(10).str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)


def _decoded(piece: pl.DataFrame) -> pl.DataFrame:
    """A piece at a time, since the parser needs many times the size of its input."""
    parts = "sku", "name", "location", pl.col("reasons").list.join("\n")
    suggested = pl.col("suppliers").list.eval(pl.element().struct.field("supplier_id")).fill_null([])
    return (
        piece.lazy()
        .cast(pl.String)
        .with_columns(fields=pl.col("json").str.json_decode(_FIELDS))
        .unnest("fields")
        .with_columns(
            pl.col("severity").cast(pl.Enum(SEVERITIES)),
            pl.col("notice").fill_null(0),
            pl.col("out_of_stock", "stale").fill_null(False),
            text=_folded(pl.concat_str(parts, separator="\n", ignore_nulls=True)),
            suppliers=pl.concat_list("supplier_id", suggested),
        )
        .drop("name", "reasons")
        .collect()
    )
