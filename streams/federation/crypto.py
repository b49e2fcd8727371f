"""Signing and sealing, with PyNaCl. Updates open only for the coordinator, and rounds only for the parties."""

from hashlib import sha256

import numpy as np
import safetensors.numpy
from nacl.exceptions import CryptoError
from nacl.public import SealedBox
from nacl.secret import SecretBox
from nacl.utils import random
from pydantic import ValidationError
from safetensors import SafetensorError

from purveyor.models.federated.rounds import Update
from purveyor.schemas.federation import COORDINATOR, Envelope, Reason, Reply, Round
from purveyor.streams.federation.roster import Member, Roster

_MOST_ROWS = 10**12


class InvalidMessage(Exception):
    def __init__(self, reason: Reason, party: str | None = None) -> None:
        self.reason, self.party = reason, party


def _context(sender: str, header: str) -> bytes:
    return sha256(f"purveyor-federation-1\0{sender}\0{header}".encode()).digest()


def _signed(member: Member, header: str, sealed: bytes) -> bytes:
    signature = member.key.sign(_context(member.name, header) + sealed).signature
    return Envelope(sender=member.name, header=header, sealed=sealed, signature=signature).model_dump_json().encode()


def _verified(value: bytes | None, roster: Roster, *, from_coordinator: bool) -> Envelope:
    try:
        envelope = Envelope.model_validate_json(value or b"")
    except ValidationError:
        raise InvalidMessage("unreadable") from None
    if envelope.sender not in ((COORDINATOR,) if from_coordinator else roster.parties):
        raise InvalidMessage("unknown")
    try:
        roster.key(envelope.sender).verify(
            _context(envelope.sender, envelope.header) + envelope.sealed, envelope.signature
        )
    except CryptoError:
        raise InvalidMessage("forged") from None
    return envelope


def _opener(member: Member) -> SealedBox:  # type: ignore[type-arg]
    return SealedBox(member.key.to_curve25519_private_key())


def _sealer(roster: Roster, name: str) -> SealedBox:  # type: ignore[type-arg]
    return SealedBox(roster.key(name).to_curve25519_public_key())


def write_round(coordinator: Member, call: Round, content: bytes) -> bytes:
    """Fills in the round's `keys`."""
    secret, roster = random(SecretBox.KEY_SIZE), coordinator.roster
    keys = {name: _sealer(roster, name).encrypt(secret) for name in roster.parties}
    header = call.model_copy(update={"keys": keys}).model_dump_json()
    return _signed(coordinator, header, bytes(SecretBox(secret).encrypt(content)))


def read_round(value: bytes | None, roster: Roster) -> tuple[Round, bytes]:
    """The round, and its part that is still sealed."""
    envelope = _verified(value, roster, from_coordinator=True)
    try:
        return Round.model_validate_json(envelope.header), envelope.sealed
    except ValidationError:
        raise InvalidMessage("unreadable", COORDINATOR) from None


def open_round(party: Member, call: Round, sealed: bytes) -> bytes:
    try:
        return SecretBox(_opener(party).decrypt(call.keys[party.name])).decrypt(sealed)
    except (KeyError, CryptoError):
        raise InvalidMessage("unknown", party.name) from None


def write_update(party: Member, reply: Reply, update: Update) -> bytes:
    header = reply.model_dump_json()
    content = safetensors.numpy.save({"rows": np.array([update.rows]), "values": np.ascontiguousarray(update.values)})
    # With the context sealed inside, another party cannot sign this update as its own.
    return _signed(party, header, _sealer(party.roster, COORDINATOR).encrypt(_context(party.name, header) + content))


def read_update(value: bytes | None, roster: Roster) -> tuple[Reply, Envelope]:
    envelope = _verified(value, roster, from_coordinator=False)
    try:
        return Reply.model_validate_json(envelope.header), envelope
    except ValidationError:
        raise InvalidMessage("unreadable", envelope.sender) from None


def open_update(coordinator: Member, envelope: Envelope) -> Update:
    context = _context(envelope.sender, envelope.header)
    try:
        content = _opener(coordinator).decrypt(envelope.sealed)
        if not content.startswith(context):
            raise InvalidMessage("replayed", envelope.sender)
        tensors = safetensors.numpy.load(content.removeprefix(context))
        rows, values = tensors["rows"].item(), tensors["values"]
    except (CryptoError, SafetensorError, KeyError, ValueError, TypeError):
        raise InvalidMessage("misshapen", envelope.sender) from None
    if not isinstance(rows, int) or not 1 <= rows <= _MOST_ROWS:
        raise InvalidMessage("misshapen", envelope.sender)
    return Update(rows, values)
