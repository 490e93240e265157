"""Split conformal calibration: the rank, the rows that it uses, and the coverage that follows."""

import cvxpy as cp
import numpy as np
import pytest
import torch

import lropt_dsl as lr
from lropt_dsl.calibration.ball_count import inflection, log_volumes
from lropt_dsl.calibration.conformal import calibration_split, conformal_rank


def interval(rows):
    """A parameter whose scores are 1 to `rows`, so that its radius is the rank."""
    return lr.UncertainParameter((), lr.Box(0, 1), np.arange(1.0, rows + 1)[::-1])


@pytest.mark.parametrize(
    ("rows", "alpha", "rank"),
    [
        (99, 0.45, 55),
        (99, 1 - 0.55, 55),
        (19, 0.05, 19),
        (100, 0.05, 96),
        (9, 0.7, 3),
        (2, 1 / 3, 2),
    ],
)
def test_the_radius_is_the_score_of_the_conformal_rank(rows, alpha, rank):
    assert interval(rows).calibrate(alpha).radius == rank


def test_the_rank_matches_integer_arithmetic():
    for rows in range(1, 200):
        for percent in range(1, 100):
            assert conformal_rank(rows, percent / 100) == -(-(rows + 1) * (100 - percent) // 100)


@pytest.mark.parametrize(("alpha", "needed"), [(0.05, "19"), (0.003, "333"), (1e-14, r"\d{14}")])
def test_too_few_rows_are_refused_with_the_number_needed(alpha, needed):
    u = interval(18)
    before = u.calibrate(0.5)
    with pytest.raises(lr.DataError, match=f"at least {needed}"):
        u.calibrate(alpha)
    assert u.uncertainty_set is before


@pytest.mark.parametrize("alpha", [0, 1, -0.1, np.nan, "0.1"])
def test_alpha_is_a_probability(alpha):
    with pytest.raises(lr.DataError, match="alpha"):
        interval(50).calibrate(alpha)


def draw(rng, rows):
    z = rng.uniform(-1, 1, (rows, 1))
    return z, sampler(z, 1, rng)[:, 0]


def sampler(contexts, k, rng):
    noise = rng.standard_t(4, (len(contexts), k, 2)) * np.exp(contexts[:, None])
    return contexts[:, None] * [3, -1] + noise @ [[1, 0.5], [0, 1]]


REGIONS = {
    "box": lambda z: lr.Box(),
    "ellipsoid": lambda z: lr.Ellipsoidal(),
    "contextual box": lambda z: lr.Box(context=z),
    "contextual ellipsoid": lambda z: lr.Ellipsoidal(context=z),
    "union": lambda z: lr.ConformalUnion(z, lambda c, k, _: c[:, None] * np.ones((k, 2)).cumsum(0)),
}


@pytest.mark.parametrize("name", REGIONS)
def test_mean_coverage_over_repeated_calibrations(name):
    """With n = 11 or 22 rows the rank gives 10/12 or 19/23. One rank less is under 0.8."""
    rng, coverages = np.random.default_rng(0), []
    for seed in range(150):
        (contexts, rows), (new_contexts, new) = draw(rng, 22), draw(rng, 60)
        z = lr.ContextParameter(1, contexts)
        u = lr.UncertainParameter(2, REGIONS[name](z), rows)
        fitted = u.calibrate(0.2, seed)
        coverages.append((u.scores(fitted, new, {z: new_contexts}, np.arange(60)) <= 1).mean())
    expected = {11: 10 / 12, 22: 19 / 23}[len(fitted.origin.unseen)]
    assert np.mean(coverages) == pytest.approx(expected, abs=3 * np.std(coverages) / np.sqrt(150))


POSITIVE = lr.Polyhedral(-np.eye(2), np.full(2, 30.0))
SQUARE = np.vstack([np.eye(2), -np.eye(2)])
SIZED = {
    **REGIONS,
    "1-norm": lambda z: lr.NormBall(1),
    "contextual 3-norm": lambda z: lr.NormBall(3, context=z),
    "given radius": lambda z: lr.Ellipsoidal(radius=7, context=z),
    "budget": lambda z: lr.Budget(1.5),
    "polyhedron": lambda z: lr.Polyhedral(SQUARE, [1, 2, 1, 3]),
    "balls": lambda z: lr.UnionOfBalls([[-2, 1], [2, -1]]),
    "sampled union": lambda z: lr.ConformalUnion(z, sampler, p=np.inf),
    "either": lambda z: lr.Box([2, 0], 1) | lr.Ellipsoidal([-2, 0], 1),
    "sum": lambda z: lr.Ellipsoidal() + lr.Box(0, 0.1, 1),
    "supported": lambda z: lr.Ellipsoidal() & POSITIVE,
    "supported contextual": lambda z: lr.Box(context=z) & POSITIVE,
    "supported union": lambda z: POSITIVE & lr.ConformalUnion(z, sampler, 3),
}


@pytest.mark.parametrize("name", SIZED)
def test_the_region_holds_exactly_the_rank_among_the_held_out_rows(name):
    contexts, rows = draw(np.random.default_rng(1), 40)
    z = lr.ContextParameter(1, contexts)
    u = lr.UncertainParameter(2, SIZED[name](z), rows)
    u.calibrate(0.5)  # An earlier size leaves no trace.
    held, inside = u.calibrate(0.2).origin.unseen, 0
    for z.value, row in zip(contexts[held], rows[held], strict=True):
        inside += u.region().contains(row)
    assert inside == {20: 17, 40: 33}[len(held)]


def test_rows_outside_a_fixed_support_count_as_missed():
    rows = np.r_[np.arange(1.0, 97), -0.5, -0.5, -0.5]
    u = lr.UncertainParameter(1, lr.Box(0, 1) & lr.Polyhedral([[-1]], [0]), rows)
    assert u.calibrate(0.05).contains([[95], [95.5], [-0.1]]).tolist() == [True, False, False]
    with pytest.raises(lr.DataError, match="outside its fixed bounds"):
        u.calibrate(0.02)


@pytest.mark.parametrize(
    "declare",
    [
        lambda z: lr.Ellipsoidal(),
        lambda z: lr.Ellipsoidal(context=z),
        lambda z: lr.Box(context=z, predictor=torch.nn.Linear(1, 2)),
        lambda z: lr.ConformalUnion(z, k=2),
    ],
)
def test_calibration_rows_fit_nothing_and_stop_nothing(declare):
    contexts, rows = draw(np.random.default_rng(2), 60)
    spoiled, z = rows.copy(), lr.ContextParameter(1, contexts)
    spoiled[calibration_split(np.zeros(60, bool), 0.05, True, 0)[1]] *= -50
    z.value, declared = [0.3], declare(z)
    first, second = (lr.UncertainParameter(2, declared, v).region() for v in (rows, spoiled))
    assert second.radius > 5 * first.radius
    for name in first.arrays().keys() - {"radius"}:
        np.testing.assert_array_equal(first.arrays()[name], second.arrays()[name])


@pytest.mark.parametrize("beta", [0.05, None])
def test_calibration_after_training_uses_only_rows_that_training_did_not(beta):
    rows = np.random.default_rng(3).lognormal(size=(400, 2))
    u, x = lr.UncertainParameter(2, data=rows), cp.Variable(2)
    holdout = None if beta is None else slice(-99, None)
    lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]).train(beta=beta, holdout=holdout, steps=5)
    trained, calibrated = u.uncertainty_set, u.calibrate(0.1)
    if beta is None:  # Every row trained, so the shape is fitted again, to the others.
        others = np.delete(rows, calibrated.origin.unseen, axis=0)
        np.testing.assert_allclose(calibrated.center, others.mean(axis=0))
    else:
        np.testing.assert_array_equal(calibrated.scale, trained.scale)
        assert calibrated.contains(rows[-99:]).sum() == 90


def test_a_set_without_a_size_or_without_data_is_refused():
    with pytest.raises(lr.DataError, match="size"):
        lr.UncertainParameter(1, lr.Scenarios(), np.arange(50.0)).calibrate()
    with pytest.raises(lr.DataError, match="no data"):
        lr.UncertainParameter(1).calibrate()


def test_the_inflection_is_the_first_small_step_of_a_convex_curve():
    # log V = 1 / K falls by 1 / (K (K + 1)), which is first under 0.02 at K = 7.
    assert inflection({k: 1 / k for k in range(1, 31)}) == 7
    assert inflection({k: 1 / k + 900 for k in range(1, 31)}) == 7
    assert inflection({1: 3.0, 2: 3.01, 3: 1.0, 4: 0.99}) == 3


def test_one_ball_has_the_volume_of_its_closed_form():
    rng = np.random.default_rng(4)
    points, draws = rng.normal(size=(4000, 1)), rng.normal(size=(4000, 30, 1))
    volumes = log_volumes(points, draws, np.array([3.0]), 2)
    assert np.exp(volumes[1]) == pytest.approx(2 * 1.96 * np.sqrt(2), rel=0.03)
