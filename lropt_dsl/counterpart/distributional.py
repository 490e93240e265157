"""Worst-case expectations over a Wasserstein ball, by strong duality.

For data points v_i with weights w_i, the worst mean of h is the least `radius m + sum_i w_i s_i`
such that `h(u) - penalty(u - v_i) <= s_i` throughout the support. The penalty is `m ||.||` for
order 1, `m ||.||^2 / radius` for order 2, and for order infinity a wall at the radius, with m = 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from lropt_dsl.counterpart import maxima
from lropt_dsl.counterpart.concave import linearized
from lropt_dsl.counterpart.dualize import Dualizer, Regions
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.space import Block, Kind, Space, Terms, check_curvature
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.sets.directions import DENSE_ENTRIES
from lropt_dsl.sets.wasserstein import Wasserstein


@dataclass(frozen=True)
class Integrands:
    """For some rows, the function of one parameter whose expectation is part of the row."""

    parameter: Block
    rows: np.ndarray
    form: Form
    term: cp.Expression  # To show in a message.


def is_risk(terms: Terms) -> np.ndarray:
    """Which terms are expectations or CVaRs."""
    return (terms.kind == Kind.EXPECTATION) | (terms.kind == Kind.CVAR)


def integrands(form: Form, terms: Terms, space: Space, regions: Regions) -> Iterator[Integrands]:
    """Merge each row's risk terms in one parameter, since one distribution serves them all."""
    chosen, groups = np.flatnonzero(is_risk(terms)), dict[Block, list[Form]]()
    for block, at in list(space.symbols.split(terms.symbol[chosen])):
        own = chosen[at]
        inputs = maxima.weighted(space, terms.coefficient.take(own), block, terms.symbol[own])
        if block.kind == Kind.CVAR:
            inputs = _excess(block, inputs, terms.sign[own], space)
        parameter = _parameter(block, space, regions)
        groups.setdefault(parameter, []).append(inputs.moved(form.size, terms.row[own][inputs.row]))
    for parameter, parts in groups.items():
        total = Form.sum(parts)
        rows, term = np.unique(total.row), space.symbols.block(terms.symbol[chosen[0]]).expression
        if len(rows):
            yield Integrands(parameter, rows, total.take(rows), term)


def _parameter(block: Block, space: Space, regions: Regions) -> Block:
    read = space.footprint(np.zeros_like(block.inner.row), block.inner.symbol)[1]
    found = [leaf for leaf, _ in space.symbols.split(read)]
    if len(found) != 1 or not isinstance(regions[found[0].expression], Wasserstein):
        raise RobustRuleError(
            block.expression,
            "It must hold exactly one uncertain parameter, whose set is a Wasserstein ball.",
            "Give the parameter Wasserstein(radius) and data. Slice one parameter for quantities "
            "that are observed together, and move any others outside.",
        )
    return found[0]


def _excess(block: Block, options: Form, signs: np.ndarray, space: Space) -> Form:
    """`t + max(options - t, 0) / eta`, whose least mean over t is the CVaR."""
    if (signs <= 0).any():
        raise RobustRuleError(
            block.expression,
            "A CVaR is convex, so it can only be bounded above or minimized.",
            "Give it a nonnegative coefficient. For the worst gains, write -cvar(-gain, eta).",
        )
    count, width = len(signs), block.width + 1
    threshold = space.variable(count)
    shifted = options - threshold.take(np.arange(count).repeat(block.width))
    inner = shifted.moved(count * width, shifted.row + shifted.row // block.width)
    largest = Block(block.expression, count, Kind.MAXIMUM, inner=inner, width=width, monotone=1)
    return threshold + space.symbol(largest).times(np.full(count, 1 / block.expression.eta))


def worst_means(each: Integrands, ball: Wasserstein, dualizer: Dualizer) -> tuple[Form, Form, bool]:
    """Bound the integrands' worst expectations.

    Returns:
        The bounds; rows that must be at most zero, throughout the support if there is one; and
        whether one norm for each piece was enough.
    """
    space, count, leaf = dualizer.space, each.form.size, each.parameter
    try:
        pieces, parent = maxima.pieces_of(each.form, space, maxima.PIECES)
    except maxima.TooManyPiecesError as error:
        remedy = "Bound each term's expectation in a constraint of its own, which is safe."
        raise RobustRuleError(error.expression, error.reason, remedy) from None
    terms = Terms.of(pieces, space)
    _check_pieces(terms, space)
    compact = ball.support_set is None and not len(terms.row)
    points, weights = ball.points.reshape(len(ball.weights), -1), ball.weights
    if compact and pieces.size == count:  # An affine function sees only the mean.
        points, weights = (weights @ points)[None], np.ones(1)
    if len(points) * (len(pieces) + (0 if compact else pieces.size * leaf.size)) > DENSE_ENTRIES:
        raise RobustRuleError(
            each.term,
            f"{pieces.size:,} pieces at {len(points):,} rows need over {DENSE_ENTRIES:,} nonzeros.",
            "Pass clusters= to Wasserstein, or use fewer maxima.",
        )
    piece, point = np.divmod(np.arange(pieces.size * len(points)), len(points))
    copies = linearized(pieces.take(piece), dualizer)
    if ball.support_set is None:  # Each piece's own slope must pay for moving the data.
        slopes = copies.only(copies.symbol > 0)
    else:  # Part of the slope pays for it, and the support bounds the rest.
        z = space.variable(copies.size * leaf.size)
        slopes = Form.of(
            copies.size, z.row // leaf.size, 1.0, leaf.start + z.row % leaf.size, z.feature
        )
    at_point = slopes.value * points[point[slopes.row], slopes.symbol - leaf.start]
    rows = copies - slopes if ball.support_set else copies.only(copies.symbol == 0)
    rows += Form.of(copies.size, slopes.row, at_point, feature=slopes.feature)

    radius = space.weight(cp.Expression.cast(ball.radius), 1)
    levels = space.variable(count * len(points))
    bounds = levels.times(np.tile(weights, count)).moved(count, levels.row // len(points))
    rows -= levels.take(parent[piece] * len(points) + point)
    slopes, owner = (pieces.only(pieces.symbol > 0), parent) if compact else (slopes, parent[piece])
    if len(slopes):
        price, penalty = _transport(dualizer.exact(slopes, leaf), owner, count, ball, dualizer)
        if price is not None:
            bounds += space.multiply(radius.take(np.zeros(count, dtype=int)), price)
        if penalty is not None:
            penalty = space.multiply(radius.take(np.zeros(penalty.size, dtype=int)), penalty)
            rows += penalty.take(piece) if compact else penalty
    return bounds, rows, compact


def _transport(
    slopes: Form, owner: np.ndarray, count: int, ball: Wasserstein, dualizer: Dualizer
) -> tuple[Form | None, Form | None]:
    """Per unit of radius: the multiplier m of each integrand, and the gain from each slope."""
    space, constraints = dualizer.space, dualizer.constraints
    norms = next(dualizer.directions(slopes))[1].norms(ball.norm.dual, constraints)
    price = None if ball.order == np.inf else space.variable(count, 1)
    gain = None if ball.order == 1 else space.variable(slopes.size)
    m = 0 if price is None else dualizer.affine(price.take(owner)).expression()
    g = 0 if gain is None else dualizer.affine(gain).expression()
    if ball.order == 2:  # The gain is ||slope||^2 / (4 m).
        length = cp.Variable(slopes.size)
        constraints += [norms <= length, cp.SOC(g + m, cp.vstack([length, g - m]), axis=0)]
    else:
        constraints.append(norms <= m + g)
    return price, gain


def _check_pieces(terms: Terms, space: Space) -> None:
    if (bad := is_risk(terms) | (terms.curvature > 0)).any():
        raise RobustRuleError(
            space.symbols.block(terms.symbol[bad][0]).expression,
            "Inside expectation() or cvar(), only maxima of pieces that are affine or concave in "
            "the uncertainty have an exact counterpart.",
            "Write it with maximum, abs, pos or a 1- or infinity-norm, and do not nest the two.",
        )
    check_curvature(terms, space)
