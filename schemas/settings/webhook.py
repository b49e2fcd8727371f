"""Settings of the delivery of alerts to a webhook."""

from purveyor.schemas.settings.group import Group


class WebhookSettings(Group):
    """The `[webhook]` section."""
