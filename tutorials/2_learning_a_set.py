# %% [markdown]
# # Learning a set: the newsvendor
#
# A stall buys two kinds of paper in the morning, sells what it can, and throws the rest away. The
# owner wants the largest profit that can be counted on in 19 days out of 20.
#
# Demand is skewed: there are a few very good days, and no days below zero.

# %%
import tempfile
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import lropt_dsl as lr

rng = np.random.default_rng(0)
days = pd.DataFrame(rng.lognormal([4.0, 3.7], [0.6, 0.25], (6000, 2)), columns=["sport", "news"])
past, future = days[:2000], days[2000:]

demand = lr.UncertainParameter(2, lr.Ellipsoidal(), data=past, name="demand")
stock = cp.Variable(2, nonneg=True, name="stock")
profit = np.array([7, 6]) @ cp.minimum(stock, demand) - np.array([3, 4]) @ stock
problem = lr.RobustProblem(cp.Maximize(profit))

# %% [markdown]
# An uncertain objective counts at its worst case over the set. So `problem.value` is a promise:
# on any day in the set, the profit is at least that.
#
# ## A set that covers the data

# %%
problem.solve()
covering = problem.evaluate(future)
print(f"Stock {stock.value.round(1)}, and count on {problem.value:.1f}.")

# %% [markdown]
# The promise is useless. An ellipsoid is symmetric, so to cover the very good days it also takes
# in days of negative demand, and the plan guards against those.
#
# ## A set that is shaped for the decision
#
# `train` moves and stretches the ellipsoid to raise the promise, while keeping the chance of
# breaking it within `eta`. It then sizes the set on rows that had no part in this.

# %%
result = problem.train(eta=0.05)
print(result)
problem.solve()
print(f"Stock {stock.value.round(1)}, and count on {problem.value:.1f}.")

# %% [markdown]
# The *standard set* in this report has the data's mean and covariance, and is shrunk as far as the
# same guarantee allows. The gain over it is due to the shape alone.
#
# In the left picture, a plan breaks its promise on the days beyond its dashed line. Only low
# demand can hurt. The standard set reaches almost to zero for the sport paper, where hardly a day
# lies. The learned set pulls back there, and in return guards the news a little more. The right
# picture shows the objective and the risk settling as training goes on.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
lr.plot_learned(result, problem, ax=left)
lr.plot_history(result, ax=right)
plt.show()

# %% [markdown]
# ## Check it on new days

# %%
learned = problem.evaluate(future)
print(learned)

# %% [markdown]
# The promise fails on fewer than 5% of the days, although the set covers far fewer than 95% of
# them. A trained set protects this one decision. It is no description of the data, so do not carry
# it over to another model.
#
# The mean profit is about the same as the promise: the safest plan stocks so little that it nearly
# always sells out.
#
# ## Keep it
#
# `save` writes the set and its certificate. `load` installs them in a model that is declared the
# same way, with no training.

# %%
with tempfile.TemporaryDirectory() as folder:
    problem.save(Path(folder) / "stall.npz")
    demand.uncertainty_set = lr.Ellipsoidal()  # Forget what was learned.
    problem.load(Path(folder) / "stall.npz")
print(f"Count on {problem.solve():.1f}.", problem.certificate)
