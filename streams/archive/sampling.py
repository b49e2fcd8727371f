"""A bounded part of the archive, so that training and measuring cost no more as the service ages.

Most topics give their newest files. Stock is learned from each item's series, which must stay whole and long, so its
topics go ten times as far back, and give all the rows of a share of the SKUs.
"""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import polars as pl

from purveyor.schemas import topics
from purveyor.schemas.topics import Topic
from purveyor.streams.archive.files import FORMAT, Archive, File, parse

_BY_SKU = (topics.SNAPSHOTS, topics.OUTCOMES, topics.ALERTS)
_FURTHER_BACK = 10


class Sample:
    def __init__(self, archive: Archive, wanted: Sequence[Topic[Any]], most_rows: int | None) -> None:
        self._archive, self._share = archive, 1.0  # of the SKUs, the same in each topic
        self._after_ms: dict[str, int] = {}
        for topic in wanted:
            if most_rows is not None and not (topic.compacted and topic in topics.INPUTS):
                rows = self._go_back(topic, most_rows * (_FURTHER_BACK if topic in _BY_SKU else 1))
                if topic in _BY_SKU:
                    self._share = min(self._share, most_rows / max(rows, 1))

    def files(self, topic: Topic[Any], where: pl.Expr | None) -> list[tuple[File, bytes]]:
        """Each holds only the rows that are chosen."""
        contents, conditions = self._archive.contents(topic, self._after_ms.get(topic.name, -1)), []
        if self._share < 1 and topic in _BY_SKU:
            conditions.append(pl.col("sku").hash() / 2.0**64 < self._share)
        if where is not None:
            conditions.append(where)
        if not conditions:
            return list(contents)
        found = []
        for file, content in contents:
            part = BytesIO()
            parse(file, content).filter(conditions).write_parquet(part, metadata={"purveyor_format": str(FORMAT)})
            found.append((file, part.getvalue()))
        return found

    def _go_back(self, topic: Topic[Any], enough: int) -> int:
        """Gives the rows of the files that are taken."""
        rows = 0
        for file in reversed(self._archive.files(topic)):
            if rows >= enough:
                self._after_ms[topic.name] = min(file.newest_ms, self._after_ms[topic.name])
                return rows
            rows, self._after_ms[topic.name] = rows + file.rows, file.newest_ms - 1
        self._after_ms.pop(topic.name, None)
        return rows
