"""The worst realization for each row, at fixed decisions."""

from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart import maxima
from lropt_dsl.counterpart.build import Counterpart
from lropt_dsl.counterpart.concave import convex_parts, linearized
from lropt_dsl.counterpart.dualize import Dualizer, Regions
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.numeric import Evaluator, Point
from lropt_dsl.counterpart.quadratic import QuadraticRow
from lropt_dsl.counterpart.space import Terms, check_curvature
from lropt_dsl.counterpart.translate import Survey, Translator
from lropt_dsl.counterpart.vertices import critical_points
from lropt_dsl.counterpart.worst_result import WorstCase
from lropt_dsl.errors import ModelError, RobustRuleError
from lropt_dsl.modeling.tree import substituted
from lropt_dsl.sets.base import best
from lropt_dsl.sets.directions import check_dense
from lropt_dsl.sets.programs import optimum
from lropt_dsl.sets.sphere import farthest
from lropt_dsl.sets.wasserstein import Wasserstein
from lropt_dsl.solvers.solver import solve


def worst_case(
    expression: cp.Expression,
    signs: dict[Any, int],
    sets: Regions | None = None,
    bound: bool = False,
) -> WorstCase:
    """Maximize each entry over `sets`, or the current ones. `signs` are those of variables.

    With `bound`, a sum of maxima that is too large to search gets a safe bound instead.
    """
    survey = Survey()
    survey(expression)
    values = {parameter: dense(parameter) for parameter in survey.parameters}
    for variable in survey.variables:
        if variable.value is None:
            raise ModelError(
                f"{variable.name()} has no value. Call solve() first; if you did, "
                "problem.status says why it found no solution."
            )
        # A solver's -1e-10 for a nonnegative coefficient would flip a term's curvature.
        value = dense(variable)
        values[variable] = np.where(value * signs.get(variable, 0) < 0, 0, value)
    regions = {u: (sets[u] if sets else u.region()).concrete() for u in survey.uncertain}
    fixed, search = substituted(expression, values), _Search(regions)
    if any(isinstance(region, Wasserstein) for region in regions.values()):
        return WorstCase(_least_bound(fixed, regions, bound), {})  # The worst is a distribution.
    try:
        worst, points = search.expression(fixed)
    except maxima.TooManyPiecesError as error:
        if bound:
            return WorstCase(_least_bound(fixed, regions, bound), {})
        remedy = "Ask for the worst case of its terms one by one, or use evaluate()."
        raise RobustRuleError(error.expression, error.reason, remedy) from None
    if np.isposinf(worst).any() and survey.variables:
        with suppress(RobustRuleError):
            worst, points = search.denoised(expression, values) or (worst, points)
    found = {u: points[:, at].reshape(expression.shape + u.shape) for u, at in search.at.items()}
    return WorstCase(worst.reshape(expression.shape)[()], found)


def _least_bound(expression: cp.Expression, regions: dict[Any, Any], approximate: bool) -> Any:
    bound = cp.Variable(expression.shape)
    model = Model(cp.Minimize(cp.sum(bound)), [expression <= bound])
    solve(Counterpart(model, {u: regions[u] for u in model.uncertain}, {}, approximate).problem, {})
    return np.full(bound.shape, np.inf)[()] if bound.value is None else bound.value[()]


class _Search:
    """Mirrors the counterpart's steps in numbers. A point joins all the parameters' entries."""

    def __init__(self, regions: dict[Any, Any]) -> None:
        self.regions, self.at, self.size = regions, {}, 0
        for u in regions:
            self.at[u] = slice(self.size, self.size + u.size)
            self.size += u.size

    def expression(self, expression: cp.Expression) -> tuple[Array, Array]:
        forms = Translator(Survey(), {}, {})
        form, self.space = forms(expression), forms.space
        try:
            return self.rows(form)
        except RobustRuleError:
            if (found := critical_points(form, forms.space, self.regions)) is None:
                raise
        u, candidates = found[0], []
        for point in found[1]:
            candidates.append(self.expression(substituted(expression, {u: point.reshape(u.shape)})))
            candidates[-1][1][:, self.at[u]] = point
        return best(candidates)

    def denoised(self, expression: Any, values: dict[Any, Any]) -> tuple[Array, Array] | None:
        """Over an unbounded set, a solver's 1e-10 for a zero would be infinite."""
        forms = Translator(Survey(), {}, {})
        form, self.space = forms(expression), forms.space
        form, parent = maxima.pieces_of(form, self.space, maxima.PIECES)
        if self.space.nonlinear(form).any():
            return None
        point = Point(Evaluator(self.space), Instances({}, 1), values)
        plan, numbers = point.evaluator.plan(form), point.coefficients(form)[0]
        errors = {leaf: 1e-7 * abs(value).max(initial=1e-2) for leaf, value in values.items()}
        noise = point.uncertainties(form, point.nudged(errors))[0]
        numbers = numbers * ((abs(numbers) > noise) | (plan.symbol == 0))
        return self._largest(Form.of(form.size, plan.row, numbers, plan.symbol), parent)

    def _largest(self, pieces: Form, parent: Array) -> tuple[Array, Array]:
        values, points = self.rows(pieces)
        last = np.lexsort((values, parent))[np.bincount(parent).cumsum() - 1]
        return values[last], points[last]

    def rows(self, form: Form) -> tuple[Array, Array]:
        check_dense(form.size, self.size)
        form = form.combined()
        terms = Terms.of(form, self.space)
        if (split := maxima.separate(form, terms, self.space, self.regions)) is not None:
            return self._added(*split)
        if maxima.convex_maxima(terms).any():
            return self._largest(*maxima.branch(form, terms, self.space))
        check_curvature(terms, self.space)
        values, points = self._affine(form.only(terms.of_entry < 0), self.regions)
        convex = np.unique(terms.row[terms.curvature > 0])
        for i in convex:
            values[[i]], points[[i]] = self._quadratic(form.take(np.array([i])))
        if len(concave := np.setdiff1d(terms.row, convex)):
            own = form.take(concave)
            parts = convex_parts(own, self.space, self.regions)
            values[concave], points[concave] = best([self._concave(own, each) for each in parts])
        return values, points

    def _matrix(self, form: Form) -> tuple[Array, Array]:
        """An affine form's constants and coefficients."""
        matrix = np.zeros((form.size, self.size + 1))
        for block, at in self.space.symbols.split(form.symbol):
            first = self.at[block.expression].start if block.start else self.size
            np.add.at(matrix, (form.row[at], first + form.symbol[at] - block.start), form.value[at])
        return matrix[:, -1].copy(), matrix[:, :-1]

    def _affine(self, form: Form, regions: Any) -> tuple[Array, Array]:
        values, directions = self._matrix(form)
        points = np.empty(directions.shape)
        for u, at in self.at.items():
            value, points[:, at] = regions[u].maximize(directions[:, at])
            values += value
        return values, points

    def _added(self, rest: Form, parts: Form, parent: Array) -> tuple[Array, Array]:
        (values, points), (own_values, own_points) = self.rows(rest), self.rows(parts)
        np.add.at(values, parent, own_values)
        part, symbol = self.space.footprint(parts.row, parts.symbol)
        for block, at in self.space.symbols.split(symbol):
            labels = self.regions[block.expression].blocks(np.arange(block.size))
            read = np.zeros((parts.size, labels.max() + 1), dtype=bool)
            read[part[at], labels[symbol[at] - block.start]] = True
            row, column = read[:, labels].nonzero()
            column += self.at[block.expression].start
            points[parent[row], column] = own_points[row, column]
        return values, points

    def _concave(self, form: Form, regions: Any) -> tuple[Array, Array]:
        """A maximizer is the worst value's gradient in a linear term, which a dual gives."""
        dualizer, tilts = Dualizer(self.space, self.regions), {}
        linear = linearized(form, dualizer)
        for block in self.space.symbols.blocks:
            if block.start and not block.width:
                tilt = self.space.variable(form.size * block.size)
                row, entry = np.divmod(tilt.row, block.size)
                linear += Form.of(form.size, row, 1.0, block.start + entry, tilt.feature)
                tilts[block.expression] = dualizer.affine(tilt).expression() == 0
        worst = dualizer.worst(linear, regions)
        total = optimum(
            cp.Problem(cp.Minimize(cp.sum(worst)), [*dualizer.constraints, *tilts.values()])
        )
        points = self._affine(form.only(form.symbol == 0), regions)[1]
        if np.isfinite(total):
            for u, tilt in tilts.items():
                points[:, self.at[u]] = -np.reshape(tilt.dual_value, (form.size, -1))
            return np.ravel(worst.value), points
        if form.size == 1:
            return np.array([total]), points * np.nan
        each = [self._concave(form.take(np.array([i])), regions) for i in range(form.size)]
        return np.concatenate([v for v, _ in each]), np.concatenate([p for _, p in each])

    def _quadratic(self, form: Form) -> tuple[Array, Array]:
        row = QuadraticRow.of(form, self.space, self.regions)
        at, candidates = self.at[row.parameter], []
        offset, matrix = self._matrix(row.inputs)
        matrix, slope = matrix[:, at], self._matrix(row.linear)[1][0, at]
        if row.weights is not None:
            roots = np.sqrt(self._matrix(row.weights)[0])
            offset, matrix = offset / roots, matrix / roots[:, None]
        for part in self.regions[row.parameter].parts():
            center, stretch = part.middle(), part.stretch().toarray()
            A, c = matrix @ stretch, matrix @ center + offset
            curvatures, axes = np.linalg.eigh(A.T @ A)
            gradient = (A.T @ c + slope @ stretch / 2) @ axes
            point = center + stretch @ axes @ farthest(curvatures, gradient[None])[0]
            length = np.linalg.norm(matrix @ point + offset)
            value, points = self._affine(row.rest, self.regions)
            points[:, at] = point
            candidates.append(
                (value + length ** (1 if row.weights is None else 2) + slope @ point, points)
            )
        return best(candidates)
