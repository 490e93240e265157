"""The main job on real data: how much capacity do 20 Chicago stations need?"""

import cvxpy as cp
import numpy as np

import lropt_dsl as lr
from benchmarks.problems import ridership

SEEN = 4000


def report(title, days, **options):
    seen, unseen = days[:SEEN], days[SEEN:]
    riders, capacity = lr.UncertainParameter(20, data=seen), cp.Variable(20)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(capacity)), [riders <= capacity])
    print(f"\n{title}\n{problem.train(**options)}\n")
    problem.solve()
    plans = {"learned set": capacity.value}
    problem.train(learn="size", **options)
    problem.solve()
    plans |= {"standard set": capacity.value, "historical maximum": seen.max(axis=0)}
    print(f"{'':20}{'capacity (thousands)':>22}{f'short on {len(unseen):,} unseen days':>30}")
    for name, plan in plans.items():
        print(f"{name:20}{plan.sum():22.1f}{(unseen > plan).any(axis=1).mean():30.1%}")


if __name__ == "__main__":
    days = ridership()
    report("Days in random order", np.random.default_rng(0).permutation(days))
    report("The first 4,000 days against the later ones", days, holdout=slice(-1200, None))
    print("\nRidership grew over these years. Later days are then not drawn like earlier ones,")
    print("which the guarantee assumes, and even the historical maximum falls short.")
