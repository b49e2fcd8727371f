"""Bringing together the rows of a message, which may stand anywhere in files larger than memory."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from purveyor.schemas.files.parts import filled_columns

_HOME = "@home"  # the piece in which a row's message began


class Assembly(ExitStack):
    """Pieces wait on disk. Only the rows that stand in a later piece than their message's first are held in memory."""

    def __init__(self, identity: Sequence[pl.Expr]) -> None:
        super().__init__()
        self._folder = Path(self.enter_context(TemporaryDirectory(prefix="purveyor-")))
        self._identity = identity
        self._schema = pl.Schema()
        self._keys: list[pl.Series] = []

    def add(self, rows: pl.DataFrame) -> None:
        self._schema = rows.schema
        rows.select(filled_columns(rows) or rows.columns).write_ipc(
            self._folder / str(len(self._keys)), compression="lz4"
        )
        # A hash only sends a row to a piece, so a collision does no harm.
        self._keys.append(rows.select(self._identity).hash_rows().alias("key"))

    def has_groups(self) -> bool:
        """False if every row is a message by itself."""
        keys = pl.concat(self._keys).sort() if self._keys else pl.Series(dtype=pl.UInt64)
        return (keys == keys.shift()).any()

    def pieces(self) -> Iterator[pl.DataFrame]:
        """The rows again, with all those of a message in the piece that had its first."""
        if not self.has_groups():
            yield from self._in_order()
            return
        keys = pl.concat(own.to_frame().with_columns(piece=piece) for piece, own in enumerate(self._keys))
        homes = keys.select(pl.col("piece").min().over("key").alias(_HOME)).to_series()
        own, start = [], 0
        for length in map(len, self._keys):
            own.append(homes.slice(start, length))
            start += length
        strays: dict[int, list[pl.DataFrame]] = {}
        for piece, home in enumerate(own):
            if (home != piece).any():
                away = self._rows(piece).with_columns(home).filter(home != piece)
                for (target,), rows in away.partition_by(_HOME, as_dict=True, include_key=False).items():
                    strays.setdefault(target, []).append(rows)
        for piece, home in enumerate(own):
            yield pl.concat([self._rows(piece).filter(home == piece), *strays.pop(piece, [])])

    def _in_order(self) -> Iterator[pl.DataFrame]:
        return map(self._rows, range(len(self._keys)))

    def _rows(self, piece: int) -> pl.DataFrame:
        rows = pl.read_ipc((self._folder / str(piece)).read_bytes())
        return rows.match_to_schema(self._schema, missing_columns="insert")
