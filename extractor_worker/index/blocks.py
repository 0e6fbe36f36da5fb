"""Groups similar sketches into blocks, and bounds each block. Arrays in, arrays out."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2, vq

from extractor_worker.index.sketches import Floats, Halves

SAMPLE = 30_000  # points that one k-means is fitted on
MOST_MEANS = 128
FILL = 0.96  # a little room spares the last rows a seat in a far block

Rows = NDArray[np.intp]


def cluster(sketches: Floats, anchors: Floats, block_rows: int) -> list[Rows]:
    """Tight, nearly full blocks, by k-means within k-means. Those of one anchor stand together."""
    most = int(MOST_MEANS * FILL * block_rows)
    done, todo = [], [np.arange(len(sketches))]
    while todo:
        rows = todo.pop()
        points = sketches[rows]
        if len(rows) <= most:
            done += _split(rows, _seats(points, block_rows))
            continue
        parts = _split(rows, _nearest(_means(points, min(3 * len(rows) // most, MOST_MEANS)), points))
        # Duplicates, or a few outliers, leave one part with nearly all. Halving keeps the depth logarithmic.
        todo += parts if max(map(len, parts)) < 0.9 * len(rows) else np.array_split(np.concatenate(parts), 2)
    cells = _nearest(anchors, np.stack([sketches[rows].mean(axis=0) for rows in done]))
    # Rows with a long rest pass the sieves together, and so should share a page.
    return [done[n][np.argsort(sketches[done[n], -1])] for n in np.argsort(cells, kind="stable")]


def _seats(points: Floats, block_rows: int) -> Rows:
    """Each point's block, by k-means in which a full block turns away its nearest points: they have others close by."""
    means = _means(points, math.ceil(len(points) / (FILL * block_rows)), rounds=3)
    for _ in range(5):
        distances = (points**2).sum(axis=1)[:, None] + (means**2).sum(axis=1) - 2 * points @ means.T
        seats: Rows = distances.argmin(axis=1)
        while (counts := np.bincount(seats, minlength=len(means))).max() > block_rows:
            queue = np.lexsort((-distances[np.arange(len(points)), seats], seats))
            turned_away = queue[np.arange(len(points)) - np.repeat(np.cumsum(counts) - counts, counts) >= block_rows]
            seats[turned_away] = np.where(counts < block_rows, distances[turned_away], np.inf).argmin(axis=1)
        means[counts > 0] = [part.mean(axis=0) for part in _split(points, seats)]
    return seats


def _split(items: NDArray[Any], labels: Rows) -> list[NDArray[Any]]:
    order = np.argsort(labels, kind="stable")
    return np.split(items[order], np.flatnonzero(np.diff(labels[order])) + 1)


def choose_anchors(sketches: Floats, count: int) -> Floats:
    """Points that queries tend to lie near."""
    anchors = np.resize(_means(sketches, min(count, len(sketches))), (count, sketches.shape[1]))
    anchors[np.abs(anchors) < 1e-20] = 0  # a search multiplies them, and in pgvector an underflow is an error
    return anchors


def _means(points: Floats, count: int, rounds: int = 8) -> Floats:
    sample = np.random.default_rng(0).choice(points, min(len(points), SAMPLE), replace=False)
    with warnings.catch_warnings(action="ignore"):  # a cell that runs empty keeps its mean
        means: Floats = kmeans2(sample, sample[:count].copy(), iter=rounds, minit="matrix", check_finite=False)[0]
    return means


def _nearest(means: Floats, points: Floats) -> Rows:
    parts = np.array_split(points, len(points) // SAMPLE + 1)
    return np.concatenate([vq(part, means, check_finite=False)[0] for part in parts])


@dataclass(frozen=True)
class Bounds:
    """For a query q = mean of some anchors + e, and every sketch x of the block,

        sign * |x - q|^2  >=  sign * |q|^2 + <side, [the anchors' shares, e]> - 2 |e| radius,

    where side is `near` for sign 1. For `far`, sign is -1 and q's last coordinate is negated.
    """

    cells: Rows  # the anchor nearest to each block, counted from 1
    radii: NDArray[np.float64]
    near: Halves
    far: Halves


def bound(sketches: Halves, anchors: Floats, sizes: Sequence[int]) -> Bounds:
    """The bounds of the blocks that hold `sizes` sketches, one after the other."""
    ends = np.cumsum(sizes)[:, None]
    blocks = sketches.astype(np.float64)[np.maximum(ends - 1 - np.arange(max(sizes)), ends - np.c_[sizes])]
    means = np.add.reduceat(sketches, ends[:, 0] - sizes, dtype=np.float64) / np.c_[sizes]
    centres = _enclosing_centres(blocks).astype(np.float16).astype(np.float64)
    # The margins cover the rounding of e to 11 bits, and of the inner product to 24.
    radii = 1.001 * np.linalg.norm(blocks - centres[:, None], axis=2).max(axis=1)
    radii += 1e-3 * np.linalg.norm(centres, axis=1)
    squares = (blocks**2).sum(axis=2, keepdims=True)
    margins = 2e-5 * (np.sqrt(squares.max(axis=1)) + np.linalg.norm(anchors, axis=1)) ** 2

    sides = []
    for sign in (1, -1):
        facing = anchors.astype(np.float64)
        facing[:, -1] *= sign
        lowest = (sign * (squares - 2 * blocks @ facing.T)).min(axis=1) - margins
        rounded_down = np.nextafter(lowest.astype(np.float16), np.float16(-np.inf))
        sides.append(np.hstack([rounded_down, (-2 * sign * centres).astype(np.float16)]))
    return Bounds(1 + _nearest(anchors, means.astype(np.float32)), radii, *sides)


def _enclosing_centres(blocks: NDArray[np.float64]) -> NDArray[np.float64]:
    """Near the centre of each block's smallest ball: from the mean, ever shorter steps to the farthest point."""
    centres: NDArray[np.float64] = blocks.mean(axis=1)
    squares = (blocks**2).sum(axis=2)
    for step in range(5, 25):
        farthest = (squares - 2 * (blocks @ centres[:, :, None])[:, :, 0]).argmax(axis=1)
        centres += (blocks[np.arange(len(blocks)), farthest] - centres) / step
    return centres
