"""Many instances under the installed sets, with every check that `solve()` makes on one."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart import parallel, solving
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.checked import Refusals, solve_or_refuse
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.instances import Instances, borrowed, parameters_of
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.solutions import Solutions
from lropt_dsl.errors import DataError, abbreviate
from lropt_dsl.modeling.context import check_attributes
from lropt_dsl.modeling.data import Observations, read
from lropt_dsl.modeling.uncertain import UncertainParameter


def keyed(given: Any, leaves: list[Any]) -> Any:
    """One table as `{leaf: table}`, if there is one leaf or each has column labels of its own."""
    if isinstance(given, Mapping) or not leaves:
        return given
    each = [list(leaf.observations.sources) if leaf.observations else [] for leaf in leaves]
    labels = [label for own in each for label in own]
    named = hasattr(given, "columns") and all(each) and len(set(labels)) == len(labels)
    return dict.fromkeys(leaves, given) if named or len(leaves) == 1 else given


def read_rows(given: Any, argument: str) -> dict[Any, Observations]:
    """Check a user's `{parameter: rows}`."""
    if not isinstance(given, Mapping) or not given:
        raise DataError(f"{argument} must map parameters to their rows, as in {{y: rows}}.")
    observed = {}
    for leaf, rows in given.items():
        if not isinstance(leaf, cp.Parameter) or isinstance(leaf, cp.CallbackParam):
            raise DataError(
                f"{argument} has the key {abbreviate(leaf)}, a {type(leaf).__name__}. Use the "
                "parameter objects themselves as keys."
            )
        name = f"{argument}[{leaf.name()}]"
        observed[leaf] = read(rows, leaf.shape, name, like=getattr(leaf, "observations", None))
        if not isinstance(leaf, UncertainParameter):
            check_attributes(leaf, observed[leaf].values, name, observed[leaf].index)
    return observed


def index_of(observed: list[Observations]) -> Any:
    """The row labels of data that belongs together, if any of it came with some."""
    return next((each.index for each in observed if each.index is not None), None)


def current_sets(model: Model) -> Regions:
    return {u: u.uncertainty_set for u in model.uncertain}


def all_parameters(model: Model) -> dict[cp.Parameter, None]:
    """The parameters that a solution depends on, in order: the model's, then its sets'."""
    in_sets = (p for each in current_sets(model).values() for p in parameters_of(each))
    return dict.fromkeys([*model.parameters, *in_sets])


@contextlib.contextmanager
def restoring_sets(model: Model) -> Iterator[None]:
    """Put back whatever the uncertain parameters hold, without calibrating any of them."""
    saved: list[Any] = [(vars(u), dict(vars(u))) for u in model.uncertain]
    try:
        yield
    finally:
        for state, before in saved:
            state.clear()
            state.update(before)


def solve_checked(
    batch: Batch, instances: Instances, n_jobs: int | None
) -> tuple[Solutions, Refusals]:
    """The solutions, and for each refused instance the error that `solve()` raises on it."""
    count, sets = instances.count, current_sets(batch.model)
    for each in sets.values():
        instances.predictions(each)  # Here and at once, so that no split changes them.
        if not instances.moves(each):
            instances.region(each, 0).check()
    # Instances in a block share their units, so the blocks must not depend on n_jobs.
    step = int(np.clip(count // 16, 8, 250))
    starts = np.arange(0, count, step)
    shares = np.array_split(starts, min(len(starts), 2 * parallel.workers(n_jobs)))
    work = partial(_solve_blocks, batch, instances, step)
    solutions, refusals = Solutions.failed(batch.model, count), Refusals()
    for share in parallel.mapped(work, shares, batch.model, n_jobs):
        for index, part, refused in share:
            solutions.put(index, part)
            refusals |= refused
    return solutions, refusals


def raise_if_hopeless(
    batch: Batch, instances: Instances, solutions: Solutions, refusals: Refusals
) -> None:
    """What fails in every instance is a fault of the model, and is raised as `solve()` does."""
    if len(refusals) == instances.count:
        raise refusals[0]
    if all(status.startswith("infeasible") for status in solutions.statuses):
        with borrowed(list(instances.rows)), restoring_sets(batch.model):
            instances.assign(0)
            solving.explain_infeasibility(batch.model, batch.approximate)


def _solve_blocks(
    batch: Batch, instances: Instances, step: int, starts: Array
) -> list[tuple[Array, Solutions, Refusals]]:
    sets, results = current_sets(batch.model), []
    for start in starts:
        block = np.arange(start, min(start + step, instances.count))
        part, refused = solve_or_refuse(batch, sets, instances.take(block))
        results.append((block, part, {int(block[i]): error for i, error in refused.items()}))
    return results
