"""Secure aggregation, after Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving Machine Learning".

The coordinator learns the sum of the parties' vectors modulo 2**32, and nothing else. For each sum a party:

1. `deal`s threshold shares of two new secrets to its group: the seed of its own mask, and a key for pairwise masks;
2. `mask`s its vector with its own mask, and with one for each other dealer, which that dealer subtracts;
3. `confirm`s the list of survivors, whose masked vectors arrived, by signing it;
4. `reveal`s its share of each survivor's seed and of each other dealer's key, never both for one party.

Departures from the paper:

- The keys that carry shares last for a run. So a sum's dealing can travel with the last step of the sum before.
- Step 3 is skipped when every dealer survives. A party accepts only one list for a sum, so if a threshold of parties
  take the short way, too few are left to sign a list that would reveal any key.
- Pairwise masks depend on a hash of all that the coordinator broadcast. If it sends parties different weights, their
  masks do not cancel (Pasquini et al., "Eluding Secure Aggregation in Federated Learning via Model Inconsistency").
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

import msgspec
import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey
from nacl.secret import Aead
from nacl.signing import SigningKey, VerifyKey
from numpy.typing import NDArray

from purveyor.models.federated import shamir

Words = NDArray[np.uint32]

_KEY = PublicKey.SIZE
_BOX = Aead.NONCE_SIZE + 2 * shamir.SIZE + Aead.MACBYTES  # a dealing is a public key, then a box for each party


class Unsafe(Exception):
    """The coordinator asks for something that could show it more than a sum."""


@dataclass(frozen=True)
class Group:
    """The parties that hold one another's shares, with the public key that each has made for this run."""

    keys: Mapping[str, bytes]
    threshold: int

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Of each party's shares."""
        return {name: number for number, name in enumerate(sorted(self.keys), 1)}

    @property
    def dealing_size(self) -> int:
        return _KEY + _BOX * len(self.keys)


def least_threshold(parties: int) -> int:
    """Over two thirds: the paper's bound for a coordinator that lies and has some of the parties on its side."""
    return 2 * parties // 3 + 1


@dataclass(frozen=True)
class _Dealt:
    group: Group
    context: bytes
    seed: bytes
    key: PrivateKey


@dataclass
class _Masked:
    group: Group
    digest: bytes
    shares: dict[str, bytes]  # by dealer: a share of its seed, then one of its key
    survivors: list[str] | None = None


class Masker:
    """A party's side, for one run. Its secrets are only ever in memory, and each step can be taken once."""

    def __init__(self, name: str) -> None:
        self._name, self._key = name, SigningKey.generate()
        self.public_key = bytes(self._key.verify_key)
        self._channels: dict[bytes, Aead] = {}
        self._state: _Dealt | _Masked | None = None

    @property
    def has_masked(self) -> bool:
        return isinstance(self._state, _Masked)

    def deal(self, group: Group, occasion: bytes) -> bytes:
        """Begin a new sum, and forget any other. All dealers must give the same group and occasion."""
        if group.threshold < least_threshold(len(group.keys)) or group.keys.get(self._name) != self.public_key:
            raise Unsafe("the group has too low a threshold, or lacks this party")
        seed, secret = shamir.new_secret(), shamir.new_secret()
        key, context = PrivateKey(secret), _digest(occasion, sorted(group.keys.items()), group.threshold)
        self._state, public = _Dealt(group, context, seed, key), bytes(key.public_key)
        seeds, keys = (shamir.split(each, len(group.keys), group.threshold) for each in (seed, secret))
        return public + b"".join(
            self._channel(group.keys[name]).encrypt(seed_share + key_share, context + public + self._name.encode())
            for name, seed_share, key_share in zip(group.numbers, seeds, keys, strict=True)
        )

    def mask(self, words: Words, dealings: Mapping[str, bytes], broadcast: bytes) -> Words:
        dealt, self._state = self._state, None
        if not isinstance(dealt, _Dealt):
            raise Unsafe("no shares were dealt for this sum")
        group = dealt.group
        if self._name not in dealings or dealings.keys() - group.keys.keys() or len(dealings) < group.threshold:
            raise Unsafe("the dealers are too few, or are not of the group")
        digest = _sum_digest(dealings, broadcast)
        start = _KEY + _BOX * (group.numbers[self._name] - 1)
        masked, shares = words + _stream(dealt.seed, len(words)), {}
        for name, dealing in dealings.items():
            try:
                vouched = dealt.context + dealing[:_KEY] + name.encode()
                shares[name] = self._channel(group.keys[name]).decrypt(dealing[start : start + _BOX], vouched)
                if name != self._name:
                    _add_pairwise(masked, self._name, dealt.key, name, dealing, digest)
            except CryptoError:
                raise Unsafe(f"the shares of {name} were not dealt to this group for this sum") from None
        self._state = _Masked(group, dealt.context + digest, shares)
        return masked

    def confirm(self, survivors: Iterable[str]) -> bytes:
        masked = self._with_survivors(survivors)
        return self._key.sign(_digest(masked.digest, masked.survivors)).signature

    def reveal(self, survivors: Iterable[str], signatures: Mapping[str, bytes]) -> bytes:
        """One share for each dealer, in the order of their names."""
        masked, self._state = self._with_survivors(survivors), None
        alive = set(masked.survivors or ())
        if alive != masked.shares.keys():
            signed, signers = _digest(masked.digest, masked.survivors), alive & signatures.keys()
            try:
                for name in signers:
                    VerifyKey(masked.group.keys[name]).verify(signed, signatures[name])
            except CryptoError:
                raise Unsafe("the parties were told different things") from None
            if len(signers) < masked.group.threshold:
                raise Unsafe("too few parties have confirmed the survivors")
        held = sorted(masked.shares.items())
        return b"".join(both[: shamir.SIZE] if name in alive else both[shamir.SIZE :] for name, both in held)

    def _with_survivors(self, survivors: Iterable[str]) -> _Masked:
        masked, names = self._state, sorted(set(survivors))
        if not isinstance(masked, _Masked) or masked.survivors not in (None, names):
            raise Unsafe("this sum is over, or had other survivors")
        if self._name not in names or set(names) - masked.shares.keys() or len(names) < masked.group.threshold:
            raise Unsafe("the survivors are too few, or are not of the dealers")
        masked.survivors = names
        return masked

    def _channel(self, public_key: bytes) -> Aead:
        if public_key not in self._channels:
            box = Box(self._key.to_curve25519_private_key(), VerifyKey(public_key).to_curve25519_public_key())
            self._channels[public_key] = Aead(box.shared_key())
        return self._channels[public_key]


def unmask(
    total: Words,
    group: Group,
    dealings: Mapping[str, bytes],
    broadcast: bytes,
    survivors: Sequence[str],
    revealed: Mapping[str, bytes],
) -> Words:
    """The coordinator's side: the sum of the survivors' vectors, from the sum of their masked ones."""
    total, digest = total.copy(), _sum_digest(dealings, broadcast)
    holders = sorted(revealed)[: group.threshold]
    for place, name in enumerate(sorted(dealings)):
        part = slice(place * shamir.SIZE, (place + 1) * shamir.SIZE)
        secret = shamir.join({group.numbers[holder]: revealed[holder][part] for holder in holders})
        if name in survivors:
            total -= _stream(secret, len(total))
        else:  # add the masks that it would have added
            key = PrivateKey(secret)
            for survivor in survivors:
                _add_pairwise(total, name, key, survivor, dealings[survivor], digest)
    return total


def _add_pairwise(words: Words, name: str, key: PrivateKey, other: str, dealing: bytes, digest: bytes) -> None:
    seed = sha256(Box(key, PublicKey(dealing[:_KEY])).shared_key() + digest).digest()
    (np.add if name < other else np.subtract)(words, _stream(seed, len(words)), out=words)


def _stream(seed: bytes, count: int) -> Words:
    return np.frombuffer(Cipher(ChaCha20(seed, bytes(16)), None).encryptor().update(bytes(4 * count)), "<u4")


def _sum_digest(dealings: Mapping[str, bytes], broadcast: bytes) -> bytes:
    return _digest(broadcast, sorted((name, dealing[:_KEY]) for name, dealing in dealings.items()))


def _digest(*parts: object) -> bytes:
    return sha256(msgspec.msgpack.encode(parts)).digest()
