"""A polyhedron."""

from functools import cached_property
from itertools import combinations
from math import comb, prod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, Shape, dense, distinct, finite, gather, matches, number, summing
from lropt_dsl.errors import DataError
from lropt_dsl.products import products
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.conic import ConicForm
from lropt_dsl.sets.directions import Constraints, Directions, check_dense
from lropt_dsl.sets.programs import optimum

BASES = 100_000  # The most sets of active rows to try when listing vertices.


class Polyhedral(UncertaintySet):
    """The set `{u : A u <= b, A_eq u = b_eq}`. Either pair may be omitted.

    The matrices may be sparse. For a matrix parameter, u is its entries in row-major order.

    Examples:
        >>> simplex = Polyhedral(-np.eye(2), [0, 0], A_eq=[[1, 1]], b_eq=[1])
        >>> simplex.contains([[0.3, 0.7], [0.3, 0.3]])
        array([ True, False])
    """

    fields = ("A", "b", "A_eq", "b_eq")
    A: Any
    b: Any
    A_eq: Any
    b_eq: Any
    anchor: Array | None = None  # The point about which it has been scaled.

    def __init__(self, A: Any = None, b: Any = None, A_eq: Any = None, b_eq: Any = None) -> None:
        A, b = _system(A, b, "A", "b")
        A_eq, b_eq = _system(A_eq, b_eq, "A_eq", "b_eq")
        widths = {matrix.shape[1] for matrix in (A, A_eq) if matrix is not None}
        if len(widths) != 1:
            raise DataError("Give A and b, A_eq and b_eq, or both with equal numbers of columns.")
        self._set(A=A, b=b, A_eq=A_eq, b_eq=b_eq)

    @cached_property
    def _rows(self) -> sp.csr_array:
        """The inequalities' rows, then the equalities'."""
        return sp.vstack([sp.csr_array(A) for A in (self.A, self.A_eq) if A is not None], "csr")

    @property
    def inequalities(self) -> int:
        """The number of rows of A."""
        return 0 if self.A is None else self.A.shape[0]

    @property
    def _bounds(self) -> Any:
        return np.hstack([b for b in (self.b, self.b_eq) if b is not None])

    @cached_property
    def _labels(self) -> tuple[Array, Array]:
        """The connected component of each row, and of each entry."""
        from scipy.sparse.csgraph import connected_components

        graph = sp.block_array([[None, self._rows], [self._rows.T, None]])
        labels = connected_components(graph, directed=False)[1].astype(int)
        return labels[: self._rows.shape[0]], labels[self._rows.shape[0] :]

    def natural_shape(self) -> Shape:
        matrix = self.A_eq if self.A is None else self.A
        return matrix.shape[1:] if self.shape is None else self.shape

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if (columns := prod(self.natural_shape())) != prod(shape):
            raise DataError(
                f"A has {columns} columns, but the parameter has shape {shape}. Give "
                "one column for each of its entries."
            )
        return self._with(shape=shape)

    @property
    def size_fields(self) -> tuple[str, ...]:
        return ("b",) if self.inequalities else ()

    def scaled(self, factor: float) -> UncertaintySet:
        if not self.inequalities:
            return super().scaled(factor)
        anchor = self.concrete().middle()
        base = self.A @ anchor
        return self._with(
            b=base + number(factor, "factor", 0, 1e300) * (self.b - base), anchor=anchor
        )

    def middle(self) -> Array:
        """The analytic center, which does not depend on the entries' units."""
        return self._center if self.anchor is None else self.anchor

    @cached_property
    def _center(self) -> Array:
        self.check()
        # Two directions show if it is bounded. Only a flat or thin set needs all its extremes.
        rows, units = self._rows[: self.inequalities], self._units
        inward = -(1 / np.maximum(abs(rows) @ (1 / units), 1e-300)) @ rows
        oblique = np.cos(np.arange(len(units))) * units
        values = self.maximize(np.array([inward, oblique]))[0]
        inner, bounds = self._conic.inner, self._bounds[: self.inequalities]
        roomy = bounds - rows @ inner > 1e-5 * (abs(rows) @ (abs(inner) + 1 / units))
        if not (np.isfinite(values).all() and roomy.all()):
            inner = super().middle()
        slack = bounds - rows @ inner
        loose = np.flatnonzero(slack > 1e-7 * (abs(rows) @ (abs(inner) + 1 / units)))
        point = cp.Variable(self.dimension)
        room = cp.multiply(self._bounds[loose] - self._rows[loose] @ point, 1 / slack[loose])
        if len(loose):
            optimum(cp.Problem(cp.Maximize(cp.sum(cp.log(room))), self.membership(point)))
        return inner if point.value is None else point.value

    @cached_property
    def _conic(self) -> ConicForm:
        order = np.roll(np.arange(len(self._bounds)), -self.inequalities)
        equalities = len(order) - self.inequalities
        return ConicForm.linear(self._rows[order], self._bounds[order], equalities)

    def check(self) -> None:
        if self.anchor is None:
            self._check_by_solving()

    def blocks(self, entries: Array) -> Array:
        return self._labels[1][entries]

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        # By duality it is the least b'y with A'y = a and y >= 0. A direction needs multipliers
        # only for the rows that are connected to the entries it touches.
        row_labels, labels = self._labels
        span, size = max(row_labels.max(), labels.max()) + 1, directions.dimension
        owner, block = np.divmod(np.unique(directions.row * span + labels[directions.column]), span)
        check_dense(1, int(np.bincount(row_labels, minlength=span)[block].sum()))
        order = row_labels.argsort(kind="stable")
        pair, place = matches(row_labels[order], block)
        owner, row = owner[pair], order[place]
        if not len(row):  # The set is unbounded along every entry touched.
            constraints.append(directions.entries.expression() == 0)
            return cp.Constant(np.zeros(directions.count))
        multiplier, used = cp.Variable(len(row)), self._rows[row].tocoo()
        keys = [owner[used.row] * size + used.col, directions.row * size + directions.column]
        places, equation = distinct(np.concatenate(keys))
        left = sp.csr_array((used.data, (equation[: used.nnz], used.row)), (len(places), len(row)))
        right = directions.entries.mapped(summing(equation[used.nnz :], len(places)))
        constraints.append(left @ multiplier == right.expression())
        if len(signed := np.flatnonzero(row < self.inequalities)):
            constraints.append(gather(multiplier, signed) >= 0)
        total = summing(owner, directions.count)
        if not isinstance(self.b, cp.Expression):
            return total.multiply(self._bounds[row]).tocsr() @ multiplier
        fixed = np.append(np.zeros(self.inequalities), [] if self.b_eq is None else self.b_eq)[row]
        live = (
            total[:, signed] @ products(self.b, row[signed], multiplier, signed)
            if len(signed)
            else 0
        )
        return total.multiply(fixed).tocsr() @ multiplier + live

    def membership(self, point: cp.Expression) -> Constraints:
        below = [] if self.A is None else [self.A @ point <= self.b]
        return below + ([] if self.A_eq is None else [self.A_eq @ point == self.b_eq])

    def includes(self, points: Array) -> Array:
        excess = np.hstack([points @ A.T for A in (self.A, self.A_eq) if A is not None])
        excess -= self._bounds
        excess[:, self.inequalities :] = abs(excess[:, self.inequalities :])
        # Each entry's error is taken relative to the largest, in units that the rows suggest.
        sizes, worst = abs(self._rows), excess.argmax(axis=1)
        farthest = max(points.max(initial=0), -points.min(initial=0)) * self._units.max()
        top, most = excess[np.arange(len(points)), worst], farthest * (sizes @ (2e-7 / self._units))
        inside, near = top <= 0, (top > 0) & (top <= most[worst])
        if near.any():
            close = points[near]
            reach = abs(close * self._units).max(axis=1, keepdims=True) / self._units
            steps = np.fmin(abs(close), abs(close - self._conic.inner))  # An offset is no size.
            inside[near] = (excess[near] <= (1e-7 * steps + 1e-9 * reach) @ sizes.T).all(axis=1)
        return inside

    @cached_property
    def _units(self) -> Array:
        """For each entry, the reciprocal of its size, as the rows with a nonzero bound have it."""
        bounds = abs(self._bounds)
        relative = sp.diags_array(1 / np.where(bounds > 0, bounds, np.inf)) @ abs(self._rows)
        units = relative.max(axis=0).toarray()
        return np.where(units > 0, units, units.max() or 1.0)

    def scores(self, points: Array) -> Array:
        base = self.A @ self.middle()
        room = self.b - base
        faces = sp.diags_array(1 / np.where(room > 0, room, np.inf)) @ self.A
        factors = ((points - self.middle()) @ faces.T).max(axis=1, initial=0)
        if self.A_eq is None and (room > 0).all():
            return factors
        pulled = self.middle() + (points - self.middle()) / np.maximum(factors, 1)[:, None]
        return np.where(self.includes(pulled), factors, np.inf)

    def vertices(self, limit: int) -> Array | None:
        size, count = self.dimension, self.inequalities
        if size > 100:
            return None
        rows, bounds = self._rows.toarray(), self._bounds
        free = size - (np.linalg.matrix_rank(rows[count:]) if self.A_eq is not None else 0)
        axes = np.vstack([np.eye(size), -np.eye(size)])
        if comb(count, free) * size**2 > 100 * BASES or np.isinf(self.maximize(axes)[0]).any():
            return None
        units = self._units
        lengths = np.maximum(abs(rows / units).max(axis=1), 1e-300)
        equalities = tuple(range(count, len(rows)))
        active = np.array([c + equalities for c in combinations(range(count), free)])
        systems = (rows / units / lengths[:, None])[active]
        regular = np.linalg.matrix_rank(systems) == size
        found = np.linalg.pinv(systems[regular]) @ (bounds / lengths)[active[regular]][..., None]
        points = found[..., 0] / units
        points = points[self.includes(points)]
        width = np.maximum(np.ptp(points, axis=0), 1e-300)
        first = np.unique(np.round((points - points[0]) / width, 9) + 0, True, axis=0)[1]
        return points[first] if len(first) <= limit else None


def vertices_of(form: ConicForm, limit: int) -> Array | None:
    """At most `limit` points whose hull is the set, if its constraints are linear and few."""
    A, b, zero = form.A, form.b, form.cones.zero
    if not form.cones.nonneg or zero + form.cones.nonneg < len(b):
        return None
    equalities = (A[:zero], b[:zero]) if zero else ()
    lifted = Polyhedral(A[zero:], b[zero:], *equalities).concrete().vertices(limit)
    return None if lifted is None else np.unique(lifted[:, form.places], axis=0)


def _system(matrix: Any, bounds: Any, matrix_name: str, bounds_name: str) -> tuple[Any, Any]:
    if matrix is None and bounds is None:
        return None, None
    if matrix is None or bounds is None:
        raise DataError(f"Give both {matrix_name} and {bounds_name}, or neither.")
    matrix, bounds = finite(matrix, matrix_name), dense(finite(bounds, bounds_name))
    if matrix.ndim != 2 or bounds.shape not in ((), matrix.shape[:1]):
        raise DataError(
            f"{matrix_name} has shape {matrix.shape} and {bounds_name} {bounds.shape}. Give a "
            "matrix, and one bound for each of its rows."
        )
    matrix = matrix.tocsr() if sp.issparse(matrix) else matrix
    return matrix, np.broadcast_to(bounds, matrix.shape[:1])
