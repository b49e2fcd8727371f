"""The model registry. Versions live in the store, are cached in Redis and are announced on `model-releases`.

models/KIND/VERSION.safetensors   the model
models/KIND/VERSION.json          its Entry
models/KIND/releases.json         what serves, what served before, and whether a rollback holds
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel
from redis.asyncio import Redis
from redis.exceptions import RedisError

from purveyor.models.model_file import Card, ModelFile
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.outputs import ModelRelease
from purveyor.schemas.settings import Settings
from purveyor.streams import cache
from purveyor.streams.kafka import Cluster, ensure_topics
from purveyor.streams.publisher import Publisher, as_event
from purveyor.streams.store import Store

_REMEMBERED_RELEASES = 100
_PATIENCE = 30  # seconds


class Entry(BaseModel):
    """A version, and what was decided about it."""

    format: Literal[1] = 1
    card: Card
    decision: Literal["released", "refused"]
    reason: str
    figures: dict[str, float] = {}  # what the decision rested on
    received_until: datetime | None = None  # for a model trained on the archive, the latest arrival that it saw


class Releases(BaseModel):
    format: Literal[1] = 1
    held: bool = False  # after a rollback, nothing is released automatically
    history: list[ModelRelease] = []  # the last one serves

    @property
    def serving(self) -> str | None:
        return self.history[-1].version if self.history else None


class Registry:
    """Plain methods touch only the store, and block."""

    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings, self._redis, self._store = settings, redis, Store(settings)

    def releases(self, kind: str) -> Releases:
        try:
            return Releases.model_validate_json(self._store.read(f"models/{kind}/releases.json"))
        except FileNotFoundError:
            return Releases()

    def entries(self, kind: str) -> list[Entry]:
        """Oldest first."""
        names = [name for name in self._store.names(f"models/{kind}") if name.endswith(".json")]
        found = (self._store.read(f"models/{kind}/{name}") for name in names if name != "releases.json")
        return sorted(map(Entry.model_validate_json, found), key=lambda entry: entry.card.trained_at)

    def record(self, entry: Entry) -> None:
        self._store.write(f"models/{entry.card.kind}/{entry.card.version}.json", entry.model_dump_json().encode())

    def lift_hold(self, kind: str) -> None:
        self._write(kind, self.releases(kind).model_copy(update={"held": False}))

    def prune(self, kind: str, keep: int) -> None:
        """Keep the `keep` versions that served last, and the latest `keep` decisions."""
        served = dict.fromkeys(release.version for release in reversed(self.releases(kind).history))
        for entry in self.entries(kind)[:-keep]:
            if entry.card.version not in list(served)[:keep]:
                self._store.remove(f"models/{kind}/{entry.card.version}.json")
                self._store.remove(_path(kind, entry.card.version))

    async def load(self, kind: str, version: str) -> ModelFile:
        """From the cache if it has a sound copy, and otherwise from the store."""
        with suppress(RedisError, UserError):
            if content := await self._redis.hget(self._key(kind), version):  # type: ignore[misc,unused-ignore]
                return await asyncio.to_thread(ModelFile.from_bytes, content, "The cached model")
        return await asyncio.to_thread(self._read, kind, version)

    async def keep_cached(self, kind: str, version: str) -> None:
        if not await self._redis.hexists(self._key(kind), version):  # type: ignore[misc,unused-ignore]
            await self._cache(kind, version, await asyncio.to_thread(self._store.read, _path(kind, version)))

    async def publish(self, model: ModelFile, entry: Entry) -> None:
        """Store a model and make it the one that serves. This ends any hold."""
        card, content = model.card, await asyncio.to_thread(model.to_bytes)
        await asyncio.to_thread(self._store.write, _path(card.kind, card.version), content)
        await asyncio.to_thread(self.record, entry)
        await self._release(card.kind, card.version, content, entry.reason, held=False)

    async def rollback(self, kind: str, version: str | None = None) -> str:
        """Serve `version`, or the one first released before the serving one, and hold it there."""
        releases = self.releases(kind)
        if version is None:
            order = list(dict.fromkeys(release.version for release in releases.history))
            if releases.serving is None or order[0] == releases.serving:
                raise UserError(f"There is no earlier {kind} model to go back to. See `purveyor models list`.")
            version = order[order.index(releases.serving) - 1]
        if f"{version}.safetensors" not in self._store.names(f"models/{kind}"):
            raise UserError(f"The store has no {kind} model {version}. See `purveyor models list`.")
        content = self._read(kind, version).to_bytes()
        await self._release(kind, version, content, f"rolled back from {releases.serving}", held=True)
        return version

    async def _release(self, kind: str, version: str, content: bytes, reason: str, *, held: bool) -> None:
        await ensure_topics(self._settings)
        history = self.releases(kind).history
        # Workers serve the latest release by this time, so it must rise even if clocks disagree.
        at = max([datetime.now(UTC), *(earlier.at + timedelta(milliseconds=1) for earlier in history[-1:])])
        release = ModelRelease(
            id=topics.message_id(kind, version, str(at)), kind=kind, version=version, at=at, reason=reason
        )
        self._write(kind, Releases(held=held, history=[*history, release][-_REMEMBERED_RELEASES:]))
        with suppress(RedisError):  # workers fill the cache from the store when Redis is back
            await self._cache(kind, version, content)
        async with Publisher(Cluster.of(self._settings), patience=_PATIENCE) as publisher:
            announcement = as_event(topics.RELEASES, release.model_dump())
            await publisher.send(self._settings.topic(topics.RELEASES.name), [announcement])

    async def _cache(self, kind: str, version: str, content: bytes) -> None:
        await self._redis.pipeline().unlink(self._key(kind)).hset(self._key(kind), mapping={version: content}).execute()

    def _read(self, kind: str, version: str) -> ModelFile:
        return ModelFile.from_bytes(self._store.read(_path(kind, version)), _path(kind, version))

    def _write(self, kind: str, releases: Releases) -> None:
        self._store.write(f"models/{kind}/releases.json", releases.model_dump_json().encode())

    def _key(self, kind: str) -> str:
        return cache.key(self._settings, "model", kind)


def _path(kind: str, version: str) -> str:
    return f"models/{kind}/{version}.safetensors"


@asynccontextmanager
async def open_registry(settings: Settings) -> AsyncIterator[Registry]:
    async with cache.connect(settings) as redis:
        yield Registry(settings, redis)
