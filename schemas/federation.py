"""The messages of the federation topics."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_PARTIES = 200

Stage = Literal["survey", "train", "validate", "done"]
Aggregation = Literal["mean", "trimmed-mean", "median"]


class FederationMessage(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Plan(FederationMessage):
    """How a run trains. Round 0 surveys the data, `rounds` rounds train, and one more validates."""

    recipe: Literal["default", "paper"]
    hidden: tuple[int, ...]
    """The sizes of the hidden layers."""
    rounds: int = Field(ge=1, le=10_000)
    aggregation: Aggregation

    def stage(self, number: int) -> Stage:
        if number > self.rounds:
            return "validate" if number == self.rounds + 1 else "done"
        return "train" if number else "survey"
