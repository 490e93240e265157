"""What all the plots share."""

from typing import Any

from lropt_dsl.errors import DataError

STANDARD, LEARNED, DATA = "#d9730d", "#1f6fb4", "#4d4d4d"


def axes(ax: Any) -> Any:
    """The given axes, or those of a new figure."""
    from matplotlib.axes import Axes

    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
        ax.ticklabel_format(scilimits=(-3, 6))  # Long decimals would run into each other.
    if not isinstance(ax, Axes):
        raise DataError(f"ax is a {type(ax).__name__}. Give one matplotlib Axes, or None.")
    return ax


def plain(label: Any) -> str:
    """A label that matplotlib shows as typed: never as a formula, and never hidden."""
    text = str(label).replace("$", r"\$")
    return " " * text.startswith("_") + text


def legend(ax: Any) -> None:
    """List whatever has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best", fontsize="small", framealpha=0.9, edgecolor="none")
