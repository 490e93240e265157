"""Whether the certificate holds: the true violation after `train()` on many fresh data sets."""

import numpy as np

from benchmarks import problems

RUNS, ROWS = 100, 600

if __name__ == "__main__":
    for make in (problems.newsvendor, problems.skewed_portfolio):
        violations = []
        for seed in range(1000, 1000 + RUNS):
            case = make(seed, ROWS, fresh=100_000)
            case.problem.train()
            violations.append(case.measure()[1])
        above = (np.array(violations) > 0.05).sum()
        print(
            f"{make.__name__:18} above 5% in {above} of {RUNS} runs; mean {np.mean(violations):.2%}"
        )
