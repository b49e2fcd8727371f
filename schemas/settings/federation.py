"""Settings of federated training."""

from purveyor.schemas.settings.group import Group


class FederationSettings(Group):
    """The `[federation]` section."""
