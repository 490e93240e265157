"""A 2-norm or a sum of squares over an ellipsoid, by the S-lemma."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import distinct
from lropt_dsl.counterpart.dualize import Dualizer, Regions
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.maxima import weighted
from lropt_dsl.counterpart.space import Kind, Space, Terms
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.sets.directions import Directions
from lropt_dsl.sets.norm_ball import NormBall

ORDER = 150  # The largest matrix inequality.


@dataclass(frozen=True)
class QuadraticRow:
    """A row `rest + linear + ||inputs||`, or `rest + linear + sum(inputs**2 / weights)`.

    Only `inputs` and `linear` hold `parameter`.
    """

    term: Any
    parameter: Any
    rest: Form
    linear: Form
    inputs: Form
    weights: Form | None

    @staticmethod
    def of(row: Form, space: Space, regions: Regions) -> "QuadraticRow":
        """Recognize a row with a convex term that is not a maximum, or refuse it."""
        terms = Terms.of(row, space)
        term = space.symbols.block(terms.symbol[terms.curvature.argmax()])
        is_norm = len(terms.row) == 1 and term.kind == Kind.NORM
        if (terms.sign <= 0).any() or not (is_norm or (terms.kind == Kind.SQUARES).all()):
            raise no_counterpart(term.expression, "The S-lemma takes one 2-norm, or squares alone.")
        inputs, weights = [], []
        for block, at in space.symbols.split(terms.symbol):
            coefficient = terms.coefficient.take(at)
            inputs.append(weighted(space, coefficient, block, terms.symbol[at]))
            weights.append(coefficient.take(np.arange(len(at)).repeat(block.width)))
        stacked = Form.stack(inputs)
        blocks = [block for block, _ in space.symbols.split(stacked.symbol) if block.start]
        parts = regions[blocks[0].expression].parts() if _one_leaf(blocks) else [None]
        if not all(isinstance(part, NormBall) and part.p == 2 for part in parts):
            raise no_counterpart(term.expression, "Its argument is not affine in one ellipsoid.")
        own = space.symbols.owners(row.symbol) == space.symbols.blocks.index(blocks[0])
        if is_norm and own.any():
            raise no_counterpart(
                term.expression, "The same parameter also appears beside the norm."
            )
        rest = row.only(~own & (terms.of_entry < 0))
        squares = None if is_norm else Form.stack(weights)
        return QuadraticRow(term, blocks[0].expression, rest, row.only(own), stacked, squares)


def _one_leaf(blocks: list[Any]) -> bool:
    return len(blocks) == 1 and blocks[0].kind == Kind.LEAF


def no_counterpart(expression: Any, detail: str) -> RobustRuleError:
    """The error for a convex term whose maximum over its set is out of reach."""
    return RobustRuleError(
        expression,
        f"It is convex in the uncertainty, and its worst case has no exact convex form. {detail}",
        "Use Scenarios or a polytope with at most 1,024 vertices, or write it with maximum, abs, "
        "norm1 or norm_inf, whose large sums approximate=True bounds safely.",
    )


def bounded(row: QuadraticRow, dualizer: Dualizer, regions: Regions) -> Form:
    """The row, with a new variable in place of the worst case over the ellipsoid."""
    bound = dualizer.space.variable(1)
    limit = cp.reshape(dualizer.affine(bound).expression(), (1, 1), order="C")
    inputs, weights = row.inputs, row.weights
    if weights is not None:  # Bring the corner of the matrix to the size of its other entries.
        fixed = np.bincount(weights.row, weights.value * (weights.feature == 0), weights.size)
        unit = dualizer.units(inputs.times(1 / np.where(fixed > 0, fixed, 1)), 1, varying=True)
        unit = unit.repeat(inputs.size)
        inputs, weights = inputs.times(unit), weights.times(unit**2)
    form = dualizer.exact(Form.stack([row.linear, inputs]), row.term)
    for part in regions[row.parameter].parts():
        assert isinstance(part, NormBall)
        directions = next(dualizer.directions(form))[1]
        offset, slopes = part.standardized(directions, dualizer.constraints)
        offset += dualizer.affine(form.only(form.symbol == 0)).expression()
        used, column = distinct(slopes.column)
        size = max(len(used), 1)
        if form.size + size > ORDER:
            detail = f"It needs a matrix of order {form.size + size}, past the limit of {ORDER}."
            raise no_counterpart(row.term.expression, detail)
        matrix = Directions(form.size, size, slopes.row, column, slopes.entries).dense()
        g, A = matrix[:1], matrix[1:]
        h, c = (cp.reshape(v, (-1, 1), order="C") for v in (offset[:1], offset[1:]))
        if weights is None:
            corner = limit[0, 0] * np.eye(row.inputs.size)
        else:
            corner = cp.diag(dualizer.affine(dualizer.exact(weights, row.term)).expression())
        # By the S-lemma and a Schur complement, this holds just when the row does for |z| <= 1.
        multiplier = cp.Variable()
        blocks = [
            [limit - h - multiplier, -g / 2, c.T],
            [-g.T / 2, multiplier * np.eye(size), A.T],
            [c, A, corner],
        ]
        dualizer.constraints.append(cp.bmat(blocks) >> 0)
    return row.rest + bound
