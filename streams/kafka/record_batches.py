"""Unpacking Kafka's record batches within a limit, since a few kilobytes of zstd can hold gigabytes."""

import mmap
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cramjam
from aiokafka.codec import snappy_decode

from purveyor.schemas import limits

UNREAD = "its record batch was not unpacked"

_HEADER_BYTES = 61
_ATTRIBUTES, _CODEC = 22, 0b111  # the byte, and its bits
_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4
_cramjam: Any = cramjam
_STREAMING = {_GZIP: _cramjam.gzip, _LZ4: _cramjam.lz4, _ZSTD: _cramjam.zstd}


@dataclass(frozen=True)
class UnreadBatch:
    """Stands in for the records of a batch past the limits, as one invalid record at the batch's last offset."""

    offset: int
    timestamp: int
    reason: str
    key: bytes | None = None
    value: bytes | None = b"?"
    headers: Sequence[tuple[str, bytes | None]] = ()


def uncompressed(batch: bytes) -> bytes | UnreadBatch:
    """A record batch of format 2, with no compression. Its checksum no longer holds."""
    first, last_delta, timestamp, count = struct.unpack_from(">q15xi8xq14xi", batch)
    codec, packed = batch[_ATTRIBUTES] & _CODEC, memoryview(batch)[_HEADER_BYTES:]
    if not codec:
        return batch
    records = _decompress(codec, packed) if count <= limits.BATCH_RECORDS else None
    if records is None:
        reason = (
            f"{UNREAD}: the {count:,} messages from offset {first} are damaged, or are past the limit of "
            f"{limits.BATCH_BYTES:,} bytes and {limits.BATCH_RECORDS:,} messages. Publish them in smaller batches"
        )
        return UnreadBatch(first + last_delta, timestamp, reason)
    header = bytearray(batch[:_HEADER_BYTES])
    header[_ATTRIBUTES] &= ~_CODEC
    struct.pack_into(">i", header, 8, _HEADER_BYTES - 12 + len(records))
    return b"".join((header, records))


def _decompress(codec: int, packed: memoryview) -> bytes | memoryview | None:
    try:
        if codec == _SNAPPY:  # which cannot pack more than 22 to 1
            records: bytes = snappy_decode(packed)
            return records if len(records) <= limits.BATCH_BYTES else None
        room = _room(threading.get_ident(), limits.BATCH_BYTES)
        return room[: _STREAMING[codec].decompress_into(packed, room)]
    except _cramjam.DecompressionError:
        return None


@lru_cache(4)
def _room(thread: int, size: int) -> memoryview:
    """Only the pages that are written take memory. It is used again, since fresh pages are slow to get."""
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
