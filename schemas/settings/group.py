"""What every section of the settings has in common."""

from pydantic import BaseModel, ConfigDict


class Group(BaseModel):
    """A section refuses names it does not know, so a misspelt setting is never silently ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True)
