"""From CVXPY expressions to the normal form, and from there to a plain `cp.Problem`."""
