"""Results are the same in this process, in joblib's workers, and on a Dask cluster."""

import os
import threading

import cvxpy as cp
import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import lropt_dsl as lr
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.parallel import mapped

ROWS = np.random.default_rng(0).lognormal(0, 0.7, (900, 2))
PRICES = np.random.default_rng(1).uniform(-0.1, 3, (300, 2))


def declare(integer=False):
    u, x = lr.UncertainParameter(2, lr.Box(), ROWS[:400]), cp.Variable(2, integer=integer)
    price = cp.Parameter(2, value=[1, 5])
    return lr.RobustProblem(cp.Minimize(price @ x), [u <= x]), u, x, price


def assert_same(first, second, x):
    assert_array_equal(first.statuses, second.statuses)
    assert_array_equal(first.values, second.values)
    assert_array_equal(first[x], second[x])


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs=local,
        ) as machines,
        distributed.Client(machines, set_as_default=False) as client,
    ):
        yield client


def on(client):
    return joblib.parallel_config(backend="dask", client=client)


@pytest.mark.parametrize(("integer", "count"), [(False, 300), (True, 20)])
def test_a_batch_does_not_depend_on_n_jobs(integer, count):
    problem, _, x, price = declare(integer)
    problem.solve()  # A solved problem holds what cannot be pickled.
    rows = {price: PRICES[:count]}
    alone = problem.solve_many(rows)
    assert_same(problem.solve_many(rows, n_jobs=2), alone, x)
    assert_array_equal(alone.solved, (PRICES[:count] > 0).all(axis=1))


def test_a_workers_new_leaves_never_share_an_id_with_the_models():
    x = [cp.Variable() for _ in range(20_000)][-1]  # Far past any id that a worker has reached.
    model = Model(cp.Minimize(x), [])
    results = mapped(lambda _: (cp.Variable().id, x), range(2), model, 2)
    assert all(new > x.id and returned is x for new, returned in results)


def test_refusals_come_back_from_workers():
    x, radius = cp.Variable(), cp.Parameter()
    u = lr.UncertainParameter((), lr.Box(0, 1, radius))
    radii = np.arange(-1.0, 19)
    result = lr.RobustProblem(cp.Minimize(x), [u <= x]).solve_many({radius: radii}, n_jobs=2)
    assert list(result.errors) == [0]
    assert_allclose(result.values[1:], radii[1:], atol=1e-6)
    with pytest.raises(lr.RobustRuleError):
        problem = lr.RobustProblem(cp.Minimize(x), [u * cp.sqrt(x) * x <= 1])
        problem.solve_many({radius: radii}, n_jobs=2)


def test_what_cannot_be_sent_is_named():
    problem, _, x, price = declare()
    x.lock = threading.Lock()
    with pytest.raises(lr.DataError, match="n_jobs=1"):
        problem.solve_many({price: PRICES}, n_jobs=2)


def test_a_callback_sees_every_restart():
    steps = []
    declare()[0].train(0.1, steps=3, restarts=1, callback=steps.append, n_jobs=2)
    assert [each.step for each in steps] == [0, 1, 2] * 2


def test_a_lost_worker_changes_nothing(cluster, tmp_path):
    from distributed import WorkerPlugin

    lost = tmp_path / "lost"

    class Failure(WorkerPlugin):
        """The first worker to finish a task dies before it can hand the result over."""

        def transition(self, key, start, finish, **details):
            if start == "executing" and not lost.exists():
                lost.touch()
                os._exit(1)

    problem, _, x, price = declare()
    cluster.register_plugin(Failure())
    with on(cluster):
        spread = problem.solve_many({price: PRICES})
    assert lost.exists()
    assert_same(spread, problem.solve_many({price: PRICES}), x)


def test_restarts_on_a_cluster(cluster):
    (problem, u, _, _), (other, v, _, _) = declare(), declare()
    alone = problem.train(0.1, steps=20, restarts=2)
    with on(cluster):
        spread = other.train(0.1, steps=20, restarts=2, n_jobs=-1)
    assert alone.learned
    assert (spread.history, spread.certificate) == (alone.history, alone.certificate)
    assert_array_equal(v.uncertainty_set.scale, u.uncertainty_set.scale)
    assert v.declared.omits_shape
    assert other.solve() == problem.solve()


def test_a_comparison_on_a_cluster(cluster):
    problem = declare()[0]
    sets = {
        "box": (lr.Box(), {"restarts": 1}),
        "ellipsoid": lr.Ellipsoidal() & lr.ConvexSet(lambda v: [v >= 0]),
        "wrong": lr.Box([1, 2, 3]),
    }
    alone = problem.compare(sets, ROWS[-30:], 0.1, steps=5)
    with on(cluster):
        assert_frame_equal(problem.compare(sets, ROWS[-30:], 0.1, steps=5), alone, check_exact=True)
    assert list(alone["error"] != "") == [False, False, True]
