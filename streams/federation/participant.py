"""A party's part in a run: what it answers to each call, on its own terms and whatever the coordinator sends."""

from datetime import UTC, datetime
from typing import Any, Literal, Self

import msgspec
import numpy as np
import polars as pl
import safetensors.numpy
import structlog
from pydantic import BaseModel, ValidationError, model_validator

from purveyor.models.backorder.party import Party
from purveyor.models.backorder.training import noise_multiplier
from purveyor.models.federated import privacy
from purveyor.models.federated.masking import Masker, Unsafe
from purveyor.models.federated.rounds import Task
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import Enrolment, Plan, Reply, Round
from purveyor.schemas.settings import Settings
from purveyor.streams.federation.crypto import InvalidMessage, open_round, read_reply, write_reply
from purveyor.streams.federation.roster import Member
from purveyor.streams.federation.steps import Answer, Instruction, broadcast, group_of
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.store import Store

QUORUM = 3
_LIFETIME = 4  # times a run's epsilon

log = structlog.get_logger()


class PartyLog(BaseModel):
    """What a party remembers across restarts, so that rounds cannot be replayed to it nor its budget reset."""

    format: Literal[2] = 2
    run: str = ""
    finished: bool = True
    revealed: int = -1  # the latest round whose sum it has helped to unmask
    spent: float = 0  # in that run, as `privacy.epsilon` takes it
    earlier: float = 0  # in all runs before it

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or stored.get("format") != 1:
            return stored
        sent, earlier = stored["releases"], sum(count / multiplier**2 for multiplier, count in stored["earlier"])
        if sent["allowed"]:
            earlier += max(sent["held_out"], sent["training"] / sent["allowed"]) / sent["multiplier"] ** 2
        return {"run": stored["run"], "earlier": earlier}

    @staticmethod
    def path(member: Member, settings: Settings) -> str:
        return f"federation/{FederationTopics.of(settings).rounds}/party-{member.roster.parties[member.name][:16]}.json"

    @classmethod
    def read(cls, member: Member, settings: Settings) -> Self:
        store, path = Store(settings), cls.path(member, settings)
        try:
            return cls.model_validate_json(store.read(path))
        except FileNotFoundError:
            return cls()
        except (ValidationError, KeyError):
            raise UserError(f"{store.locate(path)} is damaged, or is from a newer Purveyor.") from None

    def is_open(self, call: Round) -> bool:
        """Whether the party has yet to see this run end, and has not gone on to a later one."""
        return not self.finished if call.run == self.run else call.run > self.run and not call.ended


class Participant:
    _step: int  # the latest that it has been called to

    def __init__(self, rows: pl.DataFrame, settings: Settings) -> None:
        self.member = member = Member.of(settings.federation, coordinating=False)
        self.log = PartyLog.read(member, settings)
        self._rows, self._settings, self._own = rows, settings, settings.federation
        self._store, self._path = Store(settings), PartyLog.path(member, settings)
        self._quorum, self._multiplier = self._own.quorum or QUORUM, noise_multiplier(settings)
        if self._quorum > (parties := len(member.roster.parties)):
            raise UserError(
                f"This party is summed with no fewer than {self._quorum} parties, and the roster has {parties}. In a"
                f" smaller group the others can work out its updates. To allow that, set federation.quorum = {parties}."
            )
        self._forget_run()

    def reply(self, call: Round, sealed: bytes) -> bytes:
        """The answer to a call of an open run or, if there is none to give, the party's enrolment."""
        self._check_terms(call)
        if call.run != self.log.run:
            self.log = PartyLog(run=call.run, finished=False, earlier=self.log.earlier + self.log.spent)
            self._save()
            self._forget_run()
        content = self._open(call, sealed)
        if call.step > self._step:
            self._step = call.step
            try:
                if answer := self._answer(call, msgspec.msgpack.decode(content, type=Instruction)):
                    return write_reply(self.member, Reply(run=call.run, step=call.step), msgspec.msgpack.encode(answer))
            except (Unsafe, InvalidMessage, msgspec.DecodeError) as error:
                log.warning("a step is refused", round=call.round, phase=call.phase, reason=str(error))
        return write_reply(self.member, Reply(run=call.run, step=call.step, enrolment=self._terms()))

    def finish(self, call: Round, sealed: bytes) -> ModelFile:
        self.log.finished = True
        self._save()
        if call.ended and call.ended.failure:
            raise NotEnoughData(f"The federation's run {call.run} failed: {call.ended.failure}.")
        model = ModelFile.from_bytes(self._open(call, sealed), "The federation's model")
        if self.log.spent:
            model.card.metrics["epsilon"] = privacy.epsilon(self.log.spent, self._own.delta)
            model.card.metrics["epsilon_all_runs"] = privacy.epsilon(self.log.earlier + self.log.spent, self._own.delta)
        return model

    def _forget_run(self) -> None:
        self._masker, self._step = Masker(self.member.name), -1
        self._party: Party | None = None
        self._plan: Plan | None = None
        self._verified: dict[bytes, tuple[str, Enrolment]] = {}
        self._dealt_to: dict[str, Enrolment] = {}
        self._masked_round = -1

    def _terms(self) -> Enrolment:
        return Enrolment(
            key=self._masker.public_key,
            at=datetime.now(UTC),
            quorum=self._quorum,
            noise=self._multiplier,
            colluders=self._own.colluders,
        )

    def _check_terms(self, call: Round) -> None:
        own = self._own
        if call.plan.aggregation != "secure" and not own.trust_coordinator:
            raise UserError(
                f"The coordinator asks to see each party's own update (aggregation = {call.plan.aggregation}), which"
                " can reveal single rows. To allow that, set federation.trust_coordinator = true."
            )
        noise_multiplier(self._settings, call.plan.recipe)
        if own.epsilon and (call.run != self.log.run or self._step < 0):
            before = self.log.earlier + (self.log.spent if call.run != self.log.run else 0)
            cap = own.lifetime_epsilon or _LIFETIME * own.epsilon
            if (after := privacy.epsilon(before + self._multiplier**-2, own.delta)) > cap:
                raise UserError(
                    f"Another run would take this party's epsilon from {privacy.epsilon(before, own.delta):.1f} to"
                    f" {after:.1f}, past its cap of {cap:g}. To go on, raise federation.lifetime_epsilon."
                )

    def _answer(self, call: Round, instruction: Instruction) -> Answer | None:
        group, masker = self._enrolments(call, instruction.group), self._masker
        if self.member.name not in group or group[self.member.name].key != masker.public_key:
            return None
        if call.phase == "update":
            return self._update(call, instruction, group)
        if call.phase == "confirm":
            is_survivor = self.member.name in instruction.survivors
            return Answer(signature=masker.confirm(instruction.survivors)) if is_survivor else None
        answer = Answer()
        if call.phase == "reveal" and masker.has_masked and self.member.name in instruction.survivors:
            answer.shares = masker.reveal(instruction.survivors, instruction.signatures)
            self.log.revealed = self._masked_round
            if self._plan and self._plan.stage(self._masked_round) != "train":  # exact counts; worth a write
                self._save()
        answer.dealing = masker.deal(group_of(group, call.plan), f"{call.run}/{call.step}".encode())
        self._dealt_to = group
        return answer

    def _update(self, call: Round, instruction: Instruction, group: dict[str, Enrolment]) -> Answer | None:
        plan, is_secure = call.plan, call.plan.aggregation == "secure"
        if is_secure and self.member.name not in instruction.dealings:
            return None
        threshold = group_of(group, plan).threshold
        if threshold > len(group) or (is_secure and group != self._dealt_to):
            raise Unsafe("the group is too small, or is not the one that holds the shares")
        if call.round <= self.log.revealed:
            raise Unsafe("a second sum for one round would give away the difference")
        if self._plan not in (None, plan) or (self._multiplier and not plan.private):
            raise Unsafe("the plan has changed, or is without differential privacy")
        if self._party is None:
            whole = self._multiplier**-2 if self._multiplier else 0
            noise = privacy.Noise(self._multiplier, self.log.spent / whole, self._spend) if whole else None
            self._party, self._plan = Party(self.member.name, self._rows, plan.private, noise), plan
        task = Task(plan, call.round, safetensors.numpy.load(instruction.tensors))
        honest = privacy.honest_parties(group[self.member.name], group.values(), threshold) if is_secure else 1
        update = self._party.answer(task, honest)
        if not is_secure:
            return Answer(rows=update.rows, values=update.values.astype(np.float32).tobytes())
        sent, self._masked_round = broadcast(call.run, call.round, plan, instruction.tensors), call.round
        return Answer(masked=self._masker.mask(update.words(task), instruction.dealings, sent).tobytes())

    def _enrolments(self, call: Round, signed: list[bytes]) -> dict[str, Enrolment]:
        """Only the parties' own signatures show that the coordinator has not made the group up."""
        known, self._verified = self._verified, {}
        for value in signed:
            if value not in known:
                reply, envelope = read_reply(value, self.member.roster)
                if reply.run != call.run or reply.enrolment is None:
                    raise Unsafe(f"{envelope.sender} has not enrolled for this run")
                known[value] = envelope.sender, reply.enrolment
            self._verified[value] = known[value]
        return dict(self._verified.values())

    def _open(self, call: Round, sealed: bytes) -> bytes:
        try:
            return open_round(self.member, call, sealed)
        except InvalidMessage:
            raise UserError(f"The coordinator's roster does not have this key for {self.member.name}.") from None

    def _spend(self, share: float) -> None:
        self.log.spent = share * self._multiplier**-2
        self._save()

    def _save(self) -> None:
        self._store.write(self._path, self.log.model_dump_json().encode())
