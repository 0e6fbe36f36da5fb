"""Groups similar sketches into blocks, and bounds each block. Arrays in, arrays out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from extractor_worker.index.sketches import Floats, Halves


def block_order(sketches: Floats, block_rows: int) -> NDArray[np.intp]:
    """An order in which each run of `block_rows` is a tight cluster; only the last may be short."""
    done, todo = [], [np.arange(len(sketches))]
    while todo:
        rows = todo.pop()
        if len(rows) <= block_rows:
            done.append(rows)
            continue
        along = _main_coordinate(sketches[rows])
        order = np.argsort(along, kind="stable")
        # The cut that best separates two means, kept off the ends so that the depth stays logarithmic.
        cuts = np.arange(block_rows, len(rows), block_rows)
        cuts = cuts[len(cuts) // 8 : len(cuts) - len(cuts) // 8]
        gains = np.cumsum(along[order], dtype=np.float64)[cuts - 1] ** 2 / (cuts * (len(rows) - cuts))
        cut = cuts[np.argmax(gains)]
        todo += [rows[order[cut:]], rows[order[:cut]]]
    return np.concatenate(done)


def _main_coordinate(points: Floats) -> Floats:
    """Each point's place along the first principal axis, found by power iteration."""
    centred = points - points.mean(axis=0)
    axis = centred[np.argmax(np.einsum("ij,ij->i", centred, centred))]
    for _ in range(4):
        axis = centred.T @ (centred @ (axis / (np.linalg.norm(axis) + 1e-30)))
    coordinates: Floats = centred @ (axis / (np.linalg.norm(axis) + 1e-30))
    return coordinates


def choose_anchors(sketches: Floats, count: int) -> Floats:
    """Points that queries tend to lie near: the means of equal clusters, refined by a few rounds of k-means."""
    parts = np.array_split(block_order(sketches, -(-len(sketches) // count)), min(count, len(sketches)))
    anchors = np.resize(np.stack([sketches[part].mean(axis=0) for part in parts]), (count, sketches.shape[1]))
    for _ in range(8):
        nearest = np.argmin((anchors**2).sum(axis=1) - 2 * sketches @ anchors.T, axis=1)
        for anchor in np.unique(nearest):
            anchors[anchor] = sketches[nearest == anchor].mean(axis=0)
    return anchors


@dataclass(frozen=True)
class Bounds:
    """For a query q = mean of some anchors + e, and every sketch x of the block,

        sign * |x - q|^2  >=  sign * |q|^2 + <side, [the anchors' shares, e]> - 2 |e| radius,

    where side is `near` for sign 1. For `far`, sign is -1 and q's last coordinate is negated.
    """

    radii: NDArray[np.float64]
    near: Halves
    far: Halves


def bound(sketches: Halves, anchors: Floats, block_rows: int) -> Bounds:
    """The bounds of each run of `block_rows` sketches."""
    padded = np.pad(sketches.astype(np.float64), ((0, -len(sketches) % block_rows), (0, 0)), mode="edge")
    blocks = padded.reshape(-1, block_rows, sketches.shape[1])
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
    return Bounds(radii, *sides)


def _enclosing_centres(blocks: NDArray[np.float64]) -> NDArray[np.float64]:
    """Near the centre of each block's smallest ball: from the mean, ever shorter steps to the farthest point."""
    centres: NDArray[np.float64] = blocks.mean(axis=1)
    for step in range(5, 25):
        farthest = ((blocks - centres[:, None]) ** 2).sum(axis=2).argmax(axis=1)
        centres += (blocks[np.arange(len(blocks)), farthest] - centres) / step
    return centres
