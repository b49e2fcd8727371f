"""Settings of item recommendations."""

from pydantic import Field

from purveyor.schemas.settings.group import Group


class ItemSettings(Group):
    """The `[items]` section."""

    encoder: str = Field("sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """The pretrained BERT that reads products and items: a Hugging Face name, or a folder. A model remembers it."""
    horizon_days: float = Field(28, gt=0)
    """`new_items` are those that a buyer is likely to start ordering within this many days of the next order."""
