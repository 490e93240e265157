"""The support function of any set of DCP constraints, by conic duality."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import summing
from lropt_dsl.sets.directions import Constraints, check_dense


class ConicForm:
    """The set of values of `point` allowed by some constraints, as `{E v : b - A v in K}`."""

    def __init__(self, point: cp.Variable, constraints: Constraints) -> None:
        # The objective numbers the point's entries, which shows where CVXPY put them.
        marker = cp.Minimize(np.arange(1, point.size + 1) @ point)
        data = cp.Problem(marker, constraints).get_problem_data(cp.CLARABEL, canon_backend="COO")[0]
        self.A, self.b, self.cones = sp.csr_array(data["A"]), data["b"], data["dims"]
        marked = np.flatnonzero(data["c"])
        self.embedding = summing(marked[data["c"][marked].argsort()], len(data["c"]))

    def membership(self, point: cp.Expression) -> Constraints:
        """The constraints that put `point` in the set."""
        v = cp.Variable(self.A.shape[1])
        slack = cp.reshape(self.b - self.A @ v, (len(self.b), 1), order="F")
        equalities = [slack[: self.cones.zero] == 0] if self.cones.zero else []
        return [point == self.embedding.T @ v, *equalities, *self._in_cone(slack, dual=False)]

    def support(self, directions: cp.Expression, constraints: Constraints) -> cp.Expression:
        """For each row a of `directions`, the least `b'y` with `A'y = E'a` and y in K*."""
        check_dense(directions.shape[0], self.A.nnz)
        y = cp.Variable((len(self.b), directions.shape[0]))
        constraints += [self.A.T @ y == self.embedding @ directions.T, *self._in_cone(y, dual=True)]
        return self.b @ y

    def _in_cone(self, columns: cp.Expression, dual: bool) -> Constraints:
        """Put each column in K or its dual, apart from the rows of the equalities."""
        count, cones, start = columns.shape[1], self.cones, self.cones.zero

        def take(size: int) -> Any:
            nonlocal start
            start += size
            return columns[start - size : start]

        result = [take(cones.nonneg) >= 0] if cones.nonneg else []
        for size in cones.soc:
            block = take(size)
            result.append(cp.SOC(block[0], block[1:], axis=0) if size > 1 else block >= 0)
        for order in cones.psd:
            full = _unpacking(order) @ take(order * (order + 1) // 2)
            result += [cp.reshape(full[:, i], (order, order), order="F") >> 0 for i in range(count)]
        if cones.exp:
            block = take(3 * cones.exp)
            a, b, c = (cp.vec(block[i::3], order="F") for i in range(3))
            result.append(cp.ExpCone(a - b, -a, c) if dual else cp.ExpCone(a, b, c))
        for alpha in cones.p3d:
            block, (a, b) = take(3), (alpha, 1 - alpha) if dual else (1, 1)
            result.append(cp.PowCone3D(block[0] / a, block[1] / b, block[2], alpha))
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
