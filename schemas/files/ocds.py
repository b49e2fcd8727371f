"""Open Contracting Data Standard releases and records as procurement events."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any

import polars as pl
from pydantic_core import from_json, to_json

from purveyor.schemas.files.documents import JsonEntry
from purveyor.schemas.files.parts import firm_id
from purveyor.schemas.files.sheets import JsonObject


def is_ocds(value: object) -> bool:
    return isinstance(value, dict) and "event_id" not in value and any("ocid" in one for one in _releases(value))


def events(entries: Iterable[JsonEntry], missing: Sequence[str]) -> Iterator[JsonEntry]:
    """An event for each contracting process. It keeps the release's own fields, for a mapping to choose among."""
    processes: dict[object, tuple[int, list[bytes]]] = {}  # as JSON, which takes a fifth of the memory
    for number, value, size in entries:
        if not isinstance(value, dict):
            yield number, value, size
            continue
        for release in _releases(value):
            processes.setdefault(str(release.get("ocid") or number), (number, []))[1].append(to_json(release))
    for number, packed in processes.values():
        releases = sorted(map(from_json, packed), key=lambda release: str(release.get("date") or ""))
        try:
            process = reduce(_merged, releases)
            event = process | _event(process, releases[0].get("date"), missing)
        except (AttributeError, TypeError):
            yield number, ValueError("does not follow the OCDS release schema", packed[0].decode()), 0
        else:
            yield number, event, sum(map(len, packed))


def _releases(value: JsonObject) -> list[JsonObject]:
    if isinstance(value.get("compiledRelease"), dict):
        return [value["compiledRelease"]]
    inner = value.get("records") or value.get("releases")
    if not isinstance(inner, list):
        return [value]
    return [release for each in inner if isinstance(each, dict) for release in _releases(each)]


def _merged(old: Any, new: Any) -> Any:
    """The standard's rule: a later value replaces an earlier one, and lists of objects merge by id."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list) and all(isinstance(x, dict) and "id" in x for x in old + new):
        return list(_merged({each["id"]: each for each in old}, {each["id"]: each for each in new}).values())
    return new


@lru_cache(maxsize=100_000)
def _id_of_name(name: str) -> str | None:
    return pl.select(firm_id(pl.lit(name))).item()  # type: ignore[no-any-return]


def _event(process: JsonObject, first_date: str | None, missing: Sequence[str]) -> JsonObject:
    def ids(organisations: Iterable[JsonObject]) -> list[str]:
        def id_of(own: JsonObject) -> str | None:
            stated = (own.get("id"), (own.get("identifier") or {}).get("id"))
            known = next((str(one) for one in stated if one and str(one) not in missing), None)
            return known or _id_of_name(str(own.get("name") or ""))

        return list(dict.fromkeys(filter(None, map(id_of, organisations))))

    tender = process.get("tender") or {}
    awards = [one for one in process.get("awards") or () if one.get("status") not in ("cancelled", "unsuccessful")]
    bids = (process.get("bids") or {}).get("details") or ()
    items = tender.get("items") or ()
    winners = ids(supplier for award in awards for supplier in award.get("suppliers") or ())
    bidders = ids(bidder for source in (tender, *bids) for bidder in source.get("tenderers") or ())
    texts = [tender.get("title"), tender.get("description"), *(item.get("description") for item in items)]
    texts = texts if any(texts) else [award.get("title") or award.get("description") for award in awards]
    # Some publishers date every release by the day of the export, so the earliest date is the best sign of the opening.
    starts = [(tender.get(period) or {}).get("startDate") for period in ("tenderPeriod", "contractPeriod")]
    dates = [first_date, *starts, *(award.get("date") for award in awards)]
    return {
        "event_id": process.get("ocid"),
        "purchaser_id": next(iter(ids([process.get("buyer") or {}, tender.get("procuringEntity") or {}])), None),
        "description": " | ".join(dict.fromkeys(filter(None, texts))),
        "created_at": starts[0] or min(filter(None, dates), default=None),
        "category": next(filter(None, ((item.get("classification") or {}).get("id") for item in items)), None)
        or tender.get("mainProcurementCategory"),
        "auction_type": tender.get("procurementMethodDetails") or tender.get("procurementMethod"),
        "value": (tender.get("value") or {}).get("amount"),
        "participants": list(dict.fromkeys(bidders + winners)) or None,
        "winners": winners or None,
    }
