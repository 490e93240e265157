"""Vectors that are affine in the decisions, held as sparse matrices for as long as possible."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, summing


@dataclass(frozen=True)
class Affine:
    """The vector `matrix @ [1, *basis]`.

    Linear maps act on `matrix` in SciPy, so that CVXPY sees one product however many were applied.
    """

    matrix: sp.csr_array
    basis: cp.Expression | None
    sign: Array  # Of each column: 1, -1, or 0 if unknown.

    @staticmethod
    def of(vector: cp.Expression) -> "Affine":
        """Wrap an affine CVXPY vector."""
        matrix = sp.eye_array(vector.size, vector.size + 1, k=1, format="csr")
        return Affine(matrix, vector, np.eye(1, vector.size + 1)[0])

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, index: Array) -> "Affine":
        return self._with(self.matrix[index])

    def mapped(self, linear: sp.csr_array) -> "Affine":
        """`linear @ self`."""
        return self._with(linear @ self.matrix)

    def _with(self, matrix: sp.csr_array) -> "Affine":
        return Affine(matrix, self.basis, self.sign)

    @property
    def offset(self) -> Array:
        """The constant part."""
        return self.matrix @ (np.arange(len(self.sign)) == 0).astype(float)

    def expression(self) -> cp.Expression:
        """The vector, for CVXPY."""
        linear = self.matrix[:, 1:]
        if not linear.nnz:
            return cp.Constant(self.offset)
        unchanged = linear.shape[0] == linear.shape[1] == linear.nnz
        unchanged = unchanged and (linear.diagonal() == 1).all()
        return (self.basis if unchanged else linear @ self.basis) + self.offset

    def varies(self) -> Array:
        """Which entries are not constant."""
        return np.diff(self.matrix.indptr) > (self.offset != 0)

    def signs(self) -> Array:
        """Each entry's sign, or 0 where its terms do not settle it."""
        unit = self.matrix.sign()
        votes = unit @ self.sign
        return np.sign(votes) * (abs(votes) == abs(unit).sum(axis=1))

    def without_parameters(self, constraints: list[cp.Constraint]) -> cp.Expression:
        """An equal vector that a parameter may multiply under CVXPY's DPP rules."""
        vector = self.expression()
        if not vector.parameters():
            return vector
        copy = cp.Variable(len(self))
        constraints.append(copy == vector)
        return copy

    def magnitudes(self, constraints: list[cp.Constraint], weights: sp.csr_array) -> cp.Expression:
        """An upper bound on `weights @ abs(self)`, tight at an optimum. `weights` is nonnegative.

        Entries of known sign need no variable, and multiples of one another share one.
        """
        signs = self.signs()
        total = self.mapped(weights @ sp.diags_array(signs, dtype=float)).expression()
        unknown = np.flatnonzero(signs == 0)
        kept, group, factor = proportional_rows(self.matrix[unknown])
        if not len(kept):
            return total
        bound, entries = cp.Variable(len(kept)), self[unknown[kept]].expression()
        constraints += [entries <= bound, -bound <= entries]
        return total + (weights[:, unknown] @ summing(group, len(kept), factor).T) @ bound


def proportional_rows(matrix: sp.csr_array) -> tuple[Array, Array, Array]:
    """`kept, group, factor` such that row i is `±factor[i]` times row `kept[group[i]]`."""
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    count, lengths = matrix.shape[0], np.diff(matrix.indptr)
    row = np.arange(count).repeat(lengths)
    lead = np.zeros(count)
    lead[lengths > 0] = matrix.data[matrix.indptr[:-1][lengths > 0]]
    unit = matrix.data / lead[row]
    # Rows are grouped by a hash, and then compared with their group's first row.
    noise = (matrix.indices.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    digest = np.bincount(row, unit * ((noise ^ (noise >> np.uint64(29))) / 2.0**64), count)
    _, first, group = np.unique(digest + 1j * lengths, return_index=True, return_inverse=True)
    leader = first[group]
    if len(first) < count:
        twin = np.arange(len(row)) + (matrix.indptr[leader] - matrix.indptr[:-1])[row]
        wrong = row[(unit != unit[twin]) | (matrix.indices != matrix.indices[twin])]
        leader[wrong] = wrong
    kept, group = np.unique(leader, return_inverse=True)
    return kept, group, abs(lead / np.where(lead == 0, 1, lead[leader]))
