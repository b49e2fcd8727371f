"""Settings of the delivery of alerts to a webhook."""

import re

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

    @field_validator("secret")
    @classmethod
    def _is_whole(cls, secret: SecretStr | None) -> SecretStr | None:
        text = secret.get_secret_value() if secret else ""
        if text.startswith("whsec_") and not re.fullmatch(r"([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}=*)?", text[6:]):
            raise ValueError("what follows whsec_ must be Base64")
        return secret
