"""Generated freight tenders. A carrier bids where it has the equipment and a depot at one or both ends of the lane."""

from datetime import datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.ops.demo import END
from purveyor.ops.demo.names import firms, slug
from purveyor.schemas import topics
from purveyor.schemas.tables import Tables, schema

DAYS = 540
HUBS = (  # city, region, time zone, and kilometres east and north of Paris
    ("Rotterdam", "Benelux", "Europe/Amsterdam", 150, 340),
    ("Antwerp", "Benelux", "Europe/Brussels", 150, 260),
    ("Hamburg", "Germany", "Europe/Berlin", 530, 520),
    ("Munich", "Germany", "Europe/Berlin", 680, -80),
    ("Lille", "France", "Europe/Paris", 50, 200),
    ("Lyon", "France", "Europe/Paris", 190, -340),
    ("Milan", "Italy", "Europe/Rome", 520, -380),
    ("Naples", "Italy", "Europe/Rome", 940, -890),
    ("Barcelona", "Iberia", "Europe/Madrid", -10, -830),
    ("Porto", "Iberia", "Europe/Lisbon", -860, -860),
    ("Poznan", "Poland", "Europe/Warsaw", 1030, 390),
    ("Gdansk", "Poland", "Europe/Warsaw", 1130, 610),
)
CARGO = {
    "dry van": ("packaged food", "flat-pack furniture", "paper rolls", "home appliances", "clothing"),
    "refrigerated": ("frozen fish", "fresh fruit", "dairy products", "vaccines", "cut flowers"),
    "flatbed": ("steel coils", "sawn timber", "excavators", "concrete pipes"),
    "tanker": ("solvents", "vegetable oil", "liquid fertiliser"),
    "container": ("40 ft containers", "20 ft containers"),
}
EQUIPMENT = tuple(CARGO)
_SHARES = (0.36, 0.24, 0.16, 0.11, 0.13)
_WORDINGS = (
    "{loads} loads a week of {cargo}, {origin} to {destination}",
    "{origin} to {destination}: {cargo}, {loads} trucks",
    "Annual contract for {cargo} from {origin} to {destination}",
    "Urgent: {cargo} from {origin} to {destination}",
)
_AUCTIONS = ("sealed bid", "reverse auction", "request for quotations")
_PLACES = np.array([hub[3:] for hub in HUBS])
_KILOMETRES = np.linalg.norm(_PLACES[:, None] - _PLACES, axis=2)


def generate(size: int = 2000, seed: int = 0, end: datetime = END) -> Tables:
    """`size` procurement events with their bidders and winners, and the supplier directory."""
    rng = np.random.default_rng(seed)
    carriers = firms(max(40, size // 16), ("Haulage", "Freight", "Logistics", "Transport", "Cargo"), rng)
    ids = np.array([slug(name) for name in carriers])
    home = rng.integers(len(HUBS), size=len(carriers))
    depots = rng.random((len(carriers), len(HUBS))) < 0.3 * np.exp(-_KILOMETRES[home] / 900)
    depots[np.arange(len(carriers)), home] = True
    fleet = rng.random((len(carriers), len(EQUIPMENT))) < 0.1
    fleet[np.arange(len(carriers)), rng.choice(len(EQUIPMENT), len(carriers), p=_SHARES)] = True
    appetite = rng.normal(0, 0.6, len(carriers))

    @cache
    def interest(origin: int, destination: int, equipment: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        keen = appetite + 6 * fleet[:, equipment] + 3 * depots[:, origin] + 2 * depots[:, destination]
        keen -= _KILOMETRES[home, origin] / 600
        keenest = np.argsort(-keen)[: max(30, len(carriers) // 50)]
        return keenest, keen[keenest]

    shippers = firms(max(12, size // 80), ("Group", "Industries", "Trading", "Works"), rng)
    plants = rng.integers(len(HUBS), size=(len(shippers), 3))
    goods = rng.choice(len(EQUIPMENT), (len(shippers), 3), p=_SHARES)
    events = []
    for number, age in enumerate(np.sort(rng.integers(DAYS * 86400, size=size))[::-1], 1):
        shipper = int(rng.integers(len(shippers)))
        origin, equipment = int(plants[shipper, rng.integers(3)]), int(goods[shipper, rng.integers(3)])
        destination = (origin + int(rng.integers(1, len(HUBS)))) % len(HUBS)
        candidates, keen = interest(origin, destination, equipment)
        bidders = ids[candidates[np.argsort(-keen - rng.gumbel(0, 0.7, len(keen)))[: rng.integers(3, 8)]]].tolist()
        events.append(
            {
                "event_id": f"RFQ-{number:05}",
                "purchaser_id": slug(shippers[shipper]),
                "created_at": end - timedelta(seconds=int(age)),
                **_tender(origin, destination, EQUIPMENT[equipment], rng),
                "participants": sorted(bidders),
                "winners": bidders[:1],
            }
        )
    directory = [_entry(*carrier) for carrier in zip(carriers, depots, fleet, strict=True)]
    return {
        topics.EVENTS.name: pl.from_dicts(events, schema=schema(topics.EVENTS.message)),
        topics.SUPPLIERS.name: pl.from_dicts(directory, schema=schema(topics.SUPPLIERS.message)),
    }


def _tender(origin: int, destination: int, equipment: str, rng: np.random.Generator) -> dict[str, Any]:
    city, region, timezone, *_ = HUBS[origin]
    loads, cargo = int(rng.integers(2, 30)), CARGO[equipment][rng.integers(len(CARGO[equipment]))]
    wording = _WORDINGS[rng.integers(len(_WORDINGS))]
    return {
        "description": wording.format(loads=loads, cargo=cargo, origin=city, destination=HUBS[destination][0]),
        "category": equipment,
        "region": region,
        "timezone": timezone,
        "auction_type": _AUCTIONS[rng.integers(len(_AUCTIONS))],
        "value": round(loads * (200 + 1.6 * float(_KILOMETRES[origin, destination])) * rng.lognormal(0, 0.2), -1),
    }


def _entry(name: str, depots: NDArray[np.bool_], fleet: NDArray[np.bool_]) -> dict[str, Any]:
    hubs = [HUBS[hub] for hub in np.flatnonzero(depots)]
    equipment = [EQUIPMENT[kind] for kind in np.flatnonzero(fleet)]
    return {
        "supplier_id": slug(name),
        "name": name,
        "description": f"{' and '.join(equipment).capitalize()} fleet serving {', '.join(hub[0] for hub in hubs)}",
        "regions": sorted({hub[1] for hub in hubs}),
        "capabilities": equipment,
        "blocked": False,
    }
