"""The registry's files in the store. Reading them needs no server.

models/KIND/VERSION.safetensors   the model
models/KIND/VERSION.json          its Entry
models/KIND/releases.json         what serves, what served before, whether a rollback holds, and the shadow
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from purveyor.models.model_file import Card, ModelFile
from purveyor.schemas.outputs import ModelRelease
from purveyor.schemas.settings import Settings
from purveyor.streams.store import Store

ROLLED_BACK = "rolled back from "  # begins the reason of a release that is a rollback


class RegistryEntry(BaseModel):
    """A version, and what was decided about it."""

    format: Literal[1] = 1
    card: Card
    decision: Literal["released", "refused", "shadowed"]
    reason: str
    figures: dict[str, float] = {}  # what the decision rested on
    received_until: datetime | None = None  # for a model trained on the archive, the latest arrival that it saw
    forgotten: int = 0  # how many `forget`s had been applied to its data


class Shadow(BaseModel):
    """A version that is compared with the serving one on live messages, and whose answers are not published."""

    version: str
    since: datetime


class Releases(BaseModel):
    format: Literal[1] = 1
    held: bool = False  # after a rollback, nothing is released automatically
    history: list[ModelRelease] = []  # the last one serves
    shadow: Shadow | None = None

    @property
    def serving(self) -> str | None:
        return self.history[-1].version if self.history else None


def standing_versions(history: Iterable[ModelRelease]) -> list[str]:
    """The versions that no rollback has gone back past, oldest first. The last one serves."""
    standing: list[str] = []
    rank: dict[str, int] = {}
    for number, release in enumerate(sorted(history, key=lambda release: release.at)):
        if not release.reason.startswith(ROLLED_BACK) or release.version not in rank:
            rank[release.version] = number
        standing = [*(one for one in standing if rank[one] < rank[release.version]), release.version]
    return standing


class ModelFiles:
    """Calls block, and raise OSError."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)

    def releases(self, kind: str) -> Releases:
        return self._store.document(Releases, f"models/{kind}/releases.json")

    def entries(self, kind: str) -> list[RegistryEntry]:
        """Oldest first."""
        found = []
        for name in self._store.names(f"models/{kind}"):
            if name.endswith(".json") and name != "releases.json":
                with suppress(FileNotFoundError):  # pruned meanwhile
                    found.append(self.entry(kind, name.removesuffix(".json")))
        return sorted(found, key=lambda entry: entry.card.trained_at)

    def entry(self, kind: str, version: str) -> RegistryEntry:
        return RegistryEntry.model_validate_json(self._store.read(f"models/{kind}/{version}.json"))

    def record(self, entry: RegistryEntry) -> None:
        self._store.write(f"models/{entry.card.kind}/{entry.card.version}.json", entry.model_dump_json().encode())

    def lift_hold(self, kind: str) -> None:
        self.write_releases(kind, self.releases(kind).model_copy(update={"held": False}))

    def set_shadow(self, kind: str, version: str | None) -> None:
        shadow = version and Shadow(version=version, since=datetime.now(UTC))
        self.write_releases(kind, self.releases(kind).model_copy(update={"shadow": shadow}))

    def prune(self, kind: str, keep: int) -> None:
        """Keep the `keep` versions that served last, the latest `keep` decisions, and the shadow."""
        history, shadow = (releases := self.releases(kind)).history, releases.shadow
        versions = [release.version for release in history]
        served = dict.fromkeys(reversed([*versions, *standing_versions(history), *versions[-1:]]))
        for entry in self.entries(kind)[:-keep]:
            if entry.card.version not in (*list(served)[:keep], shadow and shadow.version):
                self._store.remove(_path(kind, entry.card.version))
                self._store.remove(f"models/{kind}/{entry.card.version}.json")

    def versions(self, kind: str) -> list[dict[str, Any]]:
        """Each entry as flat JSON, with a status: serving, held, shadow, or else its decision.

        `rolled_back` says that a rollback has gone back past it.
        """
        releases = self.releases(kind)
        undone = {release.version for release in releases.history}.difference(standing_versions(releases.history))
        current: dict[str | None, str] = {releases.shadow.version: "shadow"} if releases.shadow else {}
        current[releases.serving] = "held" if releases.held else "serving"
        return [
            entry.card.model_dump(mode="json")
            | entry.model_dump(mode="json", include={"reason", "figures", "received_until"})
            | {"status": current.get(entry.card.version, entry.decision)}
            | {"rolled_back": entry.card.version in undone}
            for entry in self.entries(kind)
        ]

    def content(self, kind: str, version: str) -> bytes:
        return self._store.read(_path(kind, version))

    def model(self, kind: str, version: str) -> ModelFile:
        return ModelFile.from_bytes(self.content(kind, version), _path(kind, version))

    def has(self, kind: str, version: str) -> bool:
        return f"{version}.safetensors" in self._store.names(f"models/{kind}")

    def put(self, entry: RegistryEntry, content: bytes) -> None:
        self._store.write(_path(entry.card.kind, entry.card.version), content)
        self.record(entry)

    def write_releases(self, kind: str, releases: Releases) -> None:
        self._store.write(f"models/{kind}/releases.json", releases.model_dump_json().encode())


def _path(kind: str, version: str) -> str:
    return f"models/{kind}/{version}.safetensors"
