"""How many balls a conformal union needs: the point past which its volume hardly falls."""

import numpy as np
from scipy.special import logsumexp

from lropt_dsl.arrays import Array
from lropt_dsl.calibration.conformal import conformal_quantile
from lropt_dsl.sets.union_of_balls import UnionOfBalls

COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30)
TOLERANCE = 0.02  # The share of the volume that one more ball must save.
ALPHA = 0.05  # The regions that are compared miss this share of the rows.
CONTEXTS = 12  # Over which the volume is averaged.


def log_volumes(points: Array, draws: Array, scale: Array, p: float) -> dict[int, float]:
    """The logarithm of the calibrated region's mean volume, for each number of balls.

    Args:
        points: One flat observation per row.
        draws: `max(COUNTS)` draws for each row's context.
        scale: Each entry's unit. An entry with 0 is constant, and has no part in the volume.
        p: The norm's order.
    """
    free = scale > 0
    if not free.any():
        return dict.fromkeys(COUNTS, -np.inf)
    points, draws = points[:, free] / scale[free], draws[..., free] / scale[free]
    distances = np.linalg.norm(points[:, None] - draws, p, axis=2)
    alpha, volumes = max(ALPHA, 1 / (len(points) + 1)), {}
    for k in COUNTS:
        # Any k of the draws serve equally well, and the mean over several choices is steadier.
        choices = (np.roll(distances, i, axis=1)[:, :k] for i in range(distances.shape[1]))
        radius = np.mean([conformal_quantile(each.min(axis=1), alpha) for each in choices])
        unions = (UnionOfBalls(centers[:k], radius, p) for centers in draws[:CONTEXTS])
        logs = [union.volume(log=True) for union in unions]
        volumes[k] = float(logsumexp(logs) - np.log(len(logs)) + np.log(scale[free]).sum())
    return volumes


def inflection(volumes: dict[int, float], tolerance: float = TOLERANCE) -> int:
    """The least K from which further balls save under `tolerance` of the volume each.

    On a convex curve this is the first K with `log V(K) - log V(K + 1) <= tolerance`. Looking at
    every larger K, and not only the next, keeps one noisy estimate from ending the search early.
    """
    return min(sorted(volumes), key=lambda k: volumes[k] + tolerance * k)
