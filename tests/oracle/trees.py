"""Random expressions, built at once in CVXPY and as NumPy functions of (x, rows of u)."""

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp


def reduced(function):
    return lambda v: function(v, axis=-1, keepdims=True)


def norm(p):
    return lambda v: np.linalg.norm(v, p, axis=-1, keepdims=True)


# Each is convex, with its CVXPY and NumPy forms, and whether it is increasing.
POLYHEDRAL = [
    (cp.abs, abs, False),
    (cp.pos, lambda v: np.maximum(v, 0), True),
    (cp.neg, lambda v: np.maximum(-v, 0), False),
    (cp.max, reduced(np.max), True),
    (cp.norm1, norm(1), False),
    (cp.norm_inf, norm(np.inf), False),
    (cp.sum, reduced(np.sum), True),
]
CURVED = [
    (cp.norm2, norm(2), False),
    (cp.square, np.square, False),
    (cp.sum_squares, lambda v: norm(2)(v) ** 2, False),
    (
        lambda e: cp.quad_form(e, np.eye(e.size) + 0.5),
        lambda v: norm(2)(v) ** 2 + v.sum(-1, keepdims=True) ** 2 / 2,
        False,
    ),
    (cp.exp, np.exp, True),
    (cp.log_sum_exp, reduced(logsumexp), True),
    (cp.huber, lambda v: np.where(abs(v) < 1, v**2, 2 * abs(v) - 1), False),
    (lambda e: -cp.log(e + 9), lambda v: -np.log(v + 9), False),
    (lambda e: -cp.sqrt(e + 9), lambda v: -np.sqrt(v + 9), False),
    (lambda e: cp.pnorm(e, 3, approx=False), norm(3), False),
]


class Trees:
    """`x[0]` and `x[1]` are free decisions, and `x[2]` is a nonnegative one."""

    def __init__(self, rng, u, free, positive):
        self.rng, self.u, self.free, self.positive = rng, u, free, positive

    def numbers(self, *shape):
        values = self.rng.uniform(-1, 1, shape)
        return values * (self.rng.random(shape) < 0.7)

    def affine(self, size, decisions=True):
        A, b, C = self.numbers(size, self.u.size), self.numbers(size), self.numbers(size, 2)
        kind = self.rng.choice(["u", "sum", "product", "parameter", "entry"]) if decisions else "u"
        if kind == "sum":
            return A @ self.u + C @ self.free + b, lambda x, u: u @ A.T + C @ x[:2] + b
        if kind == "product":
            return cp.multiply(
                A @ self.u + b, C @ self.free + 0.5
            ), lambda x, u: (u @ A.T + b) * (C @ x[:2] + 0.5)
        if kind == "parameter":
            p, q = cp.Parameter(A.shape, value=A), cp.Parameter(value=b[0] + 2)
            return self.free[0] * (p @ self.u) / q + b, lambda x, u: x[0] * u @ A.T / (b[0] + 2) + b
        if kind == "entry":
            picked = self.rng.integers(self.u.size, size=size)
            return self.u[picked] - C @ self.free, lambda x, u: u[:, picked] - C @ x[:2]
        return A @ self.u + b, lambda x, u: u @ A.T + b

    def atom(self, size, depth, decisions, curved):
        table = CURVED if self.rng.random() < curved else POLYHEDRAL
        build, compute, increasing = table[self.rng.integers(len(table))]
        width = size if size > 1 else int(self.rng.integers(1, 4))
        nested = increasing and depth > 0
        inner, value = (
            self.convex(width, depth - 1, decisions, curved)
            if nested
            else self.affine(width, decisions)
        )
        result = cp.vec(build(inner), order="C")
        if result.size > size:
            return cp.sum(result, keepdims=True), lambda x, u: compute(value(x, u)).sum(
                -1, keepdims=True
            )
        return result + np.zeros(size), lambda x, u: compute(value(x, u)) + np.zeros(size)

    def convex(self, size, depth, decisions=True, curved=0.2):
        kind = self.rng.choice(
            ["atom", "atom", "add", "maximum", "scale", "affine"][: 6 if depth > 0 else 1]
        )
        if kind in ("atom", "affine"):
            return (
                self.atom(size, depth, decisions, curved)
                if kind == "atom"
                else self.affine(size, decisions)
            )
        a, f = self.convex(size, depth - 1, decisions, curved)
        if kind == "scale":
            weights = self.rng.uniform(0, 2, size)
            factor = (
                cp.Parameter(size, nonneg=True, value=weights)
                if self.rng.random() < 0.5
                else weights
            )
            return cp.multiply(factor, a), lambda x, u: weights * f(x, u)
        b, g = self.convex(size, depth - 1, decisions, curved)
        if kind == "add":
            return a + b, lambda x, u: f(x, u) + g(x, u)
        return -cp.minimum(-a, -b), lambda x, u: np.maximum(f(x, u), g(x, u))

    def term(self, size):
        kind = self.rng.choice(
            ["affine", "convex", "concave", "weighted", "certain", "wild"],
            p=[0.15, 0.35, 0.2, 0.17, 0.08, 0.05],
        )
        if kind == "affine":
            return self.affine(size)
        if kind == "convex":
            return self.convex(size, int(self.rng.integers(3)))
        if kind == "certain":
            return cp.norm(self.free - 0.3) + np.zeros(size), lambda x, u: np.linalg.norm(
                x[:2] - 0.3
            )
        if kind == "wild":
            (a, f), (b, g) = self.affine(size), self.convex(size, 0)
            if self.rng.random() < 0.5:
                return a - b, lambda x, u: f(x, u) - g(x, u)
            return cp.multiply(a, b), lambda x, u: f(x, u) * g(x, u)
        sign = -1 if kind == "concave" or self.rng.random() < 0.6 else 1
        a, f = self.convex(size, int(self.rng.integers(2)), False, 0.6 if sign < 0 else 0.2)
        if kind == "concave":
            return -a, lambda x, u: -f(x, u)
        return sign * self.positive * a, lambda x, u: sign * x[2] * f(x, u)

    def rows(self):
        size = int(self.rng.integers(1, 4))
        terms = [self.term(size) for _ in range(self.rng.integers(1, 4))]
        if self.rng.random() < 0.2:  # A maximum of sums.
            a, f = self.term(size)
            whole = cp.maximum(sum(e for e, _ in terms), a)
            return whole, lambda x, u: np.maximum(sum(g(x, u) for _, g in terms), f(x, u))
        return sum(e for e, _ in terms), lambda x, u: sum(g(x, u) for _, g in terms)
