"""How one item's alert has changed over time."""

import asyncio
from typing import Any

import polars as pl

from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.schemas.topics import ALERTS
from purveyor.streams.archive.answers import answer_table
from purveyor.streams.archive.catch_up import committed
from purveyor.streams.archive.files import Archive
from purveyor.streams.archive.read import read_archive
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.topic_reader import reading

_MOST = 50  # changes
_UNARCHIVED = 100_000  # records of each partition that are looked through


async def past_alerts(settings: Settings, sku: str, location: str | None) -> list[dict[str, Any]]:
    """Newest first, from the archive and from the end of the topic, which the archive does not have yet."""
    key = ALERTS.key_of({"sku": sku, "location": location}).encode()
    is_own = (pl.col("sku") == sku) & (pl.col("location").fill_null("") == (location or ""))
    done = await committed(settings, await asyncio.to_thread(Archive(settings).job), ALERTS)
    parts = list((await asyncio.to_thread(read_archive, settings, [ALERTS], where=is_own)).values())
    async with reading(Cluster.of(settings), settings.topic(ALERTS.name)) as reader:
        start = {number: max(done.get(number, 0), end - _UNARCHIVED) for number, end in reader.end.items()}
        async for number, records in reader.between(start, reader.end):
            if own := [record for record in records if record.key == key]:
                parts.append(answer_table(Batch(ALERTS, own, [number] * len(own))))  # type: ignore[arg-type]
    if not parts:
        return []
    changes = pl.concat(parts, how="diagonal_relaxed").sort(RECEIVED_AT, maintain_order=True)
    changes = changes.filter(pl.col("id").is_first_distinct()).reverse().head(_MOST)
    return changes.select(pl.col("^(id|status|severity|change|as_of)$"), at=RECEIVED_AT).to_dicts()
