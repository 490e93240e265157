# %% [markdown]
# # Inventory over several weeks, with decision rules
#
# A shop orders stock for each of six weeks. It pays for what it orders and for what it holds, and
# must not run out. Demand is uncertain, and a busy week tends to follow a busy week.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import lropt_dsl as lr

weeks = np.arange(1, 7)
covariance = 15**2 * 0.7 ** abs(weeks[:, None] - weeks)
seasons = pd.DataFrame(
    np.random.default_rng(0).multivariate_normal([80, 90, 110, 130, 110, 90], covariance, 4000),
    columns=[f"week {week}" for week in weeks],
)
past, future = seasons[:2000], seasons[2000:]


def shop(demand, orders):
    level = cp.cumsum(orders - demand)  # What is left at the end of each week.
    cost = cp.sum(orders) + 0.5 * cp.sum(level)
    return lr.RobustProblem(cp.Minimize(cost), [level >= 0, orders >= 0, orders <= 170])


# %% [markdown]
# ## Orders fixed in advance
#
# With a plain variable, all six orders are placed before the season starts. They must be enough
# for a busy season, and in a quiet one the stock piles up.

# %%
fixed_orders = cp.Variable(6, name="orders")
fixed = shop(lr.UncertainParameter(6, data=past, name="demand"), fixed_orders)
fixed.train(eta=0.05)
fixed.solve()
print(fixed_orders.value.round())
fixed_outcome = fixed.evaluate(future)
print(fixed_outcome)

# %% [markdown]
# The guarantee is joint. A season is a violation if *any* week runs out, any order is out of its
# bounds, or the cost is above the promise.
#
# ## Orders that respond
#
# A real shop sees each week's sales before it orders again. A `DecisionRule` is a decision of the
# form `intercept + slopes @ demand`, and the solver chooses the intercept and the slopes. The mask
# says who sees what: row t has ones for the weeks before t, so no order can see the future.
#
# The rule takes the variable's place, and the model is otherwise the same.

# %%
demand = lr.UncertainParameter(6, data=past, name="demand")
orders = lr.DecisionRule(6, depends_on=demand, mask=np.tri(6, k=-1), name="orders")
adaptive = shop(demand, orders)
print(adaptive.train(eta=0.05))
adaptive.solve()
adaptive_outcome = adaptive.evaluate(future)
print(adaptive_outcome)

# %% [markdown]
# Under the same guarantee, both the promised cost and the average cost are lower.
#
# The slopes are a policy that can be read. Each row is an order, and each column a week that was
# seen. The largest weight is on the week just past, and is about 1 or more: the shop replaces what
# it sold, and may add some because the next week is likely to be similar.

# %%
print(pd.DataFrame(orders.slopes, index=past.columns, columns=past.columns).round(2) + 0)

# %% [markdown]
# ## Run the policy
#
# A rule has no `.value`. Call it on demands to get the orders. The picture follows the stock
# through 60 unseen seasons.

# %%
sample = future[:60]
figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
plans = {"Fixed orders": fixed_orders.value, "Decision rule": orders(sample)}
for ax, (title, placed) in zip(axes, plans.items(), strict=True):
    ax.plot(weeks, (placed - sample).cumsum(axis=1).T.to_numpy(), color="C0", alpha=0.3)
    ax.axhline(0, color="black")
    ax.set(title=title, xlabel="week")
axes[0].set_ylabel("stock at the end of the week")
plt.show()

# %% [markdown]
# With fixed orders the surprises add up, so the buffer must grow week by week. The rule corrects
# each surprise as the season goes on, and a small buffer lasts all season.
