"""Sending dead letters back to the topics that they came from, as they first arrived."""

import asyncio
from base64 import b64decode
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from filelock import FileLock, Timeout

from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.outputs import DeadLetter
from purveyor.schemas.settings import Settings
from purveyor.streams.archive.archiver import decoded
from purveyor.streams.archive.erasures import Erasures
from purveyor.streams.dead_letters.read import Dismissed, Replayed, Selection, all_letters
from purveyor.streams.dead_letters.write import NOT_COPIED
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.compacted_table import supersedes
from purveyor.streams.kafka.producer import Outgoing, Oversize, Publisher
from purveyor.streams.kafka.record_batches import UNREAD
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.store import Store

_PATIENCE = 15  # seconds

_Newest = dict[bytes | None, dict[int, tuple[int, int]]]  # the last offset and timestamp, by key and partition


@dataclass
class ReplayResult:
    replayed: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # reasons, by id


class _Skip(Exception):
    """Why a letter must not be replayed."""


async def replay(
    settings: Settings,
    ids: Collection[str] | None = None,
    *,
    topic: str | None = None,
    text: str = "",
    again: bool = False,
) -> ReplayResult:
    """Replay these letters, or all that are waiting, perhaps only those of a topic or with a text: see Selection."""
    try:
        with FileLock(Path(settings.data) / "replay.lock", blocking=False):
            async with Publisher(Cluster.of(settings), patience=_PATIENCE) as publisher:
                return await _Replayer(settings, publisher).run(
                    Selection(None if ids is None else set(ids), topic, text), again
                )
    except Timeout:
        raise UserError("Another replay is running. Try again when it has finished.") from None


class _Replayer:
    def __init__(self, settings: Settings, publisher: Publisher) -> None:
        self._settings, self._publisher, self._cluster = settings, publisher, Cluster.of(settings)
        self._inputs = {settings.topic(topic.name): topic for topic in topics.INPUTS}
        self._newest: dict[str, _Newest] = {}
        self._forgotten = cache(partial(Erasures.read, Store(settings)))
        self._outcome = ReplayResult()

    async def run(self, selection: Selection, again: bool) -> ReplayResult:
        ids = selection.ids
        dismissed = {} if ids else await asyncio.to_thread(Dismissed(self._settings).times)
        record, skipped = Replayed(self._settings), self._outcome.skipped
        done, unseen = await asyncio.to_thread(record.times), set(ids or ())
        async for letters in all_letters(self._settings):
            chosen = [one for one in letters if one in selection and one.id not in dismissed]
            if ids is not None:
                unseen -= {letter.id for letter in chosen}
                skipped |= {one.id: "it has been replayed before" for one in chosen if one.id in done and not again}
            # Recorded after sending: a crash in between can repeat a message, which its id shows, but loses none.
            if sent := await self._send([letter for letter in chosen if again or letter.id not in done]):
                self._outcome.replayed += len(sent)
                try:
                    await asyncio.to_thread(record.add, sent)
                except OSError as error:
                    problem = f"Replayed {self._outcome.replayed:,}, but the store did not record it ({error.strerror})"
                    raise UserError(f"{problem}, so the last {len(sent):,} still show as waiting.") from None
        skipped |= dict.fromkeys(unseen, "there is no such letter")
        return self._outcome

    async def _send(self, letters: list[DeadLetter]) -> list[str]:
        sent: list[str] = []
        for (topic, at), run in groupby(letters, lambda letter: (letter.topic, letter.at)):
            messages = {}
            for letter in run:
                try:
                    messages[letter.id] = await self._original(letter)
                except _Skip as reason:
                    self._outcome.skipped[letter.id] = str(reason)
            try:
                await self._publisher.send(topic, list(messages.values()), timestamp=round(at.timestamp() * 1000))
                sent += messages
            except Oversize as error:
                self._outcome.skipped |= dict.fromkeys(messages, str(error))
        return sent

    async def _original(self, letter: DeadLetter) -> Outgoing:
        if letter.topic not in self._inputs:
            raise _Skip("its topic is not one of this service's inputs")
        if letter.reason.startswith(UNREAD):
            raise _Skip("it stands for a record batch that was not unpacked")
        if letter.value is None and letter.reason.endswith(NOT_COPIED):
            message = await self._at_its_offset(letter)
        else:
            try:
                message = _bytes(letter.key), _bytes(letter.value), [(k, _bytes(v)) for k, v in letter.headers]
            except ValueError:
                raise _Skip("its content is not Base64") from None
        if self._inputs[letter.topic].compacted and message[0] and await self._superseded(letter, message[0]):
            raise _Skip("a later message has its key, and would be overwritten")
        if await self._is_forgotten(letter, message):
            raise _Skip("it is about someone who has been forgotten since")
        return message

    async def _is_forgotten(self, letter: DeadLetter, message: Outgoing) -> bool:
        topic = self._inputs[letter.topic]
        if not (forgotten := await asyncio.to_thread(self._forgotten, topic)):
            return False
        fields = dict(zip(("key", "value", "headers"), message, strict=True))
        record: Any = SimpleNamespace(offset=letter.offset, timestamp=round(letter.at.timestamp() * 1000), **fields)
        batch = Batch(topic, [record], [letter.partition], self._settings.mappings.get(topic.name))
        tables = await asyncio.to_thread(decoded, await batch.readable(self._settings))
        return any(len(forgotten.scrub(topic, rows)) < len(rows) for rows in tables)

    async def _at_its_offset(self, letter: DeadLetter) -> Outgoing:
        async with reading(self._cluster, letter.topic) as reader:
            start, stop = reader.end | {letter.partition: letter.offset}, {letter.partition: letter.offset + 1}
            found = [record async for _, records in reader.between(start, stop) for record in records]
        if not found:
            raise _Skip("it was too large to copy, and its topic no longer has it")
        return found[0].key, found[0].value, list(found[0].headers)

    async def _superseded(self, letter: DeadLetter, key: bytes) -> bool:
        if letter.topic not in self._newest:
            async with reading(self._cluster, letter.topic) as reader:
                newest: _Newest = {}
                async for partition, records in reader.catch_up():
                    for record in records:
                        newest.setdefault(record.key, {})[partition] = record.offset, record.timestamp
            self._newest[letter.topic] = newest
        own = letter.partition, letter.offset, round(letter.at.timestamp() * 1000)
        others = self._newest[letter.topic].get(key, {})
        return any(supersedes((partition, *last), own) for partition, last in others.items())


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text, validate=True)
