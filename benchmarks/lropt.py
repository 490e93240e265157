"""LROPT's experiments: learned sets against standard sets, Wasserstein DRO and scenarios.

Run `python -m benchmarks.lropt EXPERIMENT [REPETITIONS]`. The documented tables have 50.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import lropt_dsl as lr
from benchmarks import lropt_models

ETA, FIRST_SEED = 0.05, 300
SIZES = np.geomspace(0.3, 1.7, 22)  # Factors on a trained set, for its Pareto curve.
IMAGES = Path(__file__).parents[1] / "docs" / "images"


def methods(experiment):
    """For each method: its set, the level of its CVaR, and any options for `train()`."""
    # Fifty rows are too few for a certificate.
    options = {"beta": None, "kappa": -0.1} if experiment == "newsvendor" else {}
    balls = {"Wasserstein": (lr.Wasserstein(), ETA, options)}
    if experiment == "inventory":  # Training on all rows would cost ten times the rest together.
        balls = {
            "Wasserstein, 10 clusters": (lr.Wasserstein(clusters=10), ETA, options),
            "Wasserstein, radius 0": (lr.Wasserstein(0), ETA, None),
        }
    return {
        "Learned": (lr.Ellipsoidal(), None, options),
        "Standard": (lr.Ellipsoidal(), None, options | {"learn": "size"}),
        **balls,
        "Scenarios": (lr.Scenarios(), None, None),
    }


def measured(case):
    """The mean objective and violation, and the median CPU time of a `solve()`, over instances."""
    values, violations, times = [], [], []
    for rows in zip(*case.instances.values(), strict=True):
        for parameter, row in zip(case.instances, rows, strict=True):
            parameter.value = row
        start = time.process_time()
        values.append(case.problem.solve())
        times.append(time.process_time() - start)
        violations.append((case.excess(case.fresh) > 1e-6).mean())
    return {"objective": np.mean(values), "violation": np.mean(violations), "cpu": np.median(times)}


def repeat(experiment, repetitions):
    """Each method's results, one row a repetition; the ellipsoids' Pareto curves; shapes kept."""
    results, curves, kept = defaultdict(list), defaultdict(list), 0
    for seed in range(FIRST_SEED, FIRST_SEED + repetitions):
        for name, (uncertainty_set, level, options) in methods(experiment).items():
            case = getattr(lropt_models, experiment)(seed, uncertainty_set, level)
            if options is not None:
                kept += case.problem.train(ETA, progress=False, **options).learned
            results[name].append(measured(case))
            if isinstance(uncertainty_set, lr.Ellipsoidal):
                curves[name].append(case.problem.pareto(case.fresh, SIZES))
    return {name: pd.DataFrame(rows) for name, rows in results.items()}, curves, kept


def at_violation(curve, target):
    """The objective where a curve, followed from its largest size down, reaches a violation."""
    curve = curve[curve.infeasible == 0][::-1]
    return np.interp(target, curve.violation.cummax(), curve.objective, np.nan, np.nan)


def estimate(values, digits):
    """A mean and its standard error."""
    return f"{np.mean(values):.{digits}f} ± {pd.Series(values).sem(skipna=False):.{digits}f}"


def print_tables(results, curves):
    digits = max(0, 3 - int(np.log10(abs(results["Learned"].objective.mean()))))
    print("| Method | Objective | eta-hat | beta-hat | Solve time |\n" + "|---" * 5 + "|")
    for name, runs in results.items():
        print(
            f"| {name} | {estimate(runs.objective, digits)} | {runs.violation.mean():.3f} "
            f"| {(runs.violation >= ETA).mean():.2f} "
            f"| {(runs.cpu / results['Learned'].cpu).median():.1f} |"
        )
    print("\n| Violation | Learned | Standard | Gain | Gain, % |\n" + "|---" * 5 + "|")
    for target in (0.03, 0.05):
        learned, standard = (
            np.array([at_violation(curve, target) for curve in curves[name]])
            for name in ("Learned", "Standard")
        )
        gain = standard - learned
        print(
            f"| {target:.0%} | {learned.mean():.{digits}f} | {standard.mean():.{digits}f} "
            f"| {estimate(gain, digits)} | {estimate(100 * gain / abs(standard.mean()), 2)} |"
        )


def draw(experiment, results, curves):
    """The ellipsoids' mean Pareto curves, and a dot for each repetition of the other methods."""
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    levels, means = np.linspace(0.01, 0.1, 10), {}
    for name, frames in curves.items():
        objective = np.mean([at_violation(frame, levels) for frame in frames], axis=0)
        means[f"{name}, resized"] = pd.DataFrame({"violation": levels, "objective": objective})
    lr.plot_pareto(means, ax, eta=ETA)
    for i, (name, runs) in enumerate(results.items()):
        if name not in curves:
            style = {"s": 14, "color": f"C{i}", "marker": "^vs"[i - 2], "alpha": 0.6, "lw": 0}
            ax.scatter(runs.violation, runs.objective, label=name, **style)
    ax.legend(frameon=False, fontsize="small")
    ax.set_title(f"{experiment.title()}, {len(curves['Learned'])} repetitions", size=11)
    path = IMAGES / f"pareto_{experiment}.png"
    figure.savefig(path, dpi=100, metadata={"Software": None}, pil_kwargs={"optimize": True})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["newsvendor", "portfolio", "inventory"])
    parser.add_argument("repetitions", type=int, nargs="?", default=5)
    parser.add_argument("--draw", action="store_true", help="redraw the picture in docs/images")
    arguments = parser.parse_args()
    results, curves, kept = repeat(arguments.experiment, arguments.repetitions)
    print_tables(results, curves)
    print(f"\nA learned shape was kept in {kept} of {arguments.repetitions} repetitions.")
    if arguments.draw:
        draw(arguments.experiment, results, curves)


if __name__ == "__main__":
    main()
