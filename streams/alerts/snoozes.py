"""Alerts that a user has put aside until a time. They are in the store, a file each, and so outlive Redis."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import message_id
from purveyor.streams.state.alerts import state_keys
from purveyor.streams.store import Store

LONGEST = timedelta(days=366)
_KEPT = timedelta(days=7)  # after its end, for the webhook to send its reminder


class Snooze(BaseModel):
    format: Literal[1] = 1
    sku: str
    location: str | None
    until: AwareDatetime

    @property
    def key(self) -> str:
        """The alert's field in Redis."""
        return state_keys([self.sku], [self.location])[0]

    @property
    def file(self) -> str:
        """A file never changes, so readers need only list the folder."""
        return f"{message_id(self.key)}-{self.until.timestamp() * 1000:.0f}.json"


class Snoozes:
    """Calls block, and raise OSError."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._read: dict[str, Snooze] = {}

    def active(self) -> dict[str, datetime]:
        """Until when, by the alert's key."""
        now = datetime.now(UTC)
        return {snooze.key: snooze.until for snooze in self._all() if snooze.until > now}

    def locations(self, sku: str) -> list[str | None]:
        """Where an item is snoozed."""
        return [snooze.location for snooze in self._all() if snooze.sku == sku and snooze.until > datetime.now(UTC)]

    def ended(self) -> list[Snooze]:
        now = datetime.now(UTC)
        return [snooze for snooze in self._all() if snooze.until <= now]

    def set(self, sku: str, location: str | None, length: timedelta) -> Snooze:
        """Replace any earlier snooze of the alert. A length of zero ends it."""
        if not timedelta(0) <= length <= LONGEST:
            raise UserError(f"A snooze ends in the future, and within {LONGEST.days} days.")
        now, earlier = datetime.now(UTC), self._all()
        snooze = Snooze(sku=sku, location=location or None, until=now + length)
        self._store.write(f"snoozes/{snooze.file}", snooze.model_dump_json().encode())
        for old in earlier:
            if old.file != snooze.file and (old.key == snooze.key or old.until < now - _KEPT):
                self.forget(old)
        return snooze

    def forget(self, snooze: Snooze) -> None:
        self._store.remove(f"snoozes/{snooze.file}")

    def _all(self) -> list[Snooze]:
        known, found = self._read, {}
        for name in self._store.names("snoozes"):
            with suppress(FileNotFoundError, ValidationError):  # an alert whose snooze is unreadable shows
                found[name] = known.get(name) or Snooze.model_validate_json(self._store.read(f"snoozes/{name}"))
        self._read = found
        return list(found.values())
