"""A buyer's order lines for one item, newest first, packed into bytes.

A line is a time, a hash that identifies its order, and a quantity. The fields are big-endian, so lines sort as bytes,
and numpy reads a whole batch of histories without a Python object for each line.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import isclose
from struct import Struct
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Lines = bytes

_LINE = Struct(">qId")
_FIELDS = np.dtype([("at", ">i8"), ("order", ">u4"), ("quantity", ">f8")])
LINE_SIZE = _LINE.size
_AT, _ORDER = slice(0, 8), slice(8, 12)
_UNKNOWN_ORDER = bytes(4)  # in lines from format 1, which kept only times. Their quantity is 0

line = _LINE.pack
unpack = _LINE.iter_unpack


def order_hash(order: Mapping[str, Any], at: int | None, copy: int = 0) -> int:
    """The same in a file and on the stream. `copy` tells apart a file's equal orders that have no id and no time."""
    name = order.get("order_id")
    if name is None and at is None:
        name = sorted((each["item_id"], float(each["quantity"])) for each in order["lines"]), copy
    return crc32(repr((name, at)).encode()) or 1


def as_array(lines: Iterable[Lines]) -> NDArray[np.void]:
    """With the fields `at`, `order` and `quantity`."""
    return np.frombuffer(b"".join(lines), _FIELDS)


def split(lines: Lines) -> list[Lines]:
    return [lines[start : start + LINE_SIZE] for start in range(0, len(lines), LINE_SIZE)]


def newest_time(lines: Lines) -> int:
    return int.from_bytes(lines[_AT])


def order_count(lines: Lines) -> int:
    """Orders with one time are one order."""
    return len({at for at, _, _ in unpack(lines)})


def union(held: Lines, more: Lines) -> Lines:
    """One line for each order: of two, the later or else the larger."""
    if len(more) == LINE_SIZE and more[_AT] > held[_AT] and more[_ORDER] not in held:
        return more + held
    kept, seen = [], set()
    for each in sorted(split(held + more), reverse=True):
        at, order = each[_AT], each[_ORDER]
        if (at if order == _UNKNOWN_ORDER else order) not in seen:
            kept.append(each)
            seen |= {at, order}
    return b"".join(kept)


@lru_cache(4096)
def less_returns(bought: Lines, returned: Lines) -> Lines:
    """What the buyer kept. A return undoes the latest purchase of just that quantity, or else the latest units."""
    lines = list(unpack(bought))
    left = [quantity for _, _, quantity in lines]
    for returned_at, _, units in reversed(list(unpack(returned))):
        earlier = [place for place, (at, _, _) in enumerate(lines) if at <= returned_at]
        for place in [place for place in earlier if isclose(left[place], units)][:1] or earlier:
            taken = min(left[place], units)
            left[place], units = round(left[place] - taken, 9), round(units - taken, 9)
    return b"".join(
        line(at, order, kept) for (at, order, quantity), kept in zip(lines, left, strict=True) if kept or not quantity
    )


def usual_quantity(lines: Lines) -> float | None:
    """The median of the orders, and one that was really ordered."""
    totals: dict[int, float] = {}
    for at, _, quantity in unpack(lines):
        if quantity:
            totals[at] = totals.get(at, 0) + quantity
    return sorted(totals.values())[(len(totals) - 1) // 2] if totals else None
