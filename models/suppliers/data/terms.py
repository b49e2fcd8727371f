"""The terms of a query: its words and its facets. Training and serving share this."""

import math
import re
from functools import lru_cache
from itertools import pairwise

from purveyor.models.suppliers.data.query import Query
from purveyor.models.text import label, words

STEM = 5  # letters

_LEVELS = re.compile(r"\s*[|>/\\]+\s*")

FACETS = ("purchaser", "parent", "region", "category", "purchaser_category", "region_category", "auction_type")
"""The facets that `facets` gives first, in this order."""


def stem(word: str) -> str:
    return word[:STEM] + "-" if len(word) >= STEM else word


STOP_WORDS = frozenset(
    """
    a about above after against all along also among an and any are as at based be been before being below between both
    but by can during each etc for from has have in including inside into is it its may more near new no not of off on
    onto or other others our out over per shall should such than that the their these this those through to under up
    upon various via was were which will with within without
    bid bids contract contracts item items needed procurement provide providing provision purchase quotation request
    required service services supplied supplies supply supplying tender tenders urgent work works
    affidamento agli alla alle appalto con dal dalla degli dei del dell della delle fornitura gara lavori nel nella per
    presso servizi servizio sul sulla una
    aux avec dans des fourniture les marche par pour prestations sur travaux une
    contrato las los obras para por servicio servicios suministro
    das dem den der die eine fur leistungen lieferung mit und von zum zur
    """.split()  # noqa: SIM905
)
"""Words that say nothing of what is bought. They still count in a score, but are never given as its reason."""
STOP_TERMS = STOP_WORDS | set(map(stem, STOP_WORDS))


def text_terms(text: str) -> set[str]:
    """Words, pairs of words, and the first letters of long words, which stand in for a stemmer in any language."""
    found = words(text)
    terms = set(found)
    terms.update(list(map(stem, terms)), map(" ".join, pairwise(found)))
    return terms


@lru_cache(4096)
def _ancestors(purchaser: str) -> list[str]:
    """For an id like `Ministry > Roads > North`, the bodies from the top down, itself last."""
    levels = _LEVELS.split(purchaser, maxsplit=5)
    return [">".join(levels[: depth + 1]) for depth in range(len(levels))]


def facets(query: Query) -> list[str]:
    """Terms like `region=north`, which no text gives. One that the query lacks is an empty string."""
    purchaser, region, category = query.purchaser or "", label(query.region), label(query.category)
    auction_type, timezone = label(query.auction_type), label(query.timezone)
    top, *below = _ancestors(purchaser)
    found = [
        purchaser and f"purchaser={purchaser}",
        top and f"within={top}",
        region and f"region={region}",
        category and f"category={category}",
        purchaser and category and f"purchaser={purchaser}&category={category}",
        region and category and f"region={region}&category={category}",
        auction_type and f"auction_type={auction_type}",
        timezone and f"timezone={timezone}",
        *(f"within={body}" for body in below),
    ]
    if query.value is not None and query.value > 0:
        # Overlapping bands, so that near values share most of theirs.
        size = math.log2(query.value)
        found += [f"value={size // 1}", f"value={size // 2}/2", f"value={(size + 1) // 2}/2+1"]
    return found
