"""The arguments of `train()`, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lropt_dsl.arrays import choice, number, whole
from lropt_dsl.errors import DataError
from lropt_dsl.learning.sizing import Goal

# CVaR at a level is violated about 2.5 times less often than that level, for most distributions.
CVAR_TO_VIOLATION = 2.5


@dataclass(frozen=True)
class Options:
    """See `RobustProblem.train`."""

    eta: float
    beta: float | None
    kappa: float
    learn: str
    objective: str
    seed: int
    risk_weight: float
    holdout: Any
    steps: int
    restarts: int
    time_limit: float | None
    callback: Callable[[Any], Any] | None
    backend: str
    progress: bool
    n_jobs: int | None

    def __post_init__(self) -> None:
        if np.ndim(self.eta):
            raise DataError(
                "train() takes no data: eta is a number. Give UncertainParameter data=."
            )
        for name, value in (("eta", self.eta), ("beta", 0.5 if self.beta is None else self.beta)):
            if number(value, name, 0, 1, strict=True) > 0.5:
                raise DataError(
                    f"{name} is a probability of failure, so it must be at most 0.5. For "
                    f"{value:.0%} success, pass {name}={1 - value:.3g}."
                )
        if self.time_limit is not None:
            number(self.time_limit, "time_limit", 0)
        number(self.kappa, "kappa", -np.inf, strict=True)
        number(self.risk_weight, "risk_weight", 0, 1)
        choice(self.learn, "learn", ("shape", "size"))
        choice(self.objective, "objective", ("robust", "realized"))
        choice(self.backend, "backend", ("moreau", "diffcp"))
        whole(self.seed, "seed", 0)
        whole(self.steps, "steps")
        whole(self.restarts, "restarts", 0)
        if self.risk_weight and self.objective == "robust":
            raise DataError('risk_weight weighs the realised cost. Pass objective="realized" too.')
        if self.callback is not None and not callable(self.callback):
            raise DataError("callback must be a function of one step, or None.")

    @property
    def goal(self) -> Goal:
        """If a certificate sets the final size, training aims at violation eta, not CVaR at eta."""
        certified = min(CVAR_TO_VIOLATION * self.eta, (1 + self.eta) / 2)
        level = self.eta if self.beta is None else certified
        realized = self.objective == "realized"
        return Goal(realized, self.risk_weight, self.eta, level, self.kappa, self.beta is None)
