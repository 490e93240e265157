"""Many sparse directions at once: the argument of every support function."""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, distinct, flat, gather, matches, summing
from lropt_dsl.errors import ModelError
from lropt_dsl.products import products
from lropt_dsl.sets.affine import Affine, proportional_rows
from lropt_dsl.sets.scale import Scale

Constraints = list[cp.Constraint]
DENSE_ENTRIES = 20_000_000


@dataclass(frozen=True)
class Directions:
    """A `count x dimension` matrix, affine in the decisions, by its nonzeros in row-major order.

    Methods that need new variables append the constraints on them to `constraints`.
    """

    count: int
    dimension: int
    row: Array
    column: Array
    entries: Affine

    @staticmethod
    def of(matrix: cp.Expression) -> "Directions":
        """Every entry of a dense CVXPY matrix."""
        row, column = np.divmod(np.arange(matrix.size), matrix.shape[1])
        return Directions(
            matrix.shape[0], matrix.shape[1], row, column, Affine.of(cp.vec(matrix, order="C"))
        )

    def __neg__(self) -> "Directions":
        flipped = self.entries.mapped(-sp.eye_array(len(self.row), format="csr"))
        return Directions(self.count, self.dimension, self.row, self.column, flipped)

    def dense(self) -> cp.Expression:
        """The whole matrix, zeros included."""
        check_dense(self.count, self.dimension)
        spread = summing(self.row + self.column * self.count, self.count * self.dimension)
        shape = (self.count, self.dimension)
        return cp.reshape(self.entries.mapped(spread).expression(), shape, order="F")

    def dot(self, point: Any, constraints: Constraints) -> cp.Expression:
        """Each direction's inner product with a point, whose entries are read by rows."""
        if not isinstance(point, cp.Expression):
            linear = summing(self.row, self.count, gather(flat(point), self.column))
            return self.entries.mapped(linear).expression()
        if self._is_dense:
            return flat(point) @ self._plain(constraints).T
        vector = self.entries.without_parameters(constraints)
        each = products(point, self.column, vector, np.arange(len(self.row)))
        return summing(self.row, self.count) @ each

    def dots(self, points: Any, constraints: Constraints) -> "Directions":
        """The inner products with each row of an array or a parameter: `directions @ points.T`."""
        count = points.shape[0]
        if not isinstance(points, cp.Expression):
            return self._times(sp.csr_array(points.reshape(count, -1).T))
        if self._is_dense:
            rows = cp.reshape(points, (count, self.dimension), order="C")
            return Directions.of((rows @ self._plain(constraints).T).T)
        source, point = np.divmod(np.arange(len(self.row) * count), count)
        entry = point * self.dimension + self.column[source]
        return self._bilinear(points, entry, source, point, count, constraints)

    def through(self, scale: Scale, constraints: Constraints) -> "Directions":
        """`directions @ scale`."""
        weights, width = scale.entries, scale.shape[1]
        if isinstance(weights, cp.Expression):
            if weights.shape == scale.shape and not scale.diagonal and self._is_dense:
                return Directions.of(self._plain(constraints) @ weights)
            longest = np.bincount(scale.row).max(initial=0)
            check_dense(len(self.row), int(longest))
            source, entry = matches(scale.row, self.column)
            return self._bilinear(weights, entry, source, scale.column[entry], width, constraints)
        if not scale.diagonal:
            return self._times(scale.matrix())
        if len(weights) == self.dimension and (weights == 1).all():
            return self
        source, entry = matches(scale.row, self.column)
        entries = self.entries.mapped(summing(source, len(self.row), weights[entry]).T.tocsr())
        return Directions(self.count, width, self.row[source], self.column[source], entries)

    @property
    def _is_dense(self) -> bool:
        return self.count * self.dimension <= 2 * len(self.row)

    def _plain(self, constraints: Constraints) -> cp.Expression:
        """The whole matrix, free of parameters."""
        entries = Affine.of(self.entries.without_parameters(constraints))
        return replace(self, entries=entries).dense()

    def _bilinear(
        self,
        weights: Any,
        entry: Array,
        source: Array,
        column: Array,
        width: int,
        constraints: Constraints,
    ) -> "Directions":
        """Add `weights[entry[i]]` times nonzero `source[i]` into `column[i]` of its row."""
        places, target = distinct(self.row[source] * width + column)
        each = products(weights, entry, self.entries.without_parameters(constraints), source)
        entries = Affine.of(summing(target, len(places)) @ each)
        return Directions(self.count, width, *np.divmod(places, width), entries)

    def _times(self, matrix: sp.csr_array) -> "Directions":
        """`directions @ matrix`, as one sparse product over all basis elements."""
        old, width, columns = self.entries.matrix.tocoo(), len(self.entries.sign), matrix.shape[1]
        keys, key = distinct(self.row[old.row] * width + old.col)
        left = sp.csr_array((old.data, (key, self.column[old.row])), (len(keys), self.dimension))
        longest = int(np.diff(matrix.indptr).max(initial=0))
        check_dense(1, int(np.minimum(np.diff(left.indptr).astype(int) * longest, columns).sum()))
        new = (left @ matrix).tocoo()
        row, element = np.divmod(keys[new.row], width)
        places, place = distinct(row * columns + new.col)
        product = sp.csr_array((new.data, (place, element)), shape=(len(places), width))
        entries = Affine(product, self.entries.basis, self.entries.sign)
        return Directions(self.count, columns, *np.divmod(places, columns), entries)

    def norms(self, q: float, constraints: Constraints) -> cp.Expression:
        """An upper bound on each direction's q-norm, tight at an optimum."""
        lengths = np.bincount(self.row, minlength=self.count)
        if q == 1 or lengths.max(initial=0) <= 1:
            return self.entries.magnitudes(constraints, summing(self.row, self.count))
        varies = np.bincount(self.row, self.entries.varies(), self.count) > 0
        fixed = ~varies[self.row]
        constant = row_norms(self.row[fixed], self.entries.offset[fixed], self.count, q)
        if not varies.any():
            return cp.Constant(constant)
        rows = np.flatnonzero(varies)
        # Rows that are multiples of one another share a cone. A sketch shows if there are any.
        sketch = self.entries.matrix @ np.cos(np.arange(len(self.entries.sign)))
        outline = sp.csr_array((sketch, (self.row, self.column)), (self.count, self.dimension))
        kept, group, factor = proportional_rows(outline[rows])
        if len(kept) < len(rows):
            kept, group, factor = proportional_rows(self._by_row()[rows])
        else:
            factor = np.ones(len(rows))
        bounds = self._select(rows[kept])._cones(q, constraints)
        shared = sp.csr_array((factor, (rows, group)), shape=(self.count, len(kept)))
        return shared @ bounds + constant

    def _by_row(self) -> sp.csr_array:
        """One row per direction, with a column for each coordinate and basis element."""
        matrix = self.entries.matrix
        columns = self.column.repeat(np.diff(matrix.indptr)) * matrix.shape[1] + matrix.indices
        pointers = matrix.indptr[self.row.searchsorted(np.arange(self.count + 1))]
        shape = (self.count, self.dimension * matrix.shape[1])
        return sp.csr_array((matrix.data, columns, pointers), shape=shape)

    def _select(self, rows: Array) -> "Directions":
        """The directions at some increasing `rows`."""
        if len(rows) == self.count:
            return self
        keep = np.flatnonzero(np.isin(self.row, rows))
        row = rows.searchsorted(self.row[keep])
        return Directions(len(rows), self.dimension, row, self.column[keep], self.entries[keep])

    def _cones(self, q: float, constraints: Constraints) -> cp.Expression:
        bound = cp.Variable(self.count)
        if q == 2:
            lengths = np.bincount(self.row)
            for length in np.unique(lengths):  # CVXPY takes cones of one size in one constraint.
                same = lengths == length
                entries = (
                    self.entries if same.all() else self.entries[np.flatnonzero(same[self.row])]
                )
                columns = cp.reshape(entries.expression(), (length, same.sum()), order="F")
                constraints.append(cp.SOC(gather(bound, np.flatnonzero(same)), columns, axis=0))
            return bound
        entries, each = self.entries.expression(), gather(bound, self.row)
        if q == np.inf:
            constraints += [entries <= each, -each <= entries]
        else:  # ||a||_q <= t when |a_j| <= s_j^(1/q) t^(1 - 1/q) and the s_j add up to t.
            share = cp.Variable(len(self.row))
            constraints.append(cp.PowCone3D(share, each, entries, 1 / q))
            constraints.append(summing(self.row, self.count) @ share == bound)
        return bound


def row_norms(row: Array, entries: Array, count: int, q: float) -> Array:
    """The q-norm of each row of a matrix given by its nonzeros."""
    top = np.zeros(count)
    np.maximum.at(top, row, abs(entries))
    if q == np.inf:
        return top
    ratio = abs(entries) / np.where(top > 0, top, 1)[row]
    return top * np.bincount(row, ratio**q, count) ** (1 / q)


def check_dense(rows: int, columns: int) -> None:
    """Refuse a counterpart that needs a dense block past the size limit."""
    if rows * columns > DENSE_ENTRIES:
        raise ModelError(
            f"This set needs a dense block of {rows:,} x {columns:,} entries, past the limit of "
            f"{DENSE_ENTRIES:,}. Use a Box, Ellipsoidal or Budget set with an entry-by-entry "
            "scale, or split the parameter into independent ones."
        )
