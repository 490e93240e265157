"""Forms that are affine in the uncertainty, as CVXPY expressions for their worst case."""

from collections.abc import Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, added_up, distinct, flat
from lropt_dsl.counterpart.form import DECISION_MASK, WEIGHT_SHIFT, Form
from lropt_dsl.counterpart.space import Block, Kind, Space
from lropt_dsl.errors import ModelError, RobustRuleError
from lropt_dsl.modeling.tree import Derived, made_dpp
from lropt_dsl.products import products
from lropt_dsl.sets.affine import Affine
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.directions import Constraints, Directions

Regions = Mapping[Any, UncertaintySet]  # A set for each uncertain parameter.


class Dualizer:
    """Writes forms in CVXPY, and collects the constraints on the variables that this takes."""

    def __init__(self, space: Space, regions: Regions) -> None:
        self.space, self.regions = space, regions
        self.constraints: Constraints = []
        # The concave terms with a domain, and whether the whole set must lie in it.
        self.domains: dict[cp.Expression, bool] = {}
        self._leaves: dict[Block, cp.Expression] = {}
        self._extremes: dict[Any, Array] = {}

    def checkpoint(self) -> tuple[int, int, int]:
        """The state to which `restore` returns."""
        return len(self.constraints), len(self._leaves), len(self.domains)

    def restore(self, checkpoint: tuple[int, int, int]) -> None:
        """Forget everything written since a checkpoint."""
        del self.constraints[checkpoint[0] :]
        for table, size in zip((self._leaves, self.domains), checkpoint[1:], strict=True):
            while len(table) > size:
                table.popitem()

    def units(self, form: Form, count: int, varying: bool = False) -> Array:
        """For `count` equal runs of rows, roughly their largest size (or range) over the sets.

        It is 1 where that is near 1 or unknown. A square is a cone that compares its value with 1,
        which no scaling of rows can mend.
        """
        form = form.only(~self.space.nonlinear(form) & (form.feature == 0))
        middle, reach = np.zeros((2, form.size))
        for block, at in self.space.symbols.split(form.symbol):
            points = self._extreme_points(block.expression) if block.start else np.ones((2, 1))
            points = np.nan_to_num(points)
            # Two points may agree in an entry by chance, and ranges must not cancel.
            ranges = np.maximum(np.ptp(points, axis=0), np.ptp(points, axis=0).max() / 100)
            entry = form.symbol[at] - block.start
            np.add.at(middle, form.row[at], form.value[at] * points.mean(axis=0)[entry])
            np.add.at(reach, form.row[at], abs(form.value[at]) * ranges[entry])
        sizes = (reach if varying else reach + abs(middle)).reshape(count, -1).max(axis=1)
        return np.where((sizes == 0) | ((sizes > 1 / 30) & (sizes < 30)), 1, sizes)

    def _extreme_points(self, parameter: Any) -> Array:
        if parameter not in self._extremes:
            direction = np.cos(np.arange(parameter.size))
            try:
                region = self.regions[parameter].concrete()
                points = getattr(region, "points", None)
                if points is None:
                    points = region.maximize(np.array([direction, -direction]))[1]
            except ModelError:  # The set has a parameter without a value.
                points = np.zeros((1, parameter.size))
            self._extremes[parameter] = points[[0, -1]].reshape(2, -1)
        return self._extremes[parameter]

    def worst(self, form: Form, regions: Regions, level: bool = False) -> cp.Expression:
        """Each row's largest value. With `level`, rows are also made constant over the sets."""
        total = self.affine(form.only(form.symbol == 0)).expression()
        for parameter, directions in self.directions(form):
            region = regions[parameter]
            total += (region.level if level else region.support)(directions, self.constraints)
        return total

    def directions(self, form: Form) -> Iterator[tuple[Any, Directions]]:
        """Each uncertain parameter in a form, with its coefficients in all the rows."""
        for block, places in self.space.symbols.split(form.symbol):
            if block.start:
                own = form.only(places)
                keys, entry = distinct(own.row * block.size + (own.symbol - block.start))
                entries = self.affine(Form(len(keys), entry, own.symbol, own.feature, own.value))
                row, column = np.divmod(keys, block.size)
                yield block.expression, Directions(form.size, block.size, row, column, entries)

    def affine(self, form: Form) -> Affine:
        """A form's rows, ignoring its symbols. A bound stands in for a nonlinear decision."""
        features, feature = distinct(form.feature)
        weight, decision = features >> WEIGHT_SHIFT, features & DECISION_MASK
        weights, decisions = self.space.weights, self.space.decisions
        columns, basis, signs = np.zeros(len(features), dtype=int), [], [np.ones(1)]
        for table, index, other in ((decisions, decision, weight), (weights, weight, decision)):
            if (alone := (index > 0) & (other == 0)).any():
                blocks, places = table.layout(index[alone])
                columns[alone] = sum(map(len, signs)) + places
                basis += [flat(self._whole(block)) for block in blocks]
                known = [block.sign * (block.kind <= Kind.AFFINE) for block in blocks]
                signs.append(np.repeat(known, [block.size for block in blocks]))
        both = np.flatnonzero((weight > 0) & (decision > 0))
        for block, at in weights.split(weight[both]):
            own = both[at]
            columns[own] = sum(map(len, signs)) + np.arange(len(own))
            blocks, places = decisions.layout(decision[own])
            vector = _stack([flat(self._whole(each)) for each in blocks])
            basis.append(products(self._whole(block), weight[own] - block.start, vector, places))
            exact = decisions.kinds(decision[own]) <= Kind.AFFINE
            signs.append(block.sign * decisions.signs(decision[own]) * exact)
        sign = np.concatenate(signs)
        matrix = added_up(form.value, form.row, columns[feature], (form.size, len(sign)))
        return Affine(matrix, _stack(basis) if basis else None, sign)

    def exact(self, form: Form, term: Block) -> Form:
        """Refuse a term whose form, which must be affine in the decisions, is not."""
        if (self.space.decisions.kinds(form.decision) > Kind.AFFINE).any():
            raise RobustRuleError(
                term.expression,
                "Its argument and its coefficient must be affine in the decisions.",
                "Give the nonlinear part a variable of its own, bounded by a constraint.",
            )
        return form

    def _whole(self, block: Block) -> cp.Expression:
        """A block as one variable or one parameter."""
        if block not in self._leaves:
            self._leaves[block] = self._lifted(block)
        return self._leaves[block]

    def _lifted(self, block: Block) -> cp.Expression:
        expression = block.expression
        if isinstance(expression, cp.Variable | cp.Parameter):
            return expression
        if block.kind == Kind.LEAF:
            return Derived(expression)
        if block.kind == Kind.OUTER:  # X is at least x x' when [[X, x], [x', 1]] is PSD.
            column, bound = expression.args[0], cp.Variable(expression.shape, symmetric=True)
            self.constraints.append(cp.bmat([[bound, column], [column.T, np.ones((1, 1))]]) >> 0)
            return bound
        bound = cp.Variable(expression.shape)
        relations = {
            Kind.AFFINE: bound.__eq__,
            Kind.CONVEX: bound.__ge__,
            Kind.CONCAVE: bound.__le__,
        }
        self.constraints.append(made_dpp(relations[block.kind](expression)))
        return bound


def _stack(vectors: list[cp.Expression]) -> cp.Expression:
    return vectors[0] if len(vectors) == 1 else cp.hstack(vectors)
