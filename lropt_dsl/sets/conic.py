"""The support function of any set of DCP constraints, by conic duality."""

from itertools import groupby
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
        data = cp.Problem(marker, constraints).get_problem_data(
            cp.CLARABEL,
        )[0]
        self.A, self.b, self.cones = sp.csr_array(data["A"]), data["b"], data["dims"]
        marked = np.flatnonzero(data["c"])
        self.embedding = summing(marked[data["c"][marked].argsort()], len(data["c"]))

    def membership(self, point: cp.Expression) -> Constraints:
        """The constraints that put `point` in the set."""
        v = cp.Variable(self.A.shape[1])
        slack = cp.reshape(self.b - self.A @ v, (len(self.b), 1), order="F")
        return [point == self.embedding.T @ v, *in_cones(slack, self.cones, dual=False)]

    def support(self, directions: cp.Expression, constraints: Constraints) -> cp.Expression:
        """For each row a of `directions`, the least `b'y` with `A'y = E'a` and y in K*."""
        check_dense(directions.shape[0], self.A.nnz)
        y = cp.Variable((len(self.b), directions.shape[0]))
        constraints.append(self.A.T @ y == self.embedding @ directions.T)
        constraints += in_cones(y, self.cones, dual=True)
        return self.b @ y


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
