"""Who is in a federation: the roster of public keys, and a member's own private key."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from nacl.signing import SigningKey, VerifyKey
from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import COORDINATOR, MOST_PARTIES, FederationMessage, Name
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.federation import FederationSettings
from purveyor.streams.store import Store

_LAST_USED = "federation/roster.json"


def _usable(public: str) -> str:
    try:
        VerifyKey(bytes.fromhex(public)).to_curve25519_public_key()
    except (ValueError, RuntimeError):
        raise ValueError("it is not a public key as `purveyor federate keygen` prints them") from None
    return public.lower()


PublicKey = Annotated[str, AfterValidator(_usable)]


class Roster(FederationMessage):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    format: Literal[1] = 1
    coordinator: PublicKey
    parties: dict[Name, PublicKey] = Field(min_length=1, max_length=MOST_PARTIES)

    @model_validator(mode="after")
    def _one_voice_each(self) -> Self:
        if len(set(self.parties.values())) < len(self.parties) or COORDINATOR in self.parties:
            raise ValueError(f"each party needs a key of its own, and a name other than {COORDINATOR}")
        return self

    @classmethod
    def of(cls, settings: FederationSettings) -> Self:
        if settings.roster is None:
            raise UserError("No roster is set. Give --roster, or set federation.roster.")
        try:
            return cls.model_validate(tomllib.loads(settings.roster.expanduser().read_text("utf-8-sig")))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
            raise UserError(f"{settings.roster} is not a roster. {'; '.join(problems)}") from None
        except (OSError, ValueError) as error:
            raise UserError(f"The roster {settings.roster} cannot be read: {error}") from None

    def remember(self, store: Store) -> None:
        """So that the dashboard can check the rounds of a federation whose roster was given only to a command."""
        store.write(_LAST_USED, self.model_dump_json().encode())

    @classmethod
    def known(cls, settings: Settings) -> Self | None:
        """For showing rounds: the roster that is set, or else the last one that a member used on this store."""
        if settings.federation.roster:
            return cls.of(settings.federation)
        try:
            return cls.model_validate_json(Store(settings).read(_LAST_USED))
        except FileNotFoundError:
            return None

    def key(self, name: str) -> VerifyKey:
        return VerifyKey(bytes.fromhex(self.coordinator if name == COORDINATOR else self.parties[name]))


class _KeyFile(FederationMessage):
    format: Literal[1] = 1
    seed: bytes = Field(min_length=32, max_length=32)


def generate_key(path: Path) -> str:
    """Write a new private key that only its owner can read, and return the public one."""
    key = SigningKey.generate()
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_KeyFile(seed=bytes(key)).model_dump_json() + "\n")
    except OSError as error:
        raise UserError(f"The key cannot be written to {path}: {error.strerror}.") from None
    return bytes(key.verify_key).hex()


@dataclass(frozen=True)
class Member:
    name: str
    key: SigningKey
    roster: Roster

    @classmethod
    def of(cls, settings: FederationSettings, *, coordinating: bool) -> Self:
        roster = Roster.of(settings)
        if settings.key is None:
            raise UserError("No key is set. Give --key, or set federation.key; `purveyor federate keygen` makes one.")
        try:
            key = SigningKey(_KeyFile.model_validate_json(settings.key.expanduser().read_bytes()).seed)
        except OSError as error:
            raise UserError(f"The key {settings.key} cannot be read: {error.strerror}.") from None
        except ValidationError:
            raise UserError(f"{settings.key} is not a key from `purveyor federate keygen`.") from None
        public = bytes(key.verify_key).hex()
        for name, listed in ({COORDINATOR: roster.coordinator} if coordinating else roster.parties).items():
            if listed == public:
                return cls(name, key, roster)
        role = "the coordinator's" if coordinating else "a party's"
        raise UserError(f"{settings.roster} does not list {settings.key} as {role} key. Its public key is {public}.")
