"""The counterpart as a differentiable function of its sets' arrays."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
import torch
from cvxpylayers.torch import CvxpyLayer

from lropt_dsl.arrays import Array, dense, summing
from lropt_dsl.counterpart.build import RESHAPING, Counterpart
from lropt_dsl.counterpart.instances import Instances, borrowed
from lropt_dsl.internals import ConeProgram, moreau_statuses
from lropt_dsl.learning.algebra import Tensors, tensor
from lropt_dsl.modeling.tree import Derived, substituted
from lropt_dsl.products import Excerpt, products
from lropt_dsl.quiet import quiet
from lropt_dsl.sets.conic import in_cones
from lropt_dsl.solvers.cones import SOLVED, ConeSolver, Parametrized
from lropt_dsl.solvers.scaling import Scaling, equilibrated

BACKENDS: dict[str, dict[str, Any]] = {
    "moreau": {"solver": "ipm", "ipm_settings": {"diff_method": "exact"}},
    "diffcp": {"solve_method": "Clarabel", "n_jobs_forward": 1},
}
# diffcp's default derivative is iterative and loose. It refuses these when nothing is derived.
DIFFCP_BACKWARD = {"mode": "dense", "n_jobs_backward": 1}


class NotDifferentiableError(Exception):
    """The model cannot be a layer. The message says why."""


class Layer:
    """Solves a batch of instances, with gradients. Integer variables are relaxed.

    Args:
        counterpart: With the arrays to learn among its live ones.
        example: Instances that show which parameters vary, and their sizes.
        backend: A key of `BACKENDS`.
    """

    def __init__(self, counterpart: Counterpart, example: Instances, backend: str) -> None:
        self.templates, self.backend = counterpart.templates, backend
        with borrowed(list(example.rows)):
            for parameter, rows in example.rows.items():
                parameter.save_value(rows[0])
            problem, plain = _differentiable(counterpart, example)
            self.cones = Parametrized(ConeProgram.of(problem))
            if self.cones.P[:, :-1].nnz or (backend == "diffcp" and self.cones.P.nnz):
                self.cones = Parametrized(ConeProgram.of(problem, quadratic=False))
            self.parameters = [parameter for parameter, _ in self.cones.program.parameters]
            stack = self.cones.current()
        pattern, numbers = self.cones.pattern, self.cones.numbers(stack)[0][0]
        scaling = equilibrated(pattern, numbers)
        first = ConeSolver(pattern, {}).solve(numbers, scaling)
        # A solution of zero has no size, and the units that magnify it would not last.
        units = first.scaling
        if units is not None and units.origin is None and abs(first.x / units.columns).max() > 1e-2:
            scaling = units
        self._units, program = tensor(scaling.columns), self.cones.program
        self._places = {v: program.places(plain.get(v, v)) for v in counterpart.model.variables}
        scaled, theta, x = _in_units(self.cones, scaling)
        theta.value, inputs = stack[:-1, 0], scaled.parameters()
        self._picks = [slice(None) if each is theta else each.index for each in inputs]
        options = {"solver": backend.upper(), "solver_args": dict(BACKENDS[backend])}
        with quiet():
            self._layer = CvxpyLayer(scaled, inputs, [x], canon_backend="COO", **options)

    def errors(self, decisions: Mapping[cp.Variable, Array]) -> dict[cp.Variable, Array]:
        """A bound on the error in some of its decisions, which are rougher than `solve()`'s."""
        units = self._units.numpy()
        return {v: 3e-5 * np.maximum(abs(x), units[self._places[v]]) for v, x in decisions.items()}

    def __call__(
        self, arrays: Mapping[Any, Mapping[str, torch.Tensor]], instances: Instances
    ) -> tuple[Array, dict[cp.Variable, torch.Tensor]]:
        """Which instances have a solution, and the decisions of those that do.

        `arrays` has each set's live arrays, with one row per instance or one row for all.
        """
        given = {
            parameter: arrays[u][name]
            for u, template in self.templates.items()
            for name, parameter in template.parameters.items()
        }
        values = [given[p] if p in given else tensor(instances.value(p)) for p in self.parameters]
        by_column = [v.permute(0, *range(v.ndim - 1, 0, -1)).reshape(len(v), -1) for v in values]
        stack = Tensors().join(by_column).expand(instances.count, -1)
        solved = stack.isfinite().all(dim=1).numpy()
        if self.backend == "diffcp":  # It does not say which instances it solved, so ask Clarabel.
            numbers = [value.detach().numpy() for value in values]
            solved &= np.isin(self.cones.solve(numbers, instances.count)[0], SOLVED)
        options = DIFFCP_BACKWARD if self.backend == "diffcp" and stack.requires_grad else {}
        # A failed instance gives a plausible solution and a meaningless gradient, so it goes.
        while solved.any():
            with quiet():
                own = stack if solved.all() else stack[solved]
                (x,) = self._layer(*(own[:, pick] for pick in self._picks), solver_args=options)
            if self.backend == "moreau":
                good = np.isin(moreau_statuses(self._layer), ("Solved", "AlmostSolved"))
                if not good.all():
                    solved[np.flatnonzero(solved)] = good
                    continue
            x = x * self._units
            return solved, {
                variable: x[:, torch.from_numpy(place)] for variable, place in self._places.items()
            }
        return solved, {}


def _differentiable(counterpart: Counterpart, example: Instances) -> tuple[cp.Problem, dict]:
    """The counterpart with fixed parameters at their values, and with plain variables."""
    if counterpart.enumerated:
        raise NotDifferentiableError("a constraint is written out at the set's vertices")
    live = {p for template in counterpart.templates.values() for p in template.parameters.values()}
    original, new, extra = counterpart.problem, dict[Any, Any](), list[Any]()
    for p in original.parameters():
        whole = p.source if isinstance(p, Excerpt) else p
        leaves = whole.expression.parameters() if isinstance(whole, Derived) else [whole]
        if whole not in live and not any(leaf in example.rows for leaf in leaves):
            new[p] = dense(p)
    for variable in counterpart.model.variables:
        if any(variable.attributes[name] for name in ("integer", "boolean", *RESHAPING)):
            new[variable] = _plain(variable, extra)
    goal, *constraints = (
        substituted(e, new) for e in (original.objective.expr, *original.constraints)
    )
    problem = cp.Problem(type(original.objective)(goal), constraints + extra)
    if not problem.is_dpp() or any(
        p.attributes[a] for p in problem.parameters() for a in RESHAPING
    ):
        raise NotDifferentiableError("a context parameter enters in a way that is not DPP")
    if not live & {getattr(p, "source", p) for p in problem.parameters()}:
        raise NotDifferentiableError("the set does not affect the decision")
    return problem, new


def _plain(variable: cp.Variable, constraints: list[cp.Constraint]) -> cp.Variable:
    """A continuous, dense variable, with constraints that give it the same convex hull."""
    given = variable.attributes
    plain = cp.Variable(variable.shape, **{k: given[k] for k in ("nonneg", "nonpos", "bounds")})
    if given["boolean"]:
        binary = plain[variable.boolean_idx] if variable.shape else plain
        constraints += [binary >= 0, binary <= 1]
    if given["symmetric"] or given["PSD"] or given["NSD"]:
        constraints.append(cp.upper_tri(plain - plain.T) == 0)
        constraints += [plain >> 0] if given["PSD"] else [plain << 0] if given["NSD"] else []
    if given["diag"] or given["sparsity"]:
        zero = np.ones(variable.shape, dtype=bool)
        zero[variable.sparse_idx or np.diag_indices(variable.shape[0])] = False
        constraints += [plain[zero] == 0] if zero.any() else []
    return plain


def _in_units(
    cones: Parametrized, scaling: Scaling
) -> tuple[cp.Problem, cp.Parameter, cp.Variable]:
    """The cone program in other units, as a CVXPY problem with one parameter and one variable."""
    pattern, units = cones.pattern, scaling.columns
    height, width = pattern.shape
    theta, x = cp.Parameter(cones.q.shape[1] - 1), cp.Variable(width)

    def product(entries: sp.csr_array, row: Array, column: Array, factors: Array) -> cp.Expression:
        """`M @ x`, for the matrix whose nonzeros are `entries @ [theta, 1]`, rows times factors."""
        terms = entries.tocoo()
        row, column = row[terms.row], column[terms.row]
        value = terms.data * factors[row] * units[column]
        fixed, free = terms.col == theta.size, terms.col < theta.size
        shape = (len(factors), width)
        total = sp.csr_array((value[fixed], (row[fixed], column[fixed])), shape) @ x
        if free.any():
            each = products(theta, terms.col[free], x, column[free])
            total += summing(row[free], len(factors), value[free]) @ each
        return total

    b = sp.diags_array(scaling.rows) @ cones.b
    slack = b[:, :-1] @ theta + b[:, [-1]].toarray().ravel()
    slack -= product(cones.A, pattern.row, pattern.column, scaling.rows)
    cost = product(
        cones.q[:-1], np.zeros(width, dtype=int), np.arange(width), np.full(1, scaling.cost)
    )[0]
    if cones.P.nnz:
        i, j = pattern.upper
        entries = cones.P[:, [-1]].toarray().ravel() * scaling.cost * units[i] * units[j]
        upper = sp.csr_array((entries / np.where(i == j, 4, 2), (i, j)), (width, width))
        cost += cp.quad_form(x, upper + upper.T, assume_PSD=True)
    constraints = in_cones(cp.reshape(slack, (height, 1), order="F"), pattern.cones, dual=False)
    return cp.Problem(cp.Minimize(cost), constraints), theta, x
