"""Walks over CVXPY expressions. None recurses, so depth is no limit."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.internals import AffAtom, Atom, DivExpression
from lropt_dsl.modeling.risk import CVaR, RiskMeasure, cvar, expectation
from lropt_dsl.modeling.rule import DecisionRule

COMPOUND = (Atom, cp.Constraint)
PLAIN = (AffAtom, cp.Constraint, cp.Parameter, cp.Constant, DecisionRule)


# On CVXPY's abstract classes, `isinstance` would be most of the cost of a walk.
is_a: Callable[[Any, Any], bool] = cache(issubclass)


def arguments(node: Any) -> Sequence[Any]:
    """What a node is computed from."""
    if is_a(type(node), COMPOUND):
        return node.args
    return [node.expansion] if is_a(type(node), DecisionRule) else ()


def hidden(node: Any) -> Sequence[Any]:
    """The leaves that a node holds apart from its arguments: in exponents, thresholds, bounds."""
    if is_a(type(node), PLAIN):
        return ()
    if isinstance(node, cp.Power | cp.HuberAtom | cp.HuberPerspectiveAtom):
        return [item for item in node.get_data() if isinstance(item, cp.Expression)]
    if isinstance(node, Atom):
        return node.f.parameters() if hasattr(node, "f") else ()  # A perspective's function.
    return [leaf for leaf in (*node.parameters(), *node.variables()) if leaf is not node]


def postorder(
    root: Any, children: Callable[[Any], Sequence[Any]], done: Container[int]
) -> Iterator[Any]:
    """Nodes after their children. The caller adds each node's `id` to `done` as it comes."""
    stack = [(root, False)]
    while stack:
        node, ready = stack.pop()
        if id(node) in done:
            continue
        waiting = () if ready else [(c, False) for c in children(node) if id(c) not in done]
        if waiting:
            stack += [(node, True), *reversed(waiting)]
        else:
            yield node


def rewritten(root: Any, rewrite: Callable[[Any, list[Any]], Any]) -> Any:
    """Rebuild a tree from the leaves up. `rewrite` gets each node and its new arguments."""
    new: dict[int, Any] = {}
    for node in postorder(root, arguments, new):
        new[id(node)] = rewrite(node, [new[id(child)] for child in arguments(node)])
    return new[id(root)]


def rebuilt(node: Any, args: list[Any]) -> Any:
    """A node with new arguments; the node itself if they are its own."""
    if isinstance(node, DecisionRule):
        return args[0]
    same = all(new is old for new, old in zip(args, arguments(node), strict=True))
    return node if same else node.copy(args)


def substituted(root: Any, values: Mapping[Any, Any]) -> Any:
    """The tree with some leaves replaced, and whatever that makes constant worked out."""
    replacements = {id(leaf): cp.Expression.cast(value) for leaf, value in values.items()}

    def rewrite(node: Any, args: list[Any]) -> Any:
        if id(node) in replacements:
            return replacements[id(node)]
        is_quadratic = isinstance(node, cp.QuadForm) and args[1] is not node.args[1]
        if is_quadratic and isinstance(args[1], cp.Constant):
            args[1] = cp.Constant((dense(args[1]) + dense(args[1]).T) / 2)  # As CVXPY needs it.
        new = rebuilt(node, args)
        if new is not node and isinstance(new, RiskMeasure):  # Perhaps nothing random is left.
            new = cvar(args[0], new.eta) if isinstance(new, CVaR) else expectation(args[0])
        constant = all(isinstance(arg, cp.Constant) for arg in args) and not hidden(node)
        if new is node or not constant or not isinstance(new, Atom):
            return new
        with np.errstate(all="ignore"):
            inside = all(condition.value(1e-12) for condition in new.domain)
            value = dense(new).reshape(new.shape)
        if not (inside and np.isfinite(value).all()):
            raise RobustRuleError(
                node,
                "It is undefined or infinite at a point of the uncertainty set.",
                "Keep the set inside the function's domain, for example by intersecting it.",
            )
        return cp.Constant(value)

    return rewritten(root, rewrite)


def apply(atom: Any, values: list[Any]) -> Array:
    """An atom's value for numeric arguments."""
    with np.errstate(all="ignore"):
        return dense(atom.numeric(values)).reshape(atom.shape)


def evaluated(root: Any, values: Mapping[Any, Array]) -> Array:
    """An expression's value, with some leaves at the given values and the others at their own."""

    def evaluate(node: Any, args: list[Any]) -> Any:
        if is_a(type(node), Atom):
            return apply(node, args)
        if args or node in values:
            return args[0] if args else values[node]
        return node.value if is_a(type(node), cp.Constant) else dense(node)

    return dense(rewritten(root, evaluate))


class Derived(cp.CallbackParam):
    """A function of parameters, as one parameter. It keeps a product of parameters DPP."""

    def __init__(self, expression: cp.Expression) -> None:
        sign = {"nonneg": expression.is_nonneg()}
        sign["nonpos"] = expression.is_nonpos() and not sign["nonneg"]
        super().__init__(lambda: evaluated(expression, {}), expression.shape, **sign)
        self.expression = expression


def made_dpp(root: Any) -> Any:
    """An equal constraint or expression, with its nonlinear functions of parameters folded."""

    def rewrite(node: Any, args: list[Any]) -> Any:
        if isinstance(node, Atom) and node.is_constant() and node.parameters():
            return node if node.is_dpp() and _is_linear(node, args) else Derived(node)
        if isinstance(node, DivExpression) and node.args[1].parameters():
            return cp.multiply(Derived(1 / node.args[1]), args[0])
        return rebuilt(node, args)

    return root if root.is_dpp() else rewritten(root, rewrite)


def _is_linear(node: Any, args: list[Any]) -> bool:
    return bool(node.is_atom_affine() and rebuilt(node, args) is node)
