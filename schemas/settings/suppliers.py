"""Settings of supplier shortlists."""

from purveyor.schemas.settings.group import Group


class SupplierSettings(Group):
    """The `[suppliers]` section."""
