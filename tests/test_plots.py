"""What is drawn is checked against geometry worked out by hand."""

import io
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import lropt_dsl as lr
from lropt_dsl.analysis.plots_outline import boundary, shadow

NOTHING = np.zeros((0, 2))


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="png", dpi=30)  # A bad formula would raise here.


def area(polygon):
    x, y = polygon.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def line(ax, label):
    (points,) = (each.get_xydata() for each in ax.lines if each.get_label() == label)
    return points[np.isfinite(points).all(axis=1)]


def names(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        # An ellipsoid's shadow has area pi sqrt(det) of the block of its matrix S S'.
        (lr.Ellipsoidal([5, 5, 5], [[1, 1, 0], [0, 1, 1], [0, 0, 1]], 1), np.pi * np.sqrt(3)),
        (lr.Ellipsoidal([0, 0], [1e-6, 1e6], 1), np.pi),
        (lr.Ellipsoidal([0, 0], [[1, 0], [1, 1e-2]], 1), np.pi * 1e-2),
        (lr.Box([1, 2, 3], [1, 2, 3], 1), 8),
        (lr.Budget(1.5, [0, 0, 0], 1), 3.5),
        (lr.Polyhedral(-np.eye(3), np.zeros(3), np.ones((1, 3)), [1]), 0.5),
        (lr.Box([0, 0], 1, 1) + lr.Ellipsoidal([0, 0], 1, 1), 12 + np.pi),
        (lr.Ellipsoidal([0, 0], 1, 1) & lr.Polyhedral([[1, 1]], [0]), np.pi / 2),
    ],
)
def test_a_projection_has_its_known_area(region, expected):
    (polygon,) = shadow(region.concrete(), [0, 1], NOTHING).polygons
    assert area(polygon) == pytest.approx(expected, rel=4e-3)


def test_a_flat_set_is_a_segment(ax):
    lr.plot_set(lr.Ellipsoidal([0, 0], [[1], [2]], 1), ax=ax)
    x, y = ax.lines[0].get_xydata()[:-1].T
    assert y == pytest.approx(2 * x) and (x.min(), x.max()) == pytest.approx((-1, 1))


def test_a_union_has_no_inner_edges_and_no_empty_parts():
    union = lr.UnionOfBalls([[0, 0], [1, 0], [9, 9]], 1) & lr.Box([0, 0], 3, 1)
    polygons = shadow(union.concrete(), [0, 1], NOTHING).polygons
    edge = boundary(polygons)
    edge = edge[np.isfinite(edge).all(axis=1)]
    distances = np.linalg.norm(edge[:, None] - [[0, 0], [1, 0]], axis=2).min(axis=1)
    assert len(polygons) == 2 and distances == pytest.approx(1, abs=3e-3)
    assert np.ptp(edge, axis=0) == pytest.approx([3, 2], abs=1e-2)


@pytest.mark.parametrize(
    ("region", "edge"),
    [
        (lr.Polyhedral([[1, 1]], [1]), lambda x: 1 - x),
        (lr.ConvexSet(lambda v: [cp.square(v[0]) <= v[1]]), np.square),
    ],
)
def test_an_unbounded_set_shows_only_its_true_edge(ax, region, edge):
    lr.plot_set(lr.UncertainParameter(2, region), [[0, 0], [1, 1], [-1, 2]], ax=ax)
    corners = ax.lines[0].get_xydata()[:-1]
    points = np.linspace(corners[:-1], corners[1:], 50).reshape(-1, 2)
    x, y = np.array([point for point in points if ax.viewLim.contains(*point)]).T
    assert y == pytest.approx(edge(x), abs=0.02)


def test_coordinates_by_label_keep_their_text(ax):
    data = pd.DataFrame([[1, 2, 3], [4, 5, 6]], columns=["a", r"$\bad{$", "c"])
    u = lr.UncertainParameter(3, lr.Box.from_bounds([0, 1, 2], [5, 6, 7]), data)
    assert lr.plot_set(u, data.iloc[:, ::-1], ("c", 1), ax, label="_$^$") is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", r"\$\bad{\$")
    assert ax.collections[0].get_offsets().tolist() == [[3, 2], [6, 5]]
    assert ax.dataLim.get_points().tolist() == [[2, 1], [7, 6]] and len(names(ax)) == 2


def test_a_fitted_set_knows_its_data_and_draws_it_once(ax):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    region = lr.UncertainParameter(2, data=data).region()
    region.plot(ax=ax)
    region.scaled(0.5).plot(ax=ax, label="half")
    assert ax.get_ylabel() == "b" and names(ax) == ["data", "set", "half"]


def test_matrices_scenarios_and_scalars(ax):
    lr.plot_set(lr.Scenarios(np.arange(12).reshape(2, 2, 3)), None, [(1, 0), 2], ax)
    assert line(ax, "set").tolist() == [[3, 2], [9, 8]] and ax.get_xlabel() == "u[1, 0]"
    ax.clear()
    lr.plot_set(lr.UncertainParameter((), lr.Box.from_bounds(1, 4), [2, 3, 3]), ax=ax)
    assert set(ax.lines[0].get_xdata()[:-1]) == {1, 4}


def test_representative_points(ax):
    lr.plot_set(lr.UnionOfBalls([[0, 0, 0], [9, 0, 5]], 1), None, (0, 2), ax, points=2)
    drawn = np.sort(np.array(ax.collections[-1].get_offsets()), axis=0)
    assert drawn == pytest.approx(np.array([[0, 0], [9, 5]]), abs=0.3)


@pytest.mark.parametrize("coordinates", [(0, 2), (0, 0), (0, "north"), (), (0, 1, 0), None])
def test_bad_coordinates_draw_nothing(ax, coordinates):
    with pytest.raises(lr.DataError, match="coordinates"):
        lr.plot_set(lr.Box([0, 0], 1, 1), coordinates=coordinates, ax=ax)
    assert not ax.has_data()


def test_a_ball_of_distributions_has_no_outline(ax):
    u = lr.UncertainParameter(2, lr.Wasserstein(0.1), [[0, 1], [2, 3]])
    with pytest.raises(lr.DataError, match="Scenarios"):
        lr.plot_set(u, ax=ax)
    assert len(line(lr.plot_set(lr.Scenarios(u.region().points), ax=ax), "set")) == 2


@pytest.fixture(scope="module")
def trained():
    data = np.random.default_rng(0).lognormal(0, [0.3, 1], size=(1000, 2))
    u, x = lr.UncertainParameter(2, data=data), cp.Variable(2)
    z = lr.ContextParameter(2, [[1, 2], [2, 1]], paired=False)
    problem = lr.RobustProblem(cp.Minimize(z @ x), [u <= x])
    return SimpleNamespace(
        u=u, x=x, z=z, problem=problem, result=problem.train(beta=None, steps=30)
    )


def test_level_curves_are_where_each_decision_fails(ax, trained):
    result = trained.result
    lr.plot_learned(result, trained.problem, ax=ax)
    for kind, sets in (("standard", result.standard_sets), ("learned", result.sets)):
        stock = sets[trained.u].maximize(np.eye(2))[0]  # The least x with u <= x on the set.
        excess = (line(ax, f"{kind} decision's limit") - stock).max(axis=1)
        assert np.median(abs(excess)) < 1e-6 and len(excess) > 20
        assert abs(excess).max() < np.ptp(ax.get_ylim()) / 200  # The corner is cut within a cell.
    assert trained.x.value is None and trained.z.value is None and not result.changed()
    with pytest.raises(lr.DataError, match="whose train"):
        lr.plot_learned(result, lr.RobustProblem(cp.Minimize(0)), ax=ax)


def test_history(ax, trained):
    assert lr.plot_history(trained.result, ax) is ax
    assert list(ax.lines[0].get_ydata()) == [step.objective for step in trained.result.history]
    with pytest.raises(lr.DataError, match="no steps"):
        lr.plot_history(trained.problem.train(learn="size"), ax)


def test_pareto_curves_follow_the_size(ax):
    curve = pd.DataFrame({"size": [2, 1, 3], "objective": [5, 4, 7], "violation": [0.1, 0.3, 0]})
    lr.plot_pareto({"box": curve, "$_$": curve.assign(infeasible=[0, 0, 0.5])}, ax, eta=0.05)
    assert line(ax, "box").tolist() == [[0.3, 4], [0.1, 5], [0, 7]]
    assert ax.lines[2].get_xydata().tolist() == [[0, 7]] and len(names(ax)) == 3
    with pytest.raises(lr.DataError, match="'coverage'"):
        lr.plot_pareto(curve, ax, x="coverage")


def test_volumes_are_relative(ax):
    fitted = SimpleNamespace(volumes={4: 900 - np.log(4), 1: 900, 2: 900 - np.log(2)}, k=2)
    lr.plot_volumes(fitted, ax)
    assert ax.lines[0].get_ydata() == pytest.approx([1, 0.5, 0.25])
    assert names(ax) == ["chosen: K = 2"]
    with pytest.raises(lr.DataError, match="auto"):
        lr.plot_volumes(lr.Box(), ax)
