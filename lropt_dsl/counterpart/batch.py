"""Solves a model for many instances, with the answers that `solve()` would give one by one."""

import contextlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart.build import Counterpart
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.instances import Instances, borrowed
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Scorer
from lropt_dsl.counterpart.solutions import Solutions
from lropt_dsl.errors import SolveError
from lropt_dsl.solvers import solver
from lropt_dsl.solvers.cones import SOLVED, Parametrized


class Batch:
    """Solves one model under changing sets, and compiles again only when they demand it."""

    def __init__(self, model: Model, approximate: bool) -> None:
        self.model, self.approximate = model, approximate
        self._counterpart: Counterpart | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.model, self.approximate)  # Solved problems cannot be pickled.

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model)

    @property
    def latest(self) -> Counterpart:
        """The counterpart that the last solve used."""
        assert self._counterpart is not None
        return self._counterpart

    def counterpart(self, regions: Regions, live: Mapping[Any, Any]) -> Counterpart:
        """The counterpart for some concrete sets, whose arrays named in `live` may vary."""
        if self._counterpart is None or not self._counterpart.load(regions, live):
            self._counterpart = Counterpart(self.model, regions, live, self.approximate)
        return self._counterpart

    def solve(self, sets: Regions, instances: Instances) -> Solutions:
        """Solve every instance. No variable, parameter or dual value is changed."""
        predicted = {u: instances.predictions(each) for u, each in sets.items()}

        def select(i: int) -> Counterpart:
            instances.assign(i)
            return self.counterpart({u: instances.region(sets[u], i) for u in sets}, predicted)

        with borrowed(list(instances.rows)):
            counterpart = select(0)
            for parameter in self.model.parameters:
                dense(parameter)  # It says so if it has no value.
            moving = (
                counterpart.live[u] or instances.moves(counterpart.templates[u].region)
                for u in counterpart.enumerated
            )
            if any(moving) or (cones := counterpart.program) is None:
                return self._one_by_one(select, instances.count)
            varying: dict[cp.Parameter, Array] = {}
            for u, template in counterpart.templates.items():
                varying |= {p: p.value[None] for p in template.parameters.values()}
                varying |= template.values(predicted[u])
            parameters = cones.program.parameters
            values = [varying[p] if p in varying else instances.value(p) for p, _ in parameters]
        return self._directly(cones, values, instances.count)

    def _one_by_one(self, select: Any, count: int) -> Solutions:
        result = Solutions.failed(self.model, count)
        duals = [dual for _, each in self.model.certain for dual in each.dual_variables]
        with borrowed([*self.model.variables, *duals]):
            for i in range(count):
                problem = select(i).problem
                # A warm start would let one instance settle the next one's ties.
                options = {"solver": solver.default_solver(problem), "warm_start": False}
                with contextlib.suppress(SolveError, ValueError):  # Such as infinite numbers.
                    bounds = solver.solve(problem, options)
                    result.statuses[i], result.values[i] = problem.status, problem.value
                    for variable, rows in result.decisions.items():
                        rows[i] = dense(variable) if problem.status in SOLVED else np.nan
                        result.errors[variable][i] = bounds(variable)
        return result

    def _directly(self, cones: Parametrized, values: list[Any], count: int) -> Solutions:
        statuses, costs, x, bounds = cones.solve(values, count)
        places = {variable: cones.program.places(variable) for variable in self.model.variables}
        both = ({v: each[:, place] for v, place in places.items()} for each in (x, bounds))
        return Solutions(statuses, self.model.sense * costs, *both)
