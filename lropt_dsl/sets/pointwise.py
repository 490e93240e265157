"""A CVXPY comparison in one variable, checked at many points at once."""

from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.internals import AffAtom, DivExpression, Elementwise, Equality, NegExpression

ENTRYWISE = (Elementwise, cp.AddExpression, NegExpression, cp.multiply, DivExpression)
ORDERS = {cp.norm1: 1, cp.norm_inf: np.inf}


def holds(comparison: cp.Constraint, points: Array, inner: Array) -> Array:
    """Whether each point satisfies a comparison, to within rounding. `inner` is one that does."""
    with np.errstate(all="ignore"):
        a, b = _sides(comparison, points)
        excess = abs(a - b) if isinstance(comparison, Equality) else a - b
        inside = (excess <= 0).all(axis=1)
        slack = 1e-7 * np.minimum(abs(a[~inside]), abs(b[~inside]))
        if not isinstance(comparison, Equality):  # An offset on both sides is no size.
            room = abs(np.subtract(*_sides(comparison, inner[None])))
            slack = np.fmin(slack, 1e-6 * room + slack / 100)
        entries = tuple(range(1, points.ndim))
        sizes = np.maximum(points.max(axis=entries), -points.min(axis=entries))
        inside[~inside] = (excess[~inside] <= slack + 1e-9 * sizes[~inside, None]).all(axis=1)
    return inside


def _sides(comparison: cp.Constraint, points: Array) -> list[Array]:
    """Both sides, with a flat row for each point."""
    sides = (_padded(_values(side, points), comparison.ndim) for side in comparison.args)
    shape = (len(points), *comparison.shape)
    return [np.broadcast_to(side, shape).reshape(len(points), comparison.size) for side in sides]


def _values(node: Any, points: Array) -> Array:
    """An expression's value at each point, or one value for all if it is constant."""
    if node.is_constant():
        return dense(node)[None]
    if not node.args:
        return points
    args = [_values(arg, points) for arg in node.args]
    if isinstance(node, ENTRYWISE):
        return np.asarray(node.numeric([_padded(arg, node.ndim) for arg in args]))
    varying = [i for i, arg in enumerate(node.args) if not arg.is_constant()]
    size = node.args[varying[0]].size
    rows = args[varying[0]].reshape(len(points), size)
    order = node.p if isinstance(node, cp.Pnorm) else ORDERS.get(type(node))
    if order and node.size == 1:
        return np.linalg.norm(rows, float(order), axis=1).reshape(-1, *node.shape)
    if not (isinstance(node, AffAtom) and len(varying) == 1 and size < min(len(points), 2000)):
        return _each(node, args, len(points))
    # An affine atom shows its matrix on the unit vectors.
    args[varying[0]] = np.eye(size + 1, size).reshape(-1, *node.args[varying[0]].shape)
    images = _each(node, args, size + 1).reshape(size + 1, -1)
    return (rows @ (images[:-1] - images[-1]) + images[-1]).reshape(-1, *node.shape)


def _each(atom: Any, args: list[Array], count: int) -> Array:
    values = [dense(atom.numeric([arg[i % len(arg)] for arg in args])) for i in range(count)]
    return np.reshape(values, (count, *atom.shape))


def _padded(values: Array, ndim: int) -> Array:
    """Values with axes added after the first, so that the rest broadcast as in CVXPY."""
    return np.expand_dims(values, tuple(range(1, ndim + 2 - values.ndim)))
