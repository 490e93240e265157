"""Evaluation of forms on torch tensors, with gradients."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart.numeric import Algebra, atom_arguments
from lropt_dsl.internals import jacobians

NUMPY = Algebra()


def tensor(values: Any) -> torch.Tensor:
    """A float64 tensor, which shares memory with the array if it can."""
    return torch.from_numpy(np.require(values, float, ["C", "W"]))


class Tensors(Algebra):
    """The `Algebra` of torch tensors."""

    def array(self, values: Array) -> torch.Tensor:
        return tensor(values)

    def numbers(self, values: Any) -> Array:
        return values.detach().numpy()

    def join(self, parts: list[Any]) -> torch.Tensor:
        shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return torch.cat([part.expand(*shape, -1) for part in parts], dim=-1)

    def sparse_linear(self, matrix: sp.csr_array, values: Any) -> torch.Tensor:
        return _Linear.apply(matrix, values)

    def largest(self, values: Any) -> torch.Tensor:
        return values.max(dim=-1).values

    def atom(self, atom: Any, inputs: list[Any]) -> torch.Tensor:
        return _Atom.apply(atom, *inputs)


class _Linear(torch.autograd.Function):
    """SciPy's sparse product, which on a CPU is far faster than torch's."""

    @staticmethod
    def forward(ctx: Any, matrix: sp.csr_array, values: torch.Tensor) -> torch.Tensor:
        ctx.matrix = matrix
        return tensor(NUMPY.linear(matrix, values.detach().numpy()))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, tensor(NUMPY.linear(ctx.matrix.T, gradients[0].numpy()))


class _Atom(torch.autograd.Function):
    """Any CVXPY atom, by its own value and subgradient."""

    @staticmethod
    def forward(ctx: Any, atom: Any, *inputs: torch.Tensor | None) -> torch.Tensor:
        ctx.atom, ctx.inputs = atom, [None if x is None else x.detach().numpy() for x in inputs]
        return tensor(NUMPY.atom(atom, ctx.inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        atom = ctx.atom
        totals = [None if rows is None else np.zeros(rows.shape) for rows in ctx.inputs]
        for i, args in enumerate(atom_arguments(atom, ctx.inputs)):
            outer = gradients[0][i].numpy().reshape(atom.shape).ravel(order="F")
            for total, arg, jacobian in zip(totals, args, jacobians(atom, args), strict=False):
                if total is not None and jacobian is not None:
                    matrix = (
                        jacobian if sp.issparse(jacobian) else dense(jacobian).reshape(arg.size, -1)
                    )
                    total[i % len(total)] += (matrix @ outer).reshape(arg.shape, order="F").ravel()
        return None, *(None if total is None else tensor(total) for total in totals)
