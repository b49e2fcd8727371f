"""Alerts that a user has put aside until a time. They are in the store, a file each, and so outlive Redis.

A snooze is of one notice of an item's alert. The notice rises when the alert worsens or opens again, which ends the
snooze without anything being written.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, ValidationError

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import message_id
from purveyor.streams.state.alerts import state_keys
from purveyor.streams.store import Store

LONGEST = timedelta(days=36_525)
_KEPT = timedelta(days=7)  # after its end, for the webhook to send its reminder


class Notice(NamedTuple):
    """An alert, from when it opens or worsens until it next does."""

    key: str  # the alert's field in Redis
    number: int

    @classmethod
    def of(cls, alert: Mapping[str, Any]) -> "Notice":
        return cls(state_keys([alert["sku"]], [alert["location"]])[0], alert.get("notice") or 0)


Snoozed = Mapping[Notice, datetime]  # until when


class Snooze(BaseModel):
    format: Literal[1, 2] = 2
    sku: str
    location: str | None
    notice: int = 0  # format 1 has none, like the alerts of its time
    until: AwareDatetime

    @property
    def subject(self) -> Notice:
        return Notice.of(vars(self))

    @property
    def file(self) -> str:
        """A file never changes, so readers need only list the folder."""
        notice = f"-{self.notice}" if self.format > 1 else ""
        return f"{message_id(self.subject.key)}{notice}-{self.until.timestamp() * 1000:.0f}.json"


class Snoozes:
    """Calls block, and raise OSError."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._read: dict[str, Snooze] = {}

    def active(self) -> Snoozed:
        now = datetime.now(UTC)
        return {snooze.subject: snooze.until for snooze in self._all() if snooze.until > now}

    def ended(self) -> list[Snooze]:
        now = datetime.now(UTC)
        return [snooze for snooze in self._all() if snooze.until <= now]

    def set(self, alert: Mapping[str, Any], end: timedelta | datetime) -> Snooze:
        """Snooze an alert for a length or until a time, in place of any earlier snooze. A length of zero wakes it."""
        now, earlier = datetime.now(UTC), self._all()
        length = end if isinstance(end, timedelta) else end - now
        if not timedelta(0) <= length <= LONGEST:
            raise UserError("A snooze ends in the future, and within 100 years.")
        snooze = Snooze(
            sku=alert["sku"], location=alert["location"], notice=Notice.of(alert).number, until=now + length
        )
        self._store.write(f"snoozes/{snooze.file}", snooze.model_dump_json().encode())
        for old in earlier:
            is_replaced = (old.sku, old.location) == (snooze.sku, snooze.location)
            if old.file != snooze.file and (is_replaced or old.until < now - _KEPT):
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
