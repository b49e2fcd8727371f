"""Open Contracting Data Standard releases and records as procurement events."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from purveyor.schemas import limits
from purveyor.schemas.files.formats.documents import JsonEntry
from purveyor.schemas.files.formats.ocds_parties import Firms, organisations
from purveyor.schemas.files.sheets import JsonObject

_OFF_SCHEMA = "does not follow the OCDS release schema"
# Of the lists that a mapping might read, those that the release schema replaces whole. The others merge by id.
_WHOLE_LISTS = [
    ("parties", "additionalIdentifiers"),
    *((stage, "items", "additionalClassifications") for stage in ("tender", "awards", "contracts")),
]


def is_ocds(value: object) -> bool:
    return isinstance(value, dict) and "event_id" not in value and any("ocid" in one for one in _releases(value))


class Processes:
    """The contracting processes of all the files given. Each belongs to the first file that mentions it."""

    def __init__(self, missing: Sequence[str]) -> None:
        self._firms = Firms(missing)
        self._releases: dict[str, list[bytes]] = {}  # as JSON, which takes a fifth of the memory
        self._entries: dict[Path, list[tuple[int, object]]] = {}  # a row, and its ocid or else what is wrong with it

    def add(self, file: Path, entries: Iterable[JsonEntry]) -> None:
        own = self._entries.setdefault(file, [])
        for number, value, _ in entries:
            if not isinstance(value, dict):
                own.append((number, value if isinstance(value, ValueError) else ValueError(_OFF_SCHEMA, str(value))))
                continue
            for release in _releases(value):
                ocid = str(release.get("ocid") or (file, number))
                if ocid not in self._releases:
                    own.append((number, ocid))
                self._releases.setdefault(ocid, []).append(to_json(release))
                with suppress(AttributeError, TypeError):  # reported with its event
                    self._firms.learn(release)

    def events(self, file: Path) -> Iterator[JsonEntry]:
        """An event keeps the release's own fields, for a mapping to choose among."""
        for number, ocid in self._entries[file]:
            if not isinstance(ocid, str):
                yield number, ocid, 0
                continue
            packed = self._releases[ocid]
            try:
                releases = sorted(map(from_json, packed), key=lambda release: _moment(release.get("date")))
                self._firms.identify(releases)
                process = _merged(releases)
                event = process | _event(process, releases[0].get("date"))
            except (AttributeError, TypeError):
                yield number, ValueError(_OFF_SCHEMA, packed[0].decode()), 0
            else:
                yield number, event, sum(map(len, packed))


def _releases(value: JsonObject) -> list[JsonObject]:
    if isinstance(value.get("compiledRelease"), dict):
        return [value["compiledRelease"]]
    inner = value.get("records") or value.get("releases")
    if not isinstance(inner, list):
        return [value]
    return [release for each in inner if isinstance(each, dict) for release in _releases(each)]


def _moment(date: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(date)
    except (TypeError, ValueError):
        moment = datetime(limits.YEARS[0], 1, 1, tzinfo=UTC)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _merged(releases: list[JsonObject]) -> JsonObject:
    if len(releases) == 1:
        return releases[0]
    from ocdsmerge.merge import CompiledRelease

    # Given rules, ocdsmerge does not fetch the schema.
    compiled = CompiledRelease(merge_rules=dict.fromkeys(_WHOLE_LISTS, "wholeListMerge"))
    with warnings.catch_warnings(action="ignore"):  # of an id that is twice in a list
        for release in releases:
            compiled.append(release)
    process: JsonObject = compiled.asdict()  # its InconsistentTypeError is a TypeError
    return process


def _ids(named: Iterable[JsonObject]) -> list[str]:
    return list(dict.fromkeys(one["id"] for one in named if one.get("id")))


def _lots_of(part: JsonObject) -> set[str]:
    return {str(lot) for lot in (*(part.get("relatedLots") or ()), part.get("relatedLot")) if lot is not None}


def _category(items: Iterable[JsonObject]) -> object:
    return next(filter(None, ((item.get("classification") or {}).get("id") for item in items)), None)


def _text(parts: Iterable[object]) -> str:
    return " | ".join(dict.fromkeys(map(str, filter(None, parts))))


def _outcome(bidders: Iterable[JsonObject], awards: Sequence[JsonObject], bids: Sequence[JsonObject]) -> JsonObject:
    def suppliers(award: JsonObject) -> list[JsonObject]:
        related = {str(bid) for bid in (*(award.get("relatedBids") or ()), award.get("relatedBid")) if bid}
        won = (bid for bid in bids if str(bid.get("id")) in related) if related else ()
        return award.get("suppliers") or [one for bid in won for one in bid.get("tenderers") or ()]

    standing = (award for award in awards if award.get("status") not in ("cancelled", "unsuccessful"))
    winners = _ids(one for award in standing for one in suppliers(award))
    return {"participants": list(dict.fromkeys(_ids(bidders) + winners)) or None, "winners": winners or None}


def _lots(tender: JsonObject, awards: Sequence[JsonObject], bids: Sequence[JsonObject]) -> list[JsonObject] | None:
    lots = tender.get("lots") or []
    if not 0 < len(lots) <= limits.LOTS:
        return None
    parts: dict[tuple[str, str], list[JsonObject]] = {}
    kinds = {"items": tender.get("items") or [], "awards": awards, "bids": bids}
    for kind, own in kinds.items():
        for part in own:
            for lot in _lots_of(part) or ([str(lots[0].get("id"))] if len(lots) == 1 else ()):
                parts.setdefault((lot, kind), []).append(part)
    found = []
    for lot in lots:
        items, won, offers = (parts.get((str(lot.get("id")), kind), []) for kind in kinds)
        texts = lot.get("title"), lot.get("description"), *(item.get("description") for item in items)
        found.append(
            {
                "lot_id": lot.get("id"),
                "description": _text(texts) or None,
                "category": _category(items),
                "value": (lot.get("value") or {}).get("amount"),
                **_outcome((one for bid in offers for one in bid.get("tenderers") or ()), won, bids),
            }
        )
    return found


def _event(process: JsonObject, first_date: str | None) -> JsonObject:
    def with_role(*roles: str) -> list[JsonObject]:
        parties = process.get("parties") or ()
        return [party for party in parties if any(role.strip() in roles for role in party.get("roles") or ())]

    tender = process.get("tender") or {}
    awards, items = process.get("awards") or [], tender.get("items") or ()
    bids = [bid for bid in (process.get("bids") or {}).get("details") or () if bid.get("status") != "invited"]
    bidders = [one for source in (tender, *bids) for one in source.get("tenderers") or ()]
    outcome = _outcome([*bidders, *with_role("tenderer", "supplier")], awards, bids)
    standing = [award for award in awards if award.get("status") not in ("cancelled", "unsuccessful")]
    if not outcome["winners"] and len(standing) == len(awards):
        outcome["winners"] = _ids(with_role("supplier")) or None
    names = {one["id"]: one["name"] for one in organisations(process) if one.get("id") and one.get("name")}
    texts = [tender.get("title"), tender.get("description"), *(item.get("description") for item in items)]
    # Some publishers date every release by the day of the export, so the earliest date is the best sign of the opening.
    starts = [(tender.get(period) or {}).get("startDate") for period in ("tenderPeriod", "contractPeriod")]
    dates = [first_date, *starts, *(award.get("date") for award in standing)]
    is_open = starts[0] and _moment(starts[0]) <= datetime.now(UTC)
    buyers = [process.get("buyer") or {}, tender.get("procuringEntity") or {}, *with_role("buyer", "procuringEntity")]
    return outcome | {
        "event_id": process.get("ocid"),
        "purchaser_id": next(iter(_ids(buyers)), None),
        "description": _text(texts) or _text(award.get("title") or award.get("description") for award in standing),
        "created_at": starts[0] if is_open else min(filter(None, dates), default=None),
        "category": _category(items) or tender.get("mainProcurementCategory"),
        "auction_type": tender.get("procurementMethodDetails") or tender.get("procurementMethod"),
        "value": (tender.get("value") or {}).get("amount"),
        "lots": _lots(tender, awards, bids),
        "supplier_names": [
            {"supplier_id": one, "name": str(names[one])[: limits.ID_LENGTH]}
            for one in outcome["participants"] or ()
            if one in names
        ]
        or None,
    }
