"""The solutions of many instances."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.model import Model
from lropt_dsl.solvers.cones import SOLVED


@dataclass(frozen=True)
class Solutions:
    """One solution per instance. Where there is none, the decisions are NaN."""

    statuses: Array
    values: Array  # Of the user's objective.
    decisions: dict[cp.Variable, Array]
    errors: dict[cp.Variable, Array]  # A generous bound on the solver's error in each decision.

    @property
    def solved(self) -> Array:
        return np.isin(self.statuses, SOLVED)

    def take(self, index: Array) -> "Solutions":
        both = (self.decisions, self.errors)
        taken = ({variable: rows[index] for variable, rows in each.items()} for each in both)
        return Solutions(self.statuses[index], self.values[index], *taken)

    def put(self, index: Array, part: "Solutions") -> None:
        """Fill in some instances."""
        self.statuses[index], self.values[index] = part.statuses, part.values
        for variable, rows in self.decisions.items():
            rows[index] = part.decisions[variable]
            self.errors[variable][index] = part.errors[variable]

    @staticmethod
    def failed(model: Model, count: int) -> "Solutions":
        """No solution for any instance, until some are filled in."""
        decisions = {v: np.full((count, *v.shape), np.nan) for v in model.variables}
        statuses = np.full(count, cp.SOLVER_ERROR, dtype=object)
        errors = {variable: rows.copy() for variable, rows in decisions.items()}
        return Solutions(statuses, np.full(count, np.nan), decisions, errors)
