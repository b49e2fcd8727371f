"""Made-up names of firms."""

from collections.abc import Sequence
from itertools import product

import numpy as np

_HEADS = "Ald Bren Cald Dov Esk Farn Gal Hesp Irv Jor Kel Lorn Marl Nev Osk Pell Quen Rusk Sarn Tolv Ulm Vesk Wend Yar"
_TAILS = "avik ebrook idale ogate uvane emere irun ostra umont ewick averre ondel"


def firms(count: int, trades: Sequence[str], rng: np.random.Generator) -> list[str]:
    """Distinct names such as `Keluvane Haulage`, numbered once the words run out."""
    words = [head + tail for head, tail in product(_HEADS.split(), _TAILS.split())]
    order, trade = rng.permutation(len(words)), rng.integers(len(trades), size=count)
    names = []
    for number in range(count):
        lap, word = divmod(number, len(words))
        names.append(f"{words[order[word]]} {trades[trade[number]]}" + (f" {lap + 1}" if lap else ""))
    return names


def slug(name: str) -> str:
    return name.lower().replace(",", "").replace(" ", "-")
