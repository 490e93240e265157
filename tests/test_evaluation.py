"""solve_many, evaluate, pareto and compare, against closed forms and plain solves."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import lropt_dsl as lr

COLUMNS = ["size", "objective", "violation", "cvar", "realized", "coverage", "infeasible"]


def stock(integer=False):
    """Cover a demand in [1, 2.5] within a capacity."""
    x, price, capacity = cp.Variable(integer=integer), cp.Parameter(), cp.Parameter()
    demand = lr.UncertainParameter((), lr.Box.from_bounds(1, 2.5))
    problem = lr.RobustProblem(cp.Minimize(price * x), [demand <= x, x <= capacity])
    return problem, x, price, capacity


@pytest.mark.parametrize(("integer", "least"), [(False, 2.5), (True, 3)])
def test_an_infeasible_instance_spoils_no_other(integer, least):
    problem, x, price, capacity = stock(integer)
    result = problem.solve_many({price: [1, 2, -1, 1], capacity: [9, 2, 9, 9]})
    assert list(result.statuses) == ["optimal", "infeasible", "optimal", "optimal"]
    assert_allclose(result.values, [least, np.inf, -9, least], atol=1e-6)
    assert_allclose(result[x], [least, np.nan, 9, least], atol=1e-6)
    assert_allclose(result[capacity - x], [9 - least, np.nan, 0, 9 - least], atol=1e-6)
    assert "3 optimal, 1 infeasible" in repr(result)


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_instance_with_undefined_numbers_spoils_no_other(integer):
    x, rate = cp.Variable(integer=integer), cp.Parameter()
    demand = lr.UncertainParameter((), lr.Box.from_bounds(1, 4))
    problem = lr.RobustProblem(cp.Minimize(x), [demand / rate <= x])
    result = problem.solve_many({rate: [0, 2, 4]})
    assert_allclose(result[x], [np.nan, 2, 1], atol=1e-6)


def test_a_fixed_parameter_may_be_infinite():
    problem, _, price, capacity = stock()
    capacity.value = np.inf
    assert_allclose(problem.solve_many({price: [1, 2]}).values, [2.5, 5], atol=1e-6)


@pytest.mark.parametrize("integer", [False, True])
def test_nothing_is_left_changed(integer):
    problem, x, price, capacity = stock(integer)
    price.value, capacity.value = 2, 7
    problem.solve()
    u, held = problem.constraints[0].parameters()[0], problem.counterpart()

    def state():
        duals = [c.dual_value for c in problem.constraints]
        return [problem.value, x.value, price.value, u.uncertainty_set, u.declared, *duals]

    before = state()
    result = problem.solve_many({price: [5, 6]})
    problem.evaluate({u: [1, 2], price: [3, 4]})
    problem.pareto([1, 2], [0.5, 2])
    problem.compare({"wide": lr.Box(0, 1, 6)}, [1, 2], rule="given")
    assert state() == before
    assert held.solve() == pytest.approx(before[0])
    capacity.value = 100
    assert_allclose(result[capacity], [7, 7])


def test_matrices_keep_their_orientation():
    X, target = cp.Variable((2, 3)), cp.Parameter((2, 3))
    u = lr.UncertainParameter((2, 3), lr.Box(0, np.arange(6.0).reshape(2, 3), 1))
    rows = np.random.default_rng(0).normal(size=(20, 2, 3))
    result = lr.RobustProblem(cp.Minimize(cp.sum(X)), [target + u <= X]).solve_many({target: rows})
    assert_allclose(result[X], rows + np.arange(6).reshape(2, 3), atol=1e-6)


def test_a_rule_has_coefficients_for_each_row():
    u, gain = lr.UncertainParameter(2, lr.Box(0, 1, 1)), cp.Parameter(2)
    rule = lr.DecisionRule(2, u, mask=np.eye(2))
    problem = lr.RobustProblem(cp.Minimize(0), [rule == cp.multiply(gain, u) + 1])
    result = problem.solve_many({gain: [[1, 2], [3, 4]]})
    assert_allclose(result[rule].intercept, np.ones((2, 2)), atol=1e-6)
    assert_allclose(result[rule].slopes, [np.diag([1, 2]), np.diag([3, 4])], atol=1e-6)
    with pytest.raises(lr.ModelError, match="uncertain"):
        result[rule + 1]


@pytest.mark.parametrize("function", [cp.sum, lambda u: cp.sum(cp.exp(u))])
def test_parameters_inside_a_set_vary_too(function):
    x, center, radius = cp.Variable(), cp.Parameter(2), cp.Parameter()
    u = lr.UncertainParameter(2, lr.Box(center, 1, radius))
    centers, radii = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]), np.array([1, -1, 0.5, 2])
    problem = lr.RobustProblem(cp.Minimize(x), [function(u) <= x])
    result = problem.solve_many({center: centers, radius: radii})
    expected = [
        function(c + r).value if r > 0 else np.nan for c, r in zip(centers, radii, strict=True)
    ]
    assert_allclose(result.values, expected, rtol=1e-6)
    assert result.statuses[1] == "refused"
    assert "empty" in result.errors[1]
    with pytest.raises(lr.EmptySetError):
        problem.solve_many({center: centers, radius: -np.ones(4)})
    seen = problem.evaluate({u: np.full((4, 2), 0.9), center: centers, radius: radii})
    assert_allclose(seen.by_row["coverage"], [1, 0, 0, 1])


def test_a_callback_parameter_follows_the_rows():
    x, p = cp.Variable(), cp.Parameter(value=1.0)
    twice, u = cp.CallbackParam(lambda: 2 * p.value), lr.UncertainParameter((), lr.Box(0, 1, 1))
    problem = lr.RobustProblem(cp.Minimize(x), [u + twice + p <= x])
    assert_allclose(problem.solve_many({p: [1, 2]}).values, [4, 7], atol=1e-6)


def test_an_instance_whose_relaxation_is_loose_is_refused():
    x, center = cp.Variable(), cp.Parameter()
    u = lr.UncertainParameter((), lr.Box(center, 1, 1))
    problem = lr.RobustProblem(cp.Minimize(u * cp.square(x)), [x >= 1, x <= 2])
    result = problem.solve_many({center: [2, -3]})
    assert list(result.statuses) == ["optimal", "refused"]
    assert_allclose(result[x], [1, np.nan], atol=1e-6)
    center.value = -3
    with pytest.raises(lr.RobustRuleError):
        problem.solve()


def test_an_impossible_equality_is_explained():
    x, p, u = cp.Variable(), cp.Parameter(), lr.UncertainParameter((), lr.Box(0, 1, 1))
    with pytest.raises(lr.RobustRuleError, match="DecisionRule"):
        lr.RobustProblem(cp.Minimize(x), [x == u + p]).solve_many({p: [1, 2]})


def test_bad_arguments_are_named():
    x, p, q = cp.Variable(), cp.Parameter(nonneg=True), cp.Parameter(name="q")
    u, z = lr.UncertainParameter(), lr.ContextParameter((), [1, 2], name="z")
    problem = lr.RobustProblem(cp.Minimize(p * x + z), [u <= x])
    for call, message in [
        (lambda: problem.solve_many([1, 2]), "must map"),
        (lambda: problem.solve_many({"p": [1]}), "parameter objects"),
        (lambda: problem.solve_many({p: [1, -1]}), "nonneg in row 1"),
        (lambda: problem.solve_many({q: [1]}), "q, which is not in"),
        (lambda: problem.solve_many({u: [1]}), "evaluate"),
        (lambda: problem.solve_many({p: [1], z: [1, 2]}), "length"),
        (lambda: problem.solve_many({p: [1], z: [1]}, n_jobs=0), "n_jobs"),
        (lambda: problem.evaluate({u: [1]}), "paired context z"),
        (lambda: problem.evaluate({z: [1]}), "every uncertain"),
        (lambda: problem.evaluate({u: [1], z: [1]}, eta=2), "eta"),
        (lambda: problem.pareto({u: [1], z: [1]}, [-1]), "sizes"),
        (lambda: problem.compare([lr.Box()], [1]), "names"),
        (lambda: problem.compare({"a": 3}, [1]), "must be a set"),
        (lambda: problem.compare({"a": (lr.Box(), {"beta": 0.5})}, [1]), "share"),
        (lambda: problem.compare({"a": lr.Box()}, [1], stepz=3), "stepz"),
        (lambda: problem.compare({"a": lr.Box()}, [1], learn="all"), "learn"),
    ]:
        with pytest.raises(lr.DataError, match=message):
            call()
    with pytest.raises(lr.ModelError, match="z has no value"):
        problem.solve_many({p: [1]})


def test_measures_are_in_the_users_sign_and_units():
    x, u = cp.Variable(), lr.UncertainParameter((), lr.Box.from_bounds(2, 4))
    seen = lr.RobustProblem(cp.Maximize(u * x + 1), [x <= 10]).evaluate([1, 1.5, 3, 4.5], eta=0.5)
    # The promise is 21. Profits are 11, 16, 31 and 46, so the two shortfalls are 10 and 5.
    measures = [seen.objective, seen.violation, seen.cvar, seen.realized, seen.coverage]
    assert_allclose(measures, [21, 0.5, 7.5, 26, 0.25], atol=1e-6)
    assert "50.00% of 4 rows" in repr(seen)


def test_paired_contexts_meet_their_own_row_and_unpaired_ones_every_row():
    rng, x = np.random.default_rng(0), cp.Variable()
    u, z = lr.UncertainParameter((), lr.Box(0, 1, 1)), lr.ContextParameter((), [0])
    y = lr.ContextParameter((), [1, 2, 3], paired=False)
    problem = lr.RobustProblem(cp.Minimize(x), [z * u <= x, y <= x, x <= 3.5])
    us, zs = rng.normal(0, 2, 60), rng.integers(1, 5, 60)
    for ys, extra in (([1, 2, 3], {}), ([0], {y: [0]})):
        seen = problem.evaluate({u: us, z: zs} | extra)
        best = np.where(zs < 4, np.maximum(zs, np.c_[ys]), np.nan)
        assert seen.objective == pytest.approx(np.nanmean(best))
        assert seen.infeasible == pytest.approx((zs == 4).mean())
        assert_allclose(seen.by_row["violation"], (~(zs * us <= best)).mean(axis=0))
        assert seen.coverage == pytest.approx((abs(us) <= 1).mean())
    seen = problem.evaluate({u: us, z: np.ones(60)})
    assert seen.violation == pytest.approx((us > np.c_[[1, 2, 3]]).mean())


def test_labels_are_carried_through():
    days = pd.date_range("2024-01-01", periods=2)
    floor = lr.ContextParameter(2, pd.DataFrame({"east": [0.0], "west": [0.0]}))
    x, u = cp.Variable(2, name="x"), lr.UncertainParameter(2, lr.Box(0, 1, 1))
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [floor + u <= x])
    rows = pd.DataFrame({"west": [1.0, 2], "east": [10.0, 20]}, days)
    result = problem.solve_many({floor: rows})
    assert result.to_frame().loc["2024-01-02", "value"] == pytest.approx(24)
    assert result.to_frame(x).loc["2024-01-01", "x[0]"] == pytest.approx(11)
    assert list(result.to_frame(floor).columns) == ["east", "west"]
    seen = problem.evaluate({u: [[0, 0], [0, 5]], floor: rows}).to_frame()
    assert seen["violation"].to_dict() == {days[0]: 0, days[1]: 1}


def test_one_frame_serves_parameters_with_columns_of_their_own():
    frame = pd.DataFrame({"noise": [0.0, 5], "floor": [10.0, 20]})
    x, z = cp.Variable(), lr.ContextParameter(1, frame[["floor"]])
    u = lr.UncertainParameter(1, lr.Box(0, 1, 1), frame[["noise"]])
    problem = lr.RobustProblem(cp.Minimize(x), [z + u <= x])
    assert_allclose(problem.solve_many(frame).values, [11, 21], atol=1e-6)
    assert_allclose(problem.evaluate(frame).by_row["excess"], [-1, 4], atol=1e-6)
    lagged = lr.ContextParameter(1, frame[["noise"]])
    with pytest.raises(lr.DataError, match="paired context"):
        lr.RobustProblem(cp.Minimize(x), [lagged + u <= x]).evaluate(frame)


def test_the_pareto_curve_of_a_normal_demand():
    x, u = cp.Variable(), lr.UncertainParameter((), lr.Box(0, 1, 2))
    quantiles = norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    frame = lr.RobustProblem(cp.Minimize(x), [u <= x]).pareto(quantiles)
    assert list(frame.columns) == COLUMNS
    level = 2 * frame["size"]
    assert_allclose(frame["objective"], level, atol=1e-6)
    assert_allclose(frame["violation"], norm.sf(level), atol=1e-4)
    assert_allclose(frame["coverage"], 1 - 2 * norm.sf(level), atol=2e-4)
    assert_allclose(frame["cvar"], norm.pdf(norm.isf(0.05)) / 0.05 - level, atol=1e-3)
    assert frame["size"].is_monotonic_increasing
    assert 1 in list(frame["size"])
    assert frame["violation"].max() > 0.25
    assert frame["violation"].min() < 0.003


def test_sizes_without_a_solution_get_a_row():
    x = cp.Variable()
    u = lr.UncertainParameter(1, lr.Box(0, 1, 2) & lr.Polyhedral([[-1]], [-1]))
    frame = lr.RobustProblem(cp.Minimize(x), [u <= x, x <= 3]).pareto([[1.5]], [0.1, 1, 2])
    assert_allclose(frame["infeasible"], [1, 0, 1])
    assert_allclose(frame["objective"], [np.nan, 2, np.nan], atol=1e-6)


def test_compare_gives_what_training_each_set_gives():
    rows = np.random.default_rng(0).lognormal(0, 0.7, (3000, 2))
    x, u = cp.Variable(2), lr.UncertainParameter(2, data=rows[:600])
    problem = lr.RobustProblem(cp.Minimize([1, 5] @ x), [u <= x])
    sets = {
        "learned": lr.Box(),
        "standard": (lr.Box(), {"learn": "size"}),
        "no size": lr.ConvexSet(lambda v: [cp.norm(v) <= 1]),
    }
    frame = problem.compare(sets, rows[600:], eta=0.1, steps=20)
    assert list(frame.columns) == [*COLUMNS, "error"]
    assert "size" in frame.loc["no size", "error"]
    assert frame.loc["no size", COLUMNS].isna().all()
    assert problem.certificate is None
    assert isinstance(u.declared, lr.Ellipsoidal)
    for name, learn in (("learned", "shape"), ("standard", "size")):
        u.uncertainty_set = lr.Box()
        problem.train(0.1, learn=learn, steps=20)
        assert frame.loc[name, "objective"] == pytest.approx(problem.solve())
        assert frame.loc[name, "violation"] == (rows[600:] > x.value).any(axis=1).mean()
        assert frame.loc[name, "size"] == pytest.approx(u.uncertainty_set.radius)
    covering = problem.compare({"box": lr.Box()}, rows[600:], eta=0.2, rule="coverage")
    assert covering.loc["box", "coverage"] == pytest.approx(0.8, abs=0.06)


def test_a_contextual_set_follows_each_row():
    def sampler(contexts, k, rng):
        return contexts[:, None] + rng.normal(size=(len(contexts), k, 2))

    rng, x = np.random.default_rng(0), cp.Variable(2)
    seen = rng.normal(size=(130, 2))
    rows, z = seen + rng.normal(size=(130, 2)), lr.ContextParameter(2, seen[:100])
    u = lr.UncertainParameter(2, lr.ConformalUnion(z, sampler, k=3), rows[:100])
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x])
    u.calibrate(0.3)
    result = problem.solve_many({z: seen[100:]})
    by_row = problem.evaluate({u: rows[100:], z: seen[100:]}).by_row
    assert z.value is None
    for i, (context, row) in enumerate(zip(seen[100:], rows[100:], strict=True)):
        z.value = context
        assert_allclose(result[x][i], u.region().centers.max(axis=0) + u.region().radius, 1e-6)
        assert by_row["coverage"][i] == u.region().contains(row)
        assert by_row["violation"][i] == (row > result[x][i]).any()


def test_a_set_of_distributions_has_no_coverage():
    x, u = cp.Variable(), lr.UncertainParameter((), lr.Wasserstein(0.5), [1, 2, 3, 4])
    frame = lr.RobustProblem(cp.Minimize(x), [lr.cvar(u - x, 0.5) <= 0]).pareto([4, 5], [1, 2])
    # The sample's CVaR is 3.5, and the ball adds radius / eta.
    assert_allclose(frame[["objective", "violation"]], [[4.5, 0.5], [5.5, 0]], atol=1e-6)
    assert frame["coverage"].isna().all()
