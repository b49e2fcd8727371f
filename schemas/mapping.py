"""How a user's own columns or fields become a topic's."""

from purveyor.schemas.settings.group import Group


class Mapping(Group):
    """A mapping for a file or a topic."""
