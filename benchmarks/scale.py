"""Time and memory of default `train()` on large inputs, each in a new process under a 4 GB cap."""

import numpy as np

from benchmarks import problems
from benchmarks.timing import capped, seconds, unit


def skewed(assets, rows):
    rng = np.random.default_rng(0)
    returns = (rng.lognormal(0, 0.8, (rows, assets)) - np.exp(0.32)) * (-1) ** np.arange(assets)
    returns += 0.2 * rng.normal(size=(rows, 1))
    return problems.portfolio(returns, returns[:1])


CASES = {
    "inventory, 300 rows": (problems.inventory, 0, 300, 1),
    "100 entries, 10,000 rows": (skewed, 100, 10_000),
    "1,000 entries, 10,000 rows": (skewed, 1000, 10_000),
    "10 entries, 1,000,000 rows": (skewed, 10, 1_000_000),
}


def timed(make, *arguments):
    import lropt_dsl.learning.train  # noqa: F401  (imports are not timed)

    return seconds(make(*arguments).problem.train, 1)


if __name__ == "__main__":
    each = unit()
    for name, case in CASES.items():
        time, memory = capped(timed, *case, gigabytes=4)
        print(f"{name:28} {time / each:7.0f} units  {memory:4.2f} GB")
