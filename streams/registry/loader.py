"""The models that a worker has in memory, swapped when the registry releases another version."""

import asyncio
from collections.abc import Awaitable, Callable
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
from purveyor.streams.registry.files import standing_versions
from purveyor.streams.registry.releases import Registry, check_numbers
from purveyor.streams.retry import TRANSIENT, lost_connections, retry_forever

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
        self.failed: set[str] = set()  # versions that loaded, and then failed on what an earlier one could answer
        self.problem: str | None = None  # why the released version does not serve
        self.turn = asyncio.Lock()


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

    async def fall_back(self, kind: str, reason: str, trial: Callable[[], Awaitable[bool]]) -> bool:
        """Give up the serving version for the one before it, or the plain rule, if that passes the trial."""
        if (served := self.models.get(kind)) is None:
            return False
        async with served.turn:
            if (card := served.card) is None:
                return False
            before = served.current, served.problem
            served.failed.add(card.version)
            await self._swap(kind, served)
            if passed := await trial():
                self._refuse(kind, served, card.version, f"it fails on message after message, with {reason}")
            else:
                served.failed.remove(card.version)
                served.card, (served.current, served.problem) = card, before
            return passed

    def problems(self) -> list[str]:
        return [served.problem for served in self.models.values() if served.problem]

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
                history = (await asyncio.to_thread(self._registry.model_files.releases, kind)).history
                served.releases |= {release.id: release for release in history}
            async with served.turn:
                await self._swap(kind, served)
            if served.card is not None:
                with suppress(*TRANSIENT), lost_connections():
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
        """Serve the latest release that is sound, passing over those that were rolled back."""
        versions = standing_versions(served.releases.values())
        if served.card is not None and served.card.version not in versions:
            versions.insert(0, served.card.version)  # it stays if nothing else can be loaded
        for version in reversed(versions):
            rested = monotonic() >= served.refused.get(version, -_RETRY_REFUSED) + _RETRY_REFUSED
            if version in served.failed:
                continue
            if (served.card and version == served.card.version) or (rested and await self._try(kind, served, version)):
                if version == versions[-1]:
                    served.problem = None
                break
        else:
            if served.card is not None or not served.ready.is_set():
                served.current, served.card = await asyncio.to_thread(served.build, None), None
        served.ready.set()

    async def _try(self, kind: str, served: Served[Any], version: str) -> bool:
        try:
            model = await self._load(kind, version, served)
            await asyncio.to_thread(check_numbers, model)
            served.current = await asyncio.to_thread(served.build, model)
        except Exception as error:
            self._refuse(kind, served, version, str(error))
            return False
        served.card = model.card
        log.info("serving", kind=kind, version=version)
        return True

    def _refuse(self, kind: str, served: Served[Any], version: str, reason: str) -> None:
        if version not in served.refused:
            log.error("refused a model", kind=kind, version=version, reason=reason)
        served.refused[version] = monotonic()
        served.problem = f"does not serve the {kind} model {version}: {reason[:200].rstrip('.')}"
        metrics.MODEL_REFUSALS.labels(kind).inc()
