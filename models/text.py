"""Words and labels, in any language."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Not \W, which would split Indic words at every vowel sign.
_PUNCTUATION = re.compile("[\x00-/:-@[-`{-\xbf\u060c\u061b\u061f\u0964\u0965\u2000-\u206f\u3000-\u3004\u3008-\u3020]")
_ASCII_WORDS = bytes(ord(chr(code).lower()) if chr(code).isalnum() and code < 128 else 32 for code in range(256))


def _letter_pairs(run: re.Match[str]) -> str:
    return f" {' '.join(map(''.join, pairwise(run[0]))) or run[0]} "


def words(text: str) -> list[str]:
    """Without case or accents. In scripts without spaces, each pair of characters stands for a word."""
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return _UNSPACED.sub(_letter_pairs, _PUNCTUATION.sub(" ", plain)).split()


@lru_cache(4096)
def label(text: str | None) -> str:
    """A region, category or capability, whatever its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text or "").casefold().split())
