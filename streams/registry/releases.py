"""The model registry. Versions live in the store, are cached in Redis and are announced on `model-releases`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import numpy as np
from redis.asyncio import Redis
from redis.exceptions import RedisError

from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.outputs import ModelRelease
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster, ensure_topics
from purveyor.streams.kafka.producer import Publisher, as_event
from purveyor.streams.registry.files import ROLLED_BACK, ModelFiles, RegistryEntry, Releases, standing_versions
from purveyor.streams.state.redis import connect_redis, redis_key

_REMEMBERED_RELEASES = 100
_PATIENCE = 30  # seconds
_MAY_BE_UNKNOWN = ("_values", "_days")  # tensors with such names hold facts, not weights, and NaN means "not known"


def check_numbers(model: ModelFile) -> None:
    for name, tensor in model.tensors.items():
        if tensor.dtype.kind == "f" and not name.endswith(_MAY_BE_UNKNOWN) and np.isnan(tensor).any():
            raise UserError(f"The model {model.card.version} has values that are not numbers, in {name}.")


class Registry:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings, self._redis, self.model_files = settings, redis, ModelFiles(settings)

    async def load(self, kind: str, version: str) -> ModelFile:
        """From the cache if it has a sound copy, and otherwise from the store."""
        with suppress(RedisError, UserError):
            if isinstance(content := await self._redis.hget(self._key(kind), version), bytes):
                return await asyncio.to_thread(ModelFile.from_bytes, content, "The cached model")
        return await asyncio.to_thread(self.model_files.model, kind, version)

    async def keep_cached(self, kind: str, version: str) -> None:
        if not await self._redis.hexists(self._key(kind), version):
            await self._cache(kind, version, await asyncio.to_thread(self.model_files.content, kind, version))

    async def publish(self, model: ModelFile, entry: RegistryEntry, *, over: Releases | None = None) -> bool:
        """Store a model and make it the one that serves, ending any hold; with `over`, only if that still stands."""
        await asyncio.to_thread(check_numbers, model)
        card, content = model.card, await asyncio.to_thread(model.to_bytes)
        await asyncio.to_thread(self.model_files.put, entry, content)
        await ensure_topics(self._settings)
        if over is not None and self.model_files.releases(card.kind).model_copy(update={"shadow": over.shadow}) != over:
            return False
        await self._release(card.kind, card.version, content, entry.reason, held=False)
        return True

    async def rollback(self, kind: str, version: str | None = None) -> str:
        """Serve `version`, or the latest earlier one that was not itself rolled back, and hold it there."""
        await ensure_topics(self._settings)
        releases = self.model_files.releases(kind)
        if version is None:
            if len(standing := standing_versions(releases.history)) < 2:
                raise UserError(f"There is no earlier {kind} model to go back to. See `purveyor models list`.")
            version = standing[-2]
        if not self.model_files.has(kind, version):
            raise UserError(f"The store has no {kind} model {version}. See `purveyor models list`.")
        content = self.model_files.model(kind, version).to_bytes()
        await self._release(kind, version, content, f"{ROLLED_BACK}{releases.serving}", held=True)
        return version

    async def _release(self, kind: str, version: str, content: bytes, reason: str, *, held: bool) -> None:
        before = self.model_files.releases(kind)
        history, shadow = before.history, before.shadow if before.shadow and before.shadow.version != version else None
        # Workers serve the latest release by this time, so it must rise even if clocks disagree.
        at = max([datetime.now(UTC), *(earlier.at + timedelta(milliseconds=1) for earlier in history[-1:])])
        release = ModelRelease(
            id=topics.message_id(kind, version, str(at)), kind=kind, version=version, at=at, reason=reason
        )
        self.model_files.write_releases(
            kind, Releases(held=held, history=[*history, release][-_REMEMBERED_RELEASES:], shadow=shadow)
        )
        with suppress(RedisError):  # workers fill the cache from the store when Redis is back
            await self._cache(kind, version, content)
        async with Publisher(Cluster.of(self._settings), patience=_PATIENCE) as publisher:
            announcement = as_event(topics.RELEASES, release.model_dump())
            await publisher.send(self._settings.topic(topics.RELEASES.name), [announcement])

    async def _cache(self, kind: str, version: str, content: bytes) -> None:
        replacing = self._redis.pipeline()
        replacing.unlink(self._key(kind))
        replacing.hset(self._key(kind), mapping={version: content})
        await replacing.execute()

    def _key(self, kind: str) -> str:
        return redis_key(self._settings, "model", kind)


@asynccontextmanager
async def open_registry(settings: Settings) -> AsyncIterator[Registry]:
    async with connect_redis(settings) as redis:
        yield Registry(settings, redis)
