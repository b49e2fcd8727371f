"""The messages of the federation topics. Each is an Envelope, whose header is a Round or a Reply."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_PARTIES = 200
COORDINATOR = "coordinator"  # its name as a sender

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
Stage = Literal["survey", "train", "validate", "done"]
Aggregation = Literal["mean", "trimmed-mean", "median"]
Reason = Literal["unreadable", "unknown", "forged", "replayed", "stale", "misshapen", "non-finite", "opposed"]


class FederationMessage(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Envelope(FederationMessage):
    """A signed message, with a part that anyone can read and a part that only its addressees can."""

    format: Literal[1] = 1
    sender: Name
    header: str
    """JSON, kept as text because the signature is of these very characters."""
    sealed: bytes
    signature: bytes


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


class Refusal(FederationMessage):
    """Updates of a run that were turned away for one reason."""

    party: str | None
    """Null unless the signature was good, since anyone can write a name."""
    reason: Reason
    count: int
    last_round: int


class Round(FederationMessage):
    """The coordinator's call for updates, or a run's end. It seals the round's tensors, or the final model."""

    run: Name
    """Later runs sort after earlier ones."""
    round: int
    at: datetime
    plan: Plan
    keys: dict[str, bytes]
    """For each party on the roster, the key to the sealed part, sealed to that party."""
    heard: list[str]
    """The parties whose updates were used in the round before."""
    refusals: list[Refusal]
    """All of the run's so far."""
    figures: dict[str, float] = {}
    """Of the final model, on the parties' held-out rows."""
    failure: str | None = None
    """Why the run ended without a model."""

    @property
    def stage(self) -> Stage | Literal["failed"]:
        return "failed" if self.failure else self.plan.stage(self.round)


class Reply(FederationMessage):
    """A party's answer to a round. It seals the sample count and the sums."""

    run: Name
    round: int = Field(ge=0)
