"""The only file that touches names which CVXPY and cvxpylayers do not make public.

`tests/test_dependencies.py` pins what each of them does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.constraints import Equality, Inequality
from cvxpy.lin_ops.lin_utils import ID_COUNTER
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones

from lropt_dsl.arrays import summing
from lropt_dsl.products import Excerpt

__all__ = [
    "CLARABEL_STATUSES",
    "ID_COUNTER",
    "AffAtom",
    "Atom",
    "Concatenate",
    "ConeProgram",
    "DivExpression",
    "Elementwise",
    "Equality",
    "Hstack",
    "Inequality",
    "NegExpression",
    "Promote",
    "Vstack",
    "Wrap",
    "clarabel_cones",
    "clarabel_settings",
    "columns",
    "diag_mat",
    "diag_vec",
    "index",
    "integer_columns",
    "integer_solution",
    "jacobians",
    "moreau_statuses",
    "special_index",
    "with_backend",
]

CLARABEL_STATUSES: dict[str, str] = CLARABEL.STATUS_MAP
clarabel_cones, clarabel_settings = dims_to_solver_cones, CLARABEL.parse_solver_opts


def jacobians(atom: Any, values: list[np.ndarray]) -> list[Any]:
    """For each argument, the (argument size x atom size) derivative in column-major order.

    It is None at the edge of the atom's domain.
    """
    return list(atom._grad(values))


def moreau_statuses(layer: Any) -> list[str]:
    """The status of each instance in a layer's last call."""
    status = layer.ctx.solver_ctx.get_torch_solver("cpu").info.status
    return [each.name for each in (status if isinstance(status, list) else [status])]


def columns(problem: cp.Problem, data: dict[str, Any], chain: Any) -> dict[cp.Variable, slice]:
    """The entries of x that hold each variable, or what CVXPY has reduced it to."""
    program, renamed = data["param_prob"], chain.compose_var_id_map()
    ids = {v: renamed.get(v.id, [v.id])[0] for v in problem.variables()}
    starts = {v: program.var_id_to_col[new] for v, new in ids.items()}
    return {v: slice(starts[v], starts[v] + program.id_to_var[new].size) for v, new in ids.items()}


def integer_columns(data: dict[str, Any]) -> np.ndarray:
    """Which entries of x are integers, in the data that CVXPY gives HiGHS or SCIP."""
    return np.array([*data["bool_vars_idx"], *data["int_vars_idx"]], dtype=int)


def integer_solution(raw: dict[str, Any], units: np.ndarray) -> np.ndarray | None:
    """Multiply x by its units in the raw result of HiGHS or SCIP, and return it if there is one."""
    if "primal" in raw:
        raw["primal"] = raw["primal"][: len(units)] * units
    elif "solution" in raw and raw["solution"].value_valid:
        raw["solution"].col_value = x = np.array(raw["solution"].col_value) * units
        return x
    return raw.get("primal")


_not_for_coo: WeakSet[cp.Problem] = WeakSet()


def with_backend(problem: cp.Problem, call: Callable[..., Any], **options: Any) -> Any:
    """Call one of a problem's methods with the back end that is fastest with parameters.

    That back end crashes when it scales a slice that has lost its parameter, as in
    `2 * cp.hstack([p, x])[1:]`. The SciPy one then takes over.
    """
    if problem not in _not_for_coo:
        try:
            return call(**{"canon_backend": "COO", **options})
        except ValueError as error:
            if "truth value of an array" not in str(error):
                raise
            _not_for_coo.add(problem)
    return call(**{"canon_backend": "SCIPY", **options})


@dataclass(frozen=True)
class ConeProgram:
    """A DPP problem as Clarabel takes it: min x'Px / 2 + q'x + d with `A x + b` in the cones.

    Each matrix here maps the stacked parameters (column-major, then a 1) to the problem's numbers.
    """

    linear: sp.csr_array  # To [q, d].
    constraint: sp.csr_array  # To the nonzeros of [A, b], by columns.
    constraint_pattern: tuple[np.ndarray, np.ndarray, tuple[int, int]]  # indices, indptr, shape
    quadratic: sp.csr_array | None
    quadratic_pattern: Any
    cones: Any  # Their dimensions.
    parameters: list[tuple[cp.Parameter, int]]  # Each with its place in the stack.
    variables: dict[int, int]  # From a variable's id to its place in x.
    unpacking: tuple[Any, Any]  # What `Problem.unpack_results` takes after a solution.

    def places(self, variable: cp.Variable) -> np.ndarray:
        """Where each of a variable's entries is in x, in the variable's shape."""
        order = np.arange(variable.size).reshape(variable.shape, order="F")
        return np.array(self.variables[variable.id] + order)

    @staticmethod
    def of(problem: cp.Problem, quadratic: bool = True) -> "ConeProgram":
        """Compile a problem whose parameters all have values. CVXPY reuses the work in `solve`."""
        options = {} if quadratic else {"use_quad_obj": False}
        data, chain, inverse = with_backend(
            problem, problem.get_problem_data, solver=cp.CLARABEL, solver_opts=options
        )
        program = data["param_prob"]
        parameters, stack = _without_excerpts(program)
        curvature = program.reduced_P.reduced_mat
        return ConeProgram(
            sp.csr_array(program.q) @ stack,
            sp.csr_array(program.reduced_A.reduced_mat) @ stack,
            program.reduced_A.problem_data_index,
            None if curvature is None else sp.csr_array(curvature) @ stack,
            program.reduced_P.problem_data_index,
            data["dims"],
            parameters,
            {v.id: place.start for v, place in columns(problem, data, chain).items()},
            (chain, inverse),
        )


def _without_excerpts(program: Any) -> tuple[list[tuple[cp.Parameter, int]], sp.csr_array]:
    """A stack of whole parameters, and the matrix that picks CVXPY's own stack out of it."""
    starts, size, picks = dict[cp.Parameter, int](), 0, np.zeros(program.q.shape[1], dtype=int)
    for parameter in program.parameters:
        source, entries = parameter, np.arange(parameter.size)
        if isinstance(parameter, Excerpt):
            source = parameter.source
            entries = np.arange(source.size).reshape(source.shape, order="F").flat[parameter.index]
        if source not in starts:
            starts[source], size = size, size + source.size
        first = program.param_id_to_col[parameter.id]
        picks[first : first + parameter.size] = starts[source] + entries
    picks[-1] = size
    return list(starts.items()), summing(picks, size + 1).T.tocsr()
