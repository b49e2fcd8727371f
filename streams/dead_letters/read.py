"""Reading the dead letters, and the store's record of which have been replayed or dismissed."""

import asyncio
import sys
from base64 import b64decode
from collections import Counter, deque
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, Literal

import msgspec
from aiokafka.errors import UnknownTopicOrPartitionError
from pydantic import BaseModel, ValidationError

from purveyor.schemas import topics
from purveyor.schemas.outputs import DeadLetter
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import TopicReader, reading
from purveyor.streams.store import Store

RECENT = 10_000  # letters that the dashboard keeps at hand
MOST_COUNTED = 2_000_000
_PREVIEW = 600  # characters of Base64


class _Replay(BaseModel):
    format: Literal[1] = 1
    at: datetime
    ids: list[str]


class Replayed:
    """A file for each replay, never changed. Calls block, and raise OSError."""

    _folder = "replays"

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._files: set[str] = set()
        self._times: dict[str, datetime] = {}

    def times(self) -> dict[str, datetime]:
        """When each letter was last replayed, by its id."""
        for name in self._store.names(self._folder):
            if name not in self._files:
                replay = _Replay.model_validate_json(self._store.read(f"{self._folder}/{name}"))
                self._times.update(dict.fromkeys(replay.ids, replay.at))
                self._files.add(name)
        return self._times

    def add(self, ids: list[str]) -> None:
        replay = _Replay(at=datetime.now(UTC), ids=ids)
        self._store.write_document(f"{self._folder}/{replay.at:%Y%m%d-%H%M%S}-{token_hex(4)}.json", replay)


class Dismissed(Replayed):
    """Letters that someone has decided to leave unanswered."""

    _folder = "dismissals"


@dataclass(frozen=True)
class Selection:
    """Which letters a listing, a replay or a dismissal is about."""

    ids: Collection[str] | None = None
    topic: str | None = None  # by its name in Kafka
    text: str = ""  # in the id, topic, reason, key or message, in any letter case

    def __contains__(self, letter: DeadLetter) -> bool:
        if (self.ids is not None and letter.id not in self.ids) or self.topic not in (None, letter.topic):
            return False
        if not self.text:
            return True
        parts = letter.id, letter.topic, letter.reason, _text(letter.key), _text(letter.value)
        return any(self.text.casefold() in part.casefold() for part in parts)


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


async def waiting_letters(settings: Settings, selection: Selection) -> AsyncIterator[list[DeadLetter]]:
    """Those that have been neither replayed nor dismissed."""
    replayed, dismissed = [await asyncio.to_thread(record(settings).times) for record in (Replayed, Dismissed)]
    async for letters in all_letters(settings):
        yield [one for one in letters if one.id not in replayed and one.id not in dismissed and one in selection]


async def search(settings: Settings, selection: Selection, most: int) -> tuple[int, list[dict[str, Any]]]:
    """How many waiting letters match, and the newest of them, each with its whole message as `text`."""
    total, newest = 0, deque[DeadLetter](maxlen=most)
    async for letters in waiting_letters(settings, selection):
        total += len(letters)
        newest.extend(letters)
    return total, [brief(letter) | {"text": _text(letter.value)} for letter in reversed(newest)]


async def dismiss(settings: Settings, selection: Selection) -> int:
    """They no longer count as waiting, and can still be replayed by id until they expire."""
    ids = [letter.id async for letters in waiting_letters(settings, selection) for letter in letters]
    if ids:
        await asyncio.to_thread(Dismissed(settings).add, ids)
    return len(ids)


def brief(letter: DeadLetter) -> dict[str, Any]:
    """For people: the key and the start of the message, as text, in place of their bytes."""
    texts = {"key": letter.key and _text(letter.key[:_PREVIEW]), "preview": _text((letter.value or "")[:_PREVIEW])}
    return letter.model_dump(mode="json", exclude={"value", "headers"}) | texts


def _text(base64: str | None) -> str:
    with suppress(ValueError):
        return b64decode(base64 or "").decode(errors="replace")
    return ""


class _Counted(msgspec.Struct, gc=False):
    id: str
    topic: str


class RecentLetters:
    """The newest letters in brief, and a count of all that are waiting. Each `refresh` reads only what is new."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._replayed, self._dismissed = settings, Replayed(settings), Dismissed(settings)
        self._first: dict[int, int] = {}
        self._read: dict[int, int] = {}
        self._topics: dict[str, str] = {}  # of every letter, by its id
        self._briefs: dict[str, dict[str, Any]] = {}
        self.waiting: Counter[str] = Counter()  # by topic
        self.older = False  # whether there are too many to count

    async def refresh(self) -> list[dict[str, Any]]:
        """Newest first, each with its `replayed_at`. Those that were dismissed are left out."""
        with suppress(UnknownTopicOrPartitionError):
            async with reading(Cluster.of(self._settings), self._settings.topic(topics.DEAD_LETTERS.name)) as reader:
                await self._read_new(reader)
        if not self._topics:
            self.waiting = Counter()
            return []
        times, dismissed = [await asyncio.to_thread(record.times) for record in (self._replayed, self._dismissed)]
        self.waiting = Counter(self._topics.values())
        self.waiting -= Counter(self._topics[name] for name in self._topics.keys() & (times.keys() | dismissed))
        recent = reversed(self._briefs.items())
        return [one | {"replayed_at": times.get(name)} for name, one in recent if name not in dismissed]

    async def _read_new(self, reader: TopicReader) -> None:
        ends, decode = reader.end, msgspec.json.Decoder(_Counted).decode
        has_gone_back = any(ends.get(number, 0) < offset for number, offset in self._read.items())
        if has_gone_back or reader.first != self._first or len(self._topics) > 1.5 * MOST_COUNTED:
            self._first, self._read, self._topics, self._briefs = reader.first, {}, {}, {}
        self.older = sum(ends.values()) - sum(reader.first.values()) > MOST_COUNTED
        start = {number: max(self._read.get(number, 0), end - MOST_COUNTED) for number, end in ends.items()}
        async for number, records in reader.between(start, ends):
            for record in records:
                with suppress(msgspec.DecodeError, ValueError, RecursionError):
                    letter = decode(record.value or b"")
                    self._topics[letter.id] = sys.intern(letter.topic)
            recent = parse(record for record in records if record.offset >= ends[number] - RECENT)
            self._briefs |= {letter.id: brief(letter) for letter in recent}
            self._read[number] = records[-1].offset + 1
        self._briefs = dict(list(self._briefs.items())[-RECENT:])
