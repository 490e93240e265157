"""Sets that follow a context: their fit, their solves, their errors and their saved state."""

import copy
import json
import pickle
import subprocess
import sys

import cloudpickle
import cvxpy as cp
import numpy as np
import pytest
import torch

import lropt_dsl as lr
from lropt_dsl.learning.contextual import restore_contextual


def linear(rows=40, seed=0):
    """Up to 48 rows are too few to stop a network on, so they fit at once."""
    rng = np.random.default_rng(seed)
    contexts = rng.uniform(-1, 1, (rows, 2))
    return lr.ContextParameter(2, contexts), sampler(contexts, 1, rng)[:, 0]


def sampler(contexts, k, rng):
    return 2 * contexts[:, None] + 0.1 * rng.normal(size=(len(contexts), k, 2))


class Returns(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, z):
        return self.function(z)


def wide(z):
    return 2 * z, torch.tensor([[1.0, 0, 1], [0, 2, 1]]) * z[:, :1, None].exp()


DECLARED = {
    "ellipsoid": lambda z: lr.Ellipsoidal(context=z),
    "box": lambda z: lr.Box(context=z),
    "given center": lambda z: lr.NormBall(3, center=[0.5, 0], context=z),
    "given scale": lambda z: lr.Ellipsoidal(scale=[[1, 0], [1, 2]], context=z),
    "centers": lambda z: lr.Ellipsoidal(context=z, predictor=torch.nn.Linear(2, 2)),
    "scales": lambda z: lr.Box(context=z, predictor=Returns(lambda z: (2 * z, z.exp()))),
    "wide ellipsoid": lambda z: lr.Ellipsoidal(context=z, predictor=Returns(wide)),
    "wide box": lambda z: lr.Box(context=z, predictor=Returns(wide)),
    "union": lambda z: lr.ConformalUnion(z, sampler, 4),
    "flow": lambda z: lr.ConformalUnion(z, k=3, p=1),
}


@pytest.fixture(params=DECLARED)
def model(request):
    z, rows = linear()
    return z, lr.UncertainParameter(2, DECLARED[request.param](z), rows)


def test_solve_follows_the_context_without_recompiling(model):
    (z, u), x = model, cp.Variable(2)
    problem, compiled = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]), set()
    for context in z.data[:3]:
        z.value = context
        region = u.region()
        scale = region.scale * np.eye(2) if region.scale.ndim < 2 else region.scale
        top = region.centers.max(axis=0) if hasattr(region, "centers") else region.center
        dual = {1: np.inf, 2: 2, 3: 1.5, np.inf: 1}[region.p]
        reach = region.radius * np.linalg.norm(scale, dual, axis=1)
        assert problem.solve() == pytest.approx((top + reach).sum(), abs=1e-5)
        assert u.region() is region
        compiled.add(problem.counterpart())
    assert len(compiled) == 1


def test_batched_scores_are_those_of_each_region(model):
    z, u = model
    alone = [u.region().scores(u.data[[i]])[0] for i, z.value in enumerate(z.data[:5])]
    batched = u.scores(u.uncertainty_set, u.data, None, np.arange(5))
    np.testing.assert_allclose(batched, alone, rtol=1e-5)


def test_a_state_and_a_pickle_give_the_same_regions(model):
    z, u = model
    fitted, z.value = u.uncertainty_set, [0.2, -0.7]
    text = json.dumps(fitted.state(), default=np.ndarray.tolist, allow_nan=False)
    assert json.loads(text)["shape"] == [2]
    restored = restore_contextual(u.declared, u.shape, fitted.state())
    for other in (restored, pickle.loads(cloudpickle.dumps(fitted))):
        predicted = other.predict({other.context: z.value[None]})
        arrays = other.at({name: rows[0] for name, rows in predicted.items()}).arrays()
        np.testing.assert_equal(arrays, u.region().arrays())


def test_a_state_is_refused_by_a_set_declared_otherwise():
    z, rows = linear()
    sets = [DECLARED[name](z) for name in ("ellipsoid", "box", "centers", "union", "flow")]
    sets += [
        lr.ConformalUnion(z, sampler, 5),
        *(lr.Ellipsoidal(center=c, context=z) for c in (0, 1)),
    ]
    for saved in sets:
        state = lr.UncertainParameter(2, saved, rows).uncertainty_set.state()
        for other in sets:
            if other is not saved:
                with pytest.raises(lr.DataError, match="does not fit"):
                    restore_contextual(other, (2,), state)


def test_fitting_leaves_global_random_state_alone(model):
    before = torch.get_rng_state()
    restore_contextual(model[1].declared, (2,), model[1].calibrate().state())
    assert torch.equal(before, torch.get_rng_state())


def test_geometry_points_to_the_region(model):
    z, u = model
    for ask in (lambda s: s.contains([0, 0]), lambda s: s.volume(), lambda s: s.middle()):
        with pytest.raises(lr.DataError, match=r"region\(\)"):
            ask(u.uncertainty_set)
    with pytest.raises(lr.ModelError, match=f"{z.name()} has no value"):
        u.region()


def test_what_is_given_is_kept():
    (z, rows), radius = linear(24), cp.Parameter(nonneg=True, value=2.0)
    z.value = [0.5, 0.5]
    region = lr.UncertainParameter(2, lr.Box(center=[7, 8], context=z), rows).region()
    assert region.center.tolist() == [7, 8]
    u = lr.UncertainParameter(2, lr.Box(scale=[1, 3], radius=radius, context=z), rows)
    x = cp.Variable(2)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x])
    for radius.value in (2.0, 5.0):
        assert problem.solve() == pytest.approx(2 + 4 * radius.value, abs=0.2)


def test_a_state_keeps_a_parameter_that_is_still_live():
    (z, rows), center, radius = linear(), cp.Parameter(2, value=[0, 1]), cp.Parameter(value=2.0)
    u = lr.UncertainParameter(2, lr.Box(center, radius=radius, context=z), rows)
    restored = restore_contextual(
        u.declared, (2,), u.calibrate().replace({"radius": radius}).state()
    )
    assert restored.arrays()["center"] is center and restored.radius is radius


def test_the_default_finds_a_nonlinear_mean_and_spread_in_any_units():
    rng, units = np.random.default_rng(0), np.array([1e-4, 1e5])
    t = rng.uniform(-1, 1, (2000, 1))
    rows = np.c_[np.sin(4 * t), t**2] + 0.05 * np.exp(2 * t**2) * rng.normal(size=(2000, 2))
    z = lr.ContextParameter(1, 1e9 + 1e6 * t)
    u = lr.UncertainParameter(2, lr.Ellipsoidal(radius=1, context=z), rows * units)
    for t in (-0.8, 0.0, 0.4):
        z.value, spread = [1e9 + 1e6 * t], 0.05 * np.exp(2 * t**2)
        center, scale = u.region().center / units, u.region().scale / units[:, None]
        np.testing.assert_allclose(center, [np.sin(4 * t), t**2], atol=spread / 2)
        np.testing.assert_allclose(scale @ scale.T / spread**2, np.eye(2), atol=0.4)


@pytest.mark.parametrize("kind", [lr.Ellipsoidal, lr.Box, lr.ConformalUnion])
def test_constant_collinear_and_one_hot_columns(kind):
    rng = np.random.default_rng(1)
    day, t = np.eye(3)[rng.integers(3, size=400)], rng.normal(size=(400, 1))
    share = day @ [[1], [5], [9]] + t + 0.1 * rng.normal(size=(400, 1))
    contexts, rows = np.c_[day, t, 2 * t, np.full(400, 0.1)], np.c_[share, 1 - share, 0 * t + 0.3]
    z = lr.ContextParameter(6, contexts[:200])
    u = lr.UncertainParameter(3, kind(context=z), rows[:200])
    assert (
        u.scores(u.uncertainty_set, rows, {z: contexts}, np.arange(200, 400)) <= 1
    ).mean() > 0.85
    z.value = [0, 1, 0, 0, 0, 0.1]
    highest = u.region().maximize(np.eye(3))[0]
    assert 5 < highest[0] < 5.5
    assert highest[2] == pytest.approx(0.3, abs=1e-12)


@pytest.mark.parametrize("shape", [(), (1,), (2, 1), (2, 3), (150,)])
@pytest.mark.parametrize("kind", [lr.Ellipsoidal, lr.Box, lr.ConformalUnion])
def test_every_shape_of_parameter(kind, shape):
    rng = np.random.default_rng(2)
    z = lr.ContextParameter((), rng.normal(size=48))
    rows = (z.data + 0.001 * rng.normal(size=(*shape[::-1], 48))).T
    u, x = lr.UncertainParameter(shape, kind(context=z), rows), cp.Variable(shape)
    z.value = 1.0
    lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]).solve()
    assert np.all((x.value > 1) & (x.value < 1.05))


def test_a_fresh_predictor_is_fitted_in_any_units_and_the_users_own_is_untouched():
    z, rows = linear(300)
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(2, 2))
    before = copy.deepcopy(module.state_dict())
    u = lr.UncertainParameter(2, lr.Box(context=z, predictor=module), 1e5 * rows)
    z.value = [0.5, -0.25]
    np.testing.assert_allclose(u.region().center, [1e5, -5e4], atol=5e3)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and all(value.grad is None for value in module.parameters())


def test_a_frozen_predictor_is_used_as_it_is():
    (z, rows), module = linear(50), torch.nn.Linear(2, 2).requires_grad_(False)
    u, z.value = lr.UncertainParameter(2, lr.Box(context=z, predictor=module), rows), [1.0, 0.0]
    np.testing.assert_allclose(u.region().center, module.weight[:, 0] + module.bias, atol=1e-6)


@pytest.mark.parametrize(
    ("predictor", "message"),
    [
        (lambda z: z, "torch.nn.Module"),
        (torch.nn.Linear(3, 2), "failed on contexts"),
        (torch.nn.Linear(2, 3), "as the centers"),
        (Returns(lambda z: z.numpy()), "ndarray as the centers"),
        (Returns(lambda z: (z, z[:, 0])), "as the scales"),
        (Returns(torch.log), "NaN"),
        (Returns(lambda z: (z, z / 0)), "NaN or infinite"),
    ],
)
def test_a_bad_predictor_is_named(predictor, message):
    z, rows = linear()
    with pytest.raises(lr.DataError, match=f"predictor.*{message}"):
        lr.UncertainParameter(2, lr.Box(context=z, predictor=predictor), rows).calibrate()


def test_a_predictor_that_fails_on_a_new_context_is_named():
    z, rows = linear()
    u = lr.UncertainParameter(
        2, lr.Box(context=z, predictor=Returns(lambda z: (z + 2).log())), rows
    )
    u.calibrate()
    z.value = [-3, 0]
    with pytest.raises(lr.DataError, match=r"NaN.*\[-3"):
        u.region()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda c, k, rng: np.zeros((k, len(c), 2)), r"shape \(10, 1, 2\)"),
        (lambda c, k, rng: np.zeros((len(c), k)), r"Return shape \(1, 10, 2\)"),
        (lambda c, k, rng: np.full((len(c), k, 2), np.nan), "NaN"),
        (lambda c, k, rng: None, "None"),
        (lr.torch_sampler(lambda z: z), "torch distribution"),
    ],
)
def test_a_bad_sampler_is_named(bad, message):
    z, rows = linear()
    with pytest.raises(lr.DataError, match=message):
        lr.UncertainParameter(2, lr.ConformalUnion(z, bad), rows).calibrate()


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"k": 2.5}, {"k": "best"}, {"p": 0.5}, {"sampler": 3}, {"scale": [1, 0]}]
)
def test_bad_arguments_of_a_union(options):
    with pytest.raises(lr.DataError, match=f"^{next(iter(options))} "):
        lr.ConformalUnion(linear()[0], **options)


def test_centers_depend_only_on_the_seed_and_the_context():
    z, rows = linear()
    normal = lr.torch_sampler(lambda z: torch.distributions.Normal(2 * z, 0.1))
    state = torch.get_rng_state()
    for source in (sampler, normal, None):

        def centers(contexts, seed=0, source=source):
            fitted = lr.UncertainParameter(2, lr.ConformalUnion(z, source), rows).calibrate(
                seed=seed
            )
            return fitted.predict({z: np.array(contexts)})["centers"][-1]

        alone = centers([[0.0, 0.5]])
        np.testing.assert_allclose(centers([[1, 1], [0.3, 0], [-0.0, 0.5]]), alone, atol=1e-12)
        assert abs(centers([[0.0, 0.5]], seed=1) - alone).max() > 0.01
        np.testing.assert_allclose(alone.mean(axis=0), [0, 1], atol=0.2)
    assert torch.equal(state, torch.get_rng_state())


def test_centers_are_the_same_in_a_new_process():
    z, rows = linear()
    declared = lr.ConformalUnion(z, lambda c, k, rng: rng.normal(size=(len(c), k, 2)))
    u, z.value = lr.UncertainParameter(2, declared, rows), [0.1, 0.2]
    code = (
        "import pickle, sys; s = pickle.load(sys.stdin.buffer); "
        "print(s.predict({s.context: [[0.1, 0.2]]})['centers'][0].tolist())"
    )
    sent = cloudpickle.dumps(u.uncertainty_set)
    shown = subprocess.check_output([sys.executable, "-c", code], input=sent)
    assert json.loads(shown) == u.region().centers.tolist()


def test_auto_takes_enough_balls_to_meet_both_modes_and_ignores_the_calibration_rows():
    def modes(contexts, k, rng):
        signs = rng.choice([-1, 1], (len(contexts), k, 1))
        return contexts[:, None] + 50 * signs + rng.normal(size=signs.shape)

    rng = np.random.default_rng(3)
    z = lr.ContextParameter(1, rng.normal(size=600))
    rows, declared = modes(z.data, 1, rng)[:, 0], lr.ConformalUnion(z, modes, "auto")
    fitted = lr.UncertainParameter(1, declared, rows).calibrate()
    # K draws miss a row's mode with probability 2^-K, which is under 0.05 from K = 5.
    assert 5 <= fitted.k < 30 and fitted.radius < 4
    assert fitted.volumes[4] - fitted.volumes[fitted.k] > np.log(5)
    rows[fitted.origin.unseen] += 1000
    assert lr.UncertainParameter(1, declared, rows).calibrate().volumes == fitted.volumes


def test_the_flow_is_nearly_as_sharp_as_the_exact_posterior_of_two_moons():
    from benchmarks.contextual import two_moons, two_moons_posterior

    contexts, rows = two_moons(np.random.default_rng(0), 2500)
    z = lr.ContextParameter(2, contexts)
    flow, exact = (
        lr.UncertainParameter(2, lr.ConformalUnion(z, source), rows).calibrate().radius
        for source in (None, two_moons_posterior)
    )
    assert flow < 1.5 * exact
