"""Chooses how each uncertain row is rewritten, until all are affine in the uncertainty."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart import distributional, maxima, quadratic
from lropt_dsl.counterpart.concave import convex_parts, linearized
from lropt_dsl.counterpart.dualize import Dualizer, Regions
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.model import Statement
from lropt_dsl.counterpart.space import Kind, Terms, check_curvature
from lropt_dsl.counterpart.translate import Translator
from lropt_dsl.counterpart.vertices import COPIES, critical_points
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.modeling.tree import substituted

INTERNAL = -1  # The owner of a row that only defines a new variable.


@dataclass(frozen=True)
class Rows:
    """Rows that are affine in the uncertainty, and at most zero over some sets."""

    form: Form
    owner: Array  # The statement's row that each one helps to enforce, or INTERNAL.
    regions: Regions
    sign: int = 1  # -1 for the lower half of an equality.


@dataclass
class Rewriting:
    """What became of one statement."""

    statement: Statement
    rows: list[Rows] = field(default_factory=list)
    equalities: Form | None = None
    steps: dict[str, None] = field(default_factory=dict)  # In words, for `explain`.
    relaxed: Any = None  # A nonlinear coefficient, whose bound is checked after solving.


class Reformulator:
    """Rewrites statements one at a time.

    Args:
        forms: Translates expressions.
        regions: Each uncertain parameter's set.
        templates: The same sets, with CVXPY parameters for the arrays that may change.
        approximate: Whether a sum of maxima past the limit may be bounded safely.
    """

    def __init__(
        self, forms: Translator, regions: Regions, templates: Regions, approximate: bool
    ) -> None:
        self.forms, self.space, self.dualizer = forms, forms.space, Dualizer(forms.space, regions)
        self.regions, self.templates, self.approximate = regions, templates, approximate
        self.enumerated: set[Any] = set()  # Parameters whose points are written into constraints.

    def rewrite(self, statement: Statement) -> Rewriting:
        self._result, self._copies = Rewriting(statement), 1
        form = self.forms(statement.expression)
        if statement.equality and self._is_affine(form):
            self._result.equalities = form
            self._note("held constant over the set's affine hull")
        else:
            for self._sign in (1, -1) if statement.equality else (1,):
                self._inequality(statement.expression)
        return self._result

    def _note(self, step: str) -> None:
        self._result.steps[step] = None

    def _is_affine(self, form: Form) -> bool:
        if self.space.decisions.kinds_present == self.space.symbols.kinds_present == {Kind.LEAF}:
            return True
        bent = self.space.decisions.kinds(form.decision) > Kind.AFFINE
        return not (bent.any() or self.space.nonlinear(form).any())

    def _inequality(self, expression: cp.Expression) -> None:
        form = self.forms(expression) if self._sign > 0 else -self.forms(expression)
        owner = np.arange(form.size)
        if self._is_affine(form):
            self._result.rows.append(Rows(form, owner, self.templates, self._sign))
            return
        try:
            self._attempt(form, owner, approximate=False)
        except RobustRuleError as refusal:
            found = critical_points(form, self.space, self.regions)
            if found is not None and self._copies * len(found[1]) <= COPIES:
                self._enumerate(expression, *found)
            elif self.approximate and isinstance(refusal, maxima.TooManyPiecesError):
                self._attempt(form, owner, approximate=True)
            else:
                raise

    def _enumerate(self, expression: cp.Expression, parameter: Any, points: Array) -> None:
        self._note(f"written out at {len(points):,} points of {parameter.name()}")
        self.enumerated.add(parameter)
        self._copies *= len(points)
        for point in points:
            self._inequality(substituted(expression, {parameter: point.reshape(parameter.shape)}))
        self._copies //= len(points)

    def _attempt(self, form: Form, owner: Array, approximate: bool) -> None:
        """Rewrite rows in closed form, or refuse and leave no trace."""
        before, saved = self._result, self.dualizer.checkpoint()
        self._result = Rewriting(before.statement, relaxed=before.relaxed)
        pending, expanded = [(form, owner)], 0
        try:
            while pending:
                form, owner = pending.pop()
                if (expanded := expanded + form.size) > 100 * maxima.PIECES + 20 * len(form):
                    raise maxima.too_many(before.statement.expression, "too many nested pieces")
                pending += self._step(form.combined(), owner, approximate)
        except RobustRuleError:
            self._result = before
            self.dualizer.restore(saved)
            raise
        before.rows += self._result.rows
        before.steps |= self._result.steps
        before.relaxed, self._result = self._result.relaxed, before

    def _step(self, form: Form, owner: Array, approximate: bool) -> list[tuple[Form, Array]]:
        """Remove one layer of nonlinear terms. Returns the rows that still need work."""
        space, terms = self.space, Terms.of(form, self.space)
        if (split := maxima.separate(form, terms, space, self.templates)) is not None:
            self._note("split into terms that range independently")
            rest, parts, parent = split
            bounds = space.variable(parts.size)
            rest += bounds.moved(form.size, parent)
            return [(rest, owner), (parts - bounds, np.full(parts.size, INTERNAL))]
        if maxima.convex_maxima(terms).any():
            try:
                pieces, parent = maxima.branch(form, terms, space)
            except maxima.TooManyPiecesError:
                if not approximate:
                    raise
                self._note("APPROXIMATE: maxima bounded by affine rules, which is safe")
                rest, bounds = maxima.bound_by_rules(form, terms, space)
                return [(rest, owner), (bounds, np.full(bounds.size, INTERNAL))]
            self._note("maxima expanded into pieces")
            return [(pieces, owner[parent])]
        if distributional.is_risk(terms).any():
            return [(self._without_risk(form, terms), owner)]
        check_curvature(terms, space)
        convex = np.unique(terms.row[terms.curvature > 0])
        concave = np.setdiff1d(terms.row, convex)
        affine = np.setdiff1d(np.arange(form.size), terms.row)
        for i in convex:
            self._note("bounded over the ellipsoid by the S-lemma")
            row = quadratic.QuadraticRow.of(form.take(np.array([i])), space, self.templates)
            self._emit(quadratic.bounded(row, self.dualizer, self.templates), owner[[i]])
        if len(concave):
            self._concave(form.take(concave), owner[concave])
        if len(affine):
            self._emit(form.take(affine), owner[affine])
        return []

    def _without_risk(self, form: Form, terms: Terms) -> Form:
        """The rows with certain bounds in place of their expectations and CVaRs."""
        result = form.only(~terms.entries(distributional.is_risk(terms)))
        for each in distributional.integrands(form, terms, self.space, self.templates):
            parameter = each.parameter.expression
            ball: Any = self.templates[parameter]
            bounds, rows, compact = distributional.worst_means(each, ball, self.dualizer)
            norms = "each piece" if compact else "each piece and row of data"
            self._note(f"worst distribution found by duality, with a norm for {norms}")
            regions = ball.support_set and {**self.templates, parameter: ball.support_set}
            self._emit(rows, np.full(rows.size, INTERNAL), regions)
            result += bounds.moved(form.size, each.rows[bounds.row])
        return result

    def _concave(self, form: Form, owner: Array) -> None:
        self._note("concave terms replaced by their conjugates")
        for regions in convex_parts(form, self.space, self.templates):
            self._emit(linearized(form, self.dualizer), owner, regions)

    def _emit(self, form: Form, owner: Array, regions: Regions | None = None) -> None:
        """Accept affine rows, if bounds on their nonlinear decisions err on the safe side."""
        decisions = self.space.decisions
        kinds = decisions.kinds(form.decision)
        sign = np.sign(form.value) * self.space.weights.signs(form.weight)
        convex, concave = kinds == Kind.CONVEX, kinds == Kind.CONCAVE
        wrong = (form.symbol == 0) & ((convex & (sign <= 0)) | (concave & (sign >= 0)))
        if wrong.any():
            raise RobustRuleError(
                decisions.block(form.decision[wrong][0]).expression,
                "It enters with a sign that makes the row not convex in the decisions.",
                "Put convex terms on the smaller side and concave terms on the larger. Declare "
                "parameters that multiply them nonneg=True.",
            )
        if (relaxed := (kinds == Kind.OUTER) | ((form.symbol > 0) & (convex | concave))).any():
            self._note("a nonlinear coefficient bounded, and the solution checked against the set")
            self._result.relaxed = decisions.block(form.decision[relaxed][0]).expression
        self._result.rows.append(Rows(form, owner, regions or self.templates, self._sign))

    def assemble(self, rewritings: list[Rewriting]) -> list[tuple[cp.Constraint, Array, Array]]:
        """One constraint for all the rows over the same sets.

        Returns:
            Each constraint, with the statement row that owns each of its rows, counting through
            all statements in turn, and the sign that its dual takes there.
        """
        groups: dict[int | None, list[Rows]] = defaultdict(list)
        start = 0
        for each in rewritings:
            for rows in each.rows:
                owner = np.where(rows.owner == INTERNAL, INTERNAL, rows.owner + start)
                groups[id(rows.regions)].append(Rows(rows.form, owner, rows.regions, rows.sign))
            if each.equalities is not None:
                owner = start + np.arange(each.equalities.size)
                groups[None].append(Rows(each.equalities, owner, self.templates))
            start += each.statement.expression.size
        result = []
        for key, group in groups.items():
            form = Form.stack([rows.form for rows in group])
            worst = self.dualizer.worst(form, group[0].regions, level=key is None)
            owners = np.concatenate([rows.owner for rows in group])
            signs = np.repeat([rows.sign for rows in group], [rows.form.size for rows in group])
            result.append((worst == 0 if key is None else worst <= 0, owners, signs))
        return result
