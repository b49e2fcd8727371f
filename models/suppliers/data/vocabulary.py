"""Queries as sparse rows: the paper's event features X."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, repeat
from typing import Self

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.query import Query
from purveyor.models.suppliers.data.sparse_rows import SparseRows
from purveyor.models.suppliers.data.terms import FACETS, facets, stem, text_terms
from purveyor.models.text import words

MOST_TERMS = 150_000
LONGEST_TERM = 60  # characters, of a term from text
CONTEXT_WEIGHT = 0.3
FACET_WEIGHT = 0.25  # of each, where the whole text has length 1
FM_TERMS = 20_000  # from text
LONG_TEXT = 60  # terms; in the FM, a longer text is damped so that it does not drown the facets


@dataclass(frozen=True)
class Encoded:
    x: SparseRows  # queries by terms
    fm_x: SparseRows  # queries by the terms that the FM learns
    facets: NDArray[np.int32]  # queries by FACETS: the term, or -1
    log_values: NDArray[np.float32]  # NaN where unknown

    def take(self, rows: NDArray[np.intp]) -> "Encoded":
        return Encoded(self.x.take(rows), self.fm_x.take(rows), self.facets[rows], self.log_values[rows])


@dataclass(frozen=True)
class Vocabulary:
    terms: list[str]
    """Facets first, then terms from text with the commonest first."""
    facet_count: int
    fm_count: int
    """So many of the first terms have factors in the FM."""
    idf: NDArray[np.float32]

    @classmethod
    def learn(cls, queries: Sequence[Query]) -> tuple[Self, Encoded]:
        """The vocabulary of these queries, and the queries in it. Each text is read once."""
        in_facets = Counter(chain.from_iterable(map(facets, queries)))
        del in_facets[""]
        numbers: dict[str, int] = defaultdict(lambda: len(numbers))
        texts = [np.fromiter(map(numbers.__getitem__, text_terms(query.text)), np.int32) for query in queries]
        in_texts = zip(numbers, np.bincount(np.concatenate(texts)).tolist(), strict=True)
        # A rare word, like a village's name, can find a similar event. A rare pair adds little to its words.
        useful = [
            (-count, term) for term, count in in_texts if (count > 2 or " " not in term) and len(term) <= LONGEST_TERM
        ]
        kept = sorted(useful)[:MOST_TERMS]
        counts = np.array([*in_facets.values(), *(-count for count, _ in kept)])
        idf = (np.log((1 + len(queries)) / counts) + 0.1).astype(np.float32)
        learned = len(in_facets) + sum(count < -1 for count, _ in kept[:FM_TERMS])
        vocabulary = cls([*in_facets, *(term for _, term in kept)], len(in_facets), learned, idf)
        columns = np.fromiter(map(vocabulary._columns.get, numbers, repeat(-1)), np.int32)
        return vocabulary, vocabulary._encode(queries, (columns[text].tolist() for text in texts))

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.terms)}

    def commonness(self, word: str) -> float:
        """About the share of the texts that hold the word, in any form."""
        column = self._columns.get(stem(word))
        return 0 if column is None else math.exp(-self.idf[column])

    def unknown_words(self, text: str) -> list[str]:
        return sorted({word for word in words(text) if word not in self._columns and len(word) <= LONGEST_TERM})

    def encode(self, queries: Sequence[Query]) -> Encoded:
        """Text is TF-IDF with binary counts, scaled to length 1. Facets have a fixed weight."""
        return self._encode(queries, (map(self._columns.get, text_terms(query.text), repeat(-1)) for query in queries))

    def _encode(self, queries: Sequence[Query], texts: Iterable[Iterable[int]]) -> Encoded:
        """`texts` has the columns of each query's terms, with -1 for an unknown one."""
        found: list[int] = []
        from_context: list[int] = []
        counts, facet_rows = [], []
        column_of, unknown = self._columns.get, repeat(-1)
        for query, text in zip(queries, texts, strict=True):
            start, facet_columns = len(found), list(map(column_of, facets(query), unknown))
            facet_rows.append(facet_columns[: len(FACETS)])
            own = {*facet_columns, *text, -1}
            # Sorted, because the order of a set, and so the rounding of sums, differs between processes.
            found += sorted(own)[1:]
            if query.context:
                more = sorted(set(map(column_of, text_terms(query.context), unknown)) - own)
                from_context += range(len(found), len(found) + len(more))
                found += more
            counts.append(len(found) - start)

        columns = np.array(found, np.int32)
        weights, is_text = self.idf[columns], columns >= self.facet_count
        weights[from_context] *= CONTEXT_WEIGHT
        sizes = np.array(counts)
        rows = np.arange(len(queries)).repeat(sizes)
        lengths = np.sqrt(np.bincount(rows, weights * weights * is_text, len(queries))) + 1e-9
        weights = np.where(is_text, weights / lengths[rows], FACET_WEIGHT).astype(np.float32)
        damping = np.minimum(np.sqrt(LONG_TEXT / (sizes + 1)), 1).astype(np.float32)
        damped, (learned,) = np.where(is_text, weights * damping[rows], weights), (columns < self.fm_count).nonzero()
        starts = np.array([0, *accumulate(counts)], np.int32)
        log_values = [math.log(query.value) if query.value and query.value > 0 else math.nan for query in queries]
        return Encoded(
            SparseRows(weights, columns, starts, len(self.terms)),
            SparseRows(damped[learned], columns[learned], learned.searchsorted(starts).astype(np.int32), self.fm_count),
            np.array(facet_rows, np.int32),
            np.array(log_values, np.float32),
        )
