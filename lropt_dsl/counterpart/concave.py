"""Terms that are concave in the uncertainty, replaced through their conjugates."""

from itertools import product
from math import prod

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.counterpart.dualize import Dualizer, Regions
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.space import Block, Kind, Space, Terms
from lropt_dsl.counterpart.vertices import COPIES
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.sets.conic import ConicForm
from lropt_dsl.sets.scenarios import Scenarios


def convex_parts(form: Form, space: Space, regions: Regions) -> list[Regions]:
    """Each way to confine the parameters in a form's nonlinear terms to convex parts."""
    bent = form.only(space.nonlinear(form))
    inside = space.footprint(np.zeros_like(bent.row), bent.symbol)[1]
    parameters = [block.expression for block, _ in space.symbols.split(inside)]
    parts = [regions[parameter].parts() for parameter in parameters]
    count = prod(map(len, parts))
    finite = any(isinstance(regions[parameter], Scenarios) for parameter in parameters)
    if count > COPIES or finite:  # A finite list is better written out point by point.
        raise RobustRuleError(
            space.symbols.block(bent.symbol[0]).expression,
            f"It needs a copy for each of {count:,} parts of its sets; the limit is {COPIES:,}.",
            "Use fewer scenarios or balls.",
        )
    if count == 1:
        return [regions]
    return [{**regions, **dict(zip(parameters, each, strict=True))} for each in product(*parts)]


def linearized(form: Form, dualizer: Dualizer) -> Form:
    """An affine form with the same worst case over a convex set, for the best new decisions."""
    while len((terms := Terms.of(form, dualizer.space)).row):
        if (risk := terms.kind < Kind.LEAF).any():
            raise RobustRuleError(
                dualizer.space.symbols.block(terms.symbol[risk][0]).expression,
                "It lies inside a concave term, where a risk measure has no counterpart.",
                "Bound it by a variable in a constraint of its own, and use that variable instead.",
            )
        if (terms.curvature >= 0).any():
            raise RobustRuleError(
                dualizer.space.symbols.block(terms.symbol[terms.curvature >= 0][0]).expression,
                "It lies inside a concave term, and makes that term neither convex nor concave.",
                "Make the inner function an uncertain parameter of its own, or use Scenarios.",
            )
        form = _conjugated(form, terms, dualizer)
    return form


def _conjugated(form: Form, terms: Terms, dualizer: Dualizer) -> Form:
    """Replace each term `w f(z)`, with f concave and w >= 0, by `v'z + s(-v, w)`.

    Here s is the support function of f's hypograph, and v is a new decision. The term is the least
    such value over v, and over a convex set that minimum commutes with the worst case.
    """
    space, parts = dualizer.space, [form.only(terms.of_entry < 0)]
    for block, at in space.symbols.split(terms.symbol):
        count, sign = len(at), int(terms.sign[at[0]])
        inputs = space.inputs(block, terms.symbol[at])
        if inputs.decision.any():
            raise RobustRuleError(
                block.expression,
                "It enters as a concave function and holds decisions, so the row is not convex.",
                "Change its sign or the inequality's side. A concave term may hold uncertainty "
                "alone, with a nonnegative decision as its coefficient.",
            )
        # An input that is itself nonlinear needs to know the sign of its multiplier.
        nested = np.bincount(inputs.row[space.nonlinear(inputs)], minlength=inputs.size) > 0
        monotone = np.tile(np.broadcast_to(block.monotone, block.width), count) * sign * nested
        groups = [np.flatnonzero(monotone == each) for each in np.unique(monotone)]
        variables = [space.variable(len(rows), int(monotone[rows[0]])) for rows in groups]
        multiplier = Form.joined(inputs.size, variables, groups)

        slopes = cp.reshape(dualizer.affine(multiplier).expression(), (count, -1), order="C")
        weight = dualizer.affine(dualizer.exact(terms.coefficient.take(at), block)).expression()
        if (degree := _degree(block)) is not None:  # f(z) = unit^degree f(z / unit)
            unit = dualizer.units(inputs, count)
            slopes, weight = sp.diags_array(unit) @ slopes, sp.diags_array(unit**degree) @ weight
        directions = cp.hstack([-slopes, cp.reshape(sign * weight, (count, 1), order="C")])
        if block.numeric is not None and block.expression.domain:
            # An odd or a negative power has a value below zero, but not its curvature.
            dualizer.domains[block.expression] = degree is not None and not 0 < degree < 1
        conjugate = space.variable(count)
        support = _hypograph(block, sign).support(directions, dualizer.constraints)
        dualizer.constraints.append(support <= dualizer.affine(conjugate).expression())

        linear = space.multiply(multiplier, inputs)
        parts.append(linear.moved(form.size, terms.row[at][linear.row // block.width]))
        parts.append(conjugate.moved(form.size, terms.row[at]))
    return Form.sum(parts)


def _degree(block: Block) -> float | None:
    """The degree of a term that is a power or a sum of squares."""
    if block.kind == Kind.SQUARES:
        return 2
    return float(block.expression.p.value) if isinstance(block.expression, cp.Power) else None


def _hypograph(block: Block, sign: int) -> ConicForm:
    assert block.function is not None
    point = cp.Variable(block.width + 1)
    return ConicForm.of(point, [point[-1] <= sign * block.function(point[:-1])])
