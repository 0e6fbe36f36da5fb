"""The fast method: kernel ridge regression from frozen descriptors to the labels.

The descriptor is a score for each label, then a few principal components of the inputs, so that among cases of
one label those that look alike are nearest. An image that was trained on lies at its known label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save
from scipy.linalg import solve
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import euclidean_distances

from extractor_worker.learning.cases import Cases, Floats, Rows, folds
from extractor_worker.learning.scoring import INNER_FOLDS, Trial, inner_splits, trial

COMPONENTS = 384  # kept of each input
LOOKS = 24  # of those, in the descriptor
LOOKS_SHARE = 0.25  # their mean squared distance; that between two labels is 2
WIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)  # the kernel is exp(-width * squared distance), where that has mean 1
RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0)
SOFTNESS = 0.1
CHOOSING_ROWS = 2500
SAME_IMAGE = 1e-6  # a squared distance


@dataclass(frozen=True)
class Settings:
    shares: dict[str, float]  # of each input in the squared distance
    width: float
    ridge: float


@dataclass(frozen=True)
class Probe:
    """`projections` and `offsets` take each input to its features. `support` holds the training rows' features."""

    projections: Sequence[Floats]
    offsets: Sequence[Floats]
    width: float
    ridge: float
    support: Floats
    coefficients: Floats
    prior: Floats

    def features(self, inputs: Sequence[Floats]) -> Floats:
        parts = zip(inputs, self.projections, self.offsets, strict=True)
        return np.hstack([vectors.astype(np.float64) @ projection - offset for vectors, projection, offset in parts])

    def trained(self, features: Floats, marks: Floats) -> Self:
        kernel = np.exp(-self.width * euclidean_distances(features, squared=True))
        coefficients = _solve(kernel, marks - marks.mean(axis=0), self.ridge)
        return replace(self, support=features.astype(np.float32), coefficients=coefficients, prior=marks.mean(axis=0))

    def describe_features(self, features: Floats) -> Floats:
        squares = euclidean_distances(features, self.support.astype(np.float64), squared=True)
        same = squares < SAME_IMAGE
        # The ridge's own term, which only a training image has, takes it the rest of the way to its label.
        weights = np.exp(-self.width * squares) + self.ridge * same / np.maximum(same.sum(axis=1, keepdims=True), 1)
        sizes = [projection.shape[1] for projection in self.projections]
        looks = np.concatenate(
            [start + np.arange(min(size, LOOKS)) for start, size in zip(np.cumsum([0, *sizes]), sizes, strict=False)]
        )
        scale = np.sqrt(LOOKS_SHARE / max(2 * float(self.support[:, looks].var(axis=0).sum()), 1e-30))
        return np.hstack([_logarithmic(self.prior + weights @ self.coefficients), scale * features[:, looks]]).astype(
            np.float32
        )

    def describe(self, inputs: Sequence[Floats]) -> Floats:
        starts = range(0, len(inputs[0]), 1000)
        return np.vstack([self.describe_features(self.features([x[n : n + 1000] for x in inputs])) for n in starts])

    def to_bytes(self) -> bytes:
        tensors: dict[str, Any] = {"kernel": np.array([self.width, self.ridge])}
        tensors |= {name: getattr(self, name) for name in ("support", "coefficients", "prior")}
        for n, (projection, offset) in enumerate(zip(self.projections, self.offsets, strict=True)):
            tensors |= {f"projection{n}": projection, f"offset{n}": offset}
        return save({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = load(data)
        inputs = range(sum(name.startswith("offset") for name in tensors))
        projections, offsets = ([tensors[f"{name}{n}"] for n in inputs] for name in ("projection", "offset"))
        width, ridge = tensors["kernel"].tolist()
        return cls(projections, offsets, width, ridge, tensors["support"], tensors["coefficients"], tensors["prior"])


def fit(cases: Cases, inputs: Mapping[str, Floats], seed: int) -> tuple[Probe, Settings]:
    """The probe takes the inputs that `settings.shares` names, in that order."""
    bases = {name: _basis(vectors, seed) for name, vectors in inputs.items()}
    rows = np.sort(
        np.argsort(np.random.default_rng(seed).permutation(cases.patients.max() + 1)[cases.patients])[:CHOOSING_ROWS]
    )
    squares = {
        name: euclidean_distances(inputs[name][rows] @ projection - offset, squared=True)
        for name, (projection, offset) in bases.items()
    }
    settings = _choose(cases.take(rows), squares, seed)
    roots = {name: np.sqrt(share) for name, share in settings.shares.items()}
    projections, offsets = ([root * bases[name][part] for name, root in roots.items()] for part in (0, 1))
    empty = np.empty(0)
    probe = Probe(projections, offsets, settings.width, settings.ridge, empty, empty, empty)
    features = probe.features([inputs[name] for name in settings.shares])
    return probe.trained(features, cases.one_hot(np.arange(len(cases)))), settings


def trials(probe: Probe, cases: Cases, inputs: Sequence[Floats], seed: int) -> list[Trial]:
    """For each, the regression is done again without the queries' patients."""
    features, made = probe.features(inputs), []
    for kept, held_out in inner_splits(cases, seed):
        inner = probe.trained(features[kept], cases.one_hot(kept))
        made.append(trial((kept, held_out), *(inner.describe_features(features[rows]) for rows in (kept, held_out))))
    return made


def _logarithmic(estimates: Floats) -> Floats:
    """The regression estimates probabilities, and a vote needs their logarithms. 0 and 1 stay where they are."""

    def softened_log(values: Floats) -> Floats:  # an estimate can be negative
        logs: Floats = np.log(np.logaddexp(0, values / SOFTNESS))
        return logs

    zero, one = softened_log(np.array([0.0, 1.0]))
    scaled: Floats = (softened_log(estimates) - zero) / (one - zero)
    return scaled


def _basis(vectors: Floats, seed: int) -> tuple[Floats, Floats]:
    """Standardises, keeps the main components, and scales the mean squared distance to 1."""
    mean, deviation = vectors.mean(axis=0, dtype=np.float64), vectors.std(axis=0, dtype=np.float64)
    deviation += 0.1 * deviation.mean() + 1e-30  # a feature that is nearly always zero must not explode
    with np.errstate(invalid="ignore"):
        pca = PCA(min(COMPONENTS, *vectors.shape), random_state=seed).fit((vectors - mean) / deviation)
    projection = pca.components_.T / deviation[:, None] / np.sqrt(max(2 * pca.explained_variance_.sum(), 1e-30))
    return projection, mean @ projection


def _solve(kernel: Floats, targets: Floats, ridge: float) -> Floats:
    solution: Floats = solve(kernel + ridge * np.eye(len(kernel)), targets, assume_a="pos", overwrite_a=True)
    return solution


def _choose(cases: Cases, squares: Mapping[str, Floats], seed: int) -> Settings:
    """By the squared error on held-out patients, which is steadier than accuracy. Inputs join while they help."""
    splits = folds(cases.patients, INNER_FOLDS, seed)

    def error(settings: Settings) -> float:
        kernel = np.exp(-settings.width * sum(share * squares[name] for name, share in settings.shares.items()))
        return sum(_held_out_error(kernel, cases, *split, settings.ridge) for split in splits)

    def refined(settings: Settings) -> Settings:
        settings = min((replace(settings, ridge=ridge) for ridge in RIDGES), key=error)
        return min((replace(settings, width=width) for width in WIDTHS), key=error)

    first, *others = sorted(squares, key=lambda name: error(Settings({name: 1}, 1, 0.3)))
    best = refined(Settings({first: 1}, 1, 0.3))
    for name in others:
        joined = [{**{n: s * (1 - share) for n, s in best.shares.items()}, name: share} for share in (0.2, 0.4)]
        best = min([best, *(replace(best, shares=shares) for shares in joined)], key=error)
    return refined(best)


def _held_out_error(kernel: Floats, cases: Cases, kept: Rows, held_out: Rows, ridge: float) -> float:
    marks = cases.one_hot(kept)
    coefficients = _solve(kernel[np.ix_(kept, kept)], marks - marks.mean(axis=0), ridge)
    predicted = marks.mean(axis=0) + kernel[np.ix_(held_out, kept)] @ coefficients
    return float(((predicted - cases.one_hot(held_out)) ** 2).sum())
