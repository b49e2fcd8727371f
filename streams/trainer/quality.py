"""Live quality: the answers that were served, against what happened afterwards. And drift, for the serving model."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from purveyor.models import ranking_metrics
from purveyor.models.backorder.evaluation import days_of_notice
from purveyor.models.backorder.labels import SHORT_AT, labelled
from purveyor.models.backorder.memory.track_records import IN_STOCK
from purveyor.models.backorder.snapshots import LABEL
from purveyor.models.drift import drift
from purveyor.models.kinds import KINDS
from purveyor.models.suppliers.data.history import outcomes
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT, TIME, Tables, table_of
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.files import ANSWER_DAYS
from purveyor.streams.registry.files import ModelFiles, Releases
from purveyor.streams.trainer.run_log import Quality, QualityCheck

_MOST_CASES = 20_000  # of each version, the latest
_MOST_ROWS = 200_000  # of each topic
_RECENT = timedelta(days=7)  # inputs that drift is measured on


def measure(settings: Settings, name: str) -> QualityCheck:
    kind, model_files, now = KINDS[name], ModelFiles(settings), datetime.now(UTC)
    tables = read_archive(settings, (*kind.learns_from, kind.answers_on), flag_history=True, most_rows=_MOST_ROWS)
    releases, main = model_files.releases(name), kind.learns_from[0].name
    check = QualityCheck(at=now, serving=releases.serving)
    if main not in tables:
        return check
    if (answers := tables.get(kind.answers_on.name)) is not None:
        check.quality = _summed_up(_CASES[name](answers, tables, settings, releases), settings.trainer.keep_versions)
    if releases.serving:
        entry = model_files.entry(name, releases.serving)
        since = max(entry.received_until or entry.card.trained_at, now - _RECENT)
        recent = {main: tables[main].filter(pl.col(RECEIVED_AT) > since)}
        check.drift = drift(model_files.model(name, releases.serving), recent)
    return check


def _summed_up(cases: dict[str, pl.DataFrame], versions: int) -> list[Quality]:
    """From each figure's cases, with `model_version` and `value`, oldest first."""
    return [
        Quality(version=version, figure=figure, value=value, cases=count)
        for figure, rows in cases.items()
        for version, value, count in rows.group_by("model_version", maintain_order=True)
        .agg(pl.col("value").cast(pl.Float64).mean(), pl.len())
        .tail(versions)
        .iter_rows()
    ]


def _ndcg(cases: pl.DataFrame, listed: str, wanted: str) -> pl.DataFrame:
    from_end = pl.int_range(pl.len()).reverse().over("model_version")
    cases = cases.filter(pl.col(wanted).list.len() > 0).filter(from_end < _MOST_CASES)
    sets = list(map(set, cases[wanted].to_list()))
    found = ranking_metrics.hits(cases[listed].list.head(10).to_list(), sets, 10)
    values = ranking_metrics.ndcg(found, list(map(len, sets)), 10) if sets else np.zeros(0)
    return cases.select("model_version", value=pl.Series(values, dtype=pl.Float64))


def _rankings(answers: pl.DataFrame, tables: Tables, settings: Settings, releases: Releases) -> dict[str, pl.DataFrame]:
    """Those who were only invited do not count, as they may have been taken from the ranking itself."""
    took_part = (
        outcomes(tables)
        .filter(pl.col("stage") > 1)
        .group_by("event_id")
        .agg(pl.col("supplier_id").unique(), heard=pl.col(RECEIVED_AT).min())
    )
    cases = answers.join(took_part, on="event_id", maintain_order="left")
    # An answer that was given again by a model which had learned the outcome would flatter it.
    released = {release.version: release.at for release in reversed(releases.history)}
    serving_from = pl.col("model_version").replace_strict(released, default=None, return_dtype=TIME)
    cases = cases.filter((serving_from < pl.col("heard")).fill_null(True))
    return {"ndcg10": _ndcg(cases, "suppliers", "supplier_id")}


def _recommendations(
    answers: pl.DataFrame, tables: Tables, settings: Settings, releases: Releases
) -> dict[str, pl.DataFrame]:
    """Each live order is the outcome of the last answer that its buyer had been given when it was published."""
    orders = tables[topics.ORDERS.name].with_row_index("order")
    lines = orders.select("order", "buyer_id", "lines", "history", RECEIVED_AT).explode("lines").unnest("lines")
    baskets = (
        lines.filter(pl.col("quantity") > 0)
        .with_columns(new=pl.struct("buyer_id", "item_id").is_first_distinct())
        .filter(~pl.col("history"))
        .group_by("order", "buyer_id", RECEIVED_AT)
        .agg("item_id", adopted=pl.col("item_id").filter("new"))
        .sort(RECEIVED_AT, "order")
    )
    cases = baskets.join_asof(answers, on=RECEIVED_AT, by="buyer_id", allow_exact_matches=False, check_sortedness=False)
    cases = cases.drop_nulls("id").filter(pl.col("id").is_first_distinct())
    return {
        "ndcg10_next_order": _ndcg(cases, "next_order", "item_id"),
        "ndcg10_new_items": _ndcg(cases, "new_items", "adopted"),
    }


def _alerts(answers: pl.DataFrame, tables: Tables, settings: Settings, releases: Releases) -> dict[str, pl.DataFrame]:
    """Of the alerts that opened, the share that came true; of the backorders, the share that had an alert open.

    Items that were already empty are counted apart, since a warning of those takes no skill.
    """
    item, place = ["sku", "location"], pl.col("location").fill_null("")
    # A snapshot may be sent again as history, with its outcome.
    asked = table_of(topics.SNAPSHOTS, tables).filter(~pl.col("history")).select("sku", place, "as_of", RECEIVED_AT)
    known = labelled(tables, settings.backorder, memory=False)
    known = known.select("sku", place, "as_of", LABEL, SHORT_AT, "national_inv", "reserved_qty")
    cases = asked.join(known, on=[*item, "as_of"]).sort("as_of")
    alerts = answers.select("sku", place, "as_of", "model_version", firing=pl.col("status") == "firing")
    opened = pl.col("firing") & ~pl.col("firing").shift(fill_value=False).over(item)
    fired = alerts.filter(opened).join(cases, on=[*item, "as_of"], maintain_order="left")

    served = [(release.at, release.version) for release in releases.history]
    versions = pl.DataFrame(served, {RECEIVED_AT: TIME, "model_version": pl.String}, orient="row")
    states = alerts.drop("model_version").sort("as_of", maintain_order=True)
    backorders = (
        cases.filter(LABEL, pl.col(RECEIVED_AT) > datetime.now(UTC) - timedelta(days=ANSWER_DAYS))
        .join_asof(states, on="as_of", by=item, check_sortedness=False)
        .sort(RECEIVED_AT)
        .join_asof(versions.sort(RECEIVED_AT), on=RECEIVED_AT)
    )
    figures = {"days_of_notice": days_of_notice(backorders.filter("firing")).select("model_version", value="notice")}
    for ending, own in ("", IN_STOCK), ("_when_empty", ~IN_STOCK):
        figures[f"precision{ending}"] = fired.filter(own).select("model_version", value=LABEL)
        figures[f"recall{ending}"] = backorders.filter(own).select(
            "model_version", value=pl.col("firing").fill_null(False)
        )
    return figures


_CASES: dict[str, Callable[[pl.DataFrame, Tables, Settings, Releases], dict[str, pl.DataFrame]]] = {
    "suppliers": _rankings,
    "items": _recommendations,
    "backorder": _alerts,
}
