"""Which slices count as alike and as unlike, from their places alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from extractor_worker.learning.cases import Rows

ADJACENT, DISTANT = 10.5, 20.0  # millimetres: the most between neighbours, and the least between unlike slices

Marks = NDArray[np.bool_]


@dataclass(frozen=True)
class Places:
    """Each slice's series, as a number, and its position along it in millimetres. They may come in any order."""

    series: Rows
    positions: NDArray[np.float64]

    @cached_property
    def anchors(self) -> Rows:
        """The slices with both a neighbour and a distant slice in their series."""
        each_alone = np.arange(len(self.series))[:, None]
        return np.flatnonzero([self.adjacent(row).any() and self.distant(row).any() for row in each_alone])

    def adjacent(self, rows: Rows) -> Marks:
        """For each of `rows`, marks the next slice up and the next one down."""
        offsets = self._offsets(rows)
        gaps = np.where([offsets > 0, offsets < 0], np.abs(offsets), np.inf)
        return np.asarray(((gaps == gaps.min(axis=2, keepdims=True)) & (gaps <= ADJACENT)).any(axis=0))

    def distant(self, rows: Rows) -> Marks:
        """For each of `rows`, marks the slices of its series at another level."""
        return np.abs(self._offsets(rows)) >= DISTANT

    def unlike(self, rows: Rows) -> Marks:
        """The distant slices, and those of other series."""
        return ~(np.abs(self._offsets(rows)) < DISTANT)

    def _offsets(self, rows: Rows) -> NDArray[np.float64]:
        return np.where(self.series == self.series[rows, None], self.positions - self.positions[rows, None], np.nan)


def one_of(marks: Marks, random: np.random.Generator) -> Rows:
    """For each line, one of its marked columns."""
    return np.asarray((marks * (1 + random.random(marks.shape))).argmax(axis=1))
