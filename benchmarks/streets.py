"""A street network, and travel times under a storm that may take one of several tracks."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

SPEED = 8.0  # Metres per second on a dry street.
TURNS = np.array([-1.0, 0.0, 1.0])  # The storm's possible changes of heading, in radians.
TRAVEL, WIDTH, JITTER = 2500.0, 900.0, 100.0  # Metres.
DRIZZLE = 0.03  # The most rain at a junction away from the storm.


@dataclass(frozen=True)
class Streets:
    """Junctions at `places` (in metres), and one-way arcs from `tails` to `heads`."""

    places: np.ndarray
    tails: np.ndarray
    heads: np.ndarray
    lengths: np.ndarray

    def flow_equations(self):
        """A and b for a unit flow between the far ends of the largest strongly connected part."""
        count, arcs = len(self.places), np.arange(len(self.lengths))
        graph = sp.coo_array((self.lengths, (self.tails, self.heads)), shape=(count, count))
        labels = connected_components(graph, connection="strong")[1]
        core = np.flatnonzero(labels == np.bincount(labels).argmax())
        north, supply = self.places[core, 1], np.zeros(count)
        supply[core[north.argmin()]], supply[core[north.argmax()]] = 1, -1
        leaving, entering = (
            sp.csr_array((np.ones(len(arcs)), (ends, arcs)), shape=(count, len(arcs)))
            for ends in (self.tails, self.heads)
        )
        return leaving - entering, supply

    def storms(self, count, rng):
        """Contexts: a storm's position, its heading (east and north), and its strength."""
        angle = rng.uniform(0, 2 * np.pi, count)
        heading = np.c_[np.cos(angle), np.sin(angle)]
        position = self.places[rng.integers(len(self.places), size=count)] - TRAVEL * heading
        return np.c_[position, heading, rng.uniform(1, 2.5, count)]

    def storm_rain(self, storms, turns, jitter):
        """The rain at each junction: (storms, draws, junctions)."""
        angle = np.arctan2(storms[:, 3], storms[:, 2])[:, None] + turns
        eyes = storms[:, None, :2] + TRAVEL * np.stack([np.cos(angle), np.sin(angle)], -1) + jitter
        squares = sum((self.places[:, i] - eyes[..., i, None]) ** 2 for i in (0, 1))
        return storms[:, 4, None, None] * np.exp(-squares / (2 * WIDTH**2))

    def times(self, rain):
        """An arc takes its dry time, times exp(the mean rain at its two ends)."""
        factors = np.exp(rain / 2)
        return self.lengths / SPEED * factors.take(self.tails, -1) * factors.take(self.heads, -1)

    def forecast(self, storms, k, rng):
        """k draws of the travel times for each storm."""
        shape = (len(storms), k)
        rain = self.storm_rain(storms, rng.choice(TURNS, shape), rng.normal(0, JITTER, (*shape, 2)))
        return self.times(rain + rng.uniform(0, DRIZZLE, rain.shape))

    def moments(self, storm):
        """The forecast's mean and standard deviation, by cubature over each track's jitter."""
        jitter = 2**0.5 * JITTER * np.tile(np.r_[np.eye(2), -np.eye(2)], (len(TURNS), 1))
        times = self.times(self.storm_rain(storm[None], TURNS.repeat(4), jitter)[0] + DRIZZLE / 2)
        mean = times.mean(axis=0)
        return mean, np.sqrt(times.var(axis=0) + (mean * DRIZZLE) ** 2 / 24)


def grid(avenues=20, streets=225):
    """Alternating one-way streets, and a few two-way ones: about Manhattan's size by default."""
    node = np.arange(avenues * streets).reshape(streets, avenues)
    places = np.c_[190.0 * (node % avenues).ravel(), 85.0 * (node // avenues).ravel()]
    paths = []
    for lines in (node, node.T):
        for i, line in enumerate(lines):
            two_way = i % 12 == 0 or i == len(lines) - 1
            paths += [line, line[::-1]] if two_way else [line[:: (-1) ** i]]
    tails, heads = (np.concatenate([p[part] for p in paths]) for part in (np.s_[:-1], np.s_[1:]))
    bends = np.random.default_rng(0).uniform(1, 1.2, len(tails))
    lengths = bends * np.linalg.norm(places[tails] - places[heads], axis=1)
    return Streets(places, tails, heads, lengths)


def read(folder):
    """`*nodes.csv` (id, longitude, latitude) and `*edges.csv` (from, to, metres) in a folder."""

    def rows(pattern):
        paths = sorted(Path(folder).glob(pattern))
        if not paths:
            raise SystemExit(f"{folder} has no file named {pattern}.")
        with paths[0].open(newline="") as file:
            return [row for row in csv.reader(file) if len(row) == 3][1:]

    nodes, edges = rows("*nodes.csv"), rows("*edges.csv")
    index = {row[0]: i for i, row in enumerate(nodes)}
    angles = np.radians([[float(row[1]), float(row[2])] for row in nodes])
    places = 6_371_000 * (angles - angles.mean(axis=0)) * [np.cos(angles[:, 1].mean()), 1]
    tails, heads = (np.array([index[row[i]] for row in edges]) for i in (0, 1))
    return Streets(places, tails, heads, np.array([float(row[2]) for row in edges]))
