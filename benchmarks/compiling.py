"""Building and solving, against counterparts derived by hand and against RSOME.

Each case runs in a new process under a memory cap. A folder of NETLIB programs (`NAME.mps.gz`)
may be given as an argument.
"""

import sys
import time
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import lropt_dsl as lr
from benchmarks.timing import capped


def row_data(rows, variables, entries, dense):
    """Row i is `(a_i + P_i u) @ x <= b_i`. Unless `dense`, an entry of u moves one coefficient."""
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.uniform(0, 1, (rows, variables)),
        rng.uniform(5, 10, rows),
        rng.uniform(1, 2, variables),
    )
    if dense:
        return a, 0.01 * rng.normal(size=(rows, variables, entries)), b, c
    places = [(rng.choice(variables, entries, replace=False), np.arange(entries)) for _ in a]
    return (
        a,
        [sp.csr_array((rng.uniform(0, 0.2, entries), at), (variables, entries)) for at in places],
        b,
        c,
    )


def looped(how, a, P, b, c):
    x = cp.Variable(len(c), nonneg=True)
    if how == "ours":
        u = lr.UncertainParameter(P[0].shape[1], lr.Ellipsoidal())
        return lr.RobustProblem(
            cp.Maximize(c @ x), [(a[i] + P[i] @ u) @ x <= b[i] for i in range(len(b))]
        )
    stacked = sp.vstack([sp.csr_array(each.T) for each in P]) if how != "loop" else None
    if how == "ours at once":
        u = lr.UncertainParameter(P[0].shape[1], lr.Ellipsoidal())
        moved = cp.reshape(stacked @ x, (len(b), -1), order="C")
        return lr.RobustProblem(cp.Maximize(c @ x), [a @ x + moved @ u <= b])
    if how == "loop":
        return cp.Problem(
            cp.Maximize(c @ x), [a[i] @ x + cp.norm(P[i].T @ x) <= b[i] for i in range(len(b))]
        )
    moved = cp.reshape(stacked @ x, (-1, len(b)), order="F")
    return cp.Problem(cp.Maximize(c @ x), [cp.SOC(b - a @ x, moved, axis=0)])


def matrix_data(rows, variables):
    rng = np.random.default_rng(0)
    A = rng.uniform(0, 1, (rows, variables))
    return A, 0.1 * A, rng.uniform(5, 10, rows), rng.uniform(1, 2, variables)


def matrix(how, A, D, b, c):
    x = cp.Variable(len(c), nonneg=True)
    if how == "ours":
        U = lr.UncertainParameter(A.shape, lr.Ellipsoidal(A, D))
        return lr.RobustProblem(cp.Maximize(c @ x), [U @ x <= b])
    moved = cp.multiply(D, cp.reshape(x, (1, -1), order="C"))
    return cp.Problem(cp.Maximize(c @ x), [cp.SOC(b - A @ x, moved, axis=1)])


def broadcast(how, A, D, b, c):
    """`(A + D * z) @ x <= b`, with one entry of z for each variable."""
    if how == "ours":
        x, z = cp.Variable(len(c), nonneg=True), lr.UncertainParameter(len(c), lr.Ellipsoidal())
        return lr.RobustProblem(cp.Maximize(c @ x), [(A + cp.multiply(D, z)) @ x <= b])
    import rsome
    from rsome import ro

    model = ro.Model()
    x, z = model.dvar(len(c)), model.rvar(len(c))
    model.max(c @ x)
    model.st(x >= 0, ((A + D * z) @ x <= b).forall(rsome.norm(z) <= 1))
    return model


def netlib_data(path, kind):
    """A program as `min c @ x` with `A x <= b`, `E x = e` and bounds."""
    import highspy

    reader = highspy.Highs()
    reader.setOptionValue("output_flag", False)
    reader.readModel(str(path))
    lp = reader.getLp()
    entries = lp.a_matrix_
    M = sp.csc_array(
        (entries.value_, entries.index_, entries.start_), (lp.num_row_, lp.num_col_)
    ).tocsr()
    low, high = np.array(lp.row_lower_), np.array(lp.row_upper_)
    upper, lower = np.isfinite(high) & (low < high), np.isfinite(low) & (low < high)
    A, b = sp.vstack([M[upper], -M[lower]], "csr"), np.r_[high[upper], -low[lower]]
    bounds = [np.array(lp.col_lower_), np.array(lp.col_upper_)]
    return kind, np.array(lp.col_cost_), A, b, M[low == high], high[low == high], bounds


def netlib(how, kind, c, A, b, E, e, bounds):
    x, D = cp.Variable(len(c), bounds=bounds), 1e-3 * abs(A)
    if how == "ours":
        sets = {
            "box": lr.Box(A, D),
            "ellipsoid": lr.Ellipsoidal(A, D),
            "budget": lr.Budget(3, A, D),
        }
        U = lr.UncertainParameter(A.shape, sets[kind])
        return lr.RobustProblem(cp.Minimize(c @ x), [U @ x <= b, E @ x == e])
    lengths, entries = np.diff(D.indptr), np.arange(D.nnz)
    moved = sp.csr_array((D.data, (entries, D.indices)), (D.nnz, len(c)))
    if kind == "box":
        rows = [A @ x + D @ cp.abs(x) <= b]
    elif kind == "budget":
        rows_of = sp.csr_array((np.ones(D.nnz), entries, D.indptr))
        level, excess = cp.Variable(len(b), nonneg=True), cp.Variable(D.nnz, nonneg=True)
        rows = [
            A @ x + 3 * level + rows_of @ excess <= b,
            moved @ cp.abs(x) <= excess + rows_of.T @ level,
        ]
    else:
        rows = [A[lengths == 0] @ x <= b[lengths == 0]] if (lengths == 0).any() else []
        for length in np.unique(lengths[lengths > 0]):
            same = lengths == length
            block = cp.reshape(moved[same.repeat(lengths)] @ x, (length, -1), order="F")
            rows.append(cp.SOC(b[same] - A[same] @ x, block, axis=0))
    return cp.Problem(cp.Minimize(c @ x), [*rows, E @ x == e])


def run(model, how, make, arguments, solve):
    """The least seconds from the model's text to the solver's input, or to the value."""
    data, times, value = make(*arguments), [], None
    while len(times) < 5 and sum(times) < 4:
        start = time.perf_counter()
        problem = model(how, *data)
        if how == "rsome":
            problem.do_math()
        elif solve and how.startswith("ours"):
            value = problem.solve()
        elif solve:
            value = problem.solve(solver=cp.CLARABEL, direct_solve_method="qdldl")
        elif how == "ours":
            problem.counterpart().get_problem_data(cp.CLARABEL, canon_backend="COO")
        else:
            problem.get_problem_data(cp.CLARABEL)
        times.append(time.perf_counter() - start)
    if solve and how == "hand" and problem.is_lp():  # Unscaled, Clarabel misses pilot4 by 0.02%.
        value = problem.solve(solver=cp.HIGHS)
    return min(times), value


def compare(title, model, other, make, arguments, solve=False, how="ours"):
    (ours, value), memory = capped(run, model, how, make, arguments, solve)
    try:
        (theirs, expected), peak = capped(run, model, other, make, arguments, solve)
    except MemoryError:
        print(f"{title:50} {ours:6.2f} s; {other} runs out of 8 GB")
        return
    agree = (
        ""
        if not solve
        else "  values agree"
        if np.isclose(value, expected, rtol=1e-5)
        else f"  {value} != {expected}"
    )
    print(
        f"{title:50} {ours:6.2f} s  time {ours / theirs:5.3f}  memory {memory / peak:4.2f}{agree}"
    )


def main():
    print("Ours as a ratio of the other's")
    for dense in (False, True):
        title = f"build 500 {'dense' if dense else 'sparse'} rows / hand loop"
        compare(title, looped, "loop", row_data, (500, 200, 50, dense))
    compare("build a 500 x 200 matrix / hand-vectorized", matrix, "hand", matrix_data, (500, 200))
    for size in (50, 100, 200):
        compare(
            f"build (A + D * z) @ x at {size} / RSOME",
            broadcast,
            "rsome",
            matrix_data,
            (size, size),
        )
    for size in ((100, 100, 20), (200, 200, 50), (500, 200, 50)):
        for how, other in (("ours at once", "hand"), ("ours", "loop"), ("ours", "hand")):
            title = f"solve {size}, {'vectorized' if 'once' in how else 'loop'} / {other}"
            compare(title, looped, other, row_data, (*size, False), True, how)
    for name in ("pilot4", "25fv47", "bnl2") if len(sys.argv) > 1 else ():
        for kind in ("box", "ellipsoid", "budget"):
            path = Path(sys.argv[1]) / f"{name}.mps.gz"
            compare(
                f"solve {name}, {kind} / hand-vectorized",
                netlib,
                "hand",
                netlib_data,
                (path, kind),
                True,
            )
    base, small, large = (
        capped(run, matrix, "ours", matrix_data, (m, 400), False) for m in (1, 500, 5000)
    )
    memory = (large[1] - base[1]) / (small[1] - base[1])
    print(f"Ten times the nonzeros: time {large[0][0] / small[0][0]:.1f}, memory {memory:.1f}")


if __name__ == "__main__":
    main()
