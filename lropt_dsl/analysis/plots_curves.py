"""Curves: the course of training, cost against risk, and volume against K."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lropt_dsl.analysis.plots_style import LEARNED, STANDARD, axes, legend, plain
from lropt_dsl.arrays import Array, choice, number
from lropt_dsl.errors import DataError
from lropt_dsl.learning.result import TrainResult
from lropt_dsl.modeling.tables import as_table
from lropt_dsl.modeling.uncertain import UncertainParameter

TITLES = {
    "size": "size of the set",
    "objective": "objective",
    "violation": "violation probability",
    "cvar": "CVaR of the constraints",
    "realized": "realized objective",
    "coverage": "coverage",
    "infeasible": "instances with no solution",
}
SHARES = ("violation", "coverage", "infeasible")


def plot_history(result: TrainResult, ax: Any = None) -> Any:
    """Draw each step's objective on the left axis, and its CVaR less kappa on the right.

    A step sees only a few instances, so each faint curve has its running mean drawn over it.
    Training has settled when the objective is level and the CVaR is near zero.

    Returns:
        The axes of the objective: `ax`, or those of a new figure.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> import numpy as np
        >>> rows = np.random.default_rng(0).normal(size=500)
        >>> x, demand = cp.Variable(), lr.UncertainParameter(data=rows)
        >>> result = lr.RobustProblem(cp.Minimize(x), [demand <= x]).train(steps=10)
        >>> plot_history(result).get_xlabel()
        'step'
    """
    from matplotlib.ticker import MaxNLocator

    if not isinstance(result, TrainResult):
        raise DataError(f"result is a {type(result).__name__}. Give what train() returned.")
    if not result.history:
        raise DataError(f"Training took no steps, since {result.reason}. There is nothing to draw.")
    ax = axes(ax)
    steps, right = [step.step for step in result.history], ax.twinx()
    right.axhline(0, color=STANDARD, linestyle=":", linewidth=1)
    right.spines["top"].set_visible(ax.spines["top"].get_visible())
    for side, name, title, color in (
        (ax, "objective", "objective", LEARNED),
        (right, "cvar", "CVaR less kappa, in standard deviations", STANDARD),
    ):
        values = np.array([getattr(step, name) for step in result.history], dtype=float)
        side.plot(steps, values, color=color, alpha=0.25, linewidth=1)
        side.plot(steps, _running_mean(values, len(steps) // 30), color=color, linewidth=2)
        side.set_ylabel(title, color=color)
        side.tick_params(axis="y", labelcolor=color)
    ax.set_xlabel("step")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _running_mean(values: Array, reach: int) -> Array:
    """The mean of the finite values within `reach` places of each."""
    known, window = np.isfinite(values), np.ones(2 * reach + 1)
    counts = np.convolve(known, window, "same")
    return np.convolve(np.where(known, values, 0), window, "same") / np.where(
        counts, counts, np.nan
    )


def plot_pareto(
    curves: Any,
    ax: Any = None,
    *,
    x: str = "violation",
    y: str = "objective",
    eta: float | None = None,
) -> Any:
    """Draw objective against violation as the size of a set varies.

    A size at which some instances have no solution has a hollow marker.

    Args:
        curves: A frame from `problem.pareto(data)`, a list of them, or a dict of them by name.
        ax: The matplotlib axes to draw on. The default is a new figure.
        x: The column to draw across.
        y: The column to draw upwards.
        eta: A value of `x` to mark with a vertical line.

    Returns:
        The axes.

    Examples:
        >>> import pandas as pd
        >>> curve = pd.DataFrame({"violation": [0.2, 0.05, 0], "objective": [3, 4, 7]})
        >>> plot_pareto({"box": curve}, eta=0.05).get_xlabel()
        'violation probability'
    """
    from matplotlib.ticker import PercentFormatter

    x, y = choice(x, "x", tuple(TITLES)), choice(y, "y", tuple(TITLES))
    eta = None if eta is None else number(eta, "eta", 0, 1)
    if isinstance(curves, list | tuple):
        curves = {f"curve {i + 1}": each for i, each in enumerate(curves)}
    named = curves if isinstance(curves, Mapping) else {None: curves}
    tables = {name: _curve(frame, x, y) for name, frame in named.items()}
    ax = axes(ax)
    for name, (across, up, partial) in tables.items():
        (line,) = ax.plot(across, up, "o-", ms=4, label=None if name is None else plain(name))
        if partial.any():
            ax.plot(across[partial], up[partial], "o", ms=5, color=line.get_color(), mfc="white")
    if eta is not None:
        ax.axvline(eta, color="0.4", linestyle=":", linewidth=1.2, label=f"eta = {eta:g}")
    for axis, column in ((ax.xaxis, x), (ax.yaxis, y)):
        axis.set_label_text(TITLES[column])
        if column in SHARES:
            axis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.25)
    legend(ax)
    return ax


def _curve(frame: Any, x: str, y: str) -> tuple[Array, Array, Array]:
    """Two columns in order of size, and where some instances had no solution."""
    table = as_table(frame, "curves")
    if table is None or not {x, y} <= set(table.columns):
        raise DataError(
            f"curves needs frames with the columns {x!r} and {y!r}. Give what problem.pareto(data) "
            "returns, or a dict of such frames."
        )
    columns = {"size": np.arange(len(table)), "infeasible": np.zeros(len(table))} | table.columns
    order = np.argsort(columns["size"], kind="stable")
    return columns[x][order], columns[y][order], columns["infeasible"][order] > 0


def plot_volumes(region_or_parameter: Any, ax: Any = None) -> Any:
    """Draw the volume of a `ConformalUnion` with `k="auto"` against its number of balls, K.

    Volumes are relative to that of the smallest K tried, on a logarithmic scale.

    Args:
        region_or_parameter: The fitted set, its parameter, or a dict from K to log volume.
        ax: The matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.

    Examples:
        >>> plot_volumes({1: 3.0, 2: 2.1, 4: 1.8}).get_yscale()
        'log'
    """
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    given = region_or_parameter
    fitted = given.uncertainty_set if isinstance(given, UncertainParameter) else given
    volumes = fitted if isinstance(fitted, Mapping) else getattr(fitted, "volumes", None)
    if not volumes:
        raise DataError(
            'plot_volumes takes an UncertainParameter whose set is ConformalUnion(..., k="auto"), '
            "or that parameter's .uncertainty_set."
        )
    counts = sorted(volumes)
    ratios = np.exp([volumes[k] - volumes[counts[0]] for k in counts])
    ax = axes(ax)
    ax.plot(counts, ratios, "o-", ms=4, color=LEARNED)
    if (chosen := getattr(fitted, "k", None)) in volumes:
        ring = {"ms": 11, "mfc": "none", "mew": 2, "color": STANDARD}
        ax.plot(chosen, ratios[counts.index(chosen)], "o", label=f"chosen: K = {chosen}", **ring)
    ax.set(xscale="log", yscale="log", xlabel="number of balls, K")
    ax.set_ylabel(f"volume, relative to K = {counts[0]}")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if ratios.max() < 1000 * ratios.min():
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    ax.grid(alpha=0.25)
    legend(ax)
    return ax
