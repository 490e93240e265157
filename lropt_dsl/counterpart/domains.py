"""Whether the sets lie where a model's concave terms are defined."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.worst_case import worst_case
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.internals import Inequality
from lropt_dsl.modeling.tree import evaluated
from lropt_dsl.sets.scenarios import Scenarios
from lropt_dsl.sets.wasserstein import Wasserstein

REMEDY = "Keep the set, or the data, inside the domain, as in `set & Box.from_bounds(0, np.inf)`."


def check_domains(terms: Mapping[cp.Expression, bool], regions: Regions) -> None:
    """A concave term ignores values outside its domain. Refuse where that changes its meaning.

    `terms` says of each whether the whole set must be inside. If not, some of the set must be, or
    the row would vanish; and so must all the data of a Wasserstein ball.
    """
    for term, wholly in terms.items():
        own = {u: regions[u].concrete() for u in term.parameters() if u in regions}
        balls = [u for u, each in own.items() if isinstance(each, Wasserstein)]
        for u in balls:
            own[u] = (wholly and own[u].support_set) or Scenarios(own[u].points).concrete()
        for excess in (each.expr for each in term.domain if isinstance(each, Inequality)):
            if wholly and _leaves(excess, own):
                reason = "It is neither convex nor concave where its argument is negative."
                raise RobustRuleError(term, f"{reason} Part of the set is there.", REMEDY)
            if _leaves(excess, own) if balls else _misses(excess, own):
                reason = "It is undefined on the whole set, or on a row of the data"
                raise RobustRuleError(term, f"{reason}, so it would constrain nothing.", REMEDY)


def _leaves(excess: cp.Expression, regions: dict[Any, Any]) -> bool:
    above = worst_case(excess, {}, regions).value
    if np.all(above <= 0):
        return False
    below = np.nan_to_num(abs(worst_case(-excess, {}, regions).value), posinf=1)
    return bool(np.any(above > 1e-8 * below))


def _misses(excess: cp.Expression, regions: dict[Any, Any]) -> bool:
    point = {
        u: each.maximize(np.zeros((1, u.size)))[1].reshape(u.shape) for u, each in regions.items()
    }
    if not np.all(evaluated(excess, point) <= 0):
        with suppress(RobustRuleError):  # The least value of a nested argument may be out of reach.
            return bool(np.any(worst_case(-excess, {}, regions).value < 0))
    return False
