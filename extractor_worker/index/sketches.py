"""Sketches: a vector's first principal components, and the length of the rest. Arrays in, arrays out."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Halves = NDArray[np.float16]

LONGEST_FITTED = 32.0  # the scale gives the farthest row this length
LONGEST_ALLOWED = 100.0  # beyond it, a block's bounds would overflow a halfvec


@dataclass(frozen=True)
class Projection:
    centre: Floats
    axes: Floats  # a row each
    scale: float

    @classmethod
    def fit(cls, sample: Floats, axes: int) -> Self:
        """With scale 1, until the farthest row is known."""
        centre = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = sample.astype(np.float64) - centre
        if centred.shape[1] <= len(centred):
            directions = np.linalg.eigh(centred.T @ centred)[1][:, ::-1].T
        else:
            directions = np.linalg.svd(centred, full_matrices=False)[2]
        return cls(centre, np.ascontiguousarray(directions[:axes], dtype=np.float32), 1.0)

    def offsets(self, vectors: Floats) -> Doubles:
        return vectors.astype(np.float64) - self.centre

    def sketch(self, offsets: Doubles, *sizes: int) -> list[Doubles]:
        """For each size, that many columns: components padded with zeros, then the length of the rest."""
        scaled = offsets / self.scale
        components = scaled @ self.axes[: max(sizes) - 1].T.astype(np.float64)
        squared_lengths = np.einsum("ij,ij->i", scaled, scaled)
        sketches = []
        for size in sizes:
            head = components[:, : size - 1]
            sketch = np.zeros((len(scaled), size))
            sketch[:, : head.shape[1]] = head
            sketch[:, -1] = np.sqrt(np.maximum(squared_lengths - np.einsum("ij,ij->i", head, head), 0))
            sketches.append(sketch)
        return sketches


@dataclass
class Sums:
    """Of rows' offsets from the centre, with the extremes of the rows' own lengths."""

    centre: Floats
    rows: int = 0
    offsets: Doubles = field(default_factory=lambda: np.zeros(1))
    squares: float = 0.0
    shortest: float = np.inf
    longest: float = 0.0

    def add(self, vectors: Floats) -> None:
        doubles = vectors.astype(np.float64)
        lengths = np.sqrt(np.einsum("ij,ij->i", doubles, doubles))
        self.shortest, self.longest = min(self.shortest, float(lengths.min())), max(self.longest, float(lengths.max()))
        doubles -= self.centre
        self.rows += len(doubles)
        self.offsets = self.offsets + doubles.sum(axis=0)
        self.squares += float(np.einsum("ij,ij", doubles, doubles))
