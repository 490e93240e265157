"""Default `train()` against the standard set, on fourteen problems.

Run `python -m benchmarks.learning [SEEDS] [PROBLEM ...]`. The documented table has 5 seeds.
"""

import argparse

import cvxpy as cp
import numpy as np

from benchmarks import problems, unseen_problems

FIRST_SEED = 200  # The defaults were chosen on lower seeds.
PROBLEMS = {
    problems.newsvendor: "skewed",
    problems.skewed_portfolio: "skewed",
    problems.gaussian_portfolio: "Gaussian",
    problems.chicago: "real",
    problems.inventory: "multimodal",
    problems.production: "heavy-tailed",
    unseen_problems.network_flow: "skewed",
    unseen_problems.energy_reserve: "heavy-tailed",
    unseen_problems.knapsack: "skewed",
    unseen_problems.staffing: "multimodal",
    unseen_problems.emissions: "multimodal",
    unseen_problems.blending: "Gaussian",
    unseen_problems.battery: "real",
    unseen_problems.flights: "real",
}


def trained(make, seed, learn):
    """The true violation as certified, the price at 5% violation, and whether a shape was kept."""
    case = make(seed)
    case.fresh = case.fresh[:50_000]
    learned = case.problem.train(learn=learn, progress=False).learned
    sense = -1 if isinstance(case.problem.objective, cp.Maximize) else 1
    return case.measure()[1], sense * (case.at_violation() - case.nominal()), learned


def report(make, seeds):
    """Print one problem's line. Return its cut in price, and every run's violation."""
    (violation, price, kept), (standard_violation, standard_price, _) = (
        np.transpose([trained(make, seed, learn) for seed in seeds]) for learn in ("shape", "size")
    )
    cut = 1 - price.mean() / standard_price.mean()
    half = "tuned on" if make.__module__ == problems.__name__ else "unseen"
    cells = [make.__name__, half, PROBLEMS[make]]
    cells += [f"{each.mean():.1%} ({each.max():.1%})" for each in (violation, standard_violation)]
    cells += [f"{price.mean():.4g}", f"{standard_price.mean():.4g}"]
    cells += [f"{cut:.1%} ({(1 - price / standard_price).min():.1%})", f"{kept.sum():.0f}"]
    print("| " + " | ".join(cells) + " |", flush=True)
    return cut, violation, standard_violation


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="?", default=1)
    parser.add_argument("names", nargs="*", help="the problems to run; all by default")
    arguments = parser.parse_args()
    by_name = {make.__name__: make for make in PROBLEMS}
    chosen = [by_name[name] for name in arguments.names or by_name]
    print(
        "| Problem | Half | Data | Violation, learned | Violation, standard | Price, learned "
        "| Price, standard | Cut | Shapes kept |\n" + "|---" * 9 + "|"
    )
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
    cuts, learned, standard = map(np.array, zip(*(report(m, seeds) for m in chosen), strict=True))
    other = np.array([PROBLEMS[make] != "Gaussian" for make in chosen])
    unseen = np.array([make.__module__ == unseen_problems.__name__ for make in chosen])
    print()
    for title, among in (("all", other), ("tuned on", other & ~unseen), ("unseen", other & unseen)):
        if among.any():
            print(f"Median cut on non-Gaussian problems, {title}: {np.median(cuts[among]):.1%}")
    print(f"Least cut on any problem: {cuts.min():.1%}")
    for title, runs in (("learned", learned), ("standard", standard)):
        print(f"Runs above 5% violation, {title}: {(runs > 0.05).sum()} of {runs.size}")


if __name__ == "__main__":
    main()
