"""Suppliers' names, and finding a supplier by a name as someone typed it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from purveyor.schemas.tables import Tables, table_of
from purveyor.schemas.topics import DECISIONS, EVENTS, PARTICIPATIONS

NAME_SHOWN = 200  # characters

_NOT_ASCII_LETTERS = re.compile("[^A-Z0-9]")
# Ids that were made from names have no spaces, so only endings that few words have are taken for legal forms.
_FIRM = re.compile(
    "(?:MS|MESSRS)*(.{3,}?)(?:PRIVATE|PVT|PLTD|LIMITED|LTD|LLP|LLC|PLC|INCORPORATED|INC|GMBH|SRL|SARL)*", re.DOTALL
)
_CODE = re.compile(r"(?!.*[^\W\d_]{4}).*\d", re.DOTALL)


def id_of(name: str) -> str:
    """The id that a file gives a supplier that has only this name."""
    if name.isascii():
        return _NOT_ASCII_LETTERS.sub("", name.upper())
    capitals = unicodedata.normalize("NFKC", name).upper()
    return "".join(character for character in capitals if unicodedata.category(character)[0] in "LMN")


def is_code(text: str) -> bool:
    """Like `S-0012`. Two codes that differ only in punctuation may be two suppliers."""
    return _CODE.match(text) is not None


def firm_key(text: str) -> str:
    """The same for names and ids that differ only by case, punctuation, "M/s" or a legal form such as "Pvt Ltd"."""
    letters = id_of(text[:NAME_SHOWN])
    firm = _FIRM.fullmatch(letters)
    return firm[1] if firm and not is_code(text) else letters or text


class SupplierNames:
    """Every supplier that has been heard of, with its name where one is known."""

    def __init__(self) -> None:
        self._names: dict[str, str | None] = {}
        self._by_key: dict[str, tuple[str, ...]] = {}
        self.revision = 0

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def of(self, supplier_id: str) -> str | None:
        return self._names.get(supplier_id)

    def add(self, supplier_id: str, name: str | None = None, *, replace: bool = False) -> None:
        """A name that is already known stays, unless it is to be replaced."""
        if supplier_id not in self._names:
            self._names[supplier_id] = None
            self._index(supplier_id, supplier_id)
        if name and (replace or self._names[supplier_id] is None):
            self._names[supplier_id] = name[:NAME_SHOWN]
            self._index(name, supplier_id)

    def update(self, names: Mapping[str, str]) -> None:
        for supplier_id, name in names.items():
            self.add(supplier_id, name)

    def _index(self, text: str, supplier_id: str) -> None:
        key = firm_key(text)
        if supplier_id not in (held := self._by_key.get(key, ())):
            self._by_key[key] = (*held, supplier_id)
            self.revision += 1

    def spelled_like(self, text: str) -> Iterable[str]:
        """Those whose id or name, now or earlier, has the same `firm_key`."""
        if text in self._names and is_code(text):
            return (text,)
        return self._by_key.get(firm_key(text), ())

    def spelled_as(self, text: str, supplier_id: str) -> bool:
        """Whether a file would give the text the same id as the supplier's own id or name."""
        return id_of(text) in (id_of(supplier_id), id_of(self._names.get(supplier_id) or ""))

    def groups(self) -> set[tuple[str, ...]]:
        """Of suppliers that are likely to be one firm."""
        return {tuple(sorted(ids)) for key, ids in self._by_key.items() if len(ids) > 1 and not is_code(key)}


def names_in(tables: Tables) -> dict[str, str]:
    """The names that events and participations give. Of several for one supplier, the last in the alphabet.

    That is one with small letters, if there is one, and does not depend on the order of the messages.
    """
    inline = table_of(EVENTS, tables).select(pl.col("supplier_names").explode().struct.unnest())
    reported = table_of(PARTICIPATIONS, tables).select("supplier_id", name="supplier_name")
    named = pl.concat([inline, reported]).filter(pl.col("name") != "").group_by("supplier_id")
    return dict(named.agg(pl.col("name").str.slice(0, NAME_SHOWN).max()).sort("supplier_id").iter_rows())


def kept_ids(merges: Iterable[tuple[str, str]]) -> dict[str, str]:
    """From pairs of a duplicate and the id to keep, oldest first: the id that each duplicate finally stands for."""
    kept: dict[str, str] = {}

    def final(supplier_id: str) -> str:
        while supplier_id in kept:
            supplier_id = kept[supplier_id]
        return supplier_id

    for duplicate, other in merges:
        if final(duplicate) != final(other):
            kept[final(duplicate)] = final(other)
    return {duplicate: final(duplicate) for duplicate in kept}


def merges_in(tables: Tables) -> dict[str, str]:
    merges = table_of(DECISIONS, tables).drop_nulls("same_as").sort("at", "supplier_id", "same_as")
    return kept_ids(merges.select("supplier_id", "same_as").iter_rows())
