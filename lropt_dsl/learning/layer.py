"""The counterpart as a differentiable function of its sets' arrays."""

import warnings
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import torch
from cvxpylayers.torch import CvxpyLayer

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart.batch import RESHAPING, borrowed
from lropt_dsl.counterpart.build import Counterpart
from lropt_dsl.counterpart.cones import SOLVED, solve_cones
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.internals import ConeProgram, moreau_statuses
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.modeling.tree import Derived, substituted

BACKENDS: dict[str, dict[str, Any]] = {
    "moreau": {"solver": "ipm", "ipm_settings": {"diff_method": "exact"}},
    "diffcp": {
        "solve_method": "Clarabel",
        "mode": "dense",
        "n_jobs_forward": 1,
        "n_jobs_backward": 1,
    },
}


class NotDifferentiableError(Exception):
    """The model cannot be a layer. The message says why."""


class Layer:
    """Solves a batch of instances, with gradients. Integer variables are relaxed.

    Args:
        counterpart: With the arrays to learn among its live ones.
        example: Instances that show which parameters vary.
        backend: A key of `BACKENDS`.
    """

    def __init__(self, counterpart: Counterpart, example: Instances, backend: str) -> None:
        self.templates, self.variables = counterpart.templates, counterpart.model.variables
        if counterpart.enumerated:
            raise NotDifferentiableError("a constraint is written out at the set's vertices")
        live = {p for template in self.templates.values() for p in template.parameters.values()}
        replacements, bounds = {}, []
        for p in counterpart.problem.parameters():
            leaves = p.expression.parameters() if isinstance(p, Derived) else [p]
            if p not in live and not any(leaf in example.rows for leaf in leaves):
                replacements[p] = dense(p)
        for v in self.variables:
            if any(v.attributes[name] for name in ("integer", "boolean", "diag", "sparsity")):
                replacements[v], extra = _plain(v)
                bounds += extra
        original = counterpart.problem
        parts = [
            substituted(part, replacements)
            for part in (original.objective.args[0], *original.constraints)
        ]
        problem = cp.Problem(type(original.objective)(parts[0]), parts[1:] + bounds)
        self.parameters = problem.parameters()
        if not problem.is_dpp() or any(
            p.attributes[a] for p in self.parameters for a in RESHAPING[3:]
        ):
            raise NotDifferentiableError("a context parameter enters in a way that is not DPP")
        outputs = [replacements.get(v, v) for v in self.variables]
        with borrowed(list(example.rows)):
            for p, rows in example.rows.items():
                p.save_value(rows[0])
            options = {"solver": backend.upper(), "solver_args": dict(BACKENDS[backend])}
            self._layer = CvxpyLayer(
                problem, self.parameters, outputs, canon_backend="COO", **options
            )
            # diffcp does not say whether an instance was solved, so Clarabel is asked first.
            twin = cp.Problem(problem.objective, problem.constraints)
            self._program = ConeProgram.of(twin) if backend == "diffcp" else None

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
        solved = self._solvable(values, instances.count)
        # A failed instance gives a plausible solution and a meaningless gradient, so it goes.
        while solved.any():
            own = [v[solved] if len(v) > 1 and not solved.all() else v for v in values]
            with warnings.catch_warnings(action="ignore"):
                outputs = self._layer(*(v if len(v) > 1 else v[0] for v in own))
            good = np.ones(1, dtype=bool)
            if self._program is None:
                good = np.isin(moreau_statuses(self._layer), ("Solved", "AlmostSolved"))
            if good.all():
                count = int(solved.sum())
                pairs = zip(self.variables, outputs, strict=True)
                return solved, {v: x.expand(count, *v.shape) for v, x in pairs}
            solved[np.flatnonzero(solved)] = good
        return solved, {}

    def _solvable(self, values: list[torch.Tensor], count: int) -> Array:
        numbers = {p.id: v.detach().numpy() for p, v in zip(self.parameters, values, strict=True)}
        solvable = np.ones(count, dtype=bool)
        for rows in numbers.values():
            solvable &= np.isfinite(rows.reshape(len(rows), -1)).all(axis=1)
        if self._program is not None:
            ordered = [numbers[p.id] for p, _ in self._program.parameters]
            solvable &= np.isin(solve_cones(self._program, ordered, count)[0], SOLVED)
        return solvable


def _plain(variable: cp.Variable) -> tuple[cp.Variable, list[cp.Constraint]]:
    """A continuous, dense variable with the same convex hull."""
    dropped = ("integer", "boolean", "diag", "sparsity")
    plain = cp.Variable(
        variable.shape, **{k: v for k, v in variable.attributes.items() if k not in dropped}
    )
    constraints = []
    if variable.attributes["boolean"]:
        binary = plain[variable.boolean_idx] if variable.shape else plain
        constraints += [binary >= 0, binary <= 1]
    if variable.attributes["diag"] or variable.attributes["sparsity"]:
        zero = np.ones(variable.shape, dtype=bool)
        zero[variable.sparse_idx or np.diag_indices(variable.shape[0])] = False
        constraints += [plain[zero] == 0] if zero.any() else []
    return plain, constraints
