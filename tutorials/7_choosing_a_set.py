# %% [markdown]
# # Learned, conformal or Wasserstein?
#
# The three kinds of set answer different questions. This tutorial puts each to the same decision:
# how much power to reserve for three districts, whose demands are skewed and move together.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import lropt_dsl as lr

rng = np.random.default_rng(0)
shocks = 0.6 * rng.normal(size=(12_000, 1)) + 0.8 * rng.normal(size=(12_000, 3))
days = pd.DataFrame(10 * np.exp([0.15, 0.3, 0.6] * shocks), columns=["mill", "town", "port"])
past, future = days[:2000], days[2000:]

reserve = cp.Variable(3, nonneg=True, name="reserve")
price = np.array([1, 2, 4])
plans = {}

# %% [markdown]
# ## Conformal: "Where will the demand be?"
#
# A calibrated set holds 95% of new days. It knows nothing of the model, so one set protects any
# decision that you may want to make with it.

# %%
demand = lr.UncertainParameter(3, lr.Ellipsoidal(), data=past, name="demand")
problem = lr.RobustProblem(cp.Minimize(price @ reserve), [demand <= reserve])
demand.calibrate(alpha=0.05)
problem.solve()
plans["conformal"] = reserve.value
curves = {"conformal": problem.pareto(future)}

# %% [markdown]
# ## Learned: "What is the cheapest plan that fails at most 5% of the time?"
#
# A trained set spends the risk where it saves the most. Its guarantee is for this model alone.

# %%
print(problem.train(eta=0.05))
problem.solve()
plans["learned"] = reserve.value
curves["learned"] = problem.pareto(future)

# %% [markdown]
# ## Wasserstein: "What is best on average, if the data is slightly off?"
#
# Neither set cares how *large* a shortfall is. Suppose that missing power can be bought on the
# day, at 12 a unit. Then there is no hard limit, only an average cost.
#
# A Wasserstein ball holds distributions: all those that come from moving the data's rows by at
# most `radius` on average, in the data's units. The model minimizes the worst mean among them.

# %%
nearby = lr.UncertainParameter(3, lr.Wasserstein(radius=0.1), data=past, name="demand")
bought = 12 * cp.sum(cp.pos(nearby - reserve))
lr.RobustProblem(cp.Minimize(price @ reserve + lr.expectation(bought))).solve()
plans["Wasserstein"] = reserve.value

# %% [markdown]
# ## Each on 10,000 new days

# %%
table = pd.DataFrame(
    {
        name: {
            "reserve cost": price @ plan,
            "days short": (future > plan).any(axis=1).mean(),
            "with purchases": price @ plan + 12 * (future - plan).clip(lower=0).sum(axis=1).mean(),
        }
        for name, plan in plans.items()
    }
).T
print(table.round(3))

# %% [markdown]
# Each does well at its own question. The conformal and the learned plan are both short on under 5%
# of the days, and the learned one reserves less. The Wasserstein plan is short far more often, on
# purpose, and is the cheapest once purchases are counted.
#
# The two ellipsoids differ in size as well as in shape. Resizing both separates the effects: at
# equal risk, the lower curve has the better shape. Near 5%, the risk that it was trained for,
# that is the learned one.

# %%
ax = lr.plot_pareto(curves, eta=0.05)
ax.set(xlim=(0, 0.15), xlabel="days short", ylabel="reserve cost")
plt.show()

# %% [markdown]
# ## Try several at once
#
# `compare` trains each candidate under the same guarantee, and leaves the problem as it was.
# Choosing by this table uses up its rows, so keep others for a final check.

# %%
candidates = {
    "standard ellipsoid": (lr.Ellipsoidal(), {"learn": "size"}),
    "standard box": (lr.Box(), {"learn": "size"}),
    "learned box": lr.Box(),
}
compared = problem.compare(candidates, future, eta=0.05)
print(compared[["objective", "violation", "coverage"]].round(3))

# %% [markdown]
# The standard box and ellipsoid tie, because each constraint reads a single district and so sees
# only how far the set reaches along that axis. Here, learning matters more than the family.
#
# ## In short
#
# | You need | Use | What is promised |
# |---|---|---|
# | The best plan at a given risk | `problem.train(eta)` | That risk, for this model |
# | One region for many models | `u.calibrate(alpha)` | The region holds new rows |
# | The best mean, or mean of a tail | `Wasserstein(radius)` | The worst mean in the ball |
