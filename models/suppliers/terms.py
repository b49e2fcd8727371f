"""The terms of a query: its words, in any language, and its facets. Training and serving share this."""

import math
import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from purveyor.models.suppliers.query import Query

STEM = 5  # letters

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Not \W, which would split Indic words at every vowel sign.
_PUNCTUATION = re.compile("[\x00-/:-@[-`{-\xbf\u060c\u061b\u061f\u0964\u0965\u2000-\u206f\u3000-\u3004\u3008-\u3020]")
_ASCII_WORDS = bytes(ord(chr(code).lower()) if chr(code).isalnum() and code < 128 else 32 for code in range(256))
_LEVELS = re.compile(r"\s*[|>/\\]+\s*")

FACETS = ("purchaser", "parent", "region", "category", "purchaser_category", "region_category", "auction_type")
"""The facets that `facets` gives first, in this order."""


def _letter_pairs(run: re.Match[str]) -> str:
    return f" {' '.join(map(''.join, pairwise(run[0]))) or run[0]} "


def words(text: str) -> list[str]:
    """Without case or accents. In scripts without spaces, each pair of characters stands for a word."""
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return _UNSPACED.sub(_letter_pairs, _PUNCTUATION.sub(" ", plain)).split()


def stem(word: str) -> str:
    return word[:STEM] + "-" if len(word) >= STEM else word


def text_terms(text: str) -> set[str]:
    """Words, pairs of words, and the first letters of long words, which stand in for a stemmer in any language."""
    found = words(text)
    terms = set(found)
    terms.update(list(map(stem, terms)), map(" ".join, pairwise(found)))
    return terms


@lru_cache(4096)
def label(text: str | None) -> str:
    """A region, category or capability, whatever its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text or "").casefold().split())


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
