"""Messages from rows that may stand anywhere in files larger than memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from purveyor.schemas.files import parts

_HOME = "@home"  # the piece in which a row's message began


class Assembly:
    """Pieces wait on disk. Only the rows that stand in a later piece than their message's first are held in memory."""

    def __init__(self, folder: Path, identity: Sequence[pl.Expr]) -> None:
        self._folder, self._identity = folder, identity
        self._keys: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        piece = len(self._keys)
        rows.write_ipc(self._folder / str(piece), compression="lz4")
        # A hash only sends a row to a piece, so a collision does no harm.
        self._keys.append(rows.select(self._identity).hash_rows().to_frame("key").with_columns(piece=piece))

    def messages(self) -> Iterator[pl.DataFrame]:
        """In the order of their first rows."""
        if not self._keys:
            return
        homes = pl.concat(self._keys).select(pl.col("piece").min().over("key").alias(_HOME)).to_series()
        own, start = [], 0
        for keys in self._keys:
            own.append(homes.slice(start, len(keys)))
            start += len(keys)
        strays: dict[int, list[pl.DataFrame]] = {}
        for piece, home in enumerate(own):
            if (home != piece).any():
                away = self._rows(piece).with_columns(home).filter(home != piece)
                for (target,), rows in away.partition_by(_HOME, as_dict=True, include_key=False).items():
                    strays.setdefault(target, []).append(rows)
        for piece, home in enumerate(own):
            yield parts.gathered(
                pl.concat([self._rows(piece).filter(home == piece), *strays.pop(piece, [])]), self._identity
            )

    def _rows(self, piece: int) -> pl.DataFrame:
        return pl.read_ipc((self._folder / str(piece)).read_bytes())
