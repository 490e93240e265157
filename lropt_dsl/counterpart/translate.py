"""From CVXPY expressions to the normal form."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart import affine_rules, nonlinear_rules
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.space import Block, Kind, NotLinearError, Space, sign_of
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.internals import Atom, NegExpression
from lropt_dsl.modeling.rule import DecisionRule
from lropt_dsl.modeling.tree import arguments, evaluated, hidden, is_a, postorder
from lropt_dsl.modeling.uncertain import UncertainParameter

PARAMETER, VARIABLE, UNCERTAIN = 1, 2, 4  # The kinds of leaves that an expression holds, as bits.


class Survey:
    """Which kinds of leaves lie under each node of some expressions."""

    def __init__(self) -> None:
        self.holds: dict[int, int] = {}
        self.uses: Counter[int] = Counter()
        self.nodes: list[Any] = []  # Keeps each node alive, so that its id stays its own.
        self.variables: list[cp.Variable] = []
        self.parameters: list[cp.Parameter] = []
        self.uncertain: list[UncertainParameter] = []

    def __call__(self, root: Any) -> int:
        """The kinds of leaves under `root`."""
        holds = self.holds
        if id(root) not in holds:
            for node in postorder(root, lambda n: [*arguments(n), *hidden(n)], holds):
                holds[id(node)] = self._visit(node)
                self.nodes.append(node)
        return holds[id(root)]

    def _visit(self, node: Any) -> int:
        found = 0
        for child in hidden(node):
            found |= self.holds[id(child)]
        if found & UNCERTAIN:
            raise RobustRuleError(
                node,
                "Uncertainty in a variable's bounds, an exponent, a threshold or a nested problem "
                "has no counterpart.",
                "Write a bound as a constraint, `x <= u`, and a**u as `cp.exp(u * np.log(a))`.",
            )
        if found and is_a(type(node), cp.Variable) and not all(map(_is_linear, node.bounds or ())):
            raise RobustRuleError(
                node, "Its bounds are not linear in the parameters.", "Write them as constraints."
            )
        if is_a(type(node), (cp.PowCone3D, cp.PowConeND)) and node.alpha.parameters():
            raise RobustRuleError(
                node, "A cone's exponent is fixed on compiling.", "Give a number, not a parameter."
            )
        for child in arguments(node):
            found |= self.holds[id(child)]
            self.uses[id(child)] += 1
        if not is_a(type(node), (cp.Variable, cp.Parameter)):
            return found
        if isinstance(node, UncertainParameter):
            self.uncertain.append(node)
            return UNCERTAIN
        if isinstance(node, cp.Parameter):
            self.parameters.append(node)
            return PARAMETER
        if isinstance(node, DecisionRule):
            return found | UNCERTAIN
        self.variables.append(node)
        return VARIABLE


class Translator:
    """Turns expressions into forms over one `Space`. A shared subexpression is translated once.

    Args:
        survey: Has seen the model's expressions, and so knows which are shared.
        signs: The signs that constraints such as `x >= 0` give to variables.
        nonzeros: For a sparse uncertain parameter, the entries that can be nonzero.
    """

    def __init__(
        self, survey: Survey, signs: Mapping[Any, int], nonzeros: Mapping[Any, Array]
    ) -> None:
        self.space, self.survey = Space(), survey
        self._signs, self._nonzeros = signs, nonzeros
        self._forms: dict[int, Form] = {}
        self._counting = np.arange(0.0)

    def __call__(self, root: cp.Expression) -> Form:
        """The expression's entries, in row-major order."""
        forms = self._forms
        if id(root) in forms:
            return forms[id(root)]
        if not self.survey(root):
            return Form.constant(self.constant(root))
        for node in postorder(root, self._needed, forms):
            forms[id(node)] = self._translate(node)
            for child in arguments(node):
                if self.survey.uses[id(child)] == 1 and child.args:
                    forms.pop(id(child), None)  # Memory then follows the result, not the tree.
        return forms[id(root)]

    def constant(self, node: cp.Expression) -> Any:
        """An expression's dense or sparse value, or None if it is not constant."""
        if self.survey(node):
            return None
        if is_a(type(node), NegExpression):  # As in every `a <= b`.
            return -self.constant(node.args[0])
        return node.value if is_a(type(node), cp.Constant) else evaluated(node, {})

    def counting(self, size: int) -> Array:
        """The floats 1 to `size`, shared between calls."""
        if size > len(self._counting):
            self._counting = np.arange(1.0, size + 1)
        return self._counting[:size]

    def is_uncertain(self, node: cp.Expression) -> bool:
        return bool(self.survey(node) & UNCERTAIN)

    def _needed(self, node: Any) -> Sequence[Any]:
        holds = self.survey.holds
        if holds[id(node)] == PARAMETER and _rule(affine_rules.RULES, node) is None:
            return ()
        return [child for child in arguments(node) if holds[id(child)]]

    def _translate(self, node: Any) -> Form:
        holds, space = self.survey.holds[id(node)], self.space
        if not is_a(type(node), Atom):
            return self._leaf(node)
        rule = _rule(affine_rules.RULES, node)
        # A product of parameters is worked out when solving, as one weight.
        if rule is not None and (holds != PARAMETER or affine_rules.is_linear(node, self)):
            with suppress(NotLinearError):
                return rule(node, self)
        if holds == PARAMETER:
            return space.weight(node, sign_of(node))
        if holds & UNCERTAIN:
            return (_rule(nonlinear_rules.RULES, node) or nonlinear_rules.general)(node, self)
        return self.whole(node, _curvature(node))

    def whole(self, node: Any, kind: Kind) -> Form:
        """A certain function of variables that stays an expression, as a decision."""
        inputs = [self(arg) if self.survey(arg) else None for arg in arguments(node)]
        return self.space.decision(Block(node, node.size, kind, sign_of(node), arguments=inputs))

    def _leaf(self, node: Any) -> Form:
        if node.is_complex():
            raise RobustRuleError(
                node, "Uncertain constraints must be real.", "Model real and imaginary parts apart."
            )
        if isinstance(node, DecisionRule):
            return self(node.expansion)
        if isinstance(node, UncertainParameter):
            return self.space.symbol(Block(node, node.size), self._nonzeros.get(node))
        if isinstance(node, cp.Parameter):
            return self.space.weight(node, sign_of(node))
        if isinstance(node, cp.Variable):
            sign = sign_of(node) or self._signs.get(node, 0)
            return self.space.decision(Block(node, node.size, sign=sign))
        return self.whole(node, _curvature(node))


def _is_linear(bound: Any) -> bool:
    return not isinstance(bound, cp.Expression) or (bound + cp.Variable() == 0).is_dpp()


def _rule(table: Mapping[type, Callable[..., Form]], node: Any) -> Callable[..., Form] | None:
    for cls in type(node).__mro__:
        if cls in table:
            return table[cls]
    return None


def _curvature(node: cp.Expression) -> Kind:
    if not node.is_dcp():
        raise not_dcp(node)
    return Kind.AFFINE if node.is_affine() else Kind.CONVEX if node.is_convex() else Kind.CONCAVE


def not_dcp(node: Any) -> RobustRuleError:
    """The error for a certain expression or constraint that breaks CVXPY's rules."""
    while bad := [arg for arg in node.args if not arg.is_dcp()]:
        node = bad[0]
    return RobustRuleError(
        node,
        "It is not convex in the decisions by CVXPY's DCP rules.",
        "Rewrite it with convex atoms, as for a plain cp.Problem. Declare signs with nonneg=True.",
    )
