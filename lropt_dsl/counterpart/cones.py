"""A compiled cone program, handed to Clarabel once for each value of its parameters."""

from types import SimpleNamespace

import clarabel
import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.solver import CLARABEL_SETTINGS
from lropt_dsl.internals import CLARABEL_STATUSES, ConeProgram

SOLVED = (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
CHUNK = 4_000_000  # How many of the solver's numbers are held at once.


def solve_cones(program: ConeProgram, values: list[Array], count: int) -> tuple[Array, ...]:
    """The status, least cost and solution of each of `count` instances.

    `values` has, for each of the program's parameters, one row per instance or one for all.
    """
    step, results = max(1, CHUNK // max(program.constraint.shape)), []
    for start in range(0, count, step):
        stack = np.ones((program.linear.shape[1], min(step, count - start)))
        for value, (parameter, place) in zip(values, program.parameters, strict=True):
            columns = (value[start : start + step] if len(value) > 1 else value).T
            stack[place : place + parameter.size] = columns.reshape(parameter.size, -1)
        results.append(_solve_columns(program, stack))
    return tuple(map(np.concatenate, zip(*results, strict=True)))


def _solve_columns(program: ConeProgram, stack: Array) -> tuple[Array, Array, Array]:
    indices, pointers, (height, width) = program.constraint_pattern
    count, size, split = stack.shape[1], width - 1, pointers[-2]
    linear, entries = (program.linear @ stack).T, (program.constraint @ stack).T
    offsets = np.zeros((count, height))
    offsets[:, indices[split:]] = entries[:, split:]
    matrix = _csc(indices[:split], pointers[:-1], (height, size))
    quadratic, curvatures = _csc(indices[:0], 0 * pointers[:-1], (size, size)), entries[:, :0]
    if program.quadratic is not None:
        rows, pointers, _ = program.quadratic_pattern
        columns = np.arange(size).repeat(np.diff(pointers))
        upper = rows <= columns
        quadratic = _csc(rows[upper], columns[upper].searchsorted(range(size + 1)), (size, size))
        curvatures = (program.quadratic @ stack).T[:, upper]
    settings, cones = clarabel.DefaultSettings(), program.clarabel_cones()
    for name, value in {"verbose": False, **CLARABEL_SETTINGS}.items():
        setattr(settings, name, value)

    statuses = np.full(count, cp.SOLVER_ERROR, dtype=object)
    costs, x = np.full(count, np.nan), np.full((count, size), np.nan)
    for i in np.flatnonzero(np.isfinite(stack).all(axis=0)):
        matrix.data, quadratic.data = (-entries[i, :split]).tolist(), curvatures[i].tolist()
        q, b = linear[i, :-1].tolist(), offsets[i].tolist()
        solution = clarabel.DefaultSolver(quadratic, q, matrix, b, cones, settings).solve()
        statuses[i] = status = CLARABEL_STATUSES.get(str(solution.status), cp.SOLVER_ERROR)
        if status in SOLVED:
            costs[i], x[i] = solution.obj_val + linear[i, -1], solution.x
        elif status.startswith(("infeasible", "unbounded")):
            costs[i] = np.inf if status.startswith("infeasible") else -np.inf
    return statuses, costs, x


def _csc(indices: Array, pointers: Array, shape: tuple[int, int]) -> SimpleNamespace:
    """A matrix as Clarabel reads it. Lists cross into its Rust far faster than arrays do."""
    shape = (int(shape[0]), int(shape[1]))
    pattern = {"indices": indices.tolist(), "indptr": pointers.tolist(), "shape": shape}
    return SimpleNamespace(**pattern, data=[], has_canonical_format=True)
