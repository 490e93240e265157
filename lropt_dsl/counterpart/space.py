"""The tables that give meaning to the indices in a `Form`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, distinct, flat, gather, matches
from lropt_dsl.counterpart.form import DECISION_MASK, WEIGHT_SHIFT, Form
from lropt_dsl.errors import RobustRuleError


class Kind(IntEnum):
    """What a block is."""

    CVAR = -2
    EXPECTATION = -1
    LEAF = 0  # A variable, a parameter, an uncertain parameter, or the number 1.
    AFFINE = 1  # An affine atom that is smaller left whole than expanded.
    OUTER = 2  # x x', which an uncertain covariance multiplies.
    CONCAVE = 3
    OTHER = 4  # Neither convex nor concave.
    CONVEX = 5
    MAXIMUM = 6  # These three are convex too.
    SQUARES = 7
    NORM = 8


@dataclass(eq=False)
class Block:
    """A run of indices, which stand for an expression's entries in row-major order.

    Entry i of a nonlinear symbol is `function` of rows `i * width` to `(i + 1) * width` of `inner`.
    """

    expression: Any
    size: int
    kind: Kind = Kind.LEAF
    sign: int = 0
    start: int = 0
    inner: Any = None
    width: int = 0
    function: Callable[[cp.Expression], cp.Expression] | None = None
    numeric: Callable[[Array], Array] | None = None  # `function` along an array's last axis.
    monotone: Any = 0  # For each input of `function`: 1 if increasing, -1 if decreasing, else 0.
    arguments: list[Any] = field(default_factory=list)  # A decision atom's, as forms or constants.

    @property
    def indices(self) -> Array:
        return np.arange(self.start, self.start + self.size)


class Table:
    """Blocks of consecutive indices."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.size = 0
        self.kinds_present: set[Kind] = set()
        self._facts = np.zeros((3, 16), dtype=np.int64)  # Each block's start, kind and sign.
        self.add(Block(cp.Constant(1.0), 1, sign=1))

    def add(self, block: Block) -> Block:
        if len(self.blocks) == self._facts.shape[1]:
            self._facts = np.hstack([self._facts, self._facts])
        block.start = self.size
        self._facts[:, len(self.blocks)] = block.start, block.kind, block.sign
        self.blocks.append(block)
        self.kinds_present.add(block.kind)
        self.size += block.size
        return block

    def owners(self, indices: Array) -> Array:
        """The number of the block that holds each index."""
        return self._facts[0, : len(self.blocks)].searchsorted(indices, "right") - 1

    def block(self, index: int) -> Block:
        return self.blocks[self.owners(np.array([index]))[0]]

    def kinds(self, indices: Array) -> Array:
        return self._facts[1, self.owners(indices)]

    def signs(self, indices: Array) -> Array:
        return self._facts[2, self.owners(indices)]

    def split(self, indices: Array) -> Iterator[tuple[Block, Array]]:
        """Each block that `indices` touch, with the places in `indices` that it holds."""
        if len(self.blocks) <= 4:  # Comparing is then faster than sorting.
            for block in self.blocks[:]:
                inside = (indices >= block.start) & (indices < block.start + block.size)
                if inside.any():
                    yield block, np.flatnonzero(inside)
            return
        owners = self.owners(indices)
        order = owners.argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            if len(places):
                yield self.blocks[owners[places[0]]], places

    def layout(self, indices: Array) -> tuple[list[Block], Array]:
        """The blocks that `indices` touch, and each index's place when they are laid end to end."""
        used, owner = distinct(self.owners(indices))
        blocks = [self.blocks[i] for i in used]
        ends = np.cumsum([block.size for block in blocks], dtype=np.int64)
        shifts = ends - np.array([block.start + block.size for block in blocks], dtype=np.int64)
        return blocks, indices + shifts[owner]


class NotLinearError(Exception):
    """A product has decisions in both factors, or uncertainty in both."""


class Space:
    """The weights, decisions and symbols of one model."""

    def __init__(self) -> None:
        self.weights, self.decisions, self.symbols = Table(), Table(), Table()

    def weight(self, expression: cp.Expression, sign: int) -> Form:
        """A function of parameters, as a form."""
        indices = self.weights.add(Block(expression, expression.size, sign=sign)).indices
        return Form.run(len(indices), feature=indices << WEIGHT_SHIFT)

    def decision(self, block: Block) -> Form:
        """A certain function of variables, as a form."""
        return Form.run(block.size, feature=self.decisions.add(block).indices)

    def variable(self, size: int, sign: int = 0) -> Form:
        """A new variable, as a form."""
        variable = cp.Variable(size, nonneg=sign > 0, nonpos=sign < 0)
        return self.decision(Block(variable, size, sign=sign))

    def symbol(self, block: Block, entries: Array | None = None) -> Form:
        """An uncertain expression, as a form. Only `entries` may be nonzero, if they are given."""
        if entries is None:
            return Form.run(block.size, self.symbols.add(block).indices)
        return Form.of(block.size, entries, symbol=self.symbols.add(block).start + entries)

    def multiply(self, left: Form, right: Form) -> Form:
        """The product, row by row."""
        i, j = matches(right.row, left.row)
        return self.product(left, right, i, j, left.size, left.row[i])

    def product(self, left: Form, right: Form, i: Any, j: Array, size: int, row: Array) -> Form:
        """Entry `i[n]` of `left` times entry `j[n]` of `right`, added into `row[n]` for every n."""
        first, second, own, other = (
            left.feature[i],
            right.feature[j],
            left.symbol[i],
            right.symbol[j],
        )
        if right.symbol.any() and np.minimum(own, other).any():
            raise NotLinearError
        feature = first + second
        if left.feature.any() and right.feature.any():
            if np.minimum(first & DECISION_MASK, second & DECISION_MASK).any():
                raise NotLinearError
            if len(both := np.flatnonzero(np.minimum(first, second) > DECISION_MASK)):
                weight = self._weight_products(
                    first[both] >> WEIGHT_SHIFT, second[both] >> WEIGHT_SHIFT
                )
                feature[both] = (weight << WEIGHT_SHIFT) + (feature[both] & DECISION_MASK)
        return Form(size, row, own + other, feature, left.value[i] * right.value[j]).moved(
            size, row
        )

    def _weight_products(self, first: Array, second: Array) -> Array:
        pairs, pair = np.unique((first << WEIGHT_SHIFT) + second, return_inverse=True)
        first, second = np.divmod(pairs, 1 << WEIGHT_SHIFT)
        signs = self.weights.signs(first) * self.weights.signs(second)
        products = np.empty(len(pairs), dtype=np.int64)
        for sign in np.unique(signs):
            same = signs == sign
            expression = cp.multiply(self._weights(first[same]), self._weights(second[same]))
            products[same] = self.weight(expression, int(sign)).weight
        return products[pair]

    def _weights(self, indices: Array) -> cp.Expression:
        blocks, places = self.weights.layout(indices)
        return gather(cp.hstack([flat(block.expression) for block in blocks]), places)

    def signs(self, form: Form) -> Array:
        """The sign of each entry's coefficient: everything but its symbol."""
        known = self.weights.signs(form.weight) * self.decisions.signs(form.decision)
        return np.sign(form.value) * known

    def nonlinear(self, form: Form) -> Array:
        """Which entries have a symbol that is a nonlinear term."""
        return self.symbols.kinds(form.symbol) != Kind.LEAF

    def inputs(self, block: Block, symbols: Array) -> Form:
        """The inputs of some entries of a nonlinear term, `block.width` rows for each."""
        first = (symbols - block.start) * block.width
        return block.inner.take((first[:, None] + np.arange(block.width)).ravel())

    def footprint(self, owner: Array, symbol: Array) -> tuple[Array, Array]:
        """Replace each (owner, symbol) by pairs for the parameter entries under that symbol."""
        found = [(owner[:0], symbol[:0])]
        while len(symbol):
            owner, symbol = np.divmod(
                np.unique(owner * self.symbols.size + symbol), self.symbols.size
            )
            deeper = [(owner[:0], symbol[:0])]
            for block, places in self.symbols.split(symbol):
                if block.kind != Kind.LEAF:
                    inputs = self.inputs(block, symbol[places])
                    deeper.append((owner[places][inputs.row // block.width], inputs.symbol))
                elif block.start:
                    found.append((owner[places], symbol[places]))
            owner, symbol = map(np.concatenate, zip(*deeper, strict=True))
        owner, symbol = map(np.concatenate, zip(*found, strict=True))
        return np.divmod(np.unique(owner * self.symbols.size + symbol), self.symbols.size)


def sign_of(expression: cp.Expression) -> int:
    """1 or -1 if CVXPY knows the expression's sign, and otherwise 0."""
    return 1 if expression.is_nonneg() else -1 if expression.is_nonpos() else 0


@dataclass(frozen=True)
class Terms:
    """The nonlinear terms in a form's rows: one for each (row, symbol), in that order."""

    row: Array
    symbol: Array
    kind: Array
    sign: Array  # Of its coefficient, or 0 if that is unknown.
    coefficient: Form  # With one row for each term.
    of_entry: Array  # For each of the form's entries, its term, or -1.

    @staticmethod
    def of(form: Form, space: Space) -> "Terms":
        nonlinear = space.nonlinear(form)
        entries = form.only(nonlinear)
        keys, term = np.unique(
            entries.row * space.symbols.size + entries.symbol, return_inverse=True
        )
        row, symbol = np.divmod(keys, space.symbols.size)
        votes = np.bincount(term, space.signs(entries), len(keys))
        sign = (np.sign(votes) * (abs(votes) == np.bincount(term, minlength=len(keys)))).astype(int)
        of_entry = np.full(len(form), -1)
        of_entry[nonlinear] = term
        coefficient = entries.coefficients().moved(len(keys), term)
        return Terms(row, symbol, space.symbols.kinds(symbol), sign, coefficient, of_entry)

    @property
    def curvature(self) -> Array:
        """1 where a term with its coefficient is convex in its inputs, -1 if concave, else 0."""
        return self.sign * (1 * (self.kind >= Kind.CONVEX) - (self.kind == Kind.CONCAVE))

    def entries(self, chosen: Array) -> Array:
        """Which of the form's entries belong to the terms in a mask."""
        return np.append(chosen, False)[self.of_entry]


def check_curvature(terms: Terms, space: Space) -> None:
    """Refuse a term that is not known to be convex or concave in the uncertainty."""
    if (terms.kind == Kind.OTHER).any():
        raise RobustRuleError(
            space.symbols.block(terms.symbol[terms.kind == Kind.OTHER][0]).expression,
            "It is neither convex nor concave in the uncertainty, by the DCP rules.",
            "Make the whole product or function an uncertain parameter, with its values as data; "
            "write x / u as x * cp.inv_pos(u); or use Scenarios, which accept any function.",
        )
    if not terms.sign.all():
        raise RobustRuleError(
            space.symbols.block(terms.symbol[terms.sign == 0][0]).expression,
            "Its coefficient may have either sign, so it is neither convex nor concave.",
            "Declare the parameter or variable that multiplies it with nonneg=True.",
        )
