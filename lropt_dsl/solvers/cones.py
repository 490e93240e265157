"""Cone programs, handed to Clarabel in units that suit it."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import frexp
from types import SimpleNamespace
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense, summing
from lropt_dsl.internals import CLARABEL_STATUSES, ConeProgram, clarabel_cones, clarabel_settings
from lropt_dsl.solvers.boost import Boost, balanced
from lropt_dsl.solvers.program import Numbers, Pattern
from lropt_dsl.solvers.scaling import Scaling, equilibrated, error_bounds, is_comfortable, magnified

SOLVED = (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
DECISIVE = ("Solved", "PrimalInfeasible", "DualInfeasible")
FINAL = (*DECISIVE, "MaxTime")
Units = tuple[Scaling | None, Boost | None]
CHUNK = 4_000_000  # How many of the solver's numbers are held at once.


@dataclass(frozen=True)
class Answer:
    """Clarabel's solution in the program's own units, under the names that CVXPY reads."""

    status: str
    x: Array
    obj_val: float
    solve_time: float
    iterations: int
    raw: Any
    scaling: Scaling | None
    boost: Boost | None = None

    @property
    def z(self) -> Array:
        duals = np.array(self.raw.z)
        duals = duals if self.scaling is None else duals * self.scaling.rows / self.scaling.cost
        return duals if self.boost is None else self.boost.duals(duals)


class ConeSolver:
    """Solves programs of one pattern. It keeps nothing from one solve to the next."""

    def __init__(self, pattern: Pattern, options: dict[str, Any], verbose: bool = False) -> None:
        self.pattern, width = pattern, pattern.shape[1]
        self._A = _csc(pattern.row, pattern.column, pattern.shape)
        self._P = _csc(*pattern.upper, (width, width))
        # Clarabel's own choice of factorization is several times slower on many small cones.
        method = "auto" if max(pattern.cones.psd, default=0) > 15 else "qdldl"
        self._verbose, self._options = verbose, {"direct_solve_method": method, **options}
        self._settings = self._with()
        self._cones = clarabel_cones(pattern.cones)

    def units(self, numbers: Numbers, boost: Boost | None = None) -> Units:
        """What to try first. None stands for the program as it is."""
        boost = boost or balanced(self.pattern, numbers)
        if boost is not None and boost.tilt.any():
            return boost.scaling(self.pattern, numbers), boost
        comfortable = is_comfortable(self.pattern, numbers)
        return None if comfortable else equilibrated(self.pattern, numbers), boost

    def solve(
        self, numbers: Numbers, scaling: Scaling | None, boost: Boost | None = None
    ) -> Answer:
        """Solve in the given units, and in others if those give no accurate answer."""
        answer = self._solve(numbers, scaling, boost)
        for _ in range(3):  # What is squared may be a small difference of large numbers.
            if answer.boost is None or not answer.status.endswith("Solved"):
                break
            better = answer.boost.corrected(self.pattern, numbers, answer.x)
            if better is None:
                break
            second = self._solve(numbers, *self.units(numbers, better))
            if second.status not in ("Solved", answer.status):
                break
            answer = second
        return answer

    def _solve(self, numbers: Numbers, scaling: Scaling | None, boost: Boost | None) -> Answer:
        if boost is not None:
            return replace(
                self._solve(boost.applied(self.pattern, numbers), scaling, None), boost=boost
            )
        answer = self._attempt(numbers, scaling)
        if answer.status not in FINAL:
            answer = self._rescued(numbers, answer)
        if answer.status == "Solved":
            answer = self._cross_checked(numbers, answer)
        for _ in range(3):  # Tolerances are absolute, and say little about a solution near zero.
            if answer.status not in ("Solved", "AlmostSolved"):
                break
            units = magnified(self.pattern, numbers, answer.scaling, answer)
            if units is None:
                break
            second = self._attempt(numbers, units)
            if second.status != "Solved":
                # If finer units contradict it, the program spans more than the solver resolves.
                unsure = scaling is not None and second.status.endswith("Infeasible")
                return replace(answer, status="AlmostSolved") if unsure else answer
            answer = second
        return answer

    def _cross_checked(self, numbers: Numbers, answer: Answer) -> Answer:
        """Where the cost is far from 1 in the units used, try the other units as well."""
        scaling, cost = answer.scaling, answer.obj_val
        if scaling is None and 0 < abs(cost) < 1e-4:
            second = self._attempt(numbers, equilibrated(self.pattern, numbers))
            better = abs(second.obj_val - cost) < 1e-6  # It may only sharpen the first answer.
        elif scaling is not None and abs(cost) * scaling.cost > 1e5:
            # Coefficients that are mere noise can suggest units in which the solver stops short.
            second = self._attempt(numbers, None)
            better = second.obj_val < cost - 1e-6 * abs(cost) and abs(numbers.b).max() > 1e-2
        else:
            return answer
        return second if second.status == "Solved" and better else answer

    def _rescued(self, numbers: Numbers, answer: Answer) -> Answer:
        """Try other units, shorter steps for exponential cones, and a firmer factorization."""
        scaling = answer.scaling
        other = equilibrated(self.pattern, numbers) if scaling is None else None
        short, firm = {"max_step_fraction": 0.8}, {"static_regularization_constant": 1e-7}
        plain = {"equilibrate_enable": False}
        tries: list[Any] = [
            (scaling, short),
            (other, {}),
            (other, short),
            (scaling, firm),
            (scaling, plain),
        ]
        for units, settings in tries:
            second = self._attempt(numbers, units, **settings)
            close = abs(second.obj_val - answer.obj_val) <= 1e-3 * abs(answer.obj_val)
            if units is None and scaling is not None and "Almost" in answer.status and not close:
                continue  # Units that were found unsuitable do not overrule a near miss.
            if second.status in DECISIVE:
                return second
            if second.status == "AlmostSolved" != answer.status:
                answer = second
        return answer

    def _attempt(self, numbers: Numbers, scaling: Scaling | None, **changes: Any) -> Answer:
        own = numbers if scaling is None else scaling.applied(self.pattern, numbers)
        settings = self._with(**changes) if changes else self._settings
        self._A.data, self._P.data = own.A.tolist(), own.P.tolist()
        solver = clarabel.DefaultSolver(
            self._P, own.q.tolist(), self._A, own.b.tolist(), self._cones, settings
        )
        self._A.data = self._P.data = []
        raw = solver.solve()
        status, x, cost = str(raw.status), np.array(raw.x), raw.obj_val
        # Equalities that contradict each other come back "solved", by numbers that swamp b.
        if status.endswith("Solved") and x @ x > 1e24 and not self._is_consistent(own):
            status = "PrimalInfeasible"
        if scaling is not None:
            x, cost = x * scaling.columns, cost / scaling.cost
        if scaling is not None and scaling.origin is not None:
            x, cost = x + scaling.origin, cost + numbers.cost(scaling.origin, self.pattern)
        return Answer(status, x, cost, raw.solve_time, raw.iterations, raw, scaling)

    def _is_consistent(self, numbers: Numbers) -> bool:
        """Whether the equalities alone have a solution."""
        from scipy.sparse.linalg import lsmr

        count = self.pattern.cones.zero
        A, b = self.pattern.matrix(numbers.A)[:count], numbers.b[:count]
        residual = lsmr(A, b, atol=1e-12, btol=1e-12, maxiter=10_000)[3]
        return bool(residual <= 1e-6 * np.linalg.norm(b))

    def _with(self, **defaults: Any) -> Any:
        return clarabel_settings(self._verbose, defaults | self._options)


def _csc(row: Array, column: Array, shape: tuple[int, int]) -> SimpleNamespace:
    """A matrix as Clarabel reads it. Lists cross into its Rust far faster than arrays do."""
    pointers = column.searchsorted(np.arange(shape[1] + 1)).tolist()
    pattern = {"indices": row.tolist(), "indptr": pointers, "shape": tuple(map(int, shape))}
    return SimpleNamespace(**pattern, data=[], has_canonical_format=True)


def columns_of(pointers: Array) -> Array:
    """The column of each nonzero of a compressed-column matrix."""
    return np.arange(len(pointers) - 1).repeat(np.diff(pointers))


class Parametrized:
    """A cone program's numbers, as linear maps from its stacked parameters and a 1."""

    def __init__(self, program: ConeProgram) -> None:
        indices, pointers, (height, width) = program.constraint_pattern
        split, self.program = pointers[-2], program
        self.A, self.q = -program.constraint[:split], program.linear
        self.b = summing(indices[split:], height) @ program.constraint[split:]
        self.P, upper = self.A[:0], (indices[:0], indices[:0])
        if program.quadratic is not None:
            row, column = program.quadratic_pattern[0], columns_of(program.quadratic_pattern[1])
            keep = np.flatnonzero(row <= column)
            self.P, upper = program.quadratic[keep], (row[keep], column[keep])
        row, column = indices[:split], columns_of(pointers[:-1])
        self.pattern = Pattern((height, width - 1), row, column, upper, program.cones)

    @cached_property
    def solver(self) -> ConeSolver:
        return ConeSolver(self.pattern, {})

    def stacked(self, values: list[Array], start: int, count: int) -> Array:
        """One column per instance. Each parameter has one row per instance, or one for all."""
        stack = np.ones((self.q.shape[1], count))
        for value, (parameter, place) in zip(values, self.program.parameters, strict=True):
            columns = (value[start : start + count] if len(value) > 1 else value).T
            stack[place : place + parameter.size] = columns.reshape(parameter.size, -1)
        return stack

    def current(self) -> Array:
        """The one column of the parameters' own values."""
        return self.stacked([dense(p)[None] for p, _ in self.program.parameters], 0, 1)

    def numbers(self, stack: Array) -> list[tuple[Numbers, float]]:
        """Each column's numbers, and the constant in its cost."""
        A, b, P, q = (np.ascontiguousarray((m @ stack).T) for m in (self.A, self.b, self.P, self.q))
        return [(Numbers(A[i], b[i], P[i], q[i, :-1]), q[i, -1]) for i in range(len(A))]

    def _is_usable(self, stack: Array) -> Array:
        """Which columns give a program. Its only infinite numbers may be bounds that never bind."""
        usable = np.isfinite(stack).all(axis=0)
        if not usable.all():
            usable = (self.b @ stack > -np.inf).all(axis=0)
            for matrix in (self.A, self.P, self.q):
                usable &= np.isfinite(matrix @ stack).all(axis=0)
        return usable

    def solve(self, values: list[Array], count: int) -> tuple[Array, Array, Array, Array]:
        """The status, least cost, solution and error bounds of each of `count` instances."""
        solver = self.solver
        statuses, costs = np.full(count, cp.SOLVER_ERROR, dtype=object), np.full(count, np.nan)
        x, step = np.full((count, self.pattern.shape[1]), np.nan), CHUNK // max(self.A.shape) + 1
        errors = x.copy()
        for start in range(0, count, step):
            stack = self.stacked(values, start, min(step, count - start))
            usable = np.flatnonzero(self._is_usable(stack))
            each = self.numbers(stack[:, usable])
            # Instances whose numbers have the same sizes share their units.
            scalings: dict[tuple[int, ...], Units] = {}
            for i, (numbers, constant) in zip(start + usable, each, strict=True):
                key = _magnitudes(numbers)
                if key not in scalings:
                    scalings[key] = solver.units(numbers)
                answer = solver.solve(numbers, *scalings[key])
                status = CLARABEL_STATUSES.get(answer.status, cp.SOLVER_ERROR)
                status = statuses[i] = cp.SOLVER_ERROR if status == cp.USER_LIMIT else status
                if status in SOLVED:
                    costs[i], x[i] = answer.obj_val + constant, answer.x
                    errors[i] = error_bounds(answer.x, answer.scaling)
                elif status.startswith(("infeasible", "unbounded")):
                    costs[i] = np.inf if status.startswith("infeasible") else -np.inf
        return statuses, costs, x, errors


def _magnitudes(numbers: Numbers) -> tuple[int, ...]:
    """The lengths of A, b and q, to within a factor of 16."""
    return tuple(frexp(v @ v)[1] // 8 for v in (numbers.A, numbers.b, numbers.q))
