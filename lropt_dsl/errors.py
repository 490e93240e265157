"""The errors that the package raises. Each message names a cause and a remedy."""

import cvxpy as cp


class LroptError(Exception):
    """The base of every error raised by this package."""


class DataError(LroptError, ValueError):
    """An argument has the wrong type, shape or value, or there are too few rows of data."""


class EmptySetError(DataError):
    """An uncertainty set has no points, which would switch its constraints off."""


class ModelError(LroptError):
    """The model cannot be used as asked: a parameter has no value, or nothing is solved yet."""


class RobustRuleError(ModelError, cp.DCPError):
    """An expression has no exact convex counterpart.

    Attributes:
        expression: The smallest subexpression at fault.
        reason: Why it is refused.
        remedy: What to write instead.
    """

    def __init__(self, expression: object, reason: str, remedy: str) -> None:
        super().__init__(expression, reason, remedy)
        self.expression, self.reason, self.remedy = expression, reason, remedy

    def __str__(self) -> str:
        return f"{abbreviate(self.expression)}\n  {self.reason}\n  {self.remedy}"


class SolveError(LroptError, cp.SolverError):
    """The solver failed, or the solver that the model needs is not installed."""


class TrainingError(LroptError):
    """No size of the set gives a decision that meets the risk target."""


def abbreviate(expression: object, width: int = 160) -> str:
    """An expression's text on one line, without its middle if it is long."""
    try:
        text = " ".join(str(expression).split())
    except (RecursionError, ModelError):  # CVXPY prints recursively, and reads exponents' values.
        return f"{type(expression).__name__}(...)"
    return text if len(text) <= width else f"{text[: width // 2]} ... {text[-width // 2 :]}"
