"""Settings of the delivery of alerts to a webhook."""

from pydantic import Field, HttpUrl, Secret, SecretStr

from purveyor.schemas.settings.group import Group


class WebhookSettings(Group):
    """The `[webhook]` section."""

    url: Secret[HttpUrl] | None = None
    """Where the dashboard's process posts backorder alerts."""
    secret: SecretStr | None = None
    """A key to sign each request with."""
    wait: float = Field(5, ge=0, le=60)
    """Seconds to wait for more alerts, to send them in one request."""
    most: int = Field(100, ge=1, le=10_000)
    """Alerts in one request."""
