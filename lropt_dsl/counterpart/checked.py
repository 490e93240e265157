"""A batch of solves, with the refusals that `solve()` would give one by one."""

import cvxpy as cp
import numpy as np

from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.instances import Instances, borrowed
from lropt_dsl.counterpart.solutions import Solutions
from lropt_dsl.counterpart.solving import check_relaxations
from lropt_dsl.errors import EmptySetError, LroptError, RobustRuleError

REFUSED = "refused"  # The status of an instance on which `solve()` raises.
Refusals = dict[int, LroptError]


def solve_or_refuse(
    batch: Batch, sets: Regions, instances: Instances
) -> tuple[Solutions, Refusals]:
    """The solutions, and for each refused instance its error."""
    refused = _empty_sets(sets, instances)
    if refused:
        solutions = Solutions.failed(batch.model, instances.count)
        if len(rest := np.setdiff1d(np.arange(instances.count), list(refused))):
            solutions.put(rest, batch.solve(sets, instances.take(rest)))
    else:
        solutions = batch.solve(sets, instances)
    if len(refused) < instances.count:
        refused |= _inexact(batch, sets, instances, solutions)
    if refused:
        solutions.put(np.array(list(refused)), Solutions.failed(batch.model, len(refused)))
        solutions.statuses[list(refused)] = REFUSED
    return solutions, refused


def _empty_sets(sets: Regions, instances: Instances) -> Refusals:
    refused = Refusals()
    for each in (each for each in sets.values() if each.may_be_empty):
        moves = instances.moves(each)
        with borrowed(list(instances.rows)):
            for i in range(instances.count if moves else 1):
                instances.assign(i)
                try:
                    instances.region(each, i).check()
                except EmptySetError as error:
                    refused |= dict.fromkeys([i] if moves else range(instances.count), error)
    return refused


def _inexact(batch: Batch, sets: Regions, instances: Instances, solutions: Solutions) -> Refusals:
    """The instances whose relaxation is not tight."""
    counterpart, refused = batch.latest, Refusals()
    if not counterpart.domains and all(each.relaxed is None for each in counterpart.rewritings):
        return refused
    with borrowed([*instances.rows, *batch.model.variables]):
        for i in np.flatnonzero(solutions.statuses != cp.SOLVER_ERROR).tolist():
            instances.assign(i)
            for variable, rows in solutions.decisions.items():
                variable.save_value(rows[i])
            regions = {u: instances.region(each, i) for u, each in sets.items()}
            try:
                check_relaxations(counterpart, solutions.statuses[i], regions)
            except RobustRuleError as error:
                refused[i] = error
    return refused
