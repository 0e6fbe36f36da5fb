"""A classifier on frozen descriptors: the probe's kernel ridge regression, to the concepts.

It is cross-fitted. An image that it was trained on gets the answer of a regression that never saw its patient.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from safetensors.numpy import load, save
from sklearn.metrics.pairwise import euclidean_distances

from extractor_worker.learning import probe
from extractor_worker.learning.cases import Floats, folds
from extractor_worker.learning.scoring import INNER_FOLDS
from extractor_worker.learning.tagging import TaggedCases

ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Tagger:
    """`held_out` has the answer for each row of the regression's support."""

    regression: probe.Probe
    held_out: Floats

    def describe(self, inputs: Sequence[Floats]) -> Floats:
        """NaN for a row that lacks an input."""
        features = self.regression.features(inputs)
        answers = np.full((len(features), self.held_out.shape[1]), np.nan, np.float32)
        present = np.flatnonzero(~np.isnan(features).any(axis=1))
        for start in range(0, len(present), ROWS_AT_ONCE):
            rows = present[start : start + ROWS_AT_ONCE]
            estimates, squares = _estimate(self.regression, features[rows])
            is_known = squares.min(axis=1, keepdims=True) < probe.SAME_IMAGE
            answers[rows] = np.where(is_known, self.held_out[squares.argmin(axis=1)], estimates)
        return answers

    def to_bytes(self) -> bytes:
        return save(load(self.regression.to_bytes()) | {"held_out": self.held_out})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(probe.Probe.from_bytes(data), load(data)["held_out"])


def fit(cases: TaggedCases, inputs: Mapping[str, Floats], seed: int) -> tuple[Tagger, list[str]]:
    """The tagger, and the inputs that it takes, in their order."""
    regression, settings = probe.fit(cases, inputs, seed)
    features = regression.features([inputs[name] for name in settings.shares])
    held_out = np.empty(cases.marks.shape, np.float32)
    for kept, asked in folds(cases.patients, INNER_FOLDS, seed):
        held_out[asked] = _estimate(regression.trained(features[kept], cases.one_hot(kept)), features[asked])[0]
    return Tagger(regression, held_out), list(settings.shares)


def _estimate(regression: probe.Probe, features: Floats) -> tuple[Floats, Floats]:
    """The probabilities, and the squared distances to the support."""
    squares = euclidean_distances(features, regression.support.astype(np.float64), squared=True)
    return (regression.prior + np.exp(-regression.width * squares) @ regression.coefficients).clip(0, 1), squares
