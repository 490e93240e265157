"""One random model, solved by the package and by cutting planes on direct maximization."""

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog

import lropt_dsl as lr

from .regions import region
from .trees import Trees

BOUNDS = [(-1, 1), (-1, 1), (0, 1)]
TOLERANCE = 2e-3  # What the cloud of points and the local search can resolve.


def maximize(function, where, rng, rounds):
    """The best point of the cloud, improved by a shrinking random search inside the set."""
    values = function(where.values(where.cloud))
    starts = np.argsort(-values)[[0, min(3, len(values) - 1)]]
    best, value = where.cloud[starts[0]], values[starts[0]]
    for step in 0.1 * 0.6 ** np.arange(rounds):
        moves = step * rng.normal(size=(300, len(best))) * (rng.random((300, len(best))) < 0.7)
        near = best + moves
        near = np.vstack([best, near[where.inside(near)]])
        values = function(where.values(near))
        best, value = near[values.argmax()], values.max()
    return value, where.values(best[None])


def check(seed):
    """Raise AssertionError if the answers differ, or RobustRuleError if the model is refused."""
    rng, where = np.random.default_rng(seed), region(seed % 150)
    parameters = [lr.UncertainParameter(shape, each) for shape, each in where.sets]
    u = cp.hstack([cp.vec(each, order="C") for each in parameters])
    free, positive, t = cp.Variable(2), cp.Variable(), cp.Variable()
    rows, numeric = Trees(rng, u, free, positive).rows()
    slope = rng.uniform(-1, 1, 3)
    cost, limits = (
        slope[:2] @ free + slope[2] * positive,
        [cp.abs(free) <= 1, positive >= 0, positive <= 1],
    )
    if seed % 2:
        problem = lr.RobustProblem(cp.Minimize(cost + t), [rows <= t, *limits])
    else:
        problem = lr.RobustProblem(cp.Maximize(-cost - cp.max(rows)), limits)
    value = problem.solve() * (1 if seed % 2 else -1)
    assert problem.status.startswith("optimal"), problem.status
    x = np.clip(np.append(free.value, positive.value), *np.array(BOUNDS).T)

    def total(x, u):
        return slope @ x + (numeric(x, u) + np.zeros((len(u), 1))).max(axis=1)

    def worst(x, rounds):
        searched = maximize(lambda u: total(x, u), where, rng, rounds)
        return max([searched, *((total(x, u)[0], u) for u in shown)], key=lambda pair: pair[0])

    tolerance, shown = TOLERANCE * (1 + abs(value)), []
    found = worst(x, 16)[0]
    assert found <= value + 1e-5 * (1 + abs(value)), f"unsafe: {found} > {value}"

    reported = problem.worst_case(rows)
    assert abs(slope @ x + reported.value.max() - value) <= 1e-4 * (1 + abs(value)), (
        "worst_case value"
    )
    if len(reported.realizations) == len(parameters):
        point = np.concatenate(
            [reported[each][reported.value.argmax()].ravel() for each in parameters]
        )
        assert abs(total(x, point[None])[0] - value) <= tolerance, "worst_case point"
        # A search can miss a narrow peak. A point that is shown to it, it checks for itself.
        if where.basis is None and where.inside(point[None] + 1e-6 * (where.cloud.mean(0) - point)):
            shown.append(point[None])
            found = max(found, total(x, point[None])[0])
    assert found >= value - tolerance, f"conservative: {found} < {value}"

    cuts, offsets = [], []
    for _ in range(8):  # Kelley's method, which finds a better decision if there is one.
        height, point = worst(x, 0)
        if height < value - tolerance:
            assert worst(x, 16)[0] >= value - tolerance, f"suboptimal: {height} < {value}"
        gradient = np.array([total(x + 1e-7 * e, point)[0] - height for e in np.eye(3)]) / 1e-7
        cuts.append([*gradient, -1])
        offsets.append(gradient @ x - height)
        master = linprog([0, 0, 0, 1], cuts, offsets, bounds=[*BOUNDS, (None, None)])
        x = (x + master.x[:3]) / 2
