"""What the benchmarks share: a clock, a unit of time, and a memory cap."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import cvxpy as cp
import numpy as np


def seconds(function, repeats=3):
    """The least time that a call takes."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def newsvendor_layer(**options):
    """The newsvendor's counterpart derived by hand, as a layer of (costs, prices, means, roots)."""
    from cvxpylayers.torch import CvxpyLayer

    k, p, mean, root = cp.Parameter(2), cp.Parameter(2), cp.Parameter(2), cp.Parameter((2, 2))
    x, t = cp.Variable(2), cp.Variable()
    constraints = [x >= 0, k @ x - p @ x <= t]
    for short in np.array([[1.0, 0], [0, 1], [1, 1]]):  # The products whose demand is below stock.
        sales = cp.multiply(p, 1 - short) @ x + mean @ short - cp.norm(root.T @ short)
        constraints.append(k @ x - sales <= t)
    # `mean` and `root` are the set's center and scale, with each row times its price.
    return CvxpyLayer(
        cp.Problem(cp.Minimize(t), constraints), [k, p, mean, root], [x, t], **options
    )


def unit():
    """Seconds for one forward and backward call of that layer on Moreau, with ten instances."""
    import torch

    from benchmarks.problems import newsvendor_prices

    layer, (k, p) = newsvendor_layer(), map(torch.tensor, newsvendor_prices())
    center = torch.tensor([3.3, 2.1], dtype=torch.float64, requires_grad=True)
    scale = torch.tensor([[2.5, -0.4], [-0.4, 0.6]], dtype=torch.float64, requires_grad=True)

    def call():
        x, t = layer(k, p, p * center, p[:, :, None] * scale)
        (x.sum() + t.sum()).backward()

    return float(np.median([seconds(call, 1) for _ in range(200)]))


def _limited(gigabytes, function, arguments):
    resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 2**30),) * 2)
    result = function(*arguments)
    with open("/proc/self/status") as status:  # Unlike ru_maxrss, this starts afresh after exec.
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return result, peak / 2**20


def capped(function, *arguments, gigabytes=8):
    """A function's result and peak gigabytes, from a new Linux process under a memory cap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_limited, gigabytes, function, arguments).result()
