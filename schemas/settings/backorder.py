"""Settings of backorder alerts."""

from purveyor.schemas.settings.group import Group


class BackorderSettings(Group):
    """The `[backorder]` section."""
