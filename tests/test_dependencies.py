"""Facts about the dependencies that the code relies on, but that they do not promise."""

import cvxpy as cp
import numpy as np
import torch
from cvxpylayers.torch import CvxpyLayer
from pytest import approx

from lropt_dsl import internals
from lropt_dsl.counterpart import affine_rules


def subclasses(cls):
    return {sub for child in cls.__subclasses__() for sub in (child, *subclasses(child))}


def test_every_affine_atom_has_a_rule():
    missing = {
        c.__name__
        for c in subclasses(internals.AffAtom)
        if not issubclass(c, tuple(affine_rules.RULES))
    }
    assert missing == {"BinaryOperator", "UnaryOperator", "cumprod"}  # Abstract, or not affine.


def test_atoms_are_built_as_the_rules_expect():
    p = cp.Parameter(2)
    assert isinstance(cp.norm(p), cp.Pnorm) and isinstance(cp.square(p), cp.Power)
    square = cp.quad_form(p, np.eye(2))
    assert type(square) is type(square.args[0]) is cp.MulExpression


def test_jacobians_are_by_columns():
    X, value = cp.Variable((2, 2)), np.array([[1.0, 2], [3, 4]])
    assert internals.jacobians(cp.square(X), [value])[0].diagonal() == approx([2, 6, 4, 8])


def test_the_cone_program_is_laid_out_as_described():
    p, x = cp.Parameter(value=3.0), cp.Variable(nonneg=True)
    program = internals.ConeProgram.of(cp.Problem(cp.Minimize(p * x + 7), [2 * x <= p]))
    assert program.linear @ [5, 1] == approx([5, 7])
    assert sorted(program.constraint @ [5, 1]) == approx([-2, 1, 5])
    assert program.variables == {x.id: 0} and program.parameters == [(p, 0)]


def test_moreau_is_silent_about_an_infeasible_instance():
    p, x = cp.Parameter(), cp.Variable()
    problem = cp.Problem(cp.Minimize(x), [x >= p, x <= 1])
    layer = CvxpyLayer(problem, [p], [x], solver_args={"solver": "ipm"})
    layer(torch.tensor([0.0, 2.0], dtype=torch.float64))
    assert internals.moreau_statuses(layer) == ["Solved", "PrimalInfeasible"]
