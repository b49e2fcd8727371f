"""Reading the dead letters, and the store's record of which have been replayed."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, Literal

from aiokafka.errors import UnknownTopicOrPartitionError
from pydantic import BaseModel, ValidationError

from purveyor.schemas import topics
from purveyor.schemas.outputs import DeadLetter
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.store import Store

RECENT = 10_000  # letters that the dashboard and `status` look at
_PREVIEW = 600  # characters of Base64


class _Replay(BaseModel):
    format: Literal[1] = 1
    at: datetime
    ids: list[str]


class Replayed:
    """A file for each replay, never changed. Calls block, and raise OSError."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._files: set[str] = set()
        self._times: dict[str, datetime] = {}

    def times(self) -> dict[str, datetime]:
        """When each letter was last replayed, by its id."""
        for name in self._store.names("replays"):
            if name not in self._files:
                replay = _Replay.model_validate_json(self._store.read(f"replays/{name}"))
                self._times.update(dict.fromkeys(replay.ids, replay.at))
                self._files.add(name)
        return self._times

    def add(self, ids: list[str]) -> None:
        replay = _Replay(at=datetime.now(UTC), ids=ids)
        self._store.write(f"replays/{replay.at:%Y%m%d-%H%M%S}-{token_hex(4)}.json", replay.model_dump_json().encode())


def parse(records: Iterable[Record]) -> list[DeadLetter]:
    """The records that are letters; anyone can write to the topic."""
    letters = []
    for record in records:
        with suppress(ValidationError):
            letters.append(DeadLetter.model_validate_json(record.value or b""))
    return letters


async def all_letters(settings: Settings) -> AsyncIterator[list[DeadLetter]]:
    """Each letter once, oldest first, up to the topic's present end: replaying them may add more."""
    seen: set[str] = set()
    with suppress(UnknownTopicOrPartitionError):
        async with reading(Cluster.of(settings), settings.topic(topics.DEAD_LETTERS.name)) as reader:
            async for _, records in reader.between({}, reader.end):
                fresh = {letter.id: letter for letter in parse(records) if letter.id not in seen}
                seen.update(fresh)
                yield list(fresh.values())


def brief(letter: DeadLetter) -> dict[str, Any]:
    """For people: the start of the message, as text, in place of its bytes."""
    preview = ""
    with suppress(ValueError):
        preview = b64decode((letter.value or "")[:_PREVIEW]).decode(errors="replace")
    return letter.model_dump(mode="json", exclude={"key", "value", "headers"}) | {"preview": preview}


class RecentLetters:
    """The newest letters in brief. Each `refresh` reads only those that are new."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._replayed = settings, Replayed(settings)
        self._read: dict[int, int] = {}
        self._briefs: dict[str, dict[str, Any]] = {}
        self.older = False  # whether the topic has letters before these

    async def refresh(self) -> list[dict[str, Any]]:
        """Newest first, each with its `replayed_at`."""
        with suppress(UnknownTopicOrPartitionError):
            async with reading(Cluster.of(self._settings), self._settings.topic(topics.DEAD_LETTERS.name)) as reader:
                ends = reader.end
                if any(ends.get(number, 0) < offset for number, offset in self._read.items()):  # a new topic
                    self._read, self._briefs = {}, {}
                self.older = sum(ends.values()) - sum(reader.first.values()) > RECENT
                start = {number: max(self._read.get(number, 0), end - RECENT) for number, end in ends.items()}
                async for _, records in reader.between(start, ends):
                    self._briefs |= {letter.id: brief(letter) for letter in parse(records)}
                self._read, self._briefs = ends, dict(list(self._briefs.items())[-RECENT:])
        times = await asyncio.to_thread(self._replayed.times)
        return [one | {"replayed_at": times.get(name)} for name, one in reversed(self._briefs.items())]
