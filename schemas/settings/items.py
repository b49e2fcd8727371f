"""Settings of item recommendations."""

from purveyor.schemas.settings.group import Group


class ItemSettings(Group):
    """The `[items]` section."""
