"""A sparse matrix for serving. SciPy's checks on each operation cost more than the arithmetic of one event."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows."""

    data: NDArray[np.float32]
    indices: NDArray[np.int32]
    indptr: NDArray[np.int32]
    width: int

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a SciPy csr_array."""
        return cls(matrix.data, matrix.indices, matrix.indptr, int(matrix.shape[1]))

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array  # only training needs it

        return csr_array((self.data, self.indices, self.indptr), shape=(len(self.indptr) - 1, self.width))

    def spans(self) -> list[slice]:
        """Where each row is in `data` and `indices`."""
        return [slice(*ends) for ends in pairwise(self.indptr.tolist())]

    def entries(self, rows: NDArray[np.integer]) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """Where the entries of these rows are, one row after another, and how many each row has."""
        ends = self.indptr[rows + 1]
        sizes = ends - self.indptr[rows]
        positions = (ends - sizes.cumsum()).repeat(sizes)
        positions += np.arange(len(positions))
        return positions, sizes

    def take(self, rows: NDArray[np.intp]) -> "SparseRows":
        positions, sizes = self.entries(rows)
        indptr = np.append(0, sizes.cumsum()).astype(np.int32)
        return SparseRows(self.data[positions], self.indices[positions], indptr, self.width)
