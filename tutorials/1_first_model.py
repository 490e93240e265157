# %% [markdown]
# # A first robust model
#
# A workshop makes tables and shelves. Each takes some hours of a machine that is free for 100
# hours a week. The hours per piece differ from week to week, and the plan must be fixed first.
#
# Start with the plan for an average week, in plain CVXPY.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import lropt_dsl as lr

rng = np.random.default_rng(0)
weeks = pd.DataFrame(rng.normal([4, 2], [0.8, 0.2], (1500, 2)), columns=["table", "shelf"])
past, future = weeks[:500], weeks[500:]

make = cp.Variable(2, nonneg=True, name="make")
profit = cp.Maximize(np.array([90, 40]) @ make)

average = cp.Problem(profit, [past.mean().to_numpy() @ make <= 100])
average.solve()
overruns = (future @ make.value > 100).mean()
print(f"Make {make.value.round(1)} for {average.value:.0f}. Over time in {overruns:.0%} of weeks.")

# %% [markdown]
# The plan is all tables, and it overruns in about half of the weeks.
#
# ## Make it robust
#
# Two things change. The hours become an `UncertainParameter`, which has a *set* of values where a
# `cp.Parameter` has one. The problem becomes a `RobustProblem`, whose constraints must hold for
# every value in that set. Here the set is a box: 3 to 5 hours a table, 1.7 to 2.3 hours a shelf.

# %%
box = lr.Box.from_bounds([3, 1.7], [5, 2.3])
hours = lr.UncertainParameter(2, box, data=past, name="hours")
problem = lr.RobustProblem(profit, [hours @ make <= 100])
problem.solve()
print(f"Make {make.value.round(1)} for {problem.value:.0f}.")
guessed = problem.evaluate(future)
print(guessed)

# %% [markdown]
# `evaluate` tries the plan on other rows. *Violation* is the share of them in which the plan
# fails, and *coverage* the share that lie in the set. Overruns have fallen to about one week in
# ten. The bounds were a guess, though, and so the risk is an accident.
#
# ## Let the data give the set
#
# A set with no arguments is fitted to the parameter's data, and sized to contain 95% of new rows.
# Unlike a box, an ellipsoid has no corner where both products are at their slowest at once.

# %%
hours.uncertainty_set = lr.Ellipsoidal()
problem.solve()
mixed, fitted = make.value, problem.evaluate(future)
print(f"Make {mixed.round(1)} for {problem.value:.0f}.")
print(fitted)

# %% [markdown]
# The plan now mixes the products, since that spreads the risk. The set misses about 5% of the
# weeks, yet far fewer overrun: a week that is unusually *fast* is outside the set, and harmless.
#
# ## What was solved?
#
# The constraint stands for infinitely many, one for each point of the set. `solve()` replaces them
# exactly by a few ordinary convex ones, so you never derive that form yourself. `explain()` says
# what it did, and `worst_case` finds the week that the plan is guarding against.

# %%
print(problem.explain())
worst = problem.worst_case(hours @ make)
print(worst)

ax = lr.plot_set(hours, label="fitted ellipsoid")
lr.plot_set(box, ax=ax, label="guessed box")
ax.axline(worst[hours], slope=-mixed[0] / mixed[1], color="black", label="plan takes 100 hours")
ax.plot(*worst[hours], "k*", markersize=14, label="worst case")
ax.set(xlabel="hours per table", ylabel="hours per shelf")
ax.legend(loc="lower left")
plt.show()

# %% [markdown]
# The plan overruns in the weeks beyond the line, which touches the ellipsoid at the worst case.
#
# ## Ask for the risk that you want
#
# If one overrun in twenty weeks is acceptable, the ellipsoid is larger than it need be. `train`
# fits the set to this decision, and checks the risk on rows that it kept aside. Those rows could
# be unusual, so the guarantee comes with a confidence, which is 95% by default.

# %%
print(problem.train(eta=0.05))
problem.solve()
trained = problem.evaluate(future)
print(f"Make {make.value.round(1)} for {problem.value:.0f}.")
print(trained)

# %% [markdown]
# The profit is higher than with the fitted ellipsoid, and the overruns stay under 5%. The next
# tutorial shows what training does to a set.
