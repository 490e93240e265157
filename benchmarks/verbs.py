"""Every verb on every kind of set, at three sizes, as a ratio to a floor written by hand.

The model is `min t` subject to `(u + y) @ x <= t` on the simplex. Give numbers of entries as
arguments to run only those sizes.
"""

import compileall
import os
import subprocess
import sys
import tempfile
from itertools import chain, cycle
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
    """The least time of 3 to 15 calls, or of 2 if they take over a second."""
    first = seconds(function, 1)
    return min(first, seconds(function, int(np.clip(0.25 / first, 1 + (first < 1), 14))))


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
    yield from storing(problem, u.uncertainty_set.arrays())


def storing(problem, arrays):
    with tempfile.TemporaryDirectory() as folder:
        path, plain = Path(folder, "a"), Path(folder, "b")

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


def contextual(name, rows):
    """A fitted set that follows a context, against a small network or the sampler by hand."""
    import torch

    rng, rows, d = np.random.default_rng(4), rows[:400], rows.shape[1]
    z, later = lr.ContextParameter(3, rng.normal(size=(len(rows), 3))), rng.normal(size=(20, 3))
    shape = {"predicted box": (d,), "predicted ellipsoid": (d, d) if d <= 100 else (d,)}.get(name)
    network = torch.nn.Sequential(
        torch.nn.Linear(3, 64),
        torch.nn.SiLU(),
        torch.nn.Linear(64, d + int(np.prod(shape or 0))),
    ).double()

    def sampler(contexts, k, rng):
        return rows[rng.integers(len(rows), size=(len(contexts), k))]

    kind = lr.Box if name == "predicted box" else lr.Ellipsoidal
    problem, u, _, _ = ours(kind(context=z) if shape else lr.ConformalUnion(z, sampler), rows)
    radius = u.calibrate().radius

    def predict(contexts):
        if shape is None:
            return sampler(contexts, 10, np.random.default_rng(0)), np.ones((len(contexts), d))
        out = network(torch.tensor(contexts)).detach().numpy()
        return 0.1 * out[:, None, :d], 0.05 * out[:, d:].reshape(-1, *shape)

    x, t = cp.Variable(d), cp.Variable()
    centers, scale = (cp.Parameter(each.shape[1:]) for each in predict(later))
    stretched = x @ scale if scale.ndim == 2 else cp.multiply(scale, x) if shape else x
    worst = cp.max(centers @ x) + radius * cp.norm(stretched, 1 if kind is lr.Box else 2)
    hand = cp.Problem(cp.Minimize(t), [worst <= t, cp.sum(x) == 1, x >= 0])

    def solved(contexts):
        for centers.value, scale.value in zip(*predict(contexts), strict=True):
            yield hand.solve(canon_backend="COO", **CLARABEL), x.value

    def scores(contexts, points):
        middles, scales = predict(contexts)
        offsets = points[:, None] - middles
        z = (
            np.linalg.solve(scales[:, None], offsets[..., None])[..., 0]
            if scales.ndim == 3
            else offsets / scales[:, None]
        )
        return np.linalg.norm(z, axis=2).min(axis=1)

    def anew(call):
        z.value = rng.normal(size=3)
        return call()

    def score():
        excess = [
            row @ weights - value
            for row, (value, weights) in zip(rows, solved(later), strict=False)
        ]
        return np.mean(np.array(excess) > 0), scores(later, rows[:20])

    yield "region", lambda: anew(u.region), lambda: predict(rng.normal(size=(1, 3)))
    yield "re-solve", lambda: anew(problem.solve), lambda: list(solved(rng.normal(size=(1, 3))))
    yield (
        "solve_many",
        lambda: problem.solve_many({z: rng.normal(size=(20, 3))}),
        lambda: list(solved(later)),
    )
    yield "evaluate", lambda: problem.evaluate({u: rows[:20], z: rng.normal(size=(20, 3))}), score
    held = u.uncertainty_set.origin.unseen
    yield "calibrate", u.calibrate, lambda: np.quantile(scores(z.data[held], rows[held]), 0.95)
    fitted = u.uncertainty_set
    yield from storing(problem, fitted.arrays() | fitted.state()["model"]["weights"])


def data(d):
    rng = np.random.default_rng(d)
    return 0.1 * rng.lognormal(0, 0.5, (SIZES[d], d)) + 0.03 * rng.normal(size=(SIZES[d], 1))


def cases(rows):
    for name, kind in kinds(rows).items():
        yield name, chain(solving(kind, rows), learning(kind, rows))
    for name in ("predicted box", "predicted ellipsoid", "conformal"):
        yield name, contextual(name, rows)


def measure(d):
    """For each kind of set and verb, our seconds and the floor's."""
    import pandas  # noqa: F401  (imports are not timed)

    rows, times = data(d), {}
    for name, pairs in cases(rows):
        times[name] = {verb: (least(call), least(floor)) for verb, call, floor in pairs}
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
        verbs = list(dict.fromkeys(verb for own in times.values() for verb in own))
        print(f"\n### {d} entries, {SIZES[d]:,} rows; peak memory {memory:.2f} GB\n")
        print(f"| Set | {' | '.join(verbs)} |\n|---|{'--:|' * len(verbs)}")
        for name, own in times.items():
            cells = (f"{own[verb][0] / own[verb][1]:.2f}" if verb in own else "" for verb in verbs)
            print(f"| {name} | {' | '.join(cells)} |")
        slowest = (max(own[verb][0] for own in times.values() if verb in own) for verb in verbs)
        print(f"| Slowest, ms | {' | '.join(f'{1000 * each:,.1f}' for each in slowest)} |")
