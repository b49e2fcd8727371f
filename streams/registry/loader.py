"""The models that a worker has in memory, swapped when the registry releases another version."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, TypeVar

import structlog
from pydantic import ValidationError

from purveyor.models.model_file import Card, ModelFile
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.outputs import ModelRelease
from purveyor.schemas.settings import Settings
from purveyor.streams import metrics
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.registry.releases import Registry
from purveyor.streams.retry import TRANSIENT, retry_forever

T = TypeVar("T")

_RECHECK = 5  # seconds between looks at the store and the cache
_RETRY_REFUSED = 30  # seconds

log = structlog.get_logger()


class Served(Generic[T]):
    """Read `current` once a batch, after `ready` is set. It is replaced whole, never changed."""

    current: T

    def __init__(self, build: Callable[[ModelFile | None], T]) -> None:
        self.build = build
        self.card: Card | None = None
        self.ready = asyncio.Event()
        self.announced = asyncio.Event()
        self.releases: dict[str, ModelRelease] = {}  # by id
        self.refused: dict[str, float] = {}  # when each version that would not load was last tried


class ModelLoader:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings, self._registry = settings, registry
        self.models: dict[str, Served[Any]] = {}

    def serve(self, kind: str, build: Callable[[ModelFile | None], T]) -> Served[T]:
        """Keep a kind's model current. `build` runs on a spare thread; None asks it for the plain rule."""
        served = self.models[kind] = Served(build)
        return served

    async def follow(self) -> None:
        await asyncio.gather(retry_forever("following model releases", self._listen), *map(self._keep, self.models))

    async def _listen(self) -> None:
        async with reading(Cluster.of(self._settings), self._settings.topic(topics.RELEASES.name)) as reader:
            async for _, records in reader.catch_up():
                self._note(records)
            self._wake()
            async for _, records in reader.follow():
                self._note(records)
                self._wake()

    def _note(self, records: list[Record]) -> None:
        for record in records:
            with suppress(ValidationError):
                release = ModelRelease.model_validate_json(record.value or b"")
                if release.kind in self.models:
                    self.models[release.kind].releases[release.id] = release

    def _wake(self) -> None:
        for served in self.models.values():
            served.announced.set()

    async def _keep(self, kind: str) -> None:
        served = self.models[kind]
        await served.announced.wait()
        while True:
            served.announced.clear()
            # The store knows of a release whose publisher died before announcing it.
            with suppress(OSError, ValidationError):
                history = (await asyncio.to_thread(self._registry.shelf.releases, kind)).history
                served.releases |= {release.id: release for release in history}
            await self._swap(kind, served)
            if served.card is not None:
                with suppress(*TRANSIENT):
                    await self._registry.keep_cached(kind, served.card.version)
            with suppress(TimeoutError):
                await asyncio.wait_for(served.announced.wait(), _RECHECK)

    async def _load(self, kind: str, version: str, served: Served[Any]) -> ModelFile:
        """With nothing to serve yet, wait out a store that is away. The plain rule would undo the model's alerts."""

        async def attempt() -> ModelFile:
            try:
                return await self._registry.load(kind, version)
            except FileNotFoundError:
                raise UserError("the store does not have its file") from None

        return await retry_forever(f"loading the {kind} model", attempt, patience=2 if served.ready.is_set() else None)

    async def _swap(self, kind: str, served: Served[Any]) -> None:
        """Serve the latest release that loads."""
        for release in sorted(served.releases.values(), key=lambda release: release.at, reverse=True):
            if served.card is not None and release.version == served.card.version:
                return
            if monotonic() < served.refused.get(release.id, -_RETRY_REFUSED) + _RETRY_REFUSED:
                continue
            try:
                model = await self._load(kind, release.version, served)
                served.current = await asyncio.to_thread(served.build, model)
            except Exception as error:
                if release.id not in served.refused:
                    log.error("refused a model", kind=kind, version=release.version, reason=str(error))
                served.refused[release.id] = monotonic()
                metrics.MODEL_REFUSALS.labels(kind).inc()
            else:
                served.card = model.card
                log.info("serving", kind=kind, version=release.version)
                break
        if served.card is None and not served.ready.is_set():
            served.current = await asyncio.to_thread(served.build, None)
        served.ready.set()
