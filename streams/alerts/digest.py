"""The webhook's daily digest: what is open, and what has changed since the last one."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from purveyor.schemas.settings.webhook import WebhookSettings
from purveyor.streams.alerts.search import OpenAlerts
from purveyor.streams.alerts.snoozes import Snoozed
from purveyor.streams.store import Store

_PATH = "webhook/digest.json"


class SentDigest(BaseModel):
    """What the last digest knew. `read` and `write` block, and raise OSError."""

    format: Literal[1] = 1
    day: date = date.min
    notices: dict[str, int] = {}  # of the alerts that were open, by key

    @classmethod
    def read(cls, store: Store) -> "SentDigest":
        try:
            return cls.model_validate_json(store.read(_PATH))
        except FileNotFoundError:
            return cls()

    def write(self, store: Store) -> None:
        store.write(_PATH, self.model_dump_json().encode())


def due(settings: WebhookSettings, last: SentDigest, now: datetime) -> date | None:
    """The day of the digest to send now, if any. A day on which none could be sent is not made up for."""
    assert settings.digest_at is not None
    local = now.astimezone(settings.timezone)
    return local.date() if local.date() > last.day and local.time() >= settings.digest_at else None


def figures(day: date, alerts: OpenAlerts, snoozed: Snoozed, last: SentDigest) -> dict[str, Any]:
    """Snoozed alerts count only under `snoozed`."""
    active = alerts.showing("active", snoozed)
    return {
        "day": day.isoformat(),
        "open": len(active),
        **active.counts(),
        "value_at_risk": active.value_at_risk(),
        "snoozed": len(alerts) - len(active),
        "new_or_worse": len(active.notices().items() - last.notices.items()),
        "closed": len(last.notices.keys() - alerts.notices().keys()),
    }


def sentence(digest: dict[str, Any]) -> str:
    text = "Backorder alerts on {day}: {open:,} open ({critical:,} critical), {snoozed:,} snoozed."
    return (text + " Since the last digest: {new_or_worse:,} new or worse, {closed:,} closed.").format_map(digest)
