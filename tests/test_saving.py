"""save and load: every kind of set, files from version 1, and files that must be refused."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lropt_dsl as lr

FIXTURES = Path(__file__).parent / "fixtures"
# RandomState's stream is frozen, so the fixtures' data can always be made again.
CONTEXTS = np.random.RandomState(0).uniform(-1, 1, (200, 1))
ROWS = 3 + CONTEXTS + np.random.RandomState(1).gamma(2, 0.3, (200, 2))
FACES = np.array([[1.0, 0], [0, 1], [-1, -1]])


def sampler(contexts, k, rng):
    return 3 + contexts[:, None] + rng.gamma(2, 0.3, (len(contexts), k, 2))


def linear():
    return torch.nn.utils.skip_init(torch.nn.Linear, 1, 2).apply(
        lambda layer: [torch.nn.init.ones_(value) for value in layer.parameters()]
    )


SETS = {
    "ellipsoid": lambda z: lr.Ellipsoidal(),
    "box": lambda z: lr.Box(),
    "norm-ball": lambda z: lr.NormBall(3),
    "budget": lambda z: lr.Budget(1.5),
    "polyhedron": lambda z: lr.Polyhedral(sp.csr_array(FACES), [6, 6, -2]),
    "scenarios": lambda z: lr.Scenarios(ROWS[:5]),
    "union-of-balls": lambda z: lr.UnionOfBalls(ROWS[:3], p=np.inf),
    "sparse": lambda z: lr.Ellipsoidal(sp.coo_array([3.0, 0]), sp.eye_array(2, 3)),
    "intersection": lambda z: lr.Ellipsoidal() & lr.Box.from_bounds(0, 8),
    "convex": lambda z: lr.Box() & lr.ConvexSet(lambda v: [cp.norm(v) <= 9]),
    "union": lambda z: lr.Box() | lr.Ellipsoidal([6, 1], 1, 1),
    "sum": lambda z: lr.Box([3, 3], 1, 1) + lr.Ellipsoidal(0, 1, 0.1),
    "wasserstein": lambda z: lr.Wasserstein(0.1, clusters=4, support=lr.Box.from_bounds(0, 9)),
    "contextual": lambda z: lr.Ellipsoidal(context=z) & lr.Box.from_bounds(0, 9),
    "predictor": lambda z: lr.Box(context=z, predictor=linear()),
    "given-center": lambda z: lr.Ellipsoidal(center=[3.5, 3.5], context=z),
    "sampler": lambda z: lr.ConformalUnion(z, sampler, k=3),
    "flow": lambda z: lr.ConformalUnion(z, k=3),
}


def declare(kind="ellipsoid", rows=ROWS):
    """The same problem on every call, in new leaves."""
    z = lr.ContextParameter(1, CONTEXTS, value=[0.5])
    u, x = lr.UncertainParameter(2, SETS[kind](z), rows), cp.Variable(2, nonneg=True)
    limit, load = cp.Parameter(value=10.0), u @ x
    load = lr.cvar(load, 0.1) if kind == "wasserstein" else load
    goal = cp.Maximize([1, 1.2] @ x - 0.1 * cp.sum_squares(x))
    return lr.RobustProblem(goal, [load <= limit]), u, x, limit


def train(problem, kind):
    learn = "size" if kind in ("flow", "sampler", "wasserstein") else "shape"
    problem.train(0.2, None if learn == "shape" and kind != "ellipsoid" else 0.1, 0, learn, steps=3)


def decision(kind, path):
    problem, _, x, _ = declare(kind)
    problem.load(path)
    problem.solve()
    return x.value


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    problem, u, x, _ = declare()
    train(problem, "ellipsoid")
    problem.save(path := tmp_path_factory.mktemp("saved") / "model.lropt")
    return problem, u, x, path


@pytest.mark.parametrize("kind", SETS)
def test_every_kind_of_set_comes_back(kind, tmp_path):
    problem, u, x, _ = declare(kind)
    if kind in ("polyhedron", "intersection", "sparse", "predictor", "given-center"):
        train(problem, kind)
    u.uncertainty_set = u.uncertainty_set.scaled(1.1)
    problem.save(tmp_path / "a")
    other, v, y, _ = declare(kind)
    other.load(tmp_path / "a")
    assert repr(v.region()) == repr(u.region())
    for _ in range(2):  # It also grows as the original does.
        assert other.solve() == pytest.approx(problem.solve(), rel=1e-9)
        assert_allclose(y.value, x.value, atol=1e-8)
        for each in (u, v):
            each.uncertainty_set = each.uncertainty_set.scaled(1.3)


@pytest.mark.parametrize("kind", SETS)
def test_version_1_files_give_the_decisions_of_the_problems_that_wrote_them(kind):
    expected = json.loads((FIXTURES / "v1" / "decisions.json").read_text())[kind]
    assert_allclose(decision(kind, FIXTURES / "v1" / f"{kind}.lropt"), expected, atol=1e-4)


def test_a_new_process_gives_the_same_decisions(trained, tmp_path):
    problem, _, x, path = trained
    contextual, _, y, _ = declare("contextual")
    contextual.save(tmp_path / "a")
    problem.solve(), contextual.solve()
    script = (
        "import sys, test_saving as t; pairs = zip(['ellipsoid', 'contextual'], sys.argv[1:]); "
        "print([t.decision(*pair).tolist() for pair in pairs])"
    )
    folders = os.pathsep.join(map(str, FIXTURES.parents[:2]))
    command = [sys.executable, "-c", script, path, tmp_path / "a"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folders})
    assert_allclose(json.loads(output), [x.value, y.value], atol=1e-10)


def test_the_certificate_holds_for_the_values_it_was_issued_for(trained, tmp_path):
    other, v, _, limit = declare()
    limit.value = 11
    other.load(trained[3])
    assert (other.certificate, limit.value) == (None, 11)
    other.save(tmp_path / "a")
    other.load(tmp_path / "a")
    limit.value = 10
    assert other.certificate == trained[0].certificate is not None
    v.uncertainty_set = v.uncertainty_set.scaled(0.5)
    other.save(tmp_path / "a")
    other.load(tmp_path / "a")
    assert other.certificate is None


def test_unseen_rows_come_back_only_with_the_same_data(trained):
    unseen = trained[1].uncertainty_set.origin.unseen
    for rows, expected in ((ROWS, unseen), (ROWS[::-1], [])):
        other, v, _, _ = declare(rows=rows)
        other.load(trained[3])
        assert_array_equal(v.uncertainty_set.origin.unseen, expected)
        assert v.declared.omits_shape


def test_a_server_needs_no_data(trained):
    other, _, _, _ = declare(rows=None)
    other.load(trained[3])
    assert other.certificate == trained[0].certificate
    assert other.solve() == pytest.approx(trained[0].solve())


def test_parameters_in_a_set_stay_parameters(tmp_path):
    def build(**fixed):
        x, given = cp.Variable(), {"center": cp.Parameter(), "radius": cp.Parameter()}
        u = lr.UncertainParameter(2, lr.Box(scale=1, **given | fixed))
        return lr.RobustProblem(cp.Minimize(x), [cp.sum(u) <= x]), u, given

    problem, u, _ = build()
    u.uncertainty_set = u.uncertainty_set.scaled(3)
    problem.save(tmp_path / "a")
    other, _, given = build()
    other.load(tmp_path / "a")
    given["center"].value, given["radius"].value = 1, 2
    assert other.solve() == pytest.approx(2 * (1 + 3 * 2))
    with pytest.raises(lr.ModelError, match="Parameter in its radius"):
        build(radius=1)[0].load(tmp_path / "a")


def varied(**changes):
    """A model with something of every kind, of which any one part can be changed."""
    o = {"sense": cp.Minimize, "weight": 2.0, "atom": cp.abs, "p": 2, "M": 50, "top": 5, "k": 1}
    o |= {"entry": 0, "mask": [1, 0], "integer": False, "ball": 4, "columns": "ab", "far": 100}
    o |= changes
    data = pd.DataFrame(ROWS, columns=list(o["columns"]))
    u = lr.UncertainParameter(2, lr.ConvexSet(lambda v: [cp.norm1(v) <= o["ball"]]), data)
    x, rule = cp.Variable(2, bounds=[0, o["top"]]), lr.DecisionRule((), u, o["mask"])
    X, n = cp.Variable((2, 2), PSD=True), cp.Variable(integer=o["integer"])
    constraints = [
        o["weight"] * cp.pos(x[0] - o["far"]) + u[o["entry"]] <= rule,
        o["atom"](x) + cp.huber(x, o["M"]) <= np.array([1, np.inf]),
        cp.norm(o["k"] * sp.eye_array(2) @ x, o["p"]) <= cp.log_det(X) + n,
        cp.quad_form(x, np.eye(2)) + cp.lambda_max(X) <= cp.Parameter(nonneg=True),
    ]
    return lr.RobustProblem(o["sense"](cp.sum(x)), constraints[: o.get("count", 4)]), u


CHANGES = {"sense": cp.Maximize, "weight": 2.00001, "atom": cp.pos, "p": 3, "M": 60, "top": 6}
CHANGES |= {"entry": 1, "mask": [0, 1], "integer": True, "ball": 5, "columns": "ba", "far": 101}


@pytest.mark.parametrize("change", [*CHANGES.items(), ("k", 2), ("count", 3)], ids=lambda c: c[0])
def test_a_different_model_is_refused(change):
    problem, u = varied(**dict([change]))
    before = dict(vars(u))
    with pytest.raises(lr.ModelError, match="different model"):
        problem.load(FIXTURES / "v1" / "varied.lropt")
    assert all(vars(u)[name] is value for name, value in before.items())


def test_rounding_in_a_constant_is_not_a_different_model():
    problem, u = varied(weight=np.nextafter(2, 3))
    before = u.uncertainty_set
    problem.load(FIXTURES / "v1" / "varied.lropt")
    assert u.uncertainty_set is not before


def test_a_contextual_set_must_be_declared_as_it_was():
    with pytest.raises(lr.ModelError, match="a context"):
        declare("box")[0].load(FIXTURES / "v1" / "predictor.lropt")
    with pytest.raises(lr.ModelError, match="Declare"):
        declare("flow")[0].load(FIXTURES / "v1" / "sampler.lropt")


def test_damage_anywhere_is_refused_or_harmless(trained, tmp_path):
    content, (problem, u, _, _) = trained[3].read_bytes(), declare()
    flipped = [bytearray(content) for _ in range(0, len(content), 13)]
    for i, each in enumerate(flipped):
        each[13 * i] ^= 0x41
    refused = 0
    for each in [b"", b"a,b\n1,2\n", content[:-9], content[: len(content) // 2], *flipped]:
        (tmp_path / "a").write_bytes(each)
        before = dict(vars(u))
        try:
            problem.load(tmp_path / "a")
        except lr.DataError as error:
            refused += "damaged" in str(error)
            assert all(vars(u)[name] is value for name, value in before.items())
        else:  # The byte was one that zip readers ignore, such as a date.
            assert_array_equal(u.region().scale, trained[1].region().scale)
            assert problem.certificate == trained[0].certificate
    assert refused > 0.8 * len(flipped)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def edited(source, target, edit, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["manifest.json"])
    edit(manifest, files)
    with zipfile.ZipFile(target, "w", compression) as archive:
        for name, content in (files | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return target


def arrays(manifest):
    return manifest["uncertain"][0]["set"]["arrays"]


def replacing(name, content):
    return lambda manifest, files: files.update({arrays(manifest)[name]["$array"]: content})


def vast_and_sparse(manifest, files):
    files.update({"i": npy([[0], [0]]), "v": npy([1.0])})
    parts = {"indices": {"$array": "i"}, "values": {"$array": "v"}}
    arrays(manifest)["scale"] = {"shape": [2, 10**12], **parts}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m, f: m.update(version=2), "version 2.*Upgrade"),
        (lambda m, f: m.update(format="other"), "format"),
        (lambda m, f: m.update(uncertain=[]), "damaged"),
        (lambda m, f: m["certificate"].update(eta=1e-6), "certificate"),
        (lambda m, f: m["uncertain"][0]["set"].update(kind="blob"), "blob"),
        (lambda m, f: arrays(m).pop("radius"), "lacks"),
        (lambda m, f: arrays(m).update(scale=arrays(m)["center"]), "twice"),
        (replacing("center", npy(np.zeros(3))), "shape"),
        (replacing("center", npy([np.nan, 0])), "NaN"),
        (replacing("radius", npy(-1.0)), "empty"),
        (replacing("center", npy(np.array([None, None]))), "numbers"),
        (
            replacing("center", npy([0.0]).replace(b"(1,), }" + b" " * 12, b"(%d,), }" % 1e12)),
            "size",
        ),
        (vast_and_sparse, "impossible"),
    ],
)
def test_inconsistent_content_is_refused(trained, tmp_path, edit, message):
    problem = declare()[0]
    with pytest.raises(lr.DataError, match=message):
        problem.load(edited(trained[3], tmp_path / "a", edit))
    assert problem.certificate is None


def test_an_absurd_number_of_balls_is_refused(tmp_path):
    def edit(manifest, files):
        state = manifest["uncertain"][0]["set"]["state"]
        state["volumes"], state["model"]["k"] = [[1, 0.0]], 10**10

    path = edited(FIXTURES / "v1" / "sampler.lropt", tmp_path / "a", edit)
    with pytest.raises(lr.DataError, match="more balls"):
        declare("sampler")[0].load(path)


def test_nothing_is_decompressed(trained, tmp_path):
    path = edited(trained[3], tmp_path / "a", lambda m, f: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(lr.DataError, match="compressed"):
        declare()[0].load(path)


def test_an_interrupt_leaves_the_earlier_file(trained, tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    (path := tmp_path / "a").write_bytes(b"earlier")
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        trained[0].save(path)
    assert {p: p.read_bytes() for p in tmp_path.iterdir()} == {path: b"earlier"}


def test_running_out_of_space_leaves_the_earlier_file(trained, tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "a").write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            trained[0].save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(path.resolve())
    assert {p: p.read_bytes() for p in tmp_path.iterdir()} == {path: b"earlier"}


def test_swapped_parameters_and_other_instances(tmp_path):
    rows, path = np.random.default_rng(0).normal([0, 100], 1, (300, 2)), tmp_path / "state"

    def declared(order=(0, 1), prices=(1, 2)):
        price, x = lr.ContextParameter((), prices, paired=False), cp.Variable(2)
        each = [lr.UncertainParameter((), lr.Box(), rows[:, i]) for i in order]
        return lr.RobustProblem(cp.Minimize(cp.sum(x)), [price * each[0] <= x[0], each[1] <= x[1]])

    (problem := declared()).train(learn="size")
    problem.save(path)
    with pytest.raises(lr.ModelError, match="another parameter's place"):
        declared(order=(1, 0)).load(path)
    for prices, certified in (((1, 2), True), ((-1, -2), False)):
        (other := declared(prices=prices)).load(path)
        assert (other.certificate is not None) is certified
