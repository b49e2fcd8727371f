"""Settings of the archive, retraining and releases."""

from purveyor.schemas.settings.group import Group


class TrainerSettings(Group):
    """The `[trainer]` section."""
