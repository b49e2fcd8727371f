"""The items, categories and terms that a model knows, each with its row."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.items.data.product_tree import NAME_LENGTH, Tree, stems
from purveyor.models.items.gres.bert import Nodes
from purveyor.models.text import label

SPARE = 32  # columns after the known items, lent to each buyer for items that appeared since training
TERMS = 5_000

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Catalogue:
    ids: list[str]
    names: list[str]
    labels: list[str]  # each item's category; "" if it has none
    categories: list[str]  # "" first
    terms: dict[str, float]  # of products' names, with their weights

    @classmethod
    def of(cls, items: Mapping[str, tuple[str, str | None]], ordered: Iterable[str], trees: list[Tree]) -> "Catalogue":
        """`items` gives names and categories. An item that is only ordered, or only an ingredient, counts too."""
        ingredients = sorted({pair for tree in trees for pair in tree.ingredients})
        filed = {item: category for category, item in ingredients if item}
        ids = sorted({*items, *ordered, *filed})
        described = [items.get(item, (item, None)) for item in ids]
        labels = [
            label(category)[:NAME_LENGTH] or filed.get(item, "")
            for item, (_, category) in zip(ids, described, strict=True)
        ]
        uses = Counter(term for tree in trees for term in sorted(set(tree.terms())))
        return cls(
            ids,
            [name[:NAME_LENGTH] for name, _ in described],
            labels,
            sorted({"", *labels, *(category for category, _ in ingredients)}),
            {
                # A pair repeats its two words, so it counts for less.
                term: (1 + math.log(len(trees) / count)) * (0.5 if " " in term else 1)
                for term, count in uses.most_common(TERMS)
                if count > 1
            },
        )

    @property
    def width(self) -> int:
        return len(self.ids) + SPARE

    @cached_property
    def row(self) -> dict[str, int]:
        return _numbered(self.ids)

    @cached_property
    def id_array(self) -> NDArray[np.object_]:
        """(width,), with "" in the spare columns."""
        return np.array(self.ids + [""] * SPARE, object)

    @cached_property
    def name_array(self) -> NDArray[np.object_]:
        """(width,), with None where an item has only its id."""
        names = [None if name == item[:NAME_LENGTH] else name for item, name in zip(self.ids, self.names, strict=True)]
        return np.array(names + [None] * SPARE, object)

    @cached_property
    def category_row(self) -> dict[str, int]:
        return _numbered(self.categories)

    @cached_property
    def term_row(self) -> dict[str, int]:
        return _numbered(self.terms)

    @cached_property
    def category_of(self) -> Rows:
        """(width,)"""
        return np.array([self.category_row[category] for category in self.labels] + [0] * SPARE)

    def term_matrix(self, trees: Sequence[Tree]) -> csr_array:
        """(trees, terms): TF-IDF."""
        found = incidence([tree.terms() for tree in trees], self.term_row)
        found.data *= self._term_weights[found.indices]
        return unit_rows(found)

    @cached_property
    def _term_weights(self) -> Floats:
        return np.array(list(self.terms.values()), np.float32)

    def name_matches(self, trees: Sequence[Tree]) -> csr_array:
        """(trees, width): the share of each item's name, rare words counting more, that the product's name holds."""
        return incidence([stems(tree.name) for tree in trees], self._word_row) @ self._word_shares

    @cached_property
    def name_words(self) -> csr_array:
        """(width, words): TF-IDF of the items' names."""
        found = incidence([stems(name) for name in self.names] + [[]] * SPARE, self._word_row)
        found.data *= np.log(self.width / found.sum(0))[found.indices]
        return found

    @cached_property
    def _word_row(self) -> dict[str, int]:
        return _numbered(sorted({word for name in self.names for word in stems(name)}))

    @cached_property
    def _word_shares(self) -> csr_array:
        return unit_rows(self.name_words, norm=1).T.tocsr()

    def walk(self, tree: Tree) -> Nodes:
        nodes = [(0, tree.name)]
        for category, items in tree.branches().items():
            nodes += [(1, category), *((2, self.names[self.row[item]]) for item in items if item in self.row)]
        return tuple(nodes)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: row for row, name in enumerate(names)}


def incidence(lists: Sequence[Iterable[str]], column: Mapping[str, int], width: int | None = None) -> csr_array:
    """A row of ones for each list, in the columns of its names. Unknown names are left out."""
    found = [sorted({column[name] for name in names if name in column}) for names in lists]
    starts = np.cumsum([0, *map(len, found)], dtype=np.int32)
    columns = np.fromiter(chain.from_iterable(found), np.int32)
    return csr_array((np.ones(len(columns), np.float32), columns, starts), (len(lists), width or len(column)))


def dense_product(left: csr_array, right: csr_array) -> Floats:
    """(left @ right).toarray(), in about half the time, as no sparse result is built on the way."""
    picked = right[left.indices]
    picked.data *= np.repeat(left.data, np.diff(picked.indptr))
    terms = csr_array((picked.data, picked.indices, picked.indptr[left.indptr]), (left.shape[0], right.shape[1]))
    return np.asarray(terms.toarray())  # which adds up those in one cell


def unit_rows(matrix: csr_array, norm: int = 2) -> csr_array:
    return scale_rows(matrix, np.maximum(matrix.power(norm).sum(1), 1e-12) ** (-1 / norm))


def scale_rows(matrix: csr_array, factors: NDArray[np.floating]) -> csr_array:
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)
