"""What a CVXPY user types on a first day. Each mistake gets a typed error that says what to do."""

import traceback
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import lropt_dsl as lr
from lropt_dsl import (
    ContextParameter,
    DataError,
    EmptySetError,
    ModelError,
    RobustProblem,
    RobustRuleError,
    SolveError,
    TrainingError,
    UncertainParameter,
)

PACKAGE = Path(lr.__file__).parent
ROWS = np.random.default_rng(0).lognormal(0, 0.5, (400, 3))
FRAME = pd.DataFrame(ROWS, columns=["north", "south", "east"])


class Model:
    """The README's model, made afresh for each mistake."""

    def __init__(self):
        self.x = cp.Variable(3, name="stock")
        self.u = UncertainParameter(3, data=FRAME, name="demand")
        self.cost = cp.Minimize(cp.sum(self.x))
        self.problem = self.subject_to(self.u <= self.x)

    def subject_to(self, *constraints):
        return RobustProblem(self.cost, constraints)

    def covering(self, *arguments, **options):
        return self.subject_to(UncertainParameter(3, *arguments, **options) <= self.x)

    def solved(self, *constraints):
        problem = self.subject_to(self.u <= self.x, *constraints)
        problem.solve()
        return problem


def weather(rows=ROWS):
    return ContextParameter(3, rows, name="weather")


# For each mistake: what is typed, the error's type, and the words that give the remedy.
DECLARING = {
    "data given as the set": (lambda m: UncertainParameter(3, ROWS), DataError, "as data="),
    "set named by a string": (
        lambda m: UncertainParameter(3, "ellipsoid", ROWS),
        DataError,
        "such as Ellipsoidal()",
    ),
    "observations in columns": (
        lambda m: UncertainParameter(3, data=ROWS.T),
        DataError,
        "pass data.T",
    ),
    "dates left as a column": (
        lambda m: UncertainParameter(3, data=FRAME.assign(day="2024-01-01")),
        DataError,
        "move the column to the index",
    ),
    "a missing value": (
        lambda m: UncertainParameter(3, data=FRAME.shift(1)),
        DataError,
        "dropna",
    ),
    "center of the wrong length": (
        lambda m: UncertainParameter(3, lr.Box([0, 0], 1)),
        DataError,
        "an array of the parameter's shape",
    ),
    "bounds swapped": (lambda m: lr.Box.from_bounds(5, 1), EmptySetError, "Swap"),
    "variable as the radius": (
        lambda m: UncertainParameter(3, lr.Ellipsoidal(radius=cp.Variable())),
        DataError,
        "numbers or a cp.Parameter",
    ),
    "plain parameter as the context": (
        lambda m: UncertainParameter(3, lr.Ellipsoidal(context=cp.Parameter(2)), ROWS),
        DataError,
        "a paired ContextParameter",
    ),
    "context's data given as its shape": (lambda m: ContextParameter(ROWS), DataError, "as data="),
    "set from a list of constraints": (
        lambda m: lr.ConvexSet([m.x >= 0]),
        DataError,
        "ConvexSet(lambda u:",
    ),
    "rule that depends on a variable": (
        lambda m: lr.DecisionRule(3, depends_on=m.x),
        DataError,
        "Give an UncertainParameter",
    ),
}

MODELING = {
    "plain cp.Problem": (
        lambda m: cp.Problem(m.cost, [m.u <= m.x]).solve(),
        ModelError,
        "Solve with RobustProblem",
    ),
    "constraints before the objective": (
        lambda m: RobustProblem([m.u <= m.x], m.cost),
        DataError,
        "cp.Minimize(expression)",
    ),
    "no Minimize": (lambda m: RobustProblem(cp.sum(m.x)), DataError, "cp.Minimize(expression)"),
    "constraint without brackets": (
        lambda m: RobustProblem(m.cost, m.u <= m.x),
        DataError,
        "in brackets",
    ),
    "nested constraint lists": (
        lambda m: m.subject_to([m.u[i] <= m.x[i] for i in range(3)], m.x >= 0),
        DataError,
        "extend the list",
    ),
    "comparison of plain numbers": (
        lambda m: m.subject_to(ROWS.sum() >= 0),
        DataError,
        "Compare CVXPY expressions",
    ),
    "uncertain equality": (
        lambda m: m.subject_to(m.u == m.x).solve(),
        RobustRuleError,
        "DecisionRule(shape, depends_on=u)",
    ),
    "not convex": (
        lambda m: RobustProblem(cp.Maximize(cp.norm(m.x)), [m.u <= m.x]).solve(),
        RobustRuleError,
        "Rewrite it with convex atoms",
    ),
    "no exact counterpart": (
        lambda m: m.subject_to(cp.exp(m.u) <= m.x).solve(),
        RobustRuleError,
        "Use Scenarios or a polytope",
    ),
    "expectation over an ellipsoid": (
        lambda m: RobustProblem(cp.Minimize(lr.expectation(m.u @ m.x))).solve(),
        RobustRuleError,
        "Wasserstein(radius)",
    ),
    "Wasserstein ball without expectation": (
        lambda m: m.covering(lr.Wasserstein(1), ROWS).solve(),
        RobustRuleError,
        "Write lr.expectation",
    ),
}

SOLVING = {
    "context without a value": (
        lambda m: m.subject_to(m.u + weather() <= m.x).solve(),
        ModelError,
        "weather has no value. Set its .value",
    ),
    "set's context without a value": (
        lambda m: m.covering(lr.Ellipsoidal(context=weather(ROWS[:40])), ROWS[:40]).solve(),
        ModelError,
        "Set its .value",
    ),
    "too few rows to size the set": (
        lambda m: m.covering(data=ROWS[:10]).solve(),
        DataError,
        "Give more rows",
    ),
    "misspelled solver": (lambda m: m.problem.solve(solver="GUROBY"), SolveError, "solver="),
    "another solver's option": (
        lambda m: m.problem.solve(max_iters=100),
        DataError,
        "See Clarabel's settings",
    ),
    "reading u.value": (lambda m: m.u.value, ModelError, "worst_case() or evaluate()"),
    "reading an uncertain cost's value": (lambda m: (m.u @ m.x).value, ModelError, "worst_case()"),
    "setting u.value": (
        lambda m: setattr(m.u, "value", ROWS[0]),
        ModelError,
        "Scenarios([value])",
    ),
    "reading a rule's value": (
        lambda m: lr.DecisionRule(3, m.u).value,
        ModelError,
        ".intercept and .slopes",
    ),
    "worst case before solving": (
        lambda m: m.problem.worst_case(m.u - m.x),
        ModelError,
        "Call solve()",
    ),
    "worst case when infeasible": (
        lambda m: m.solved(m.x <= 0).worst_case(m.u - m.x),
        ModelError,
        "status",
    ),
}

TRAINING = {
    "eta as a string": (lambda m: m.problem.train(eta="5%"), DataError, "a number in (0, 1)"),
    "eta in percent": (lambda m: m.problem.train(eta=5), DataError, "a number in (0, 1)"),
    "unknown choice": (lambda m: m.problem.train(learn="radius"), DataError, "'shape', 'size'"),
    "holdout as a share": (lambda m: m.problem.train(holdout=0.2), DataError, "pass slice("),
    "no data": (
        lambda m: m.covering(lr.Box(0, 1, 1)).train(),
        DataError,
        "Give every uncertain parameter data=",
    ),
    "too few rows to certify": (
        lambda m: m.covering(data=ROWS[:30]).train(),
        DataError,
        "Give more rows, raise eta",
    ),
    "context of another length": (
        lambda m: m.subject_to(m.u + weather(ROWS[:100]) <= m.x).train(),
        DataError,
        "pass paired=False",
    ),
    "training an infeasible model": (
        lambda m: m.subject_to(m.u <= m.x, m.x <= 0).train(),
        TrainingError,
        "Check that it is feasible",
    ),
    "Maximize for Minimize": (
        lambda m: RobustProblem(cp.Maximize(cp.sum(m.x)), [m.u <= m.x]).train(),
        TrainingError,
        "Bound the decisions",
    ),
}

ANALYZING = {
    "variable as a key": (
        lambda m: m.problem.evaluate({m.x: ROWS}),
        DataError,
        "Use the parameter objects",
    ),
    "name as a key": (
        lambda m: m.problem.evaluate({"demand": ROWS}),
        DataError,
        "Use the parameter objects",
    ),
    "context's rows forgotten": (
        lambda m: m.subject_to(m.u + weather() <= m.x).evaluate({m.u: ROWS}),
        DataError,
        "{demand: rows, weather: rows}",
    ),
    "solve_many for evaluate": (
        lambda m: m.problem.solve_many({m.u: ROWS}),
        DataError,
        "use evaluate()",
    ),
    "sets without names": (
        lambda m: m.problem.compare([lr.Box(), lr.Ellipsoidal()], ROWS),
        DataError,
        '{"box": Box()',
    ),
    "problem for its result": (
        lambda m: lr.plot_learned(m.problem),
        DataError,
        "what train() returned",
    ),
    "loading another kind of file": (
        lambda m: m.problem.load(__file__),
        DataError,
        "save it again",
    ),
}

MISTAKES = DECLARING | MODELING | SOLVING | TRAINING | ANALYZING


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_says_what_to_do(name):
    mistake, kind, remedy = MISTAKES[name]
    model = Model()
    with pytest.raises(lr.LroptError) as caught:
        mistake(model)

    assert type(caught.value) is kind
    assert remedy in str(caught.value)
    assert len(str(caught.value)) < 500
    raised_in = Path(traceback.extract_tb(caught.tb)[-1].filename)
    assert raised_in.is_relative_to(PACKAGE)
    assert model.problem.solve() == pytest.approx(Model().problem.solve())


def test_an_infeasible_problem_reports_as_cvxpy_does():
    model = Model()
    model.solved()
    problem = model.solved(model.x <= 0)
    assert (problem.status, problem.value, model.x.value) == (cp.INFEASIBLE, np.inf, None)


@pytest.mark.parametrize(
    ("name", "familiar"),
    [
        ("not convex", cp.DCPError),
        ("misspelled solver", cp.SolverError),
        ("eta in percent", ValueError),
    ],
)
def test_handlers_written_for_cvxpy_still_catch(name, familiar):
    with pytest.raises(familiar):
        MISTAKES[name][0](Model())


def test_misreadings_that_would_otherwise_pass_in_silence():
    u, x = lr.UncertainParameter(data=FRAME), cp.Variable(3)
    with pytest.raises(lr.RobustRuleError, match=r"(?s)holds no decision.*from_bounds"):
        lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x, u >= 0]).solve()
    with pytest.raises(lr.DataError, match=r"pass eta=0\.05"):
        lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]).train(eta=0.95)
    for given in (lr.Ellipsoidal(FRAME.mean()[::-1]), lr.Box.from_bounds(0, FRAME.max()[::-1])):
        with pytest.raises(lr.DataError, match="in that order"):
            u.uncertainty_set = given
