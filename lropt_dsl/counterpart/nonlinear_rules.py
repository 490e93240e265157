"""One rule for each atom that is nonlinear in uncertainty. Each names its terms as new symbols."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart.affine_rules import broadcast, places
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.space import Block, Kind
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.internals import AffAtom, Elementwise
from lropt_dsl.modeling.risk import CVaR, RiskMeasure
from lropt_dsl.modeling.tree import apply, hidden

if TYPE_CHECKING:
    from lropt_dsl.counterpart.translate import Translator

FUNCTIONS = {Kind.MAXIMUM: cp.max, Kind.SQUARES: cp.sum_squares, Kind.NORM: cp.norm2}


def _term(
    node: Any, forms: "Translator", kind: Kind, inner: Form, size: int, monotone: int
) -> Form:
    """`size` maxima, sums of squares or 2-norms, over consecutive runs of `inner`."""
    block = Block(node, size, kind, inner=inner, width=inner.size // size, monotone=monotone)
    block.function = FUNCTIONS[kind]
    return forms.space.symbol(block)


def _interleaved(options: list[Form]) -> Form:
    """Row 0 of each form, then row 1 of each, and so on."""
    rows = [form.row * len(options) + i for i, form in enumerate(options)]
    return Form.joined(options[0].size * len(options), options, rows)


def _by_axis(node: Any, forms: "Translator") -> Form:
    """A reduction's argument, ordered so that each result's inputs are consecutive."""
    form = forms(node.args[0])
    if node.size == 1:
        return form
    axes = np.atleast_1d(node.axis)
    return form.take(np.moveaxis(places(node.args[0].shape), axes, range(-len(axes), 0)).ravel())


def _monotone(node: Any, index: int = 0) -> int:
    return 1 if node.is_incr(index) else -1 if node.is_decr(index) else 0


def _extreme(node: Any, forms: "Translator") -> Form:
    if isinstance(node, Elementwise):
        options = _interleaved([broadcast(arg, node.shape, forms) for arg in node.args])
    else:
        options = _by_axis(node, forms)
    if isinstance(node, cp.maximum | cp.max):
        return _term(node, forms, Kind.MAXIMUM, options, node.size, 1)
    return -_term(node, forms, Kind.MAXIMUM, -options, node.size, 1)


def _largest_magnitude(node: Any, forms: "Translator", form: Form, size: int) -> Form:
    sign = _monotone(node)  # Of an argument whose sign is known, only one option can win.
    options = form.times(np.full(form.size, sign)) if sign else _interleaved([form, -form])
    if options.size == size:
        return options
    return _term(node, forms, Kind.MAXIMUM, options, size, 1)


def _abs(node: Any, forms: "Translator") -> Form:
    return _largest_magnitude(node, forms, forms(node.args[0]), node.size)


def _norm_inf(node: Any, forms: "Translator") -> Form:
    return _largest_magnitude(node, forms, _by_axis(node, forms), node.size)


def _norm1(node: Any, forms: "Translator") -> Form:
    each = _largest_magnitude(node, forms, _by_axis(node, forms), node.args[0].size)
    return each.moved(node.size, each.row // (each.size // node.size))


def _pnorm(node: Any, forms: "Translator") -> Form:
    if node.args[0].size == node.size and node.p >= 1:
        return _abs(node, forms)
    if node.p != 2:
        return general(node, forms)
    return _term(node, forms, Kind.NORM, _by_axis(node, forms), node.size, _monotone(node))


def _power(node: Any, forms: "Translator") -> Form:
    exponent = None if node.p.parameters() else float(node.p.value)
    if exponent in (0, 1):
        return forms(node.args[0]) if exponent else Form.constant(np.ones(node.size))
    if exponent != 2:
        return general(node, forms)
    return _term(node, forms, Kind.SQUARES, forms(node.args[0]), node.size, _monotone(node))


def _quad_over_lin(node: Any, forms: "Translator") -> Form:
    divisor = forms.constant(node.args[1])
    if divisor is None or divisor <= 0:
        return general(node, forms)
    squares = _term(node, forms, Kind.SQUARES, _by_axis(node, forms), node.size, _monotone(node))
    return squares.times(np.full(node.size, 1 / divisor.item()))


def _quadratic(node: Any, forms: "Translator", vector: Form, matrix: Any) -> Form:
    """`vector' matrix vector`, as a sum of squares less another."""
    matrix = dense(matrix)
    units = np.sqrt(abs(np.diag(matrix)))
    units[units == 0] = 1
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / units / units[:, None])
    total = Form.constant(np.zeros(1))
    for sign in (1, -1):
        used = sign * values > 1e-12 * abs(values).max()
        if used.any():
            root = (vectors[:, used] * np.sqrt(sign * values[used])).T * units
            target, source = root.nonzero()
            inner = vector.mapped(len(root), target, source, root[target, source])
            total += _term(node, forms, Kind.SQUARES, inner, 1, 0).times(np.full(1, sign))
    return total


def _quad_form(node: Any, forms: "Translator") -> Form:
    vector, matrix = node.args
    if (value := forms.constant(matrix)) is not None:
        return _quadratic(node, forms, forms(vector), value)
    if forms.is_uncertain(vector) or not vector.is_affine():
        return general(node, forms)
    column = cp.reshape(vector, (vector.size, 1), order="C")
    square = column @ column.T
    outer = forms.whole(square, Kind.OUTER) if vector.variables() else forms(square)
    products = forms.space.multiply(forms(matrix), outer)
    return products.moved(1, np.zeros_like(products.row))


def _equal(first: Form, second: Form) -> bool:
    return first.size == second.size and not len((first - second).combined())


def _product(node: Any, forms: "Translator") -> Form:
    """CVXPY writes `quad_form(u, P)` as `u @ P @ u`. That and `u * u` are squares."""
    left, right = node.args
    if forms.is_uncertain(left) and forms.is_uncertain(right):
        vector = forms(right)
        if _equal(forms(left), vector) and (isinstance(node, cp.multiply) or node.size == 1):
            return _term(node, forms, Kind.SQUARES, vector, node.size, 0)
        if type(left) is type(node) is cp.MulExpression and node.size == 1:
            matrix = forms.constant(left.args[1])
            if matrix is not None and matrix.ndim == 2 and _equal(forms(left.args[0]), vector):
                return _quadratic(node, forms, vector, matrix)
    if left.variables() and right.variables():
        raise RobustRuleError(
            node,
            "It multiplies two expressions that both hold decisions, which is not convex.",
            "Make one factor free of decisions, or use an atom such as cp.square or cp.quad_form.",
        )
    return general(node, forms)


def _risk(node: Any, forms: "Translator") -> Form:
    inner = forms(node.args[0])
    kind = Kind.CVAR if isinstance(node, CVaR) else Kind.EXPECTATION
    return forms.space.symbol(
        Block(node, node.size, kind, inner=inner, width=inner.size // node.size)
    )


def general(node: Any, forms: "Translator") -> Form:
    """Any other atom, as a function of its arguments' entries."""
    # Asked of the node itself, CVXPY would take uncertain arguments for constants.
    known = not isinstance(node, AffAtom) and not any(leaf.parameters() for leaf in hidden(node))
    convex, concave = known and node.is_atom_convex(), known and node.is_atom_concave()
    if isinstance(node, cp.QuadForm) or convex == concave:
        convex = concave = False
    kind = Kind.CONVEX if convex else Kind.CONCAVE if concave else Kind.OTHER
    if isinstance(node, Elementwise):
        inner = _interleaved([broadcast(arg, node.shape, forms) for arg in node.args])
        block = Block(node, node.size, kind, inner=inner, width=len(node.args))
        block.function = lambda z: node.copy([z[i] for i in range(z.size)])
        block.numeric = partial(_elementwise, node)
        block.monotone = np.array([_monotone(node, i) for i in range(block.width)])
        return forms.space.symbol(block)
    free = [i for i, arg in enumerate(node.args) if forms.survey(arg)]
    inner = Form.stack([forms(node.args[i]) for i in free])
    sizes = [node.args[i].size for i in free]
    monotone = np.repeat([_monotone(node, i) for i in free], sizes)

    def filled(z: Any, reshape: Callable[..., Any], args: list[Any]) -> list[Any]:
        for i, size, end in zip(free, sizes, np.cumsum(sizes), strict=True):
            args[i] = reshape(z[end - size : end], node.args[i].shape, order="C")
        return args

    def function(entry: int, z: cp.Expression) -> cp.Expression:
        return cp.vec(node.copy(filled(z, cp.reshape, list(node.args))), order="C")[entry]

    def numeric(entry: int, z: Array) -> Array:
        constants = [forms.constant(arg) for arg in node.args]
        return np.apply_along_axis(
            lambda line: apply(node, filled(line, np.reshape, constants)).flat[entry], -1, z
        )

    blocks = [Block(node, 1, kind, inner=inner, width=inner.size) for _ in range(node.size)]
    for entry, block in enumerate(blocks):
        block.function, block.numeric = partial(function, entry), partial(numeric, entry)
        block.monotone = monotone
    return Form.stack([forms.space.symbol(block) for block in blocks])


def _elementwise(node: Any, z: Array) -> Array:
    with np.errstate(all="ignore"):
        return dense(node.numeric(list(z.reshape(-1, z.shape[-1]).T))).reshape(z.shape[:-1])


RULES: dict[type, Callable[[Any, "Translator"], Form]] = {
    **dict.fromkeys([cp.maximum, cp.minimum, cp.max, cp.min], _extreme),
    cp.abs: _abs,
    cp.norm1: _norm1,
    cp.norm_inf: _norm_inf,
    cp.Pnorm: _pnorm,
    cp.Power: _power,
    cp.quad_over_lin: _quad_over_lin,
    cp.QuadForm: _quad_form,
    cp.MulExpression: _product,
    RiskMeasure: _risk,
}
