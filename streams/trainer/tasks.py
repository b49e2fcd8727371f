"""What the trainer asks of its child process, and what comes back."""

from typing import Literal

from pydantic import BaseModel

from purveyor.models.model_file import Kind, Recipe
from purveyor.schemas.settings import Settings
from purveyor.streams.registry.files import RegistryEntry
from purveyor.streams.trainer.run_log import Comparison, QualityCheck, RunOutcome, Window


class Retrain(BaseModel):
    task: Literal["retrain"] = "retrain"
    kind: Kind
    serving: str | None = None
    digest: str | None = None  # of the last run's data
    forgotten: int = 0
    suspect: list[Window] = []
    recipe: Recipe = "default"
    by_hand: bool = False


class Measure(BaseModel):
    task: Literal["measure"] = "measure"
    kind: Kind
    has_shadow: bool = False


class TaskResult(BaseModel):
    outcome: RunOutcome
    reason: str
    entry: RegistryEntry | None = None
    digest: str | None = None  # None where the run did not look at the new data
    suspect: list[Window] | None = None  # None if as before


class OutputLine(BaseModel):
    """Of the child's output. The bytes of a model follow a line with a result."""

    progress: tuple[str, float] | None = None
    result: TaskResult | None = None
    check: QualityCheck | None = None
    comparison: Comparison | None = None
    error: str | None = None


def is_federated(settings: Settings, kind: str) -> bool:
    return kind == "backorder" and settings.federation.roster is not None
