"""Every verb on every kind of set, at three sizes, as a ratio to a floor written by hand.

The model is `min t` subject to `(u + y) @ x <= t` on the simplex. Give numbers of entries as
arguments to run only those sizes.
"""

import compileall
import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import cvxpy as cp
import numpy as np

import lropt_dsl as lr
from benchmarks.floors import kinds
from benchmarks.timing import capped, seconds
from lropt_dsl.sets.representatives import DRAWS

SIZES = {2: 200, 20: 2000, 200: 20_000}  # Entries, and rows of data.
CLARABEL = {"solver": cp.CLARABEL, "direct_solve_method": "qdldl"}


def least(function):
    """The least time of up to 15 calls, within about a quarter of a second."""
    first = seconds(function, 1)
    return min(first, seconds(function, int(min(14, 0.25 / first)))) if first < 0.25 else first


def ours(declared, rows):
    d = rows.shape[1]
    u, x, t, y = (
        lr.UncertainParameter(d, declared, rows),
        cp.Variable(d),
        cp.Variable(),
        cp.Parameter(d),
    )
    cost = lr.expectation(u @ x) if isinstance(declared, lr.Wasserstein) else u @ x
    y.value = np.zeros(d)
    return lr.RobustProblem(cp.Minimize(t), [cost + y @ x <= t, cp.sum(x) == 1, x >= 0]), u, x, y


def by_hand(kind, d):
    x, t, y, size = cp.Variable(d), cp.Variable(), cp.Parameter(d), cp.Parameter(nonneg=True)
    y.value, size.value = np.zeros(d), 1
    worst, extra = kind.support(x, size)
    return (
        cp.Problem(cp.Minimize(t), [worst + y @ x <= t, cp.sum(x) == 1, x >= 0, *extra]),
        x,
        y,
        size,
    )


def solving(kind, rows):
    """Pairs of our call and its floor."""
    d, rng = rows.shape[1], np.random.default_rng(2)
    shifts, sizes = 0.01 * rng.normal(size=(200 if d < 100 else 10, d)), np.linspace(0.5, 1.5, 8)
    (problem, u, x, y), (hand, hand_x, hand_y, size) = ours(kind.declared, rows), by_hand(kind, d)
    assert np.isclose(problem.solve(), hand.solve(**CLARABEL), rtol=1e-4, atol=1e-6)
    few, each = rows if kind.scores is None else rows[:20], cycle(shifts)

    def again(solve, parameter):
        parameter.value = next(each)
        solve()

    def resolve():
        return hand.solve(**CLARABEL)

    def score(covered=None):
        excess = rows @ hand_x.value - resolve()
        covered = kind.scores(rows) if kind.scores and covered is None else covered
        return (excess > 0).mean(), np.sort(excess)[-len(rows) // 20 :].mean(), covered

    def curve():
        covered = score()[2]
        for size.value in sizes[1:]:
            score(covered)

    def maximize():
        point = cp.Variable(d)
        cp.Problem(cp.Maximize(point @ hand_x.value), kind.membership(point)).solve(**CLARABEL)

    yield (
        "solve",
        lambda: ours(kind.declared, few)[0].solve(),
        lambda: by_hand(kind, d)[0].solve(**CLARABEL),
    )
    yield "re-solve", lambda: again(problem.solve, y), lambda: again(resolve, hand_y)
    yield (
        "solve_many",
        lambda: problem.solve_many({y: shifts}),
        lambda: [again(resolve, hand_y) for _ in shifts],
    )
    yield "evaluate", lambda: problem.evaluate({u: rows}), score
    if u.uncertainty_set.size_fields:
        yield "pareto", lambda: problem.pareto({u: rows}, sizes), curve
    if kind.membership:
        yield "worst_case", lambda: problem.worst_case(u @ x), maximize
    with tempfile.TemporaryDirectory() as folder:
        path, plain, arrays = Path(folder, "a"), Path(folder, "b"), u.uncertainty_set.arrays()

        def write():
            with plain.open("wb") as file:
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())

        yield "save", lambda: problem.save(path), write
        yield "load", lambda: problem.load(path), lambda: dict(np.load(plain))


def learning(kind, rows):
    import torch
    from cvxpylayers.torch import CvxpyLayer
    from sklearn.cluster import KMeans

    import lropt_dsl.learning.train  # noqa: F401  (imports are not timed)

    d, rng = rows.shape[1], np.random.default_rng(3)
    full, union = (
        isinstance(kind.declared, lr.Ellipsoidal),
        isinstance(kind.declared, lr.UnionOfBalls),
    )

    def calibrate():
        data = np.array(rng.permutation(rows))
        held = max(min(len(rows) // 2, 1000), len(rows) // 10) if not union else len(rows)
        if not union:
            (
                data[held:].mean(axis=0),
                np.linalg.cholesky(np.cov(data[held:].T)) if full else data[held:].std(axis=0),
            )
        return np.quantile(kind.scores(data[:held]), 0.95)

    def descend():
        """150 steps of a hand-derived layer on Moreau, with no sizing and no certificate."""
        x, t, center = cp.Variable(d), cp.Variable(), cp.Parameter(d)
        scale = cp.Parameter((d, d) if full or union else d)
        reach = (
            cp.norm(x @ scale)
            if scale.ndim == 2
            else cp.pnorm(cp.multiply(scale, x), 1.5, approx=False)
        )
        problem = cp.Problem(cp.Minimize(t), [center @ x + reach <= t, cp.sum(x) == 1, x >= 0])
        layer = CvxpyLayer(problem, [center, scale], [x, t], canon_backend="COO")
        data = torch.tensor(rows)
        tensors = [data.mean(0), torch.diag(data.std(0)) if scale.ndim == 2 else data.std(0)]
        optimizer = torch.optim.Adam([each.requires_grad_() for each in tensors], 1e-4)
        for _ in range(150):
            weights, bound = layer(*tensors)
            risk = (data @ weights - bound).topk(len(rows) // 8).values.mean()
            optimizer.zero_grad()
            (bound + risk + risk**2).backward()
            optimizer.step()

    def sample(count):
        z = rng.normal(size=(count, d))
        z *= 0.1 * rng.random((count, 1)) ** (1 / d) / np.linalg.norm(z, axis=1, keepdims=True)
        return z + rows[rng.integers(10 if union else 1, size=count)]

    def voronoi():
        return kind.scores(sample(20_000)).mean()

    def summarize():
        return KMeans(10, n_init=4, random_state=0).fit(sample(DRAWS))

    if kind.learned is None:
        return
    yield "calibrate", lambda: lr.UncertainParameter(d, kind.learned, rows).calibrate(), calibrate
    if d < 100:  # benchmarks.scale has the large ones.
        yield "train", lambda: ours(kind.learned, rows)[0].train(progress=False), descend
    region = lr.UncertainParameter(d, kind.declared).region()
    yield (
        "volume",
        lambda: region.scaled(1).volume(log=True),
        voronoi if union else lambda: np.linalg.slogdet(np.cov(rows[: 2 * d].T)),
    )
    yield "points", lambda: region.representative_points(10), summarize


def contextual(rows):
    """`region()` at a new context, against one pass of a small network with as many outputs."""
    import torch

    rng, rows = np.random.default_rng(4), rows[:400]
    z, d = lr.ContextParameter(3, rng.normal(size=(len(rows), 3))), rows.shape[1]
    network = torch.nn.Sequential(
        torch.nn.Linear(3, 64), torch.nn.SiLU(), torch.nn.Linear(64, 2 * d)
    ).double()
    sets = {
        "box": lr.Box(context=z),
        "ellipsoid": lr.Ellipsoidal(context=z),
        "balls": lr.ConformalUnion(z, lambda v, k, rng: rng.normal(size=(len(v), k, d))),
    }
    for name, declared in sets.items():
        u = lr.UncertainParameter(d, declared, rows)
        u.calibrate()

        def region(u=u):
            z.value = rng.normal(size=3)
            return u.region()

        floor = least(lambda: network(torch.tensor(rng.normal(size=3))).detach().numpy())
        yield name, least(region), floor


def measure(d):
    """For each verb and kind of set, our seconds and the floor's."""
    import pandas  # noqa: F401  (imports are not timed)

    rng, times = np.random.default_rng(d), {}
    rows = 0.1 * rng.lognormal(0, 0.5, (SIZES[d], d)) + 0.03 * rng.normal(size=(SIZES[d], 1))
    for name, kind in kinds(rows).items():
        for pairs in (solving(kind, rows), learning(kind, rows)):
            for verb, call, floor in pairs:
                times.setdefault(verb, {})[name] = least(call), least(floor)
    times["region"] = {name: pair for name, *pair in contextual(rows)}
    return times


def importing():
    compileall.compile_dir(Path(lr.__file__).parent, quiet=1)  # As installing it does.

    def load(module):
        return seconds(lambda: subprocess.run([sys.executable, "-c", f"import {module}"]), 7)

    return load("lropt_dsl") / load("cvxpy")


if __name__ == "__main__":
    print(f"import: {importing():.2f} times `import cvxpy`")
    for d in map(int, sys.argv[1:] or SIZES):
        times, memory = capped(measure, d)
        names = list(times["solve"])
        print(f"\n{d} entries, {SIZES[d]:,} rows; peak memory {memory:.2f} GB\n")
        print(f"| Verb | {' | '.join(names)} | Slowest, ms |\n|---|{'--:|' * (len(names) + 1)}")
        for verb, own in times.items():
            slowest = 1000 * max(ours for ours, _ in own.values())
            cells = (f"{own[name][0] / own[name][1]:.2f}" if name in own else "" for name in names)
            print(f"| `{verb}` | {' | '.join(cells)} | {slowest:,.1f} |")
