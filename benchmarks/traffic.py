"""Routing through rain under five conformal regions, or with --timing the speed of solve()."""

import argparse

import cvxpy as cp
import numpy as np
import torch

import lropt_dsl as lr
from benchmarks.regions import ALPHA, BALLS, coverage, five_regions, print_table
from benchmarks.streets import grid, read
from benchmarks.timing import seconds

PAPER_STEPS, PAPER_STEP_SIZE = 2500, 0.005


class Moments(torch.nn.Module):
    """The forecaster's mean and spread, so that PTC knows as much about the weather as CPO."""

    def __init__(self, streets):
        super().__init__()
        self.streets = streets

    def forward(self, storms):
        each = [self.streets.moments(storm) for storm in storms.double().numpy()]
        return tuple(torch.from_numpy(np.array(rows)) for rows in zip(*each, strict=True))


def observe(streets, count, rng):
    storms = streets.storms(count, rng)
    return storms, streets.forecast(storms, 1, rng)[:, 0]


def flows(streets):
    w, (incidence, supply) = cp.Variable(len(streets.lengths)), streets.flow_equations()
    return w, [w >= 0, w <= 1, incidence @ w == supply]


def table(streets, options):
    rng = np.random.default_rng(options.seed)
    storms, seen = observe(streets, 2 * options.rows, rng)
    fresh, values = observe(streets, max(options.covered, options.solved), rng)
    (w, constraints), results = flows(streets), {}
    z, predictor = lr.ContextParameter(storms.shape[1], storms), Moments(streets)
    regions = five_regions(z, predictor, streets.forecast)
    if options.why:  # Like the union, these are as wide on a dry street as under the storm.
        regions["PTC-B, one width"] = lr.Box(scale=1, context=z, predictor=predictor)
        regions["PTC-E, one width"] = lr.Ellipsoidal(scale=1, context=z, predictor=predictor)
    for name, declared in regions.items():
        rows = slice(None)
        if name == "CPO":  # It fits nothing, so it gets only as many rows as others calibrate on.
            rows = slice(options.rows)
            declared = lr.ConformalUnion(
                lr.ContextParameter(z.shape, storms[rows]), streets.forecast, BALLS
            )
        context = z if declared.context is None else declared.context
        u = lr.UncertainParameter(w.size, declared, data=seen[rows])
        u.calibrate(ALPHA, seed=options.seed)
        problem, outcomes = lr.RobustProblem(cp.Minimize(u @ w), constraints), []
        for context.value, value in zip(fresh[: options.solved], values, strict=False):
            if declared.contexts or not outcomes:
                problem.solve()
            outcomes.append((problem.value, value @ w.value))
        print(f"{name}: radius {u.uncertainty_set.radius:.4g}", flush=True)
        results[name] = (coverage(u, context, fresh, values), *np.transpose(outcomes))
    nominal = [
        cp.Problem(cp.Minimize(value @ w), constraints).solve(cp.HIGHS)
        for value in values[: options.solved]
    ]
    print_table(f"{len(streets.places):,} junctions, {w.size:,} arcs", results, nominal, digits=0)


def timing(streets, options):
    rng = np.random.default_rng(options.seed)
    storms, seen = observe(streets, 200, rng)  # The rows set only the radius.
    z, (w, constraints) = lr.ContextParameter(storms.shape[1], storms), flows(streets)
    u = lr.UncertainParameter(w.size, lr.ConformalUnion(z, streets.forecast, BALLS), data=seen)
    u.calibrate(ALPHA)

    def by_hand(region):
        worst = cp.max(region.centers @ w) + region.radius * cp.norm(w)
        return cp.Problem(cp.Minimize(worst), constraints).solve(cp.CLARABEL)

    kept, times, differences = lr.RobustProblem(cp.Minimize(u @ w), constraints), [], []
    z.value = storms[0]
    kept.solve()
    for z.value in streets.storms(3, rng):
        again = seconds(kept.solve, 1)
        first = seconds(lambda: lr.RobustProblem(cp.Minimize(u @ w), constraints).solve(), 2)
        times.append((first, again, seconds(lambda: by_hand(u.region()), 2)))
        differences.append(kept.value / by_hand(u.region()) - 1)
    first, again, hand = np.mean(times, axis=0)
    print(f"First solve() over the hand-written cone program: {first / hand:.2f} (target 1.25)")
    print(f"solve() at a new context over the same: {again / hand:.2f}")
    print(f"Largest relative difference in objective: {abs(np.array(differences)).max():.1e}")

    region, target = u.region(), cp.Parameter(w.size, value=rng.random(w.size))
    projection = cp.Problem(cp.Minimize(cp.sum_squares(w - target)), constraints)
    projection.solve(cp.CLARABEL, canon_backend="COO")  # The start. Compiling is not counted.
    objectives = []

    def step():
        x = w.value
        worst = region.centers[(region.centers @ x).argmax()] + region.radius * x / np.linalg.norm(
            x
        )
        objectives.append(worst @ x)
        target.value = x - PAPER_STEP_SIZE * worst
        projection.solve(cp.CLARABEL, canon_backend="COO")

    each = np.mean([seconds(step, 1) for _ in range(options.steps)])
    ratio = PAPER_STEPS * each / first
    print(f"{PAPER_STEPS:,} projected steps over solve(): {ratio:.0f} (target 50)")
    print(f"Objective: {kept.value:.1f} exactly, {min(objectives):.1f} after {options.steps} steps")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="with *nodes.csv and *edges.csv; else a grid")
    parser.add_argument("--timing", action="store_true")
    parser.add_argument("--steps", type=int, default=20, help="projected steps to time")
    parser.add_argument("--rows", type=int, default=1000, help="rows to calibrate on, up to 1000")
    parser.add_argument("--solved", type=int, default=20, help="fresh storms to solve")
    parser.add_argument("--covered", type=int, default=2000, help="fresh storms for coverage")
    parser.add_argument("--why", action="store_true", help="add PTC with one width for all arcs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    network = grid() if arguments.folder is None else read(arguments.folder)
    (timing if arguments.timing else table)(network, arguments)
