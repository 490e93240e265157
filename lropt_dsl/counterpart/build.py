"""The robust counterpart: a plain DPP problem, reused for as long as the sets fit it."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.reformulate import INTERNAL, Reformulator
from lropt_dsl.counterpart.template import Template
from lropt_dsl.errors import DataError, abbreviate
from lropt_dsl.internals import ConeProgram
from lropt_dsl.modeling.tree import made_dpp
from lropt_dsl.sets.convex_set import ConvexSet
from lropt_dsl.solvers.cones import Parametrized

RESHAPING = ("symmetric", "PSD", "NSD", "hermitian", "diag", "sparsity", "complex", "imag")


class Counterpart:
    """A model rewritten for given sets.

    Args:
        model: The user's problem.
        regions: A concrete set for each uncertain parameter.
        live: For each, the arrays that may change besides its size.
        approximate: Whether a sum of maxima past the limit may be bounded safely.
    """

    def __init__(
        self, model: Model, regions: Regions, live: Mapping[Any, Iterable[str]], approximate: bool
    ) -> None:
        _check_private(model, regions)
        self.model, self.live = model, {u: tuple(live.get(u, ())) for u in regions}
        self.templates = {
            u: Template(region, dict.fromkeys((*region.size_fields, *self.live[u])))
            for u, region in regions.items()
        }
        symbolic = {u: template.symbolic for u, template in self.templates.items()}
        nonzeros = {u: region.nonzeros() for u, region in symbolic.items()}
        forms = model.translator({u: each for u, each in nonzeros.items() if each is not None})
        reformulator = Reformulator(forms, regions, symbolic, approximate)
        self.rewritings = [reformulator.rewrite(statement) for statement in model.statements]
        self._robust = reformulator.assemble(self.rewritings)
        self.enumerated = {u: regions[u].concrete() for u in reformulator.enumerated}
        self.domains = reformulator.dualizer.domains
        self._pieces = [sum(rows.form.size for rows in each.rows) for each in self.rewritings]
        for each in self.rewritings:
            each.rows = []  # They can be as large as the problem itself.

        constraints = [rewritten for _, rewritten in model.certain]
        constraints += [constraint for constraint, _, _ in self._robust]
        constraints += reformulator.dualizer.constraints
        cost = made_dpp(model.cost)
        # A variable whose coefficients all cancel still has its bounds, and needs a value.
        present = {v.id for part in (cost, *constraints) for v in part.variables()}
        if absent := [v for v in model.variables if v.id not in present]:
            cost = cost + 0 * sum(cp.sum(variable) for variable in absent)
        self.problem = cp.Problem(
            cp.Minimize(cost) if model.sense > 0 else cp.Maximize(-cost), constraints
        )

    @cached_property
    def program(self) -> Parametrized | None:
        """One cone program for all values of the parameters, if CVXPY keeps the leaves whole."""
        problem, leaves = self.problem, (*self.model.variables, *self.problem.parameters())
        if any(leaf.attributes[name] for leaf in leaves for name in RESHAPING):
            return None
        plain = problem.constraints and problem.variables() and not problem.is_mixed_integer()
        return Parametrized(ConeProgram.of(problem)) if plain and problem.is_dpp() else None

    def load(self, regions: Regions, live: Mapping[Any, Iterable[str]]) -> bool:
        """Switch to other sets if that needs no new counterpart, and say whether it did."""
        fits = all(
            self.templates[u].fits(region) and self.live[u] == tuple(live.get(u, ()))
            for u, region in regions.items()
        ) and all(
            Template(old, ()).fits(regions[u].concrete()) for u, old in self.enumerated.items()
        )
        if fits:
            for u, region in regions.items():
                self.templates[u].load(region)
        return fits

    def share_duals(self) -> None:
        """After a solve, give the user's own constraints their dual values."""
        for original, rewritten in self.model.certain:
            if original is not rewritten:
                for mine, its in zip(
                    original.dual_variables, rewritten.dual_variables, strict=True
                ):
                    mine.save_value(its.value)
        sizes = [statement.expression.size for statement in self.model.statements]
        total = np.zeros(sum(sizes))
        for constraint, owners, signs in self._robust:
            dual = np.nan if constraint.dual_value is None else np.ravel(constraint.dual_value)
            np.add.at(total, owners[owners != INTERNAL], (dual * signs)[owners != INTERNAL])
        known, start = not np.isnan(total).any(), 0
        for statement, size in zip(self.model.statements, sizes, strict=True):
            duals: Any = getattr(statement.source, "dual_variables", ())
            if len(duals) == 1 and duals[0].size == size:
                dual = total[start : start + size].reshape(duals[0].shape)
                duals[0].save_value(dual[()] if known else None)
            start += size

    def explain(self) -> str:
        """How each uncertain constraint was rewritten."""
        lines = [f"{u.name()} ranges over {each.region!r}" for u, each in self.templates.items()]
        for each, pieces in zip(self.rewritings, self._pieces, strict=True):
            lines.append(abbreviate(each.statement.source))
            lines += [f"  {step}" for step in each.steps]
            if pieces:
                rows = "1 row" if pieces == 1 else f"{pieces:,} rows"
                lines.append(f"  {rows} affine in the uncertainty, bounded by support functions")
        variables = sum(variable.size for variable in self.problem.variables())
        lines.append(
            f"Constraints without uncertainty, kept as written: {len(self.model.certain)}. "
            f"Scalar variables in the counterpart: {variables:,}."
        )
        return "\n".join(lines)


def _check_private(model: Model, regions: Regions) -> None:
    """A `ConvexSet` ranges over its own variables, so none may be one of the model's."""
    sets = [each for region in regions.values() for each in region.components()]
    given = (c for each in sets if isinstance(each, ConvexSet) for c in each.definition.constraints)
    for constraint in given:
        if shared := set(constraint.variables()).intersection(model.variables):
            raise DataError(
                f"ConvexSet's constraint {abbreviate(constraint)} has the decision "
                f"{shared.pop().name()}, but a set cannot depend on one. Write the dependence in "
                "the model, as `cp.multiply(1 - x, u)`, or give the set a variable of its own."
            )
