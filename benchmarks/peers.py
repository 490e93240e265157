"""RSOME with Clarabel, for which it has no interface, so that both sides use one solver."""

import time

import clarabel
import numpy as np
import scipy.sparse as sp


def solved_with_clarabel(model):
    """The least value of an RSOME model with linear and second-order cones, and solver seconds."""
    program = model.do_math()
    A, identity = sp.csr_array(program.linear), sp.eye_array(program.linear.shape[1], format="csr")
    equal, upper, lower = program.sense == 1, np.isfinite(program.ub), np.isfinite(program.lb)
    quadratic = [list(cone) for cone in getattr(program, "qmat", [])]
    members = [index for cone in quadratic for index in cone]
    rows = [A[equal], A[~equal], identity[upper], -identity[lower], -identity[members]]
    bounds = [program.const[equal], program.const[~equal], program.ub[upper], -program.lb[lower]]
    cones = [clarabel.ZeroConeT(int(equal.sum()))]
    cones.append(clarabel.NonnegativeConeT(int((~equal).sum() + upper.sum() + lower.sum())))
    cones += [clarabel.SecondOrderConeT(len(cone)) for cone in quadratic]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.direct_solve_method = False, "qdldl"
    start, b = time.perf_counter(), np.concatenate([*bounds, np.zeros(len(members))])
    zero, cost = sp.csc_matrix(identity.shape), np.ravel(program.obj)
    solution = clarabel.DefaultSolver(
        zero, cost, sp.csc_matrix(sp.vstack(rows)), b, cones, settings
    ).solve()
    assert "Solved" in str(solution.status), solution.status
    return solution.obj_val, time.perf_counter() - start
