"""What `train()` promises, checked on fresh rows with the model written again in NumPy."""

import random
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
import torch
from pytest import approx
from scipy.stats import binom, norm

import lropt_dsl as lr
from benchmarks import problems


def capacity(data, region=None, limit=None):
    u, x = lr.UncertainParameter(data.shape[1], region, data), cp.Variable(data.shape[1])
    bounds = [] if limit is None else [x <= limit]
    return lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x, *bounds]), u, x


def skewed(rows, seed=0):
    return np.random.default_rng(seed).lognormal(0, [0.2, 0.5, 0.9], (rows, 3))


@pytest.mark.parametrize(
    ("make", "target"),
    [(problems.newsvendor, -3.33), (problems.skewed_portfolio, -0.038), (problems.chicago, 116)],
)
def test_learning_reaches_the_known_optimum_at_equal_violation(make, target):
    case = make()
    result = case.problem.train()
    assert result.learned and result.objective < result.standard_objective
    assert case.measure()[0] == approx(result.objective, rel=1e-6)
    assert case.at_violation() <= target


def test_the_guarantee_holds_and_is_not_wasteful():
    violations = []
    for seed in range(60):
        data = np.random.default_rng(seed).normal(size=(600, 2))
        problem, _, x = capacity(data)
        problem.train(steps=10)
        problem.solve()
        violations.append(1 - norm.cdf(x.value).prod())
    assert (np.array(violations) > 0.05).sum() <= binom.ppf(0.99, 60, 0.05)
    assert np.mean(violations) >= 0.05 / 3


def test_the_certificate_counts_the_violations_of_the_decision_that_solve_gives():
    data = skewed(900)
    problem, _, x = capacity(data)
    certificate = problem.train(holdout=slice(-400, None), steps=20).certificate
    problem.solve()
    assert certificate.violations == (data[-400:] > x.value).any(axis=1).sum()
    assert binom.cdf(certificate.violations, 400, 0.05) <= 0.05


def test_held_out_rows_shape_nothing():
    data, shapes = skewed(700), []
    for last in (data[-200:], skewed(200, seed=1)):
        problem, u, _ = capacity(np.vstack([data[:-200], last]))
        u.calibrate()  # This fits on other rows, and train() must not start from it.
        problem.train(holdout=slice(-200, None), steps=20)
        shapes.append(np.r_[u.uncertainty_set.center, u.uncertainty_set.scale.ravel()])
    assert shapes[0] == approx(shapes[1])


@pytest.mark.parametrize("kappa", [0, -0.3, 0.1])
def test_without_beta_the_cvar_is_driven_to_kappa(kappa):
    case = problems.skewed_portfolio(rows=400, fresh=1)
    result = case.problem.train(beta=None, kappa=kappa, steps=40)
    case.problem.solve()
    assert np.sort(case.excess(case.u.data))[-20:].mean() == approx(kappa, abs=1e-3)
    assert result.certificate is None and result.rows["training"] == 400


def test_learning_the_size_keeps_the_given_shape():
    problem, u, _ = capacity(skewed(500), lr.Ellipsoidal([1, 1, 1], [1, 2, 3]))
    assert not problem.train(learn="size").history
    assert u.uncertainty_set.center == approx([1, 1, 1])
    assert u.uncertainty_set.scale == approx([1, 2, 3])


def test_back_ends_agree():
    results = [capacity(skewed(1500))[0].train(steps=30, backend=b) for b in ("moreau", "diffcp")]
    assert results[0].learned
    assert results[0].objective == approx(results[1].objective, rel=1e-3)


@pytest.mark.parametrize("factor", [1e-4, 1e5])
@pytest.mark.parametrize("what", ["data", "constraint", "objective"])
def test_units_do_not_matter(what, factor):
    def trained(data=1, constraint=1, objective=1):
        u, x = lr.UncertainParameter(3, data=data * skewed(1200)), cp.Variable(3)
        rows = [constraint * u[0] <= constraint * x[0], u[1:] <= x[1:]]
        problem = lr.RobustProblem(cp.Minimize(objective * cp.sum(x)), rows)
        return problem.train(steps=30).objective / data / objective

    assert trained(**{what: factor}) == approx(trained(), rel=2e-3)


def test_constant_and_collinear_columns():
    def widened(data):
        return np.c_[data, np.full(len(data), 0.7), data[:, 0] - 2 * data[:, 1]]

    problem, _, x = capacity(widened(skewed(1500)))
    result = problem.train(steps=60)
    problem.solve()
    assert result.learned and x.value[3] == approx(0.7, abs=1e-6)
    assert 0.01 < (widened(skewed(50_000, 1)) > x.value + 1e-6).any(axis=1).mean() <= 0.05


def test_a_paired_context_meets_only_its_own_row():
    rng = np.random.default_rng(0)
    sides = rng.choice([-1.0, 1.0], 3000)
    u = lr.UncertainParameter((), data=rng.normal(-1.5 * sides, 1))
    side, x = lr.ContextParameter((), sides), cp.Variable()
    problem = lr.RobustProblem(cp.Minimize(x), [side * u <= x])
    problem.train(steps=20)
    # On its own rows, side * u is normal about -1.5. Against all rows, x would have to be near 3.
    violations = []
    for side.value in (-1, 1):
        violations.append(norm.sf(problem.solve() + 1.5))
    assert 0.02 < np.mean(violations) <= 0.05


def test_sizes_that_are_infeasible_are_avoided():
    problem, _, x = capacity(np.random.default_rng(0).normal(size=(3000, 2)), limit=2.4)
    problem.train(steps=30)
    problem.solve()
    assert problem.status == "optimal" and 1 - norm.cdf(x.value).prod() <= 0.05


def test_maximize_with_an_uncertain_objective():
    returns = problems.skewed_portfolio(rows=2000, fresh=50_000)
    x = cp.Variable(10, nonneg=True)
    problem = lr.RobustProblem(cp.Maximize(returns.u @ x - cp.sum_squares(x)), [cp.sum(x) == 1])
    result = problem.train(steps=60)
    value = problem.solve()
    assert value == approx(result.objective) and value > result.standard_objective
    assert 0.02 < (returns.fresh @ x.value - x.value @ x.value < value).mean() <= 0.05


def test_same_seed_same_set_and_no_global_state():
    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist()

    before, (problem, u, _) = states(), capacity(skewed(800))
    first, other, again = (problem.train(seed=seed, steps=20).sets[u] for seed in (0, 1, 0))
    assert np.array_equal(first.scale, again.scale) and first.radius == again.radius
    assert not np.array_equal(first.scale, other.scale)
    assert states() == before


def test_an_interrupt_leaves_the_problem_as_it_was():
    case = problems.newsvendor(fresh=1)
    for parameter, rows in case.instances.items():
        parameter.value = rows[3]
    value, installed = case.problem.solve(), case.u.uncertainty_set
    decisions = [v.value.copy() for v in case.problem.constraints[0].variables()]

    def interrupt(step):
        if step.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        case.problem.train(callback=interrupt)
    assert case.u.uncertainty_set is installed and case.problem.value == value
    for variable, old in zip(case.problem.constraints[0].variables(), decisions, strict=True):
        assert np.array_equal(variable.value, old)
    assert case.problem.solve() == value


def test_a_certificate_lapses_when_a_set_or_a_fixed_parameter_changes():
    u, x, margin = lr.UncertainParameter(3, data=skewed(500)), cp.Variable(3), cp.Parameter(value=1)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u + margin <= x])
    result = problem.train(learn="size")
    assert problem.certificate.eta == 0.05 and "at most 5%" in str(result)
    margin.value = 2
    assert problem.certificate is result.certificate is None and "no longer" in str(result)
    margin.value = 1
    u.uncertainty_set = u.uncertainty_set.scaled(0.5)
    assert problem.certificate is None


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (lambda: capacity(skewed(40)), {}, lr.DataError, r"at least 69.*eta=0\.096"),
        (lambda: capacity(skewed(500), limit=-5), {}, lr.TrainingError, "infeasible at every"),
        (lambda: capacity(skewed(500), limit=2), {}, lr.TrainingError, "safest size"),
        (lambda: capacity(skewed(500)), {"eta": 5}, lr.DataError, "eta"),
        (lambda: capacity(skewed(500)), {"learn": "all"}, lr.DataError, "learn"),
        (lambda: capacity(skewed(500)), {"holdout": [1, 1]}, lr.DataError, "holdout"),
        (lambda: capacity(skewed(500) * [1, np.nan, 1]), {}, lr.DataError, "row 0, column 1"),
        (lambda: capacity(skewed(500), lr.Box([0, 0])), {}, lr.DataError, "center has shape"),
    ],
)
def test_bad_input(make, options, error, message):
    with pytest.raises(error, match=message):
        make()[0].train(**options)


def test_bad_models():
    u, x = lr.UncertainParameter(3, data=skewed(200)), cp.Variable(3)
    short = lr.ContextParameter(3, skewed(199))
    for objective, constraint, error, message in [
        (cp.sum(x), x <= u, lr.TrainingError, "unbounded at every"),
        (cp.sum(x), lr.UncertainParameter(3) <= x, lr.DataError, "no data"),
        (-cp.norm(x), u <= x, lr.RobustRuleError, "DCP"),
        (cp.sum(x), u + short <= x, lr.DataError, "differs in length"),
        (cp.sum(x), u + cp.Parameter(name="p") <= x, lr.ModelError, "p has no value"),
    ]:
        with pytest.raises(error, match=message):
            lr.RobustProblem(cp.Minimize(objective), [constraint]).train()


def test_solving_loads_no_learning_libraries():
    script = """
import sys, cvxpy as cp, numpy as np, lropt_dsl as lr
u, x = lr.UncertainParameter(2, data=np.arange(200.0).reshape(100, 2) % 7), cp.Variable(2)
lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]).solve()
print(sorted({"torch", "sklearn", "matplotlib", "pandas"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_solver_noise_in_a_flat_piece_is_no_violation():
    output = np.random.default_rng(0).normal(80, 5, (1500, 2))
    u, bid = lr.UncertainParameter(2, data=output), cp.Variable(nonneg=True)
    problem = lr.RobustProblem(cp.Maximize(5e4 * bid - 12e4 * cp.pos(bid - cp.sum(u))))
    problem.train(learn="size")
    problem.solve()
    assert 0.02 < norm.cdf(bid.value, 160, 5 * np.sqrt(2)) <= 0.05
    assert problem.evaluate({u: output}).violation == approx(
        (output.sum(axis=1) < bid.value).mean()
    )


@pytest.mark.parametrize(("offset", "ratio"), [(1e6, 1), (0, 1e5), (0, 1e7)])
def test_large_numbers_beside_small_ones_hide_no_violation(offset, ratio):
    data = offset + np.random.default_rng(0).uniform(1, 2, (2000, 2))
    u, x = lr.UncertainParameter(2, lr.Box(offset + 1.5, 0.25, 1), data), cp.Variable(2)
    if offset:
        problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x])
    else:
        problem = lr.RobustProblem(
            cp.Maximize([1 / ratio, 1] @ x), [cp.multiply(u, x) <= [ratio, 1]]
        )
    expected = (data > offset + 1.75).any(axis=1).mean()
    assert problem.evaluate({u: data}).violation == approx(expected, abs=0.01)


def test_a_size_at_which_the_set_is_empty_is_not_certified():
    data = np.random.default_rng(0).uniform(0, 1, (600, 2))
    u = lr.UncertainParameter(2, lr.Ellipsoidal([-3, -3], 1) & lr.Box.from_bounds(0, 1), data)
    x = cp.Variable(2, bounds=[5, 6])  # Every decision is safe, so the set may shrink away.
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x])
    assert problem.train().certificate and problem.solve() == approx(10)
