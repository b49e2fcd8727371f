"""Settings of the dashboard, metrics and health checks."""

from purveyor.schemas.settings.group import Group


class WebSettings(Group):
    """The `[web]` section."""
