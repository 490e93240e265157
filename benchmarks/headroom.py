"""How much any set could gain, on the problems where learning gains little.

The decision itself is optimized at 5% violation on the fresh rows, with no set, by a local search
from the standard set's solution. Models with integers or decision rules are left out.
"""

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize

import lropt_dsl as lr
from benchmarks import problems, unseen_problems
from benchmarks.learning import FIRST_SEED


def quantile(values):
    """The 95% quantile, smoothed over a narrow band so that it has useful slopes."""
    low, high = int(0.9475 * len(values)), int(0.9525 * len(values))
    return np.partition(values, [low, high])[low:high].mean()


def is_certain(item):
    return not any(isinstance(leaf, lr.UncertainParameter) for leaf in item.parameters())


def searched(case, sense):
    """The least cost at 5% violation near the current solution, and the violation reached."""
    problem = case.problem
    leaves = [v for item in (problem.objective, *problem.constraints) for v in item.variables()]
    variables = list(dict.fromkeys(leaves))
    ends = np.cumsum([variable.size for variable in variables])[:-1]

    def at(function):
        def evaluated(point):
            for variable, part in zip(variables, np.split(point, ends), strict=True):
                variable.save_value(part.reshape(variable.shape))
            return np.ravel(function())

        return evaluated

    constraints = [
        {
            "type": "eq" if isinstance(each, cp.constraints.Equality) else "ineq",
            # One flow balance follows from the others, and SLSQP needs independent equalities.
            "fun": at(lambda c=each: -c.expr.value[isinstance(c, cp.constraints.Equality) :]),
        }
        for each in filter(is_certain, problem.constraints)
    ]
    risk = at(lambda: -quantile(case.excess(case.fresh)))
    if is_certain(problem.objective):
        cost = at(lambda: sense * problem.objective.value)
        constraints.append({"type": "ineq", "fun": risk})
    else:
        cost = at(lambda: problem.value + quantile(case.excess(case.fresh)))
    start = np.concatenate([variable.value.ravel() for variable in variables])
    found = minimize(
        cost, start, method="SLSQP", bounds=[(0, None)] * len(start), constraints=constraints
    )
    value = cost(found.x).item()
    allowance = 0 if is_certain(problem.objective) else value - problem.value
    return value, (case.excess(case.fresh) > allowance).mean()


def room(case):
    """The share of the standard set's price that the search removes, and its violation."""
    sense = -1 if isinstance(case.problem.objective, cp.Maximize) else 1
    case.problem.train(learn="size")
    standard, nominal, found = sense * case.at_violation(), sense * case.nominal(), []
    for j in range(len(next(iter(case.instances.values()), [0]))):
        for parameter, rows in case.instances.items():
            parameter.value = rows[j]
        case.problem.solve()
        found.append(searched(case, sense))
    cost, violation = np.mean(found, axis=0)
    return (standard - cost) / (standard - nominal), violation


if __name__ == "__main__":
    print("| Problem | Cut by direct search | Its violation |\n|---|---|---|")
    for make in (
        problems.production,
        unseen_problems.network_flow,
        unseen_problems.emissions,
        unseen_problems.blending,
        unseen_problems.battery,
        unseen_problems.flights,
    ):
        case = make(FIRST_SEED)
        case.fresh = case.fresh[:50_000]
        print("| {} | {:.1%} | {:.1%} |".format(make.__name__, *room(case)), flush=True)
