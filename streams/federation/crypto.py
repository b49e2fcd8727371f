"""Signing and sealing, with PyNaCl. Answers open only for the coordinator, and instructions only for the parties."""

from hashlib import sha256

from nacl.exceptions import CryptoError
from nacl.public import SealedBox
from nacl.secret import SecretBox
from nacl.utils import random
from pydantic import ValidationError

from purveyor.schemas.federation import COORDINATOR, Envelope, Reason, Reply, Round
from purveyor.streams.federation.roster import Member, Roster


class InvalidMessage(Exception):
    def __init__(self, reason: Reason, party: str | None = None) -> None:
        self.reason, self.party = reason, party


def _context(sender: str, header: str) -> bytes:
    return sha256(f"purveyor-federation-2\0{sender}\0{header}".encode()).digest()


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


def write_reply(party: Member, reply: Reply, content: bytes = b"") -> bytes:
    header = reply.model_dump_json()
    # With the context sealed inside, another party cannot sign this answer as its own.
    sealed = content and _sealer(party.roster, COORDINATOR).encrypt(_context(party.name, header) + content)
    return _signed(party, header, sealed)


def read_reply(value: bytes | None, roster: Roster) -> tuple[Reply, Envelope]:
    envelope = _verified(value, roster, from_coordinator=False)
    try:
        return Reply.model_validate_json(envelope.header), envelope
    except ValidationError:
        raise InvalidMessage("unreadable", envelope.sender) from None


def open_reply(coordinator: Member, envelope: Envelope) -> bytes:
    context = _context(envelope.sender, envelope.header)
    try:
        content = _opener(coordinator).decrypt(envelope.sealed)
    except CryptoError:
        raise InvalidMessage("misshapen", envelope.sender) from None
    if not content.startswith(context):
        raise InvalidMessage("replayed", envelope.sender)
    return content.removeprefix(context)
