"""One run as the coordinator keeps it: which updates count, when a round closes, and what survives a crash."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from secrets import token_hex
from typing import Literal, Self

import numpy as np
import safetensors.numpy
import structlog
from pydantic import BaseModel, Field

from purveyor.models.backorder.coordinator import Coordinator
from purveyor.models.federated.rounds import Update
from purveyor.schemas.federation import Plan, Reason, Refusal, Round
from purveyor.streams.federation.crypto import InvalidMessage, open_update, read_update
from purveyor.streams.federation.roster import Member

log = structlog.get_logger()


class Attendance(BaseModel):
    latest: int = -1  # the latest round that the party has answered, in time or not
    misses: int = 0
    awaited_from: int | None = 0  # the first round that waits for it; None since it missed one


class SavedRun(BaseModel):
    format: Literal[1] = 1
    run: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{token_hex(4)}")
    plan: Plan
    round: int = 0
    offsets: dict[int, int]  # of the updates topic, from which the open round's updates are to be read
    attendance: dict[str, Attendance] = {}
    heard: list[str] = []
    opposed: list[str] = []
    refusals: dict[str, Refusal] = {}


@dataclass
class FederationRun:
    member: Member
    minutes: SavedRun
    coordinator: Coordinator
    updates: dict[str, Update] = field(default_factory=dict)  # of the open round

    @classmethod
    def begin(cls, member: Member, plan: Plan, offsets: dict[int, int]) -> Self:
        return cls(member, SavedRun(plan=plan, offsets=offsets), Coordinator(plan))

    @classmethod
    def from_bytes(cls, member: Member, content: bytes) -> Self:
        tensors = safetensors.numpy.load(content)
        minutes = SavedRun.model_validate_json(tensors["minutes"].tobytes())
        public, private = (
            {name.removeprefix(part): tensor for name, tensor in tensors.items() if name.startswith(part)}
            for part in ("public.", "private.")
        )
        return cls(member, minutes, Coordinator(minutes.plan, minutes.round, public, private, minutes.opposed))

    def to_bytes(self) -> bytes:
        """Take it between rounds: the updates of an open round are read again from Kafka."""
        parts = {"public.": self.coordinator.public, "private.": self.coordinator.private}
        tensors = {part + name: tensor for part, named in parts.items() for name, tensor in named.items()}
        minutes = np.frombuffer(self.minutes.model_dump_json().encode(), np.uint8)
        return safetensors.numpy.save(tensors | {"minutes": minutes})

    def call(self, figures: dict[str, float] | None = None, failure: str | None = None) -> Round:
        minutes = self.minutes
        return Round(
            run=minutes.run,
            round=minutes.round,
            at=datetime.now(UTC),
            plan=minutes.plan,
            keys=dict.fromkeys(self.member.roster.parties, b""),  # filled in when it is sealed
            heard=minutes.heard,
            refusals=list(minutes.refusals.values()),
            figures=figures or {},
            failure=failure,
        )

    @property
    def awaited(self) -> list[str]:
        """The parties that the open round is still waiting for."""
        now = self.minutes.round
        parties = ((name, self._attendance(name)) for name in self.member.roster.parties)
        return [name for name, own in parties if own.awaited_from is not None and own.awaited_from <= now > own.latest]

    def receive(self, value: bytes | None) -> None:
        try:
            self._admit(value)
        except InvalidMessage as rejected:
            self._refuse(rejected.party, rejected.reason)

    def close_round(self) -> None:
        for name in self.awaited:
            log.warning("party missed the deadline", party=name, round=self.minutes.round)
            own = self._attendance(name)
            own.misses, own.awaited_from = own.misses + 1, None
        self.coordinator.advance(self.updates)
        opposed = self.minutes.opposed = self.coordinator.opposed
        for name in self.updates.keys() & opposed:
            self._refuse(name, "opposed")
        self.minutes.heard = sorted(self.updates.keys() - opposed)
        self.minutes.round, self.updates = self.coordinator.round, {}

    def _refuse(self, party: str | None, reason: Reason) -> None:
        key, refusals = f"{party or ''}/{reason}", self.minutes.refusals
        count = refusals[key].count + 1 if key in refusals else 1
        refusals[key] = Refusal(party=party, reason=reason, count=count, last_round=self.minutes.round)
        if count.bit_count() == 1:  # ever more rarely
            log.warning("update refused", **refusals[key].model_dump())

    def _attendance(self, name: str) -> Attendance:
        return self.minutes.attendance.setdefault(name, Attendance())

    def _admit(self, value: bytes | None) -> None:
        reply, envelope = read_update(value, self.member.roster)
        name, now = envelope.sender, self.minutes.round
        own = self._attendance(name)
        if reply.run != self.minutes.run:
            raise InvalidMessage("stale", name)
        if reply.round <= own.latest:
            raise InvalidMessage("replayed", name)
        if reply.round > now:
            raise InvalidMessage("misshapen", name)
        own.latest = reply.round
        if own.awaited_from is None:
            # Even a late update shows that the party is back. One that keeps missing is waited for ever less often.
            own.awaited_from = now + 3 ** (own.misses - 1) - 1
        if reply.round < now:
            raise InvalidMessage("stale", name)
        update = open_update(self.member, envelope)
        if reason := self.coordinator.fault(update):
            raise InvalidMessage(reason, name)
        self.updates[name] = update
