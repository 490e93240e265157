"""The errors that the package raises. Each message names a cause and a remedy."""

import cvxpy as cp


class LroptError(Exception):
    """The base of every error raised by this package.

    Examples:
        >>> import lropt_dsl as lr
        >>> try:
        ...     lr.Budget(-1)
        ... except LroptError as error:
        ...     print(type(error).__name__)
        DataError
    """


class DataError(LroptError, ValueError):
    """An argument has the wrong type, shape or value, or there are too few rows of data.

    Examples:
        >>> import lropt_dsl as lr
        >>> lr.UncertainParameter(3, data=[[1, 2]])
        Traceback (most recent call last):
        lropt_dsl.errors.DataError: The data of ... has shape (1, 2), but ...
    """


class EmptySetError(DataError):
    """An uncertainty set has no points, which would switch its constraints off.

    Examples:
        >>> import lropt_dsl as lr
        >>> lr.Box.from_bounds(2, 1)
        Traceback (most recent call last):
        lropt_dsl.errors.EmptySetError: lower exceeds upper, so the box is empty. ...
    """


class ModelError(LroptError):
    """The model cannot be used as asked: a parameter has no value, or nothing is solved yet.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> cp.Problem(cp.Minimize(lr.UncertainParameter())).solve()
        Traceback (most recent call last):
        lropt_dsl.errors.ModelError: ... is uncertain, so it has no value. ...
    """


class RobustRuleError(ModelError, cp.DCPError):
    """An expression has no exact convex counterpart.

    Attributes:
        expression: The smallest subexpression at fault.
        reason: Why it is refused.
        remedy: What to write instead.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> u = lr.UncertainParameter(2, name="u")
        >>> lr.RobustProblem(cp.Minimize(u[0] * u[1])).solve()
        Traceback (most recent call last):
        lropt_dsl.errors.RobustRuleError: u[0] * u[1]
          It is neither convex nor concave in the uncertainty, ...
    """

    def __init__(self, expression: object, reason: str, remedy: str) -> None:
        super().__init__(expression, reason, remedy)
        self.expression, self.reason, self.remedy = expression, reason, remedy

    def __str__(self) -> str:
        return f"{abbreviate(self.expression)}\n  {self.reason}\n  {self.remedy}"


class SolveError(LroptError, cp.SolverError):
    """The solver failed, or the solver that the model needs is not installed.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> lr.RobustProblem(cp.Minimize(cp.abs(cp.Variable()))).solve(solver="NONE")
        Traceback (most recent call last):
        lropt_dsl.errors.SolveError: ... The argument solver= takes one of ...
    """


class TrainingError(LroptError):
    """No size of the set gives a decision that meets the risk target.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> x, demand = cp.Variable(), lr.UncertainParameter(data=range(100))
        >>> lr.RobustProblem(cp.Minimize(x), [demand <= x, x <= -1]).train()
        Traceback (most recent call last):
        lropt_dsl.errors.TrainingError: The model is infeasible at every size of the set, ...
    """


def abbreviate(expression: object, width: int = 160) -> str:
    """An expression's text on one line, without its middle if it is long."""
    try:
        text = " ".join(str(expression).split())
    except (RecursionError, ModelError):  # CVXPY prints recursively, and reads exponents' values.
        return f"{type(expression).__name__}(...)"
    return text if len(text) <= width else f"{text[: width // 2]} ... {text[-width // 2 :]}"
