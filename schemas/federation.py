"""The messages of the federation topics. Each is an Envelope, whose header is a Round or a Reply."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

MOST_PARTIES = 200
MOST_MASKING = 50  # parties under secure aggregation, where one message carries shares for every pair of them
COORDINATOR = "coordinator"  # its name as a sender

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
Stage = Literal["survey", "train", "validate", "done"]
Phase = Literal["enrol", "deal", "update", "confirm", "reveal"]
State = Literal["idle", "running", "stalled", "stopped"]
Aggregation = Literal["secure", "mean", "trimmed-mean", "median"]
Reason = Literal["unreadable", "unknown", "forged", "replayed", "stale", "misshapen", "non-finite", "opposed"]


class FederationMessage(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Envelope(FederationMessage):
    """A signed message, with a part that anyone can read and a part that only its addressees can."""

    format: Literal[2] = 2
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
    private: bool = False
    """Whether parties bound each item's part in their sums, as differential privacy needs."""

    def stage(self, number: int) -> Stage:
        if number > self.rounds:
            return "validate" if number == self.rounds + 1 else "done"
        return "train" if number else "survey"


class Enrolment(FederationMessage):
    """A party's key for one run, and its terms. The coordinator passes it on to the others, signed as it came."""

    key: bytes = Field(min_length=32, max_length=32)
    at: AwareDatetime
    quorum: int = Field(ge=1)
    """The fewest parties that it will be summed with, itself included."""
    noise: float = Field(0, ge=0, allow_inf_nan=False)
    """The noise multiplier that its budget for the run allows. 0 without differential privacy."""
    colluders: int = Field(0, ge=0)
    """How many of the others it assumes may tell the coordinator their noise."""


class Refusal(FederationMessage):
    """Updates of a run that were turned away for one reason."""

    party: str | None
    """Null unless the signature was good, since anyone can write a name."""
    reason: Reason
    count: int
    last_round: int


class Outcome(FederationMessage):
    """How a run ended."""

    run: Name
    at: datetime
    contributors: list[str] = []
    figures: dict[str, float] = {}
    """Of the final model, on the parties' held-out rows."""
    failure: str | None = None
    """Why there is no model."""


class Round(FederationMessage):
    """The coordinator's call for one step of a round, or a run's end. It seals an instruction, or the final model."""

    run: Name
    """Later runs sort after earlier ones."""
    round: int = Field(ge=0)
    step: int
    """Counts the run's calls. A call that is announced again keeps its number."""
    phase: Phase
    state: State
    """Idle until a party wants a model, stalled while there is no quorum, or stopped with its coordinator."""
    since: datetime
    """When the round began."""
    at: datetime
    plan: Plan
    keys: dict[str, bytes]
    """For each party on the roster, the key to the sealed part, sealed to that party."""
    heard: list[str]
    """The parties whose updates were used in the round before."""
    present: list[str]
    """The parties that are answering."""
    quorum: int
    """How many it takes to go on."""
    refusals: list[Refusal]
    """All of the run's so far."""
    outcome: Outcome | None = None
    """Of the latest run that has ended, which may be this one."""

    @property
    def ended(self) -> Outcome | None:
        return self.outcome if self.outcome and self.outcome.run == self.run else None

    @property
    def stage(self) -> Stage | Literal["idle", "stopped", "failed"]:
        if self.ended:
            return "failed" if self.ended.failure else "done"
        return self.state if self.state in ("idle", "stopped") else self.plan.stage(self.round)

    @property
    def missing(self) -> list[str]:
        return [] if self.state == "idle" else [name for name in self.keys if name not in self.present]


class Reply(FederationMessage):
    """A party's answer to a step, which it seals, or else its enrolment."""

    run: Name
    step: int = Field(ge=0)
    enrolment: Enrolment | None = None
