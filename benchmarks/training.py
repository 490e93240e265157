"""What default `train()` reaches, and how long it takes."""

from functools import partial

import numpy as np
import torch

import lropt_dsl.learning.train  # noqa: F401  (imports are not timed)
from benchmarks import problems
from benchmarks.timing import newsvendor_layer, seconds, unit

# CVXRO's default train() at commit bcb6195, on a machine where the unit was 3.0 ms.
CVXRO_UNITS = {"newsvendor": 39 / 0.003, "20 assets": 17 / 0.003, "50 assets": 30 / 0.003}


def plain_method():
    """150 steps on the newsvendor, with a hand-derived layer on diffcp and no certificate."""
    layer, (k, p) = (
        newsvendor_layer(solver="DIFFCP"),
        map(torch.tensor, problems.newsvendor_prices()),
    )
    data = torch.tensor(problems.newsvendor().u.data)
    center = data.mean(0).requires_grad_()
    scale = torch.linalg.cholesky(data.T.cov()).requires_grad_()
    optimizer = torch.optim.Adam([center, scale], 0.02)
    for _ in range(150):
        x, t = layer(k, p, p * center, p[:, :, None] * scale)
        excess = ((k * x).sum(1) - t)[:, None] - (torch.minimum(x[:, None], data) * p[:, None]).sum(
            2
        )
        risk = excess.flatten().topk(500).values.mean()
        optimizer.zero_grad()
        (t.mean() + risk + 1.5 * risk**2).backward()
        optimizer.step()


def quality():
    print("Objective at 5% violation on fresh rows: mean (worst) of five data sets")
    for make in (problems.newsvendor, problems.skewed_portfolio, problems.chicago):
        learned, standard = [], []
        for seed in range(100, 105):
            case = make(seed)
            for learn, values in (("shape", learned), ("size", standard)):
                case.problem.train(learn=learn)
                values.append(case.at_violation())
        print(
            f"  {make.__name__:18} learned {np.mean(learned):9.4f} ({max(learned):9.4f})"
            f"   standard {np.mean(standard):9.4f}"
        )


def speed():
    each = unit()
    print(f"Time of train() on 1,000 rows, in units of {1000 * each:.2f} ms")
    makers = [
        problems.newsvendor,
        *(partial(problems.gaussian_portfolio, assets=n) for n in (20, 50)),
    ]
    for (name, peer), make in zip(CVXRO_UNITS.items(), makers, strict=True):
        units = (
            np.median([seconds(make(seed, fresh=1).problem.train, 1) for seed in range(5)]) / each
        )
        print(f"  {name:18} {units:6.0f}   {peer / units:5.1f} times faster than CVXRO")
    print(f"  {'plain method':18} {seconds(plain_method, 1) / each:6.0f}   (newsvendor)")


if __name__ == "__main__":
    speed()
    quality()
