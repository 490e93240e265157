"""A few points that summarize a set."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.measure import Cover, cover_of
from lropt_dsl.sets.unit_bodies import BLOCK

DRAWS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class RepresentativePoints:
    """Points that summarize a set, heaviest first. Each stands for the cell that is nearest to it.

    Attributes:
        points: One point of the set per row.
        weights: Each cell's share of the set's volume.
        extents: For each point and entry, the root mean square distance from the point to its cell.
        modes: The number of separate pieces in the set.

    Examples:
        >>> import lropt_dsl as lr
        >>> lr.UnionOfBalls([[0, 0], [9, 0]], radius=1).representative_points(2).weights.round(2)
        array([0.5, 0.5])
    """

    points: Array
    weights: Array
    extents: Array
    modes: int

    def __repr__(self) -> str:
        count, pieces = len(self.points), f"{self.modes} separate modes"
        lines = [f"Representative points of a set with {pieces if self.modes > 1 else 'one mode'}"]
        points = [_row(point) for point in self.points]
        width = max(5, *map(len, points))
        lines.append(f"weight  {'point':{width}}  extent")
        for weight, point, extent in zip(self.weights, points, self.extents, strict=True):
            lines.append(f"{weight:6.1%}  {point:{width}}  {_row(extent)}")
        if count < self.modes:
            lines.append(f"Some modes share a point. Ask for {self.modes} to give each its own.")
        return "\n".join(lines)


def _row(values: Array) -> str:
    entries = [f"{value:.3g}" for value in np.ravel(values)]
    return f"[{', '.join(entries if len(entries) <= 6 else [*entries[:3], '...', entries[-1]])}]"


def representative_points(concrete: UncertaintySet, count: int, seed: int) -> RepresentativePoints:
    """Share the points among the connected components by volume, and run k-means in each."""
    cover, rng = cover_of(concrete, seed), np.random.default_rng(seed)
    labels = _components(cover)
    modes = int(labels.max()) + 1
    draws = max(min(DRAWS, BLOCK // cover.dimension) // len(labels), 10 * count, 20)
    # Every body is drawn from, however small, and its points carry its volume as weights.
    drawn = []
    for k, body in enumerate(cover.bodies):
        points = body.draw(draws if body.rank else 1, rng)
        drawn.append(points[cover.owns(k, points)])
    sizes, samples = list(map(len, drawn)), np.vstack(drawn)
    if count > len(samples):
        raise DataError(f"n is {count}, but the set has only {len(samples)} points. Ask for fewer.")
    masses = np.exp(np.maximum(cover.log_volumes - cover.log_volumes.max(), -200)).repeat(sizes)
    masses /= masses.sum()
    groups = labels.repeat(sizes) if count >= modes else np.zeros(len(samples), dtype=int)
    shares, room = np.bincount(groups, masses), np.bincount(groups)
    allotted = np.minimum(room, 1)
    for _ in range(count - allotted.sum()):  # Highest averages, after one point each.
        allotted[np.argmax(shares / (allotted + 0.5) * (allotted < room))] += 1
    cells = [
        cell
        for group in np.flatnonzero(allotted)
        for cell in _cells(
            cover, samples[groups == group], masses[groups == group], allotted[group], rng
        )
    ]
    cells.sort(key=lambda cell: -cell[1])
    points, weights, extents = map(np.array, zip(*cells, strict=True))
    shape = (-1, *(concrete.shape or ()))
    return RepresentativePoints(points.reshape(shape), weights, extents.reshape(shape), modes)


def _components(cover: Cover) -> Array:
    """Each body's connected component, from which bodies meet rather than from samples."""
    from scipy.sparse.csgraph import connected_components

    count = len(cover.bodies)
    met = [cover.touching(k) for k in range(count)]
    ends = (np.arange(count).repeat(list(map(len, met))), np.concatenate(met))
    graph = sp.coo_array((np.ones(len(ends[0])), ends), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _cells(
    cover: Cover, samples: Array, masses: Array, count: int, rng: np.random.Generator
) -> list[tuple[Array, float, Array]]:
    """The point, weight and extent of each of `count` clusters."""
    from sklearn.cluster import KMeans

    labels = np.zeros(len(samples), dtype=int)
    if count > 1:
        means = KMeans(count, n_init=4, random_state=int(rng.integers(2**31)))
        labels = means.fit_predict(samples, sample_weight=masses / masses.mean())
    cells = []
    for label in np.unique(labels):
        own, weights = samples[labels == label], masses[labels == label]
        point = np.average(own, axis=0, weights=weights)
        # The mean of a crescent lies outside it, and would stand for a value that cannot occur.
        if not cover.rank or not any(body.includes(point[None])[0] for body in cover.bodies):
            point = own[np.linalg.norm(own - point, axis=1).argmin()]
        extent = np.sqrt(np.average((own - point) ** 2, axis=0, weights=weights))
        cells.append((point, weights.sum(), extent))
    return cells
