"""Any set of DCP constraints as a cone program, and its support function by duality."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, flat, gather, summing
from lropt_dsl.sets.directions import Constraints, check_dense
from lropt_dsl.sets.programs import unanswered
from lropt_dsl.solvers.boost import Legs
from lropt_dsl.solvers.cones import Answer, ConeSolver, columns_of
from lropt_dsl.solvers.program import Numbers, Pattern
from lropt_dsl.solvers.scaling import equilibrated


@dataclass(frozen=True, eq=False)
class ConicForm:
    """The set `{v[places] : b - A v in K}`, for a product K of cones in Clarabel's order."""

    A: sp.csc_array
    b: Array
    cones: Any
    places: Array

    @staticmethod
    def of(point: cp.Variable, constraints: Constraints) -> "ConicForm":
        """The flat values of `point` that some constraints allow."""
        # The objective numbers the point's entries, which shows where CVXPY put them.
        marker = cp.Minimize(np.arange(1, point.size + 1) @ flat(point))
        data = cp.Problem(marker, constraints).get_problem_data(cp.CLARABEL)[0]
        A, marked = sp.csc_array(data["A"]), np.flatnonzero(data["c"])
        A.sum_duplicates()
        A.eliminate_zeros()
        return ConicForm(A, data["b"], data["dims"], marked[data["c"][marked].argsort()])

    @staticmethod
    def linear(A: Any, b: Array, equalities: int) -> "ConicForm":
        """The polyhedron `A v <= b`, whose first rows are equalities."""
        counts = {"zero": equalities, "nonneg": len(b) - equalities, "exp": 0}
        cones = SimpleNamespace(**counts, soc=[], psd=[], p3d=[], pnd=[])
        return ConicForm(sp.csc_array(A), b, cones, np.arange(A.shape[1]))

    @property
    def dimension(self) -> int:
        return len(self.places)

    def membership(self, point: cp.Expression) -> Constraints:
        """The constraints that put `point` in the set."""
        v = cp.Variable(self.A.shape[1])
        slack = cp.reshape(self.b - self.A @ v, (len(self.b), 1), order="F")
        return [point == gather(v, self.places), *in_cones(slack, self.cones, dual=False)]

    def support(self, directions: cp.Expression, constraints: Constraints) -> cp.Expression:
        """For each row a of `directions`, the least `b'y` with `A'y = a` and y in K*."""
        check_dense(count := directions.shape[0], self.A.nnz)
        A, (height, width) = self.A, self.A.shape
        targets = summing(self.places, width)
        # A column with one nonzero gives that row's multiplier outright.
        single = np.flatnonzero(np.diff(A.indptr) == 1)
        solved, first = np.unique(A.indices[A.indptr[single]], return_index=True)
        pivots = single[first]
        free, rest = np.setdiff1d(np.arange(height), solved), np.setdiff1d(np.arange(width), pivots)
        given = summing(solved, height, 1 / A.data[A.indptr[pivots]]) @ targets[pivots]
        multipliers = sp.hstack([given, summing(free, height)], format="csr")
        basis = directions.T
        if len(free):
            basis = cp.vstack([basis, cp.Variable((len(free), count))])
        if len(rest):
            wanted = targets[rest] @ sp.eye_array(self.dimension, basis.shape[0])
            constraints.append((A[:, rest].T @ multipliers - wanted) @ basis == 0)
        constraints += in_cones(multipliers @ basis, self.cones, dual=True)
        return self.b @ multipliers @ basis

    @cached_property
    def _pattern(self) -> Pattern:
        A, none = self.A, np.zeros(0, dtype=int)
        return Pattern(A.shape, A.indices, columns_of(A.indptr), (none, none), self.cones)

    def _numbers(self, direction: Array) -> Numbers:
        cost = np.bincount(self.places, -direction, self.A.shape[1])
        return Numbers(self.A.data, self.b, np.zeros(0), cost)

    def _solve(self, solver: ConeSolver, direction: Array) -> Answer:
        scaling, boost = solver.units(numbers := self._numbers(direction))
        if not direction.any():  # With no cost to magnify, a tiny gap would pass for a point.
            scaling = scaling or equilibrated(self._pattern, numbers)
        return solver.solve(numbers, scaling, boost)

    def balanced(self) -> "ConicForm":
        """The same set with its cones in balance, which cannot be restored in their duals."""
        pattern, numbers = self._pattern, self._numbers(zero := np.zeros(self.dimension))
        if Legs.of(pattern, numbers) is None:
            return self
        boost = self._solve(ConeSolver(pattern, {}), zero).boost
        assert boost is not None
        own = boost.applied(pattern, numbers)
        return replace(self, A=pattern.matrix(own.A).tocsc(), b=own.b)

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        """The support function and its maximizers. A point is NaN where the value is infinite."""
        solver = ConeSolver(self._pattern, {})
        values, points = np.empty(len(directions)), np.full(directions.shape, np.nan)
        for i, row in enumerate(directions):
            length = abs(row).max() or 1.0
            answer = self._solve(solver, row / length)
            if answer.status.endswith("Solved"):
                values[i], points[i] = -answer.obj_val * length, answer.x[self.places]
            elif answer.status.endswith("Infeasible"):
                values[i] = np.inf if "Dual" in answer.status else -np.inf
            else:
                raise unanswered()
        return values, points

    @cached_property
    def inner(self) -> Array:
        """A point well inside the set, or NaN if it is empty."""
        return self.maximize(np.zeros((1, self.dimension)))[1][0]

    def is_inhabited(self) -> bool:
        """Whether the set has a point."""
        return not np.isnan(self.inner[0])


def in_cones(columns: cp.Expression, cones: Any, dual: bool) -> Constraints:
    """Put each column in a product of cones, in Clarabel's order, or in its dual."""
    count, start = columns.shape[1], 0

    def take(size: int) -> Any:
        nonlocal start
        start += size
        return columns[start - size : start]

    zero = take(cones.zero) if cones.zero else None
    result = [] if zero is None or dual else [zero == 0]
    if cones.nonneg:
        result.append(take(cones.nonneg) >= 0)
    for size, run in groupby(cones.soc):
        block = cp.reshape(take(size * len(list(run))), (size, -1), order="F")
        result.append(cp.SOC(block[0], block[1:], axis=0) if size > 1 else block >= 0)
    for order in cones.psd:
        full = _unpacking(order) @ take(order * (order + 1) // 2)
        result += [cp.reshape(full[:, i], (order, order), order="F") >> 0 for i in range(count)]
    if cones.exp:
        block = cp.reshape(take(3 * cones.exp), (3, -1), order="F")
        a, b, c = block[0], block[1], block[2]
        result.append(cp.ExpCone(a - b, -a, c) if dual else cp.ExpCone(a, b, c))
    for alpha, run in groupby(cones.p3d):
        block = cp.reshape(take(3 * len(list(run))), (3, -1), order="F")
        a, b = (block[0] / alpha, block[1] / (1 - alpha)) if dual else (block[0], block[1])
        result.append(cp.PowCone3D(a, b, block[2], alpha))
    for alphas in cones.pnd:
        block, weights = take(len(alphas) + 1), np.tile(np.c_[alphas], count)
        bases = block[:-1] / weights if dual else block[:-1]
        result.append(cp.PowConeND(bases, block[-1], weights, axis=0))
    return result


def _unpacking(order: int) -> sp.csr_array:
    """From Clarabel's scaled upper triangle, by columns, to the whole symmetric matrix."""
    i, j = np.divmod(np.arange(order * order), order)
    low, high = np.minimum(i, j), np.maximum(i, j)
    weights = np.where(i == j, 1, 0.5**0.5)
    return summing(high * (high + 1) // 2 + low, order * (order + 1) // 2, weights).T.tocsr()
