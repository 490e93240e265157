"""Pictures of sets over their data."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from lropt_dsl.analysis.plots_outline import Shadow, boundary, shadow
from lropt_dsl.analysis.plots_style import DATA, LEARNED, STANDARD, axes, legend, plain
from lropt_dsl.arrays import Array, Shape
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Trial
from lropt_dsl.errors import DataError, ModelError
from lropt_dsl.learning.result import TrainResult
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.data import Observations, entry_labels, read
from lropt_dsl.modeling.tables import listed, show
from lropt_dsl.modeling.uncertain import UncertainParameter
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.wasserstein import Wasserstein

DOTS = 5000  # The most observations that are drawn.
GRID = 211  # Points a side, for level curves.


def plot_set(
    region_or_parameter: Any,
    data: Any = None,
    coordinates: Any = (0, 1),
    ax: Any = None,
    *,
    points: Any = None,
    label: str | None = "set",
    color: Any = None,
) -> Any:
    """Draw the projection `{(u[i], u[j]) : u in the set}` over the data.

    With one coordinate, or for a scalar, the projection is drawn over a histogram. An unbounded
    set runs off the axes. Calling it again with the same axes adds another set.

    Args:
        region_or_parameter: A set, or an `UncertainParameter` for its `.region()`.
        data: Observations to draw. The default is the parameter's data, and False draws none.
        coordinates: Two entries, or one. Each is a column's label, a position counted by rows, or
            for a matrix a pair `(row, column)`.
        ax: The matplotlib axes to draw on. The default is a new figure.
        points: How many representative points to add, or a result of `representative_points`.
            A marker's area follows its weight, and its bars are its extents.
        label: The set's name in the legend.
        color: Any matplotlib colour. The default differs for each set on the axes.

    Returns:
        The axes.

    Examples:
        >>> import lropt_dsl as lr
        >>> ax = plot_set(lr.Box([0, 0, 0], 1, 1) | lr.Ellipsoidal([1, 5, 1], 1, 1), None, (0, 2))
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('u[0]', 'u[2]')
    """
    given = region_or_parameter
    if isinstance(given, UncertainParameter):
        region, known, name = given.region().concrete(), given.observations, _name(given)
    elif isinstance(given, UncertaintySet):
        region = Instances({}, 1).region(given, 0).concrete()
        known, name = getattr(given.origin, "observations", None), "u"
    else:
        raise DataError(
            f"plot_set takes a set or an UncertainParameter, not a {type(given).__name__}."
        )
    if isinstance(region, Wasserstein):
        raise DataError(
            "A Wasserstein set holds distributions, so it has no outline. To draw the points at "
            "its center, plot Scenarios(u.region().points)."
        )
    region.check()
    shown = known if data is None else None
    if data is not None and data is not False:
        shown = read(data, region.shape, "data", known)
    named = known if known and known.columns else shown
    view = _View.of(coordinates, region.shape, named, name)
    if points is not None and not hasattr(points, "weights"):
        points = region.representative_points(points)
    near = view.project(shown)
    if ax is not None and _drawn(axes(ax), "set") and not view.is_line:  # Keep those in view.
        near = np.vstack([near, ax.viewLim.get_points()])
    outline = shadow(region, view.entries, near)
    ax = axes(ax)
    if data is not None or not _drawn(ax, "data"):
        view.draw_data(ax, shown)
    color = f"C{_drawn(ax, 'set')}" if color is None else color
    view.draw_set(ax, outline, color, label)
    if points is not None:
        view.draw_points(ax, points)
    legend(ax)
    return ax


def plot_learned(
    result: TrainResult,
    problem: Any = None,
    coordinates: Any = (0, 1),
    ax: Any = None,
    *,
    parameter: UncertainParameter | None = None,
) -> Any:
    """Draw the standard set and the learned one, which carry the same guarantee, over the data.

    With `problem`, each set's decision x gets the level curve `g(x, u) = 0`, where g is the largest
    uncertain row. Observations beyond it violate a constraint. Entries that are not drawn are held
    at their mean, so with more than two the curve is a slice and may cross the set's projection.
    A `ContextParameter` is at its value, or without one at its mean. The problem is not changed.

    Args:
        result: What `train()` returned.
        problem: The problem that was trained.
        coordinates: As for `plot_set`.
        ax: The matplotlib axes to draw on. The default is a new figure.
        parameter: Whose sets to draw, if the problem has several uncertain parameters.

    Returns:
        The axes.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> u = lr.UncertainParameter(2, data=np.random.default_rng(0).lognormal(size=(500, 2)))
        >>> x = cp.Variable(2)
        >>> problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x])
        >>> ax = plot_learned(problem.train(steps=20), problem)
    """
    if not isinstance(result, TrainResult):
        raise DataError(f"result is a {type(result).__name__}. Give what train() returned.")
    u = next(iter(result.sets)) if parameter is None and len(result.sets) == 1 else parameter
    if not isinstance(u, UncertainParameter) or u not in result.sets:
        raise DataError(f"parameter must be one of {listed(v.name() for v in result.sets)}.")
    view, model = _View.of(coordinates, u.shape, u.observations, _name(u)), None
    leaves = [z for each in result.sets.values() for z in each.contexts]
    if problem is not None:
        if hasattr(problem, "train"):
            model = Model(problem.objective, problem.constraints)
        if model is None or set(model.uncertain) != set(result.sets):
            raise DataError("problem must be the RobustProblem whose train() gave this result.")
        leaves += model.parameters
    unset = [z for z in leaves if isinstance(z, ContextParameter) and z.value is None]
    instance = Instances({z: z.data.mean(axis=0, keepdims=True) for z in unset}, 1)
    kinds = [("standard", result.standard_sets, STANDARD)] if result.standard_sets else []
    kinds += [("learned", result.sets, LEARNED)] * result.learned
    near = view.project(u.observations)
    regions = [instance.region(sets[u], 0).concrete() for _, sets, _ in kinds]
    outlines = [shadow(region, view.entries, near) for region in regions]
    ax = axes(ax)
    view.draw_data(ax, u.observations)
    for (kind, _, color), outline in zip(kinds, outlines, strict=True):
        view.draw_set(ax, outline, color, f"{kind} set")
    if model is not None:
        batch = Batch(model, problem._approximate)
        scorer = batch.scorer
        trial = Trial(instance, view.grid(ax, u, model.uncertain))
        sliced = sum(v.size for v in model.uncertain) > len(set(view.entries))
        for kind, sets, color in kinds:
            solutions = batch.solve(sets, instance)
            if not solutions.solved[0]:
                raise ModelError(
                    f"With the {kind} set the problem is {solutions.statuses[0]} at the "
                    "parameters' values, so it has no level curve. Change them, or omit problem."
                )
            excess = scorer.scores(trial, solutions, units=np.ones(scorer.rows)).excess
            label = f"{kind} decision's limit" + " (a slice)" * sliced
            view.draw_level(ax, trial.samples[u], excess, color, label)
    legend(ax)
    return ax


def _name(u: UncertainParameter) -> str:
    """Its name, without the serial number that an unnamed parameter gets."""
    return "u" if u.name() == f"u{u.id}" else str(u.name())


def _drawn(ax: Any, what: str) -> int:
    return sum(artist.get_gid() == what for artist in ax.get_children())


@dataclass(frozen=True)
class _View:
    """The two flat entries on the axes. They are the same if only one is shown."""

    entries: list[int]
    labels: list[str]

    @staticmethod
    def of(coordinates: Any, shape: Shape, named: Observations | None, name: str) -> "_View":
        labels = entry_labels(named, shape, name)
        several = np.iterable(coordinates) and not isinstance(coordinates, str)
        wanted = list(coordinates) if several else [coordinates]
        if len(labels) == 1 and wanted == [0, 1]:
            wanted = [0]
        columns = (named.columns if named else None) or ()
        entries = [_entry(each, shape, labels, columns) for each in wanted]
        if len(entries) not in (1, 2) or len(set(entries)) < len(entries):
            raise DataError(f"coordinates must be two different entries, or one; got {wanted}.")
        entries = [entries[0], entries[-1]]
        return _View(entries, [plain(labels[entry]) for entry in entries])

    @property
    def is_line(self) -> bool:
        return self.entries[0] == self.entries[1]

    def project(self, observations: Observations | None) -> Array:
        return np.zeros((0, 2)) if observations is None else observations.flat[:, self.entries]

    def draw_data(self, ax: Any, observations: Observations | None) -> None:
        rows = self.project(observations)
        if len(rows) and self.is_line:
            bins = int(np.clip(np.sqrt(len(rows)), 5, 60))
            ax.stairs(
                *np.histogram(rows[:, 0], bins), fill=True, color="0.7", label="data", gid="data"
            )
            ax.set_ylabel("observations")
        elif len(rows):
            if len(rows) > DOTS:
                rows = np.random.default_rng(0).choice(rows, DOTS, replace=False)
            size = np.interp(np.log10(len(rows)), [1.5, 3.7], [16, 3])
            ax.scatter(*rows.T, size, DATA, alpha=0.45, lw=0, zorder=1.5, label="data", gid="data")

    def draw_set(self, ax: Any, outline: Shadow, color: Any, label: str | None) -> None:
        from matplotlib.colors import to_rgba
        from matplotlib.patches import PathPatch
        from matplotlib.path import Path

        solid = [polygon for polygon in outline.polygons if len(polygon) > 1]
        dots = np.reshape([each for each in outline.polygons if len(each) == 1], (-1, 2))
        entry = {"gid": "set", "label": None if label is None else plain(label)}
        where = ax.get_xaxis_transform() if self.is_line else ax.transData
        if self.is_line:  # Bands, which reach past the top and the bottom of the axes.
            ends = [(each[:, 0].min(), each[:, 0].max()) for each in solid]
            solid = [np.array([[a, -1], [b, -1], [b, 2], [a, 2]]) for a, b in ends]
            dots[:, 1] = 0.03
        if solid:
            # One path, so that overlaps are no darker. Its edge is for the legend alone.
            rings = (Path(np.vstack([each, each[:1]]), closed=True) for each in solid)
            fill = {"facecolor": to_rgba(color, 0.14), "edgecolor": color, "linewidth": 0}
            ax.add_patch(
                PathPatch(Path.make_compound_path(*rings), transform=where, **fill, **entry)
            )
            ax.plot(*boundary(solid).T, color=color, linewidth=1.8, transform=where)
        if len(dots):
            ax.plot(*dots.T, "o", ms=5, color=color, transform=where, **({} if solid else entry))
        ax.set_xlabel(self.labels[0])
        if not self.is_line:
            ax.set_ylabel(self.labels[1])
        elif not _drawn(ax, "data"):
            ax.set_yticks([])
        if outline.window is not None:
            ax.set_xlim(*outline.window[:, 0])
            if not self.is_line:
                ax.set_ylim(*outline.window[:, 1])

    def draw_points(self, ax: Any, summary: Any) -> None:
        weights = np.asarray(summary.weights)
        x, y = np.reshape(summary.points, (len(weights), -1))[:, self.entries].T
        across, up = np.reshape(summary.extents, (len(weights), -1))[:, self.entries].T
        if self.is_line:
            y, up = np.full(len(x), np.mean(ax.get_ylim())), None
        ax.errorbar(x, y, up, across, fmt="none", color="black", linewidth=1, capsize=2, zorder=3)
        style = {"edgecolors": "black", "zorder": 4, "label": "representative points"}
        ax.scatter(x, y, 130 * weights / weights.max(), "gold", **style)

    def grid(self, ax: Any, u: Any, parameters: list[Any]) -> dict[Any, Array]:
        """Flat realizations that cover the axes, with every other entry at its mean."""
        x, y = (np.linspace(low, high, GRID) for low, high in (ax.get_xlim(), ax.get_ylim()))
        means = {v: v.observations.flat.mean(axis=0) for v in parameters}
        count = GRID if self.is_line else GRID**2
        rows = {v: np.broadcast_to(mean, (count, v.size)) for v, mean in means.items()}
        rows[u] = rows[u].copy()
        rows[u][:, self.entries] = (
            x[:, None] if self.is_line else np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
        )
        return rows

    def draw_level(self, ax: Any, grid: Array, excess: Array, color: str, label: str) -> None:
        """The curve on which `excess`, given at the points of `grid`, is zero."""
        x, y = grid[:, self.entries].T.reshape(2, -1, GRID)
        z = np.ma.masked_invalid(excess.reshape(-1, GRID))
        if not (z.count() and z.min() < 0 < z.max()):
            return
        if self.is_line:
            x, y, z = x[0], ax.get_ylim(), np.ma.vstack([z, z])
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        contour = ax.contour(x, y, z, [0])
        contour.remove()  # A legend keeps clear of lines, but not of contours.
        line = np.vstack([np.vstack([each, [np.nan, np.nan]]) for each in contour.allsegs[0]])
        ax.plot(*line.T, "--", color=color, linewidth=1.5, label=label)


def _entry(wanted: Any, shape: Shape, labels: list[str], columns: tuple[Any, ...]) -> int:
    """The flat position of a coordinate."""
    if isinstance(wanted, Integral) and -len(labels) <= int(wanted) < len(labels):
        return int(wanted) % len(labels)
    for names in (columns, labels, list(np.ndindex(shape)) if isinstance(wanted, tuple) else ()):
        if wanted in names:
            return names.index(wanted)
    raise DataError(
        f"coordinates has {show(wanted)}. Give a position from 0 to {len(labels) - 1}, or one of "
        f"{listed(labels)}."
    )
