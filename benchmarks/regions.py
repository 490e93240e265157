"""The five regions of conformal contextual robust optimization, and a table that compares them."""

import numpy as np

import lropt_dsl as lr

ALPHA, BALLS = 0.05, 10


def five_regions(z, predictor=None, sampler=None):
    return {
        "Box": lr.Box(),
        "Ellipsoid": lr.Ellipsoidal(),
        "PTC-B": lr.Box(context=z, predictor=predictor),
        "PTC-E": lr.Ellipsoidal(context=z, predictor=predictor),
        "CPO": lr.ConformalUnion(z, sampler, k=BALLS),
    }


def coverage(u, z, contexts, values):
    """The share of values that lie in the region of their own context."""
    blocks = np.array_split(np.arange(len(values)), 1 + values.size // 10**6)
    scores = [u.scores(u.uncertainty_set, values, {z: contexts}, rows) for rows in blocks]
    return np.mean(np.concatenate(scores) <= 1)


def estimate(values, digits):
    """A mean and its standard error."""
    mean, error = np.mean(values), np.std(values, ddof=1) / len(values) ** 0.5
    return f"{round(mean, digits) + 0:.{digits}f} ({error:.{digits}f})"


def print_table(title, results, nominal, digits):
    """Print `{region: (coverage, objectives, realised costs)}` in Markdown, best objective first.

    Every region meets the same instances, so differences from CPO are taken in pairs.
    """
    print(f"\n### {title}\n")
    print("| Region | Coverage | Robust objective | Less CPO's | Realised cost |")
    print("|---|--:|--:|--:|--:|")
    ranked = sorted(results.items(), key=lambda item: round(item[1][1].mean(), digits + 1))
    for name, (covered, objectives, costs) in ranked:
        cells = (estimate(v, digits) for v in (objectives, objectives - results["CPO"][1], costs))
        print(f"| {name} | {covered:.3f} | {' | '.join(cells)} |")
    print(f"| True costs known | | | | {estimate(nominal, digits)} |", flush=True)
