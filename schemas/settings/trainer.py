"""Settings of the archive, retraining and releases."""

from pydantic import Field

from purveyor.schemas.settings.group import Group


class TrainerSettings(Group):
    """The `[trainer]` section."""

    every_hours: float = Field(24, gt=0, le=100_000)
    """A model is retrained this long after its last run, if its data has changed."""
    new_share: float = Field(0.1, gt=0)
    """It is retrained sooner once one of its topics has grown by this share."""
    settle_seconds: float = Field(5, ge=0, le=100_000)
    """A run waits until nothing has arrived for this long, or for twelve times as long if messages keep coming."""
    start_after_seconds: float = Field(0, ge=0)
    """The trainer only archives for this long after it starts."""
    check_seconds: float = Field(60, gt=0, le=1_000_000)
    """The least time between two measurements of a model's live quality and drift."""
    niceness: int = Field(19, ge=0, le=19)
    """How far training gives way to other processes. At 19 it uses only idle cores."""
    most_rows: int = Field(1_000_000, ge=1000)
    """About how many archived messages of one topic a model learns from. It bounds a run's memory."""
    keep_versions: int = Field(10, ge=2)
    """How many versions of each model are kept for rollbacks."""
    keep_days: float | None = Field(None, gt=0, le=100_000)
    """How long a message stays in the archive after it was published; for ever if unset. Directories always stay."""
