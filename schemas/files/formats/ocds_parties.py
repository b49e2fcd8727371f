"""One id for each organisation in OCDS data. The `id` that a release gives it need hold only within that process."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import polars as pl

from purveyor.schemas.files.parts import firm_id
from purveyor.schemas.files.sheets import JsonObject, folded

_ROLE = "org|organi[sz]ation|tpa|tpo|party|supplier|tenderer|bidder|buyer"
_COUNTER = re.compile(rf"(?:(?:{_ROLE})[-_ ]?)+\d*|[a-z]?[-_]?\d{{1,4}}", re.IGNORECASE)


def organisations(release: JsonObject) -> Iterator[JsonObject]:
    """The parties, and every reference to one."""
    tender = release.get("tender") or {}
    yield from release.get("parties") or ()
    yield from filter(None, (release.get("buyer"), tender.get("procuringEntity")))
    for source in tender, *((release.get("bids") or {}).get("details") or ()):
        yield from source.get("tenderers") or ()
    for award in release.get("awards") or ():
        yield from award.get("suppliers") or ()


class Firms:
    """A firm is known by its identifier. Without one, by an id that is more than a counter, or else by its name."""

    def __init__(self, missing: Sequence[str]) -> None:
        self._missing = {*missing, ""}
        self._identifiers: dict[tuple[str, str], set[str]] = {}  # that each id and each name has been seen with

    def learn(self, release: JsonObject) -> None:
        for own in organisations(release):
            if identifier := self._identifier(own):
                for key in ("id", self._stated(own.get("id"))), ("name", _name(own)):
                    if key[1]:
                        self._identifiers.setdefault(key, set()).add(identifier)

    def identify(self, releases: Sequence[JsonObject]) -> None:
        """Replace the ids in one process's releases. That is done before they merge, since each may count anew."""

        def parties(release: JsonObject) -> dict[str, JsonObject]:
            return {self._stated(party.get("id")): dict(party) for party in release.get("parties") or ()}

        each = [parties(release) for release in releases]
        known = {local: party for own in reversed(each) for local, party in own.items()}
        for release, listed in zip(releases, each, strict=True):
            for local, party in listed.items():
                known[local] = _completed(party, known[local])
            for own in organisations(release):
                local = self._stated(own.get("id"))
                whole = _completed(own, known.get(local, {})) if local else own
                own.update(id=self._id(whole, local), name=whole.get("name"))
                if own["id"] is None:
                    del own["id"]
                if own["name"] is None:
                    del own["name"]

    def _id(self, own: JsonObject, local: str) -> str | None:
        if identifier := self._identifier(own):
            return identifier
        by_id = self._identifiers.get(("id", local), set())
        if local and len(by_id) <= 1 and not _COUNTER.fullmatch(local):
            return next(iter(by_id), local)
        by_name = self._identifiers.get(("name", _name(own)), set())
        if len(by_name) == 1:
            return next(iter(by_name))
        return _id_of_name(str(own.get("name") or "")) or (local if local and len(by_id) <= 1 else None)

    def _identifier(self, own: JsonObject) -> str | None:
        """As the standard writes it, like GB-COH-01234567."""
        identifier = own.get("identifier") or {}
        scheme, number = self._stated(identifier.get("scheme")), self._stated(identifier.get("id"))
        whole = number if not scheme or number.startswith(scheme + "-") else f"{scheme}-{number}"
        return whole if number and whole not in self._missing else None

    def _stated(self, value: object) -> str:
        text = "" if value is None else str(value).strip()
        return "" if text in self._missing else text


def _completed(own: JsonObject, party: JsonObject) -> JsonObject:
    """With what the party of the same id adds, unless its name shows it to be another firm."""
    same = not (_name(own) and _name(party)) or _name(own) == _name(party) or "roles" not in own
    return party | {key: value for key, value in own.items() if value} if same else own


def _name(own: JsonObject) -> str:
    return folded(str(own.get("name") or ""))


@lru_cache(maxsize=100_000)
def _id_of_name(name: str) -> str | None:
    return pl.select(firm_id(pl.lit(name))).item() if name else None
