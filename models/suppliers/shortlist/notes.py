"""The sentences of a list's `note`. Each function gives an empty string where there is nothing to say."""

from collections.abc import Sequence

from purveyor.models.suppliers.data.query import Conditions, Query

_SHOWN, _LONGEST = 5, 60  # of the labels or names that a note repeats, and characters of each


def some(labels: Sequence[str], joint: str) -> str:
    shown = [f'"{label[:_LONGEST]}"' for label in labels[:_SHOWN]]
    if len(labels) > _SHOWN:
        shown.append(f"{len(labels) - _SHOWN:,} more")
    return f"{', '.join(shown[:-1])} {joint} {shown[-1]}" if len(shown) > 1 else shown[0]


def requirements(conditions: Conditions) -> str:
    needs = [f"serve {some(conditions.regions, 'or')}"] if conditions.regions else []
    if conditions.capabilities:
        needs.append(f"have {some(conditions.capabilities, 'and')}")
    return " and ".join(needs)


def guess(query: Query) -> str:
    basis = "purchaser, region and category" if query.region or query.category else "purchaser"
    return (
        "This list is a guess, because no past event resembles the description. "
        f"It rests on the {basis}, and on who has been bidding."
    )


def short(conditions: Conditions, found: int, k: int, *, has_directory: bool, has_blocks: bool) -> str:
    filled = f"Only {found} of {k} places {'is' if found == 1 else 'are'} filled." if found else "Nobody is listed."
    barred = " or ".join(word for word, any in (("blocked", has_blocks), ("excluded", conditions.exclude)) if any)
    apart = f", apart from any that are {barred}" if barred else ""
    if not (needs := requirements(conditions)):
        return (
            f"{filled} No {'other ' * bool(found)}suppliers are known{apart}. Publish past events with their "
            "`participants` to `procurement-events`, or suppliers' entries to `suppliers`."
        )
    others = f"no {'other ' * bool(found)}directory entry says so{apart}" if has_directory else "the directory is empty"
    return (
        f"{filled} A supplier must {needs}, and {others}. "
        "Publish suppliers' `regions` and `capabilities` to `suppliers`."
    )


def unresolved(field: str, unknown: Sequence[str], ambiguous: Sequence[str]) -> str:
    sentences = [f"No known supplier matches {some(unknown, 'or')} in `{field}`."] if unknown else []
    if ambiguous:
        sentences.append(f"Several suppliers match {some(ambiguous, 'and')} in `{field}`, so give the id.")
    return " ".join(sentences)


def blocked_in_include(count: int) -> str:
    who = "1 supplier in `include` is" if count == 1 else f"{count:,} suppliers in `include` are"
    return f"{who} blocked, and not listed." if count else ""


def blocked_since(count: int) -> str:
    who = "1 supplier has" if count == 1 else f"{count:,} suppliers have"
    return f"{who} been blocked since this list was made, and left out. Publish the event again for a full list."
