"""Rows of users' files as Kafka records."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from purveyor.schemas import limits, tables
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import BadRow
from purveyor.schemas.files.parts import filled_columns
from purveyor.schemas.files.reading import FILE, ROW
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import UNMAPPED_HEADER
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import HISTORY_HEADER, Topic

T = TypeVar("T")
Keyed = list[tuple[bytes, bytes]]

_PATIENCE = 20  # seconds to wait for a Kafka that is away


def encoded(topic: Topic[Message], batch: pl.DataFrame, bad_row: Callable[[BadRow], None]) -> Keyed:
    """The key and JSON of each row of a batch from `read_batches`, without its null fields."""
    if batch.is_empty():
        return []
    filled = batch.select(name for name in filled_columns(batch) if name in tables.schema(topic.message))
    texts = filled.select(pl.struct(pl.all()).struct.json_encode()).to_series()
    # Inside a JSON string every quotation mark has a backslash before it, so these patterns match only fields.
    if any(dtype.is_nested() for dtype in filled.dtypes):
        texts = texts.str.replace_all(r',"[a-z0-9_]+":null', "").str.replace_all(r'\{"[a-z0-9_]+":null,?', "{")
    elif nulls := [f',"{column.name}":null' for column in filled if column.has_nulls()]:
        texts = texts.str.replace_many(nulls, [""])
    sizes = texts.str.len_bytes()
    for at in (sizes > limits.MESSAGE_BYTES).arg_true():
        reason = f"the message would have {sizes[at]:,} bytes, and the limit is {limits.MESSAGE_BYTES:,}"
        bad_row(BadRow(batch[FILE][at], batch[ROW][at], "", reason, texts[at]))
    fits = sizes <= limits.MESSAGE_BYTES
    keys, values = _keys(topic, batch.select(topic.key).filter(fits)), texts.filter(fits).cast(pl.Binary).to_list()
    return list(zip(keys, values, strict=True))


def _keys(topic: Topic[Message], parts: pl.DataFrame) -> list[bytes]:
    """As `key_of` gives them, which is asked only about the parts that it might change."""
    joined = parts.select(pl.concat_str(pl.all(), separator="/", ignore_nulls=True)).to_series()
    keys: list[bytes] = joined.cast(pl.Binary).to_list()
    special = parts.select(pl.any_horizontal(pl.all().str.contains("[%/]|^$"))).to_series().arg_true()
    for at, row in zip(special, parts[special].to_dicts(), strict=True):
        keys[at] = topic.key_of(row).encode()
    return keys


def ahead(batches: Iterator[T]) -> Iterator[T]:
    """The same batches, each made on another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(next, batches, None)
        while (batch := following.result()) is not None:
            following = thread.submit(next, batches, None)
            yield batch


async def send(batches: Iterator[Keyed], topic: Topic[Message], settings: Settings, *, history: bool) -> int:
    """Returns the number of messages once the brokers have them all. The next batch is made while one is sent."""
    from purveyor.streams.kafka.cluster import Cluster, ensure_topics
    from purveyor.streams.kafka.producer import Oversize, Publisher
    from purveyor.streams.retry import TRANSIENT

    headers = [(UNMAPPED_HEADER, b"1")]
    if history:
        headers.append((HISTORY_HEADER, b"1"))
    sent = 0
    try:
        batch = next(batches, None)  # so that a file of the wrong shape is refused before anything is created
        await ensure_topics(settings, [topic])
        async with Publisher(Cluster.of(settings), patience=_PATIENCE) as publisher:
            while batch is not None:
                following = asyncio.get_running_loop().run_in_executor(None, next, batches, None)  # starts at once
                await publisher.send(settings.topic(topic.name), [(key, value, headers) for key, value in batch])
                sent += len(batch)
                batch = await following
    except (UserError, Oversize, *TRANSIENT) as error:
        reason = str(error) or "it timed out"
        if isinstance(error, TRANSIENT):
            reason = f"cannot publish to Kafka at {settings.kafka}: {reason}"
        before = f"\n{sent:,} messages were published before this. It is safe to publish them again." if sent else ""
        raise UserError(reason + before) from None
    return sent
