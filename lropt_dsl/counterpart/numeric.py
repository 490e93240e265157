"""The numbers in a form, for many instances and many realizations at once.

The code runs on NumPy arrays. Training passes torch tensors instead, with an `Algebra` for them.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, dense, distinct, summing
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.counterpart.space import Block, Kind, Space
from lropt_dsl.modeling.tree import apply

PIECEWISE = (Kind.MAXIMUM, Kind.EXPECTATION, Kind.CVAR)  # Once realized, a risk is a maximum.


class Algebra:
    """The few operations that arrays and tensors spell differently."""

    def array(self, values: Array) -> Any:
        return values

    def numbers(self, values: Any) -> Array:
        return np.asarray(values)

    def join(self, parts: list[Any]) -> Any:
        """Concatenate along the last axis, broadcasting the others."""
        if len(shapes := {part.shape[:-1] for part in parts}) > 1:
            shape = np.broadcast_shapes(*shapes)
            parts = [np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts]
        return np.concatenate(parts, axis=-1)

    def linear(self, matrix: Any, values: Any) -> Any:
        """Apply a dense or sparse matrix along the last axis."""
        if isinstance(matrix, np.ndarray):
            if np.isfinite(self.numbers(values)).all():  # Or its zeros would spread them as NaN.
                return values @ self.array(matrix).T
            matrix = sp.csr_array(matrix)
        return self.sparse_linear(matrix, values)

    def sparse_linear(self, matrix: sp.csr_array, values: Any) -> Any:
        product = matrix @ values.reshape(-1, values.shape[-1]).T
        return product.T.reshape(*values.shape[:-1], matrix.shape[0])

    def largest(self, values: Any) -> Any:
        return values.max(axis=-1)

    def atom(self, atom: Any, inputs: list[Any]) -> Any:
        """An atom's flat value in each instance. An input is None for a constant argument."""
        return np.array([apply(atom, args).ravel() for args in atom_arguments(atom, inputs)])


def atom_arguments(atom: Any, inputs: list[Any]) -> list[list[Any]]:
    """For each instance, an atom's arguments in their own shapes."""
    count = max(len(rows) for rows in inputs if rows is not None)
    columns = [
        [dense(arg)] * count
        if rows is None
        else np.broadcast_to(rows, (count, arg.size)).reshape(count, *arg.shape)
        for arg, rows in zip(atom.args, inputs, strict=True)
    ]
    return [[np.asarray(column[i]) for column in columns] for i in range(count)]


def _quickest(matrix: sp.csr_array) -> Any:
    """A small matrix is faster dense."""
    return matrix.toarray() if matrix.shape[0] * matrix.shape[1] <= 4000 else matrix


class Plan:
    """What can be worked out about evaluating a form before any values are known."""

    def __init__(self, form: Form, space: Space) -> None:
        self.size = form.size
        keys, pair = distinct(form.row * space.symbols.size + form.symbol)
        self.row, self.symbol = np.divmod(keys, space.symbols.size)  # Of each coefficient.
        features, feature = distinct(form.feature)
        both = Form.of(1, np.zeros_like(features), feature=features)
        self.weights, self.weight = space.weights.layout(np.append(0, both.weight))
        self.decisions, self.decision = space.decisions.layout(np.append(0, both.decision))
        shape = (len(keys), len(features) + 1)
        self.matrix = _quickest(sp.csr_array((form.value, (pair, feature + 1)), shape))
        self.symbols, places = space.symbols.layout(np.append(0, self.symbol))
        self.place, self.width = places[1:], sum(block.size for block in self.symbols)
        self.is_dense = self.size * self.width <= max(10_000, 20 * len(keys))
        if self.is_dense:
            places = self.place * self.size + self.row
            self.spread = _quickest(summing(places, self.width * self.size))
        else:
            self.spread = summing(self.row, self.size)

    @cached_property
    def magnitudes(self) -> Any:
        return abs(self.matrix)

    @cached_property
    def _by_row(self) -> Any:
        return _quickest(summing(self.row, self.size))

    def totals(self, numbers: Array) -> Array:
        """For each instance, a number for each coefficient added up by row."""
        return Algebra().linear(self._by_row, numbers)


class Evaluator:
    """Keeps the plans for the forms of one space."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._plans: dict[int, tuple[Form, Plan]] = {}

    def plan(self, form: Form) -> Plan:
        if id(form) not in self._plans:
            self._plans[id(form)] = (form, Plan(form, self.space))
        return self._plans[id(form)][1]


class Point:
    """Decisions for some instances, at which forms are evaluated.

    Args:
        evaluator: For the forms' space.
        instances: The parameters' values.
        decisions: Each variable's values, one per instance.
        algebra: For the decisions' type of array.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        instances: Instances,
        decisions: Mapping[Any, Any],
        algebra: Algebra | None = None,
    ) -> None:
        self.evaluator, self.instances, self.decisions = evaluator, instances, decisions
        self.algebra = algebra or Algebra()
        self._values: dict[Any, Any] = {}

    def coefficients(self, form: Form) -> Any:
        """The coefficient of each (row, symbol) in the form's plan, for each instance."""
        plan = self.evaluator.plan(form)
        if plan not in self._values:
            decisions = self.algebra.join([self._decision(block) for block in plan.decisions])
            features = decisions[:, plan.decision]
            if len(plan.weights) > 1:
                features = features * self.algebra.array(self._weights(plan))
            self._values[plan] = self.algebra.linear(plan.matrix, features)
        return self._values[plan]

    def certain(self, form: Form) -> Any:
        """The rows of a form without symbols, as (instances, rows)."""
        return self.values(form, {})[:, 0]

    def values(self, form: Form, samples: Mapping[Any, Any]) -> Any:
        """The form's rows, as (instances, realizations, rows).

        `samples` has each uncertain parameter's flat values as (1, realizations, entries), or as
        (instances, 1, entries) to pair each instance with its own realization.
        """
        symbols: dict[Block, Any] = {}
        needed, pending = set(), list(self.evaluator.plan(form).symbols)
        while pending:
            if (block := pending.pop()) not in needed:
                needed.add(block)
                pending += self.evaluator.plan(block.inner).symbols if block.width else []
        for block in sorted(needed, key=lambda block: block.start):  # Inner terms come first.
            if block.width:
                symbols[block] = self._term(block, self._combine(block.inner, symbols))
            elif block.start:
                symbols[block] = samples[block.expression]
            else:
                symbols[block] = self.algebra.array(np.ones((1, 1, 1)))
        return self._combine(form, symbols)

    def _combine(self, form: Form, symbols: dict[Block, Any]) -> Any:
        plan, coefficients = self.evaluator.plan(form), self.coefficients(form)
        if not plan.is_dense:
            values = self.algebra.join([symbols[block] for block in plan.symbols])
            return self.algebra.linear(plan.spread, values[..., plan.place] * coefficients[:, None])
        matrix = self.algebra.linear(plan.spread, coefficients).reshape(-1, plan.width, plan.size)
        total, start = matrix[:, :1], 1
        for block in plan.symbols[1:]:
            total = total + symbols[block] @ matrix[:, start : start + block.size]
            start += block.size
        return total

    def _term(self, block: Block, inputs: Any) -> Any:
        inputs = inputs.reshape(*inputs.shape[:2], block.size, block.width)
        if block.kind in PIECEWISE:
            return self.algebra.largest(inputs)
        if block.kind in (Kind.SQUARES, Kind.NORM):
            squares = (inputs * inputs).sum(-1)
            return squares if block.kind == Kind.SQUARES else (squares + 1e-300) ** 0.5
        assert block.numeric is not None
        return self.algebra.array(block.numeric(self.algebra.numbers(inputs)))

    def _weights(self, plan: Plan) -> Array:
        if (plan, "weights") not in self._values:
            each = [self.instances.value(block.expression) for block in plan.weights]
            joined = Algebra().join([rows.reshape(len(rows), -1) for rows in each])
            self._values[plan, "weights"] = joined[:, plan.weight]
        return self._values[plan, "weights"]

    def _decision(self, block: Block) -> Any:
        if block not in self._values:
            if not block.start:
                value = self.algebra.array(np.ones((1, 1)))
            elif block.kind == Kind.LEAF:
                value = self.decisions[block.expression].reshape(-1, block.size)
            else:
                inputs = [None if form is None else self.certain(form) for form in block.arguments]
                value = self.algebra.atom(block.expression, inputs)
            self._values[block] = value
        return self._values[block]

    def nudged(self, errors: Mapping[Any, Array]) -> "Point":
        """The point with every decision moved by a bound on its error."""
        decisions = {variable: x + errors[variable] for variable, x in self.decisions.items()}
        return Point(self.evaluator, self.instances, decisions)

    def uncertainties(self, form: Form, nudged: "Point") -> Array:
        """A bound on the error in each of `coefficients`, from the decisions' and from rounding."""
        plan, plain = self.evaluator.plan(form), Algebra()
        here, there = (plain.join(list(map(p._decision, plan.decisions))) for p in (self, nudged))
        with np.errstate(invalid="ignore"):  # A nudge may leave a term's domain.
            moves = np.fmax(abs(there - here), 1e-12 * abs(here))
        features = moves[:, plan.decision] * abs(self._weights(plan))
        return plain.linear(plan.magnitudes, features)
