"""The supplier directory, indexed so that one change is cheap and a search does not visit every entry."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.names import SupplierNames
from purveyor.models.suppliers.data.query import TEXT_READ
from purveyor.models.suppliers.data.terms import STEM, STOP_WORDS
from purveyor.models.suppliers.shortlist.standing import Ruling, Standing
from purveyor.models.text import label, words
from purveyor.schemas.inputs import Supplier
from purveyor.schemas.tables import Tables, table_of, to_messages
from purveyor.schemas.topics import DECISIONS, SUPPLIERS

SEARCH_BUDGET = 50_000  # entries visited; the rarest words are looked up first
WEAKEST_MATCH = 0.1
RAREST = 1e-3  # no word counts as rarer than this share of texts

Slots = NDArray[np.bool_]
"""A flag for each slot of the directory."""


@dataclass(frozen=True)
class Match:
    supplier_id: str
    cosine: float
    novelty: float  # the share of the matching words that no past event holds
    words: list[str]


class SupplierIndex:
    """Each version of an entry takes the next slot, and the slot of the version before it is left dead."""

    def __init__(self) -> None:
        self.ids: list[str] = []  # by slot; replaced by another list when slots are renumbered
        self.slots: dict[str, int] = {}
        self.names = SupplierNames()
        self.standing = Standing(self.names)
        self.revision = 0
        self._alive = bytearray()
        self._lengths = array("f")
        # Slots in rising order, by word stem, `region=...` and `capability=...`.
        self._postings: defaultdict[str, array[int]] = defaultdict(partial(array, "i"))

    def read(self, tables: Tables, layer: int) -> None:
        """Take entries and decisions from tables. Decisions outrank entries, and a higher layer outranks both."""
        for supplier in to_messages(SUPPLIERS, table_of(SUPPLIERS, tables)):
            self.put(supplier)
            if supplier.blocked is not None:
                self.standing.rule(supplier.supplier_id, Ruling(supplier.blocked, layer))
        decisions = table_of(DECISIONS, tables).sort("at", nulls_last=True, maintain_order=True)
        turns = decisions["at"].rank("dense").fill_null(len(decisions) + 1) / (len(decisions) + 2)
        for decision, turn in zip(to_messages(DECISIONS, decisions), turns, strict=True):
            self.standing.decide(decision, layer + turn)

    def put(self, supplier: Supplier) -> None:
        """Its `blocked` is for `standing`, and is not read here."""
        self.names.add(supplier.supplier_id, supplier.name, replace=True)
        self.remove(supplier.supplier_id)
        capabilities = supplier.capabilities or ()
        stems = {word[:STEM] for word in words(" ".join([*capabilities, supplier.description or ""])[:TEXT_READ])}
        regions = {f"region={label(region)}" for region in supplier.regions or ()}
        slot = self.slots[supplier.supplier_id] = len(self.ids)
        for key in (*stems, *regions, *{f"capability={label(capability)}" for capability in capabilities}):
            self._postings[key].append(slot)
        self.ids.append(supplier.supplier_id)
        self._lengths.append(math.sqrt(max(len(stems), 3)))
        self._alive.append(True)

    def remove(self, supplier_id: str) -> None:
        self.revision += 1
        if supplier_id in self.slots:
            self._alive[self.slots.pop(supplier_id)] = False
        if len(self.ids) > 2 * len(self.slots) + 1000:
            self._drop_dead_slots()

    def _drop_dead_slots(self) -> None:
        alive = np.array(list(self.slots.values()), np.intp)
        renumbered = np.full(len(self.ids), -1, np.intc)
        renumbered[alive] = np.arange(len(alive))
        for key in list(self._postings):
            slots = renumbered[self._holding(key)]
            self._postings[key] = array("i", slots[slots >= 0].tobytes())
            if not self._postings[key]:
                del self._postings[key]
        self.ids = list(self.slots)
        self.slots = {supplier_id: slot for slot, supplier_id in enumerate(self.ids)}
        self._alive = bytearray(np.array(self._alive)[alive])
        self._lengths = array("f", np.array(self._lengths)[alive].tobytes())

    def _holding(self, key: str) -> NDArray[np.intc]:
        return np.array(self._postings.get(key, ()), np.intc)

    def _any_of(self, keys: Iterable[str]) -> Slots:
        found = np.zeros(len(self.ids), bool)
        for key in keys:
            found[self._holding(key)] = True
        return found

    def alive(self) -> Slots:
        return np.array(self._alive).view(bool)

    def serving(self, regions: Iterable[str]) -> Slots:
        """The slots that have one of these."""
        return self._any_of({f"region={label(region)}" for region in regions} & self._postings.keys())

    def having(self, capabilities: Iterable[str]) -> Slots:
        """The slots that have all of these."""
        found = self.alive()
        for capability in set(map(label, capabilities)):
            found &= self._any_of([f"capability={capability}"])
            if not found.any():
                break
        return found

    def search(self, text: str, among: Slots, count: int, commonness: Callable[[str], float]) -> list[Match]:
        """The entries whose description and capabilities are most like the text, best first.

        `commonness` gives the share of past events that hold a word, so that a small directory knows stop words too.
        """
        spelled = {word[:STEM]: word for word in words(text) if word not in STOP_WORDS}
        sizes = {stem: len(self._postings.get(stem, ())) for stem in spelled}
        if not any(sizes.values()):
            return []
        shares = {word: commonness(word) for word in spelled.values()}
        weights = {
            stem: -math.log(min(max(shares[word], (sizes[stem] - 1) / (len(self.ids) + 20), RAREST), 0.9))
            for stem, word in spelled.items()
        }
        totals, visited, holders = np.zeros(len(self.ids), np.float32), 0, {}
        for stem in sorted(filter(sizes.get, spelled), key=weights.__getitem__, reverse=True):
            holders[stem] = self._holding(stem)
            np.add.at(totals, holders[stem], np.float32(weights[stem]))
            if (visited := visited + sizes[stem]) > SEARCH_BUDGET:
                break
        cosines = totals * among / (np.array(self._lengths) * np.float32(math.hypot(*weights.values())))
        slots = np.flatnonzero(cosines >= WEAKEST_MATCH)
        if len(slots) > count:
            slots = slots[cosines[slots] >= np.partition(cosines[slots], -count)[-count]]
        slots = slots[np.argsort(-cosines[slots], kind="stable")[:count]].astype(np.intc)
        shared: list[list[str]] = [[] for _ in slots]
        for stem, held in holders.items():
            for row in np.flatnonzero(held.take(np.searchsorted(held, slots), mode="clip") == slots).tolist():
                shared[row].append(spelled[stem])
        return [
            Match(self.ids[slot], float(cosines[slot]), fmean(not shares[word] for word in found), found)
            for slot, found in zip(slots, shared, strict=True)
        ]
