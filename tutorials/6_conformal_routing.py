# %% [markdown]
# # Routing with conformal sets
#
# Send a fleet across a street grid, from the south-west corner to the north-east. A storm slows
# the streets under it. The forecast says that it will pass over one of two places, but not which.
#
# Travel times then have two modes, and a single ellipsoid describes them badly. This tutorial
# uses a union of balls, as in Patel, Rayan and Tewari, *Conformal Contextual Robust Optimization*.
#
# ## The streets

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

import lropt_dsl as lr

SIDE = 5
corners = [(i, j) for i in range(SIDE) for j in range(SIDE)]
streets = [((i, j), end) for i, j in corners for end in [(i + 1, j), (i, j + 1)] if end in corners]
middles = np.mean(streets, axis=1)

# One row for each corner: +1 for the streets that leave it, and -1 for those that arrive.
incidence = np.array([[(start == c) - (end == c) for start, end in streets] for c in corners])
supply = np.zeros(len(corners))
supply[[0, -1]] = 1, -1


# %% [markdown]
# ## The weather
#
# A forecast is four numbers: the coordinates of the two places. The *sampler* draws `k` possible
# travel times for each forecast. It can be any simulator or generative model, and here it also
# makes the history. With no sampler, `ConformalUnion` fits a normalizing flow to the data.


# %%
def sampler(forecasts, k, rng):
    """From (rows, 4) forecasts to (rows, k, streets) minutes."""
    rows = len(forecasts)
    storms = forecasts.reshape(rows, 2, 2)[
        np.arange(rows)[:, None], rng.integers(2, size=(rows, k))
    ]
    distances = np.linalg.norm(storms[:, :, None] - middles, axis=-1)
    return 2 + 8 * np.exp(-(distances**2)) + rng.normal(0, 0.1, distances.shape)


rng = np.random.default_rng(0)
forecasts = rng.uniform(0, SIDE - 1, (1200, 4))
minutes = sampler(forecasts, 1, rng)[:, 0]
past, future = slice(1000), slice(1000, None)

# %% [markdown]
# ## The model
#
# `flow` is the share of the fleet on each street. The objective is the fleet's mean travel time,
# at its worst over the set.

# %%
forecast = lr.ContextParameter(4, data=forecasts[past], name="forecast")
times = lr.UncertainParameter(len(streets), data=minutes[past], name="times")
flow = cp.Variable(len(streets), nonneg=True, name="flow")
problem = lr.RobustProblem(cp.Minimize(times @ flow), [incidence @ flow == supply])

# %% [markdown]
# ## Three sets with the same coverage
#
# `calibrate(alpha=0.05)` grows a set until it holds 95% of some rows that had no part in its
# shape. That is conformal prediction. A new day then lies in its set with probability at least
# 95%, however poor the forecast or the sampler. A poor one only makes the set larger.

# %%
sets = {
    "Ellipsoid, no forecast": lr.Ellipsoidal(),
    "Ellipsoid from the forecast": lr.Ellipsoidal(context=forecast),
    "Union of balls": lr.ConformalUnion(forecast, sampler, k=10),
}
today = np.array([[1.0, 2.5], [3.0, 1.5]])
forecast.value = today.ravel()

outcomes, flows = {}, {}
for name, candidate in sets.items():
    times.uncertainty_set = candidate
    times.calibrate(alpha=0.05)
    outcome = outcomes[name] = problem.evaluate(
        {times: minutes[future], forecast: forecasts[future]}
    )
    print(
        f"{name:28} covers {outcome.coverage:.0%}, "
        f"promises {outcome.objective:.1f} minutes, takes {outcome.realized:.1f}"
    )
    flows[name] = problem.solve(), flow.value

# %% [markdown]
# All three cover about 95% of the new days. The union promises the shortest trip by far, and its
# trips are also the shortest in fact: its balls sit on the two outcomes, and leave out the rest.
#
# ## Today's flows
#
# The width of a street is its share of the fleet, and the circles are the storm's two places.

# %%
figure, axes = plt.subplots(1, 3, figsize=(11, 4.2), layout="constrained")
for ax, (name, (promise, shares)) in zip(axes, flows.items(), strict=True):
    for place in today:
        ax.add_patch(plt.Circle(place, 1, color="C1", alpha=0.2))
    ax.add_collection(LineCollection(streets, color="lightgray", linewidths=1))
    ax.add_collection(LineCollection(streets, linewidths=12 * shares.clip(0), capstyle="round"))
    ax.set(title=f"{name}\n{promise:.1f} minutes at worst", aspect="equal")
    ax.autoscale()
    ax.axis("off")
plt.show()

# %% [markdown]
# An ellipsoid allows for delay in many places, so its plan spreads the fleet over many streets,
# and sends part of it under the storm. The union knows that there are just two cases, and its plan
# goes around both.
