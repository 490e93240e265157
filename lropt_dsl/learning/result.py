"""What `train()` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lropt_dsl.calibration.certificate import Certificate
from lropt_dsl.errors import abbreviate
from lropt_dsl.modeling.display import html_table


@dataclass(frozen=True, repr=False)
class TrainResult:
    """What was learned, what it guarantees, and what it gained.

    Attributes:
        objective: The installed set's objective, averaged over the instances, or over 400 drawn
            at random if there are more.
        standard_objective: The same for the standard shape under the same guarantee, or NaN if
            that shape cannot meet it.
        learned: Whether a learned shape was installed, rather than the standard one.
        reason: Why not, if it was not.
        sets: The installed set for each uncertain parameter.
        standard_sets: The standard sets under the same guarantee. Empty if they cannot meet it.
        rows: How many rows went to `"training"`, `"validation"` and `"certificate"`.
        history: One `Step` for each step taken.
        seconds: The time that the call took.
        eta: The risk level asked for.
        kappa: The threshold on the CVaR.
        issued: The certificate as issued. None with `beta=None`.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> import numpy as np
        >>> rows = np.random.default_rng(0).normal(size=500)
        >>> x, demand = cp.Variable(), lr.UncertainParameter(data=rows)
        >>> result = lr.RobustProblem(cp.Minimize(x), [demand <= x]).train(0.1, learn="size")
        >>> result.certificate.eta, sum(result.rows.values())
        (0.1, 500)
    """

    objective: float
    standard_objective: float
    learned: bool
    reason: str
    sets: dict[Any, Any]
    standard_sets: dict[Any, Any]
    rows: dict[str, int]
    history: list[Any]
    seconds: float
    eta: float
    kappa: float
    issued: Certificate | None
    changed: Callable[[], str] = field(default=str, compare=False)  # What voids it, if anything.

    @property
    def certificate(self) -> Certificate | None:
        """The guarantee, for as long as the sets and the fixed parameters stay as they were."""
        return None if self.changed() else self.issued

    def _summary(self) -> list[tuple[str, str]]:
        if self.issued is None:
            promise = (
                f"none (beta=None); CVaR at {self.eta:g} is at most {self.kappa:g} in training"
            )
        elif self.changed():
            promise = f"no longer applies, because {self.changed()}; train again"
        else:
            promise = (
                f"violation probability at most {100 * self.eta:g}%, with confidence "
                f"{100 * (1 - self.issued.beta):g}% ({self.issued.violations} of "
                f"{self.issued.rows:,} held-out rows violated)"
            )
        if not self.learned:
            gain = f"with the standard shape, since {self.reason}"
        elif self.standard_objective == self.standard_objective:
            gain = f"learned, against {self.standard_objective:.6g} for the standard set"
        else:
            gain = "learned; the standard set cannot meet the target"
        used = ", ".join(f"{count:,} {use}" for use, count in self.rows.items() if count)
        return [
            ("Guarantee", promise),
            ("Objective", f"{self.objective:.6g} {gain}"),
            ("Rows", used),
            ("Time", f"{self.seconds:.1f} s, {len(self.history)} steps"),
        ]

    def __repr__(self) -> str:
        return "\n".join(f"{title + ':':<11}{text}" for title, text in self._summary())

    def _repr_html_(self) -> str:
        sets = [(f"Set of {u.name()}", abbreviate(repr(each))) for u, each in self.sets.items()]
        return html_table(self._summary() + sets, "Training result", header=False)
