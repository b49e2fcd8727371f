"""Holds a ranking to the size of one Kafka message, whatever the event and however long the ids."""

from collections.abc import Callable
from typing import Any

import msgspec

from purveyor.schemas import limits

Ranking = dict[str, Any]
"""In the form of a SupplierRanking."""

LOT_ENTRIES = 10_000  # over all of an event's lots
EXPLAINED_LOT_ENTRIES = 1_000  # the same, with reasons


def add_note(ranking: Ranking, note: str) -> None:
    ranking["note"] = f"{ranking['note']} {note}" if ranking.get("note") else note


def _lists(ranking: Ranking) -> list[Ranking]:
    return [ranking, *ranking.get("lots", ())]


def _without_reasons(ranking: Ranking) -> bool:
    for shortlist in _lists(ranking):
        for entry in shortlist["suppliers"]:
            entry["reasons"] = []
        if shortlist is not ranking:
            shortlist.pop("note", None)
    return False


def _shorter(ranking: Ranking) -> bool:
    long = [shortlist["suppliers"] for shortlist in _lists(ranking) if len(shortlist["suppliers"]) > 1]
    for entries in long:
        del entries[len(entries) * 3 // 4 :]
    return bool(long)


def _fewer_lots(ranking: Ranking) -> bool:
    del ranking["lots"][len(ranking["lots"]) * 3 // 4 :]
    return bool(ranking["lots"])


# Each cut says whether doing it again could help.
_CUTS: tuple[tuple[Callable[[Ranking], bool], str], ...] = (
    (_without_reasons, "Reasons and the lots' notes are left out, so that the answer fits in one message."),
    (_shorter, "The lists are cut short too."),
    (_fewer_lots, "The last lots are left out: send them as another event."),
)


def fitted(ranking: Ranking) -> Ranking:
    def fits() -> bool:
        return len(msgspec.json.encode(ranking)) <= limits.MESSAGE_BYTES

    for cut, note in _CUTS:
        if fits():
            break
        add_note(ranking, note)
        while cut(ranking) and not fits():
            pass
    return ranking
