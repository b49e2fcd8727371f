"""Settings of the delivery of alerts to a webhook."""

import re
from datetime import time
from zoneinfo import ZoneInfo

from pydantic import Field, HttpUrl, Secret, SecretStr, field_validator

from purveyor.schemas.settings.group import Group


class WebhookSettings(Group):
    """The `[webhook]` section."""

    url: Secret[HttpUrl] | None = None
    """Where the dashboard's process posts backorder alerts."""
    secret: SecretStr | None = None
    """A key to sign each request with: any text, or `whsec_` and Base64."""
    wait: float = Field(5, ge=0, le=60)
    """Seconds to wait for more alerts, to send them in one request."""
    most: int = Field(100, ge=1, le=10_000)
    """Alerts in one request."""
    digest_at: time | None = None
    """A time of day, like `07:00`, at which to post one digest of the open alerts instead of each change."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The zone of `digest_at`, like `Europe/Rome`."""

    @field_validator("digest_at")
    @classmethod
    def _has_no_offset(cls, at: time | None) -> time | None:
        if at and at.tzinfo:
            raise ValueError("write it like 07:00, and give its zone in webhook.timezone")
        return at

    @field_validator("secret")
    @classmethod
    def _is_whole(cls, secret: SecretStr | None) -> SecretStr | None:
        text = secret.get_secret_value() if secret else ""
        if text.startswith("whsec_") and not re.fullmatch(r"([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}=*)?", text[6:]):
            raise ValueError("what follows whsec_ must be Base64")
        return secret
