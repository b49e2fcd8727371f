"""One run as the coordinator keeps it: which answers count, what the next step is, and what survives a crash."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from math import prod
from secrets import token_hex
from typing import Literal, Self

import msgspec
import numpy as np
import safetensors.numpy
import structlog
from nacl.exceptions import CryptoError
from pydantic import BaseModel, ConfigDict, Field

from purveyor.models.backorder.coordinator import Coordinator
from purveyor.models.federated import shamir
from purveyor.models.federated.masking import Group, Words, unmask
from purveyor.models.federated.rounds import Update
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import Enrolment, Outcome, Phase, Plan, Reason, Refusal, Round, State
from purveyor.streams.federation.attendance import Attendance, Enrolled
from purveyor.streams.federation.crypto import InvalidMessage, open_reply, read_reply
from purveyor.streams.federation.roster import Member
from purveyor.streams.federation.steps import Answer, Instruction, broadcast, group_of

_MOST_ROWS = 10**12
_SIGNATURE = 64  # bytes

log = structlog.get_logger()
_now = partial(datetime.now, UTC)


class RunFailed(UserError):
    """A run ended without a model, for a reason that a new run need not have."""


class SavedRun(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal[2] = 2
    run: str = Field(default_factory=lambda: f"{_now():%Y%m%d-%H%M%S-%f}-{token_hex(4)}")
    plan: Plan
    private_plan: Plan  # replaces it if a party that wants differential privacy is there at the start
    idle: bool = False
    round: int = 0
    since: datetime = Field(default_factory=_now)
    step: int = 0
    phase: Phase = "enrol"
    offsets: dict[int, int]  # of the updates topic, from which the open step's answers are to be read
    attendance: Attendance = Field(default_factory=Attendance)
    group: dict[str, Enrolled] = {}  # the one that the open step names
    holders: dict[str, Enrolled] = {}  # the group that holds the shares of the open sum
    dealings: dict[str, bytes] = {}
    survivors: list[str] = []
    signatures: dict[str, bytes] = {}
    heard: list[str] = []
    opposed: list[str] = []
    contributions: dict[str, int] = {}
    refusals: dict[str, Refusal] = {}
    outcome: Outcome | None = None


@dataclass
class FederationRun:
    member: Member
    quorum: int
    saved: SavedRun
    coordinator: Coordinator
    total: Words  # of the survivors' masked updates
    answers: dict[str, Answer] = field(default_factory=dict)  # to the open step
    stalled: bool = False
    _answering: set[str] = field(default_factory=set)  # parties that have spoken since the step began or last lapsed
    _answered_before: set[str] = field(default_factory=set)  # and those that had, before it lapsed

    @classmethod
    def begin(cls, member: Member, quorum: int, saved: SavedRun) -> Self:
        return cls(member, quorum, saved, Coordinator(saved.plan), np.zeros(0, np.uint32))

    @classmethod
    def from_bytes(cls, member: Member, quorum: int, content: bytes) -> Self:
        tensors = safetensors.numpy.load(content)
        saved = SavedRun.model_validate_json(tensors["run"].tobytes())
        public, private = (
            {name.removeprefix(part): tensor for name, tensor in tensors.items() if name.startswith(part)}
            for part in ("public.", "private.")
        )
        coordinator = Coordinator(saved.plan, saved.round, public, private, saved.opposed, saved.contributions)
        return cls(member, quorum, saved, coordinator, tensors["total"])

    def to_bytes(self) -> bytes:
        """Take it between steps: the answers to an open step are read again from Kafka."""
        parts = {"public.": self.coordinator.public, "private.": self.coordinator.private}
        tensors = {part + name: tensor for part, named in parts.items() for name, tensor in named.items()}
        saved = np.frombuffer(self.saved.model_dump_json().encode(), np.uint8)
        return safetensors.numpy.save(tensors | {"run": saved, "total": self.total})

    def call(self, *, stopped: bool = False) -> Round:
        saved = self.saved
        state: State = "idle" if saved.idle else "stalled" if self.stalled else "running"
        return Round(
            run=saved.run,
            round=saved.round,
            step=saved.step,
            phase=saved.phase,
            state="stopped" if stopped else state,
            since=saved.since,
            at=_now(),
            plan=saved.plan,
            keys=dict.fromkeys(self.member.roster.parties, b""),  # filled in when it is sealed
            heard=saved.heard,
            present=self.present,
            quorum=max([self.quorum, *(saved.attendance.enrolled[name].terms.quorum for name in self.present)]),
            refusals=list(saved.refusals.values()),
            outcome=saved.outcome,
        )

    def instruction(self) -> bytes:
        saved = self.saved
        instruction = Instruction([each.signed for each in saved.group.values()])
        if saved.phase == "update":
            instruction.tensors, instruction.dealings = self._tensors(), saved.dealings
        elif saved.phase in ("confirm", "reveal"):
            instruction.survivors, instruction.signatures = saved.survivors, saved.signatures
        return msgspec.msgpack.encode(instruction)

    @property
    def present(self) -> list[str]:
        if self.stalled or self.saved.phase == "enrol":
            return sorted(self._answering | self._answered_before)
        return sorted(self.saved.group)

    @property
    def awaited(self) -> list[str]:
        """The parties that the open step is still waiting for. One with a new key has restarted, and cannot answer."""
        saved = self.saved
        if saved.phase == "enrol":
            return [name for name in self.member.roster.parties if name not in self._answering and not saved.round]
        enrolled = saved.attendance.enrolled
        waiting = (name for name in self._asked() if name not in self.answers)
        return [name for name in waiting if enrolled[name].terms.key == saved.group[name].terms.key]

    @property
    def can_close(self) -> bool:
        """Whether the step has enough answers, or the parties that are there can try the round again."""
        return self._has_enough() or bool(self._next_group())

    def receive(self, value: bytes | None) -> None:
        try:
            self._admit(value)
        except InvalidMessage as rejected:
            self._refuse(rejected.party, rejected.reason)

    def lapse(self) -> None:
        """The step has waited in vain. Parties must speak again to count as present."""
        self.stalled, self._answered_before, self._answering = True, self._answering, set()

    def close_step(self) -> None:
        saved, enough, group = self.saved, self._has_enough(), self._next_group()
        for name in self.awaited if saved.phase != "enrol" else ():
            log.warning("party missed the deadline", party=name, round=saved.round)
            saved.attendance.miss(name, saved.round)
        if saved.phase == "enrol" and saved.round == 0 and any(each.terms.noise for each in group.values()):
            saved.plan = self.coordinator.plan = saved.private_plan
        if saved.phase == "reveal":
            self._finish_sum()
        elif saved.phase == "update" and enough and not self._is_secure:
            self._advance({name: self._update(answer) for name, answer in self.answers.items()})

        if enough and self._is_secure and saved.phase != "enrol":
            self._go_on(group)
        else:
            saved.group, saved.phase = group, ("deal" if self._is_secure else "update") if group else "enrol"
        saved.step += 1
        self.answers, self.stalled, self._answering, self._answered_before = {}, False, set(), set()

    def end(self, figures: dict[str, float], failure: str | None = None) -> None:
        contributors = [] if failure else sorted(self.coordinator.contributions)
        saved = self.saved
        saved.outcome = Outcome(run=saved.run, at=_now(), contributors=contributors, figures=figures, failure=failure)

    def _go_on(self, next_group: dict[str, Enrolled]) -> None:
        """To the next step of secure aggregation."""
        saved = self.saved
        if saved.phase == "update":
            saved.survivors, saved.signatures = sorted(self.answers), {}
            masked = [np.frombuffer(answer.masked, np.uint32) for answer in self.answers.values()]
            self.total = np.sum(masked, axis=0, dtype=np.uint32)
        elif saved.phase == "confirm":
            saved.signatures = {name: answer.signature for name, answer in self.answers.items()}
        else:
            saved.holders, saved.phase = saved.group, "update"
            saved.dealings = {name: answer.dealing for name, answer in self.answers.items()}
            return
        if saved.phase == "update" and len(saved.survivors) < len(saved.dealings):
            saved.phase = "confirm"
        else:
            enrolled = saved.attendance.enrolled
            saved.phase, saved.group = "reveal", next_group | {name: enrolled[name] for name in self.answers}

    def _finish_sum(self) -> None:
        """A party that has revealed shares answers that round no more, so a sum that is lost now cannot be repeated."""
        saved, task = self.saved, self.coordinator.task
        holders, words = self._group(saved.holders), None
        revealed = {name: answer.shares for name, answer in self.answers.items() if answer.shares}
        if len(revealed) >= holders.threshold:
            sent = broadcast(saved.run, saved.round, saved.plan, self._tensors())
            try:
                words = unmask(self.total, holders, saved.dealings, sent, saved.survivors, revealed)
            except CryptoError:
                log.warning("a party dealt an unusable key", round=saved.round)
        if words is not None:
            self._advance(Update.from_words(words, task, self.coordinator.shape), saved.survivors)
        elif task.stage == "train":
            log.warning("too many parties left at once, so a round is skipped", round=saved.round)
            self._advance(Update(1, np.zeros(self.coordinator.shape)), [])
        else:
            raise RunFailed(f"Too many parties left at once in round {saved.round}, which cannot be repeated.")

    def _advance(self, updates: Update | dict[str, Update], summed: list[str] | None = None) -> None:
        saved, coordinator = self.saved, self.coordinator
        if isinstance(updates, Update):
            saved.heard = summed or []
            coordinator.advance_by_sum(updates, saved.heard)
        else:
            coordinator.advance(updates)
            saved.heard = sorted(updates.keys() - coordinator.opposed)
            for name in updates.keys() & coordinator.opposed:
                self._refuse(name, "opposed")
        saved.round, saved.since = coordinator.round, _now()
        saved.opposed, saved.contributions = coordinator.opposed, coordinator.contributions

    @property
    def _is_secure(self) -> bool:
        return self.saved.plan.aggregation == "secure"

    def _tensors(self) -> bytes:
        return safetensors.numpy.save(self.coordinator.public)

    def _group(self, members: dict[str, Enrolled]) -> Group:
        return group_of({name: each.terms for name, each in members.items()}, self.saved.plan)

    def _asked(self) -> list[str]:
        saved = self.saved
        if saved.phase == "confirm":
            return saved.survivors
        return list(saved.dealings if saved.phase == "update" and self._is_secure else saved.group)

    def _has_enough(self) -> bool:
        return len(self.answers) >= max(self.quorum, self._group(self.saved.group).threshold)

    def _next_group(self) -> dict[str, Enrolled]:
        """A party that wants differential privacy cannot come late to a run that was planned without it."""
        saved, names = self.saved, self._answering | (self.answers.keys() if self._has_enough() else set())
        if not saved.plan.private and (saved.round or saved.phase != "enrol"):
            names = {name for name in names if not saved.attendance.enrolled[name].terms.noise}
        return saved.attendance.group(names, saved.round, self.quorum)

    def _refuse(self, party: str | None, reason: Reason) -> None:
        key, refusals = f"{party or ''}/{reason}", self.saved.refusals
        count = refusals[key].count + 1 if key in refusals else 1
        refusals[key] = Refusal(party=party, reason=reason, count=count, last_round=self.saved.round)
        if count.bit_count() == 1:  # ever more rarely
            log.warning("update refused", **refusals[key].model_dump())

    def _admit(self, value: bytes | None) -> None:
        reply, envelope = read_reply(value, self.member.roster)
        name, saved = envelope.sender, self.saved
        if reply.run != saved.run:
            raise InvalidMessage("stale", name)
        if reply.enrolment and not envelope.sealed:
            self._enrol(name, reply.enrolment, envelope.model_dump_json().encode())
        elif reply.step < saved.step:
            raise InvalidMessage("stale", name)
        elif name in self.answers:
            raise InvalidMessage("replayed", name)
        elif reply.step > saved.step or name not in self._asked():
            raise InvalidMessage("misshapen", name)
        else:
            try:
                answer = msgspec.msgpack.decode(open_reply(self.member, envelope), type=Answer)
            except msgspec.DecodeError:
                raise InvalidMessage("misshapen", name) from None
            if reason := self._fault(name, answer):
                raise InvalidMessage(reason, name)
            self.answers[name] = answer
        self._answering.add(name)

    def _enrol(self, name: str, terms: Enrolment, signed: bytes) -> None:
        saved = self.saved
        if (known := saved.attendance.enrolled.get(name)) and terms.at <= known.terms.at:
            raise InvalidMessage("replayed", name)
        saved.attendance.enrolled[name] = Enrolled(terms=terms, signed=signed)
        if saved.idle:
            saved.idle, saved.since, self.stalled = False, _now(), False

    def _fault(self, name: str, answer: Answer) -> Reason | None:
        saved, count = self.saved, prod(self.coordinator.shape) if self.saved.phase == "update" else 0
        if saved.phase == "update" and not self._is_secure:
            if len(answer.values) == 4 * count and 1 <= answer.rows <= _MOST_ROWS:
                return self.coordinator.fault(self._update(answer))
            fits = False
        elif saved.phase == "update":
            fits = len(answer.masked) == 4 * (count + 1)
        elif saved.phase == "confirm":
            fits = len(answer.signature) == _SIGNATURE
        else:
            shares = shamir.SIZE * len(saved.dealings) if saved.phase == "reveal" and name in saved.survivors else 0
            fits = len(answer.dealing) == self._group(saved.group).dealing_size and len(answer.shares) in (0, shares)
        return None if fits else "misshapen"

    def _update(self, answer: Answer) -> Update:
        return Update(answer.rows, np.frombuffer(answer.values, np.float32).reshape(self.coordinator.shape))
