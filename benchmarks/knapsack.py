"""The fractional knapsack on six simulation tasks, under five conformal regions."""

import argparse

import cvxpy as cp
import numpy as np

import lropt_dsl as lr
from benchmarks.regions import ALPHA, BALLS, coverage, five_regions, print_table
from benchmarks.simulators import POSTERIORS, TASKS


def knapsacks(count, size, rng):
    """Weights and a capacity for each instance."""
    weights = rng.integers(0, 1000, (count, size)).astype(float)
    heaviest = weights.max(axis=1)
    other = weights.sum(axis=1) - rng.random(count) * heaviest
    return weights, heaviest + rng.random(count) * (other - heaviest)


def controls(task, z):
    """Regions that tell the cost of the union's shape from that of a fitted sampler."""
    if task not in POSTERIORS:
        return {}
    names = {1: "One exact draw", BALLS: "CPO, exact draws", 100: "CPO, 100 exact draws"}
    return {name: lr.ConformalUnion(z, POSTERIORS[task], k) for k, name in names.items()}


def run(task, options):
    rng = np.random.default_rng(options.seed)
    seen, contexts = TASKS[task](options.rows, rng)
    values, fresh = TASKS[task](max(options.covered, options.solved), rng)
    size, solved = seen.shape[1], slice(options.solved)
    instances = list(zip(fresh[solved], *knapsacks(options.solved, size, rng), strict=True))
    z = lr.ContextParameter(contexts.shape[1], contexts)
    w, weights, capacity = cp.Variable(size), cp.Parameter(size), cp.Parameter()
    constraints = [w >= 0, w <= 1, weights @ w <= capacity]

    results = {}
    for name, declared in (five_regions(z) | (controls(task, z) if options.why else {})).items():
        u = lr.UncertainParameter(size, declared, data=seen)
        u.calibrate(ALPHA, seed=options.seed)
        problem, outcomes = lr.RobustProblem(cp.Minimize(-u @ w), constraints), []
        for value, instance in zip(values[solved], instances, strict=True):
            z.value, weights.value, capacity.value = instance
            outcomes.append((problem.solve(), -value @ w.value))
        results[name] = (coverage(u, z, fresh, values), *np.transpose(outcomes))

    known = cp.Parameter(size)
    problem, nominal = cp.Problem(cp.Minimize(-known @ w), constraints), []
    for known.value, instance in zip(values[solved], instances, strict=True):
        weights.value, capacity.value = instance[1:]
        nominal.append(problem.solve(cp.CLARABEL))
    print_table(task, results, nominal, digits=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rows", type=int, default=4000, help="rows to fit and calibrate on")
    parser.add_argument("--solved", type=int, default=100, help="fresh contexts to solve")
    parser.add_argument("--covered", type=int, default=4000, help="fresh contexts for coverage")
    parser.add_argument("--why", action="store_true", help="add unions of exact draws")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for chosen in arguments.tasks:
        run(chosen, arguments)
