"""One rule for each affine atom: its form, from its arguments' forms.

A rule raises `NotLinearError` if these arguments make the atom nonlinear.
"""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl import internals
from lropt_dsl.arrays import Array, Shape, dense, matches
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.space import NotLinearError
from lropt_dsl.errors import RobustRuleError

if TYPE_CHECKING:
    from lropt_dsl.counterpart.translate import Translator


def places(shape: Shape) -> Array:
    """Each entry's row-major index, in the given shape."""
    return np.arange(prod(shape)).reshape(shape)


def broadcast(node: Any, shape: Shape, forms: "Translator") -> Form:
    """An expression's form, repeated to fill a shape."""
    if node.shape == shape or node.size == prod(shape):
        return forms(node)
    return forms(node).take(np.broadcast_to(places(node.shape), shape).ravel())


def _same(node: Any, forms: "Translator") -> Form:
    return forms(node.args[0])


def _rearrangement(node: Any, forms: "Translator") -> Form:
    """Any atom that only moves entries about shows how when it is run on their indices."""
    ends = np.cumsum([arg.size for arg in node.args])
    numbers = np.split(forms.counting(ends[-1]), ends[:-1])
    labels = [part.reshape(arg.shape) for part, arg in zip(numbers, node.args, strict=True)]
    source = dense(node.numeric(labels)).ravel().astype(np.int64) - 1
    return Form.stack([forms(arg) for arg in node.args]).take(source)


def _diagonal(node: Any, forms: "Translator") -> Form:
    form, order = forms(node.args[0]), node.shape[0]
    return form.moved(node.size, form.row * (order + 1) + max(node.k, -node.k * order))


def _add(node: Any, forms: "Translator") -> Form:
    total = Form.sum([broadcast(arg, node.shape, forms) for arg in node.args])
    # A recursion such as `w = w + 0.1 * w` would otherwise double its entries in every period.
    return total.combined() if forms.survey.uses[id(node)] > 1 and len(total) > 64 else total


def _sum(node: Any, forms: "Translator") -> Form:
    form, shape = forms(node.args[0]), node.args[0].shape
    if node.size == 1:
        return form.moved(1, np.zeros_like(form.row))
    axes = np.atleast_1d(node.axis) % len(shape)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    index = np.unravel_index(form.row, shape)
    row = np.ravel_multi_index([index[axis] for axis in kept], [shape[axis] for axis in kept])
    return form.moved(node.size, row)


def _trace(node: Any, forms: "Translator") -> Form:
    diagonals = np.diagonal(places(node.args[0].shape), axis1=-2, axis2=-1)
    form = forms(node.args[0]).take(diagonals.ravel())
    return form.moved(node.size, form.row // diagonals.shape[-1])


def _cumsum(node: Any, forms: "Translator") -> Form:
    if node.size > 500 and not forms.is_uncertain(node):
        raise NotLinearError  # CVXPY's own rewriting is linear in size, and this is quadratic.
    index = places(node.shape)
    lines = index.reshape(1, -1) if node.axis is None else np.moveaxis(index, node.axis, -1)
    later, earlier = np.tril_indices(lines.shape[-1])
    target, source = lines[..., later].ravel(), lines[..., earlier].ravel()
    return forms(node.args[0]).mapped(node.size, target, source, np.ones(len(target)))


def _multiply(node: Any, forms: "Translator") -> Form:
    for factor, other in (node.args, node.args[::-1]):
        value = forms.constant(factor)
        if value is not None and not sp.issparse(value):
            factors = np.broadcast_to(value, node.shape).ravel()
            form = broadcast(other, node.shape, forms).times(factors)
            return form.only(form.value != 0)
    return forms.space.multiply(*(broadcast(arg, node.shape, forms) for arg in node.args))


def _divide(node: Any, forms: "Translator") -> Form:
    top, bottom = node.args
    if bottom.variables() or forms.is_uncertain(bottom):
        raise NotLinearError
    if (value := forms.constant(bottom)) is None:
        inverse = broadcast(1 / bottom, node.shape, forms)
        return forms.space.multiply(broadcast(top, node.shape, forms), inverse)
    if not dense(value).all():
        raise RobustRuleError(node, "It divides by zero.", "Remove the zero from the denominator.")
    factors = np.broadcast_to(1 / dense(value), node.shape).ravel()
    return broadcast(top, node.shape, forms).times(factors)


def _matmul(node: Any, forms: "Translator") -> Form:
    if () in (node.args[0].shape, node.args[1].shape):
        return _multiply(node, forms)
    left, right = forms(node.args[0]), forms(node.args[1])
    inner = node.args[0].shape[-1]
    height = node.args[0].shape[-2] if node.args[0].ndim > 1 else 1
    width = node.args[1].shape[-1] if node.args[1].ndim > 1 else 1
    # Entries (batch, i, k) and (batch, k, j) meet at (batch, k), and add into (batch, i, j).
    left_line, left_key = _split(left.row, inner, left.size)
    if node.args[0].ndim > 2:
        left_key = left_line // height * inner + left_key
    right_key, j = np.divmod(right.row, width)
    if not forms.survey(node.args[0]):
        if width == 1:
            return right.mapped(node.size, left_line, left_key, left.value)
        target = (left_line[:, None] * width + np.arange(width)).ravel()
        source = (left_key[:, None] * width + np.arange(width)).ravel()
        return right.mapped(node.size, target, source, left.value.repeat(width))
    if not forms.survey(node.args[1]):
        batch, k = np.divmod(right_key, inner)
        lines = batch[:, None] * height + np.arange(height)
        target, source = (lines * width + j[:, None]).ravel(), (lines * inner + k[:, None]).ravel()
        return left.mapped(node.size, target, source, right.value.repeat(height))
    if width == 1 and right.single:
        return forms.space.product(left, right, slice(None), left_key, node.size, left_line)
    a, b = matches(right_key, left_key)
    return forms.space.product(left, right, a, b, node.size, left_line[a] * width + j[b])


def _split(index: Array, length: int, size: int) -> tuple[Array, Array]:
    """`divmod(index, length)` for indices below `size`, faster than NumPy's."""
    line = np.zeros_like(index) if size == length else index // length
    return line, index if size == length else index - line * length


def _all_pairs(node: Any, forms: "Translator", place: Callable[[Array, Array], Array]) -> Form:
    left, right = forms(node.args[0]), forms(node.args[1])
    a, b = np.divmod(np.arange(len(left) * len(right)), max(len(right), 1))
    return forms.space.product(left, right, a, b, node.size, place(left.row[a], right.row[b]))


def _kron(node: Any, forms: "Translator") -> Form:
    (_, columns), (height, width) = node.args[0].shape, node.args[1].shape

    def place(a: Array, b: Array) -> Array:
        return (
            (a // columns * height + b // width) * node.shape[1] + a % columns * width + b % width
        )

    return _all_pairs(node, forms, place)


def is_linear(node: Any, forms: "Translator") -> bool:
    """Whether an affine atom of parameters alone is linear in them."""
    varying = [bool(forms.survey(arg)) for arg in node.args]
    if isinstance(node, internals.DivExpression):
        return not varying[1]
    return not (
        isinstance(node, cp.MulExpression | cp.kron | cp.conv | cp.convolve) and all(varying)
    )


RULES: dict[type, Callable[[Any, "Translator"], Form]] = {
    cp.AddExpression: _add,
    internals.NegExpression: lambda node, forms: -forms(node.args[0]),
    cp.multiply: _multiply,
    cp.MulExpression: _matmul,
    internals.DivExpression: _divide,
    cp.Sum: _sum,
    cp.Trace: _trace,
    cp.cumsum: _cumsum,
    cp.kron: _kron,
    cp.conv: lambda node, forms: _all_pairs(node, forms, np.add),
    cp.convolve: lambda node, forms: _all_pairs(node, forms, np.add),
    cp.imag: lambda node, forms: Form.constant(np.zeros(node.size)),
    internals.diag_vec: _diagonal,
    **dict.fromkeys([cp.conj, cp.real, internals.Wrap], _same),
    **dict.fromkeys(
        [
            cp.broadcast_to,
            cp.reshape,
            cp.transpose,
            cp.upper_tri,
            internals.Concatenate,
            internals.Hstack,
            internals.Promote,
            internals.Vstack,
            internals.diag_mat,
            internals.index,
            internals.special_index,
        ],
        _rearrangement,
    ),
}
