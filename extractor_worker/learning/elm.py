"""The online sequential extreme learning machine (Liang et al., 2006), and the choice of its features."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from safetensors.numpy import load, save
from scipy.special import entr, log_softmax

from extractor_worker.learning.cases import Floats, Rows, folds

FEATURES = 32
HIDDEN = 160
CLIP = 4  # standard deviations
REDUNDANT = 0.9  # the correlation with a chosen feature at which another is passed over
RIDGES = (0.1, 1.0, 10.0, 100.0, 1000.0)
SHARPNESSES = np.geomspace(0.5, 30, 25)
CHUNK = 256


def symmetrical_uncertainty(values: Floats, labels: Rows) -> Floats:
    """For each column, 2 I(X; Y) / (H(X) + H(Y)), with X in bins of equal count. NaN shares the lowest bin."""
    bins, classes = int(np.clip(np.sqrt(len(labels)) / 3, 2, 10)), labels.max() + 1
    known = np.where(np.isnan(values), -np.inf, values)
    edges = np.sort(known, axis=0)[np.arange(1, bins) * len(labels) // bins]
    codes = sum((known > edge).astype(np.int8) for edge in edges)
    joint = np.stack(
        [
            np.bincount(column.astype(np.intp) * classes + labels, minlength=bins * classes)
            for column in np.transpose(codes)
        ]
    ).reshape(-1, bins, classes) / len(labels)
    apart = entr(joint.sum(axis=1)).sum(axis=1) + entr(joint.sum(axis=2)).sum(axis=1)
    uncertainty: Floats = 2 * (apart - entr(joint).sum(axis=(1, 2))) / np.maximum(apart, 1e-12)
    return uncertainty


@dataclass(frozen=True)
class Selection:
    """Columns of the descriptors side by side, and what standardises them."""

    columns: Rows
    mean: Floats
    scale: Floats

    def standardise(self, chosen: Floats) -> Floats:
        """NaN, for a descriptor that a row lacks, becomes the mean."""
        standard: Floats = np.nan_to_num(np.clip((chosen - self.mean) / self.scale, -CLIP, CLIP))
        return standard


def select(values: Floats, labels: Rows) -> Selection:
    """The most telling features, less those that repeat a better one."""
    masked = np.ma.masked_invalid(values)
    mean, scale = masked.mean(axis=0, dtype=float).filled(0), masked.std(axis=0, dtype=float).filled(0)
    scale = np.where(scale > 1e-30, scale, 1)
    chosen: list[int] = []
    lines = np.empty((0, len(labels)))
    for column in np.argsort(-symmetrical_uncertainty(values, labels), kind="stable"):
        line = np.nan_to_num((values[:, column] - mean[column]) / scale[column])
        if not chosen or (line.any() and np.abs(lines @ line).max() < REDUNDANT * len(labels)):
            chosen.append(column)
            lines = np.vstack([lines, line])
            if len(chosen) == FEATURES:
                break
    return Selection(np.array(chosen), mean[chosen], scale[chosen])


@dataclass(frozen=True)
class Elm:
    """`hidden` is random and fixed. `inverse` is (HᵀH + ridge I)⁻¹ over all rows learned, for their activations H."""

    hidden: Floats
    inverse: Floats
    outputs: Floats

    @classmethod
    def untrained(cls, features: int, ridge: float, seed: int = 0) -> Self:
        hidden = np.random.default_rng(seed).normal(size=(HIDDEN, features + 1)) * 0.7 / np.sqrt(features + 1)
        return cls(hidden.astype(np.float32), np.eye(HIDDEN + 1) / ridge, np.zeros((HIDDEN + 1, 0)))

    def activations(self, inputs: Floats) -> Floats:
        ones = np.ones((len(inputs), 1))
        return np.hstack([np.tanh(np.hstack([inputs, ones]) @ self.hidden.T), ones])

    def scores(self, inputs: Floats) -> Floats:
        return self.activations(inputs) @ self.outputs

    def batch(self, inputs: Floats, labels: Rows, classes: int) -> Self:
        """The ridge solution for these rows, from an untrained machine."""
        activations = self.activations(inputs)
        inverse = np.linalg.inv(np.linalg.inv(self.inverse) + activations.T @ activations)
        return replace(self, inverse=inverse, outputs=inverse @ activations.T @ np.eye(classes)[labels])

    def updated(self, inputs: Floats, labels: Rows, classes: int, sign: int = 1) -> Self:
        """Recursive least squares on these rows alone. A sign of -1 unlearns them. A new class has been 0 so far."""
        inverse, outputs = self.inverse, np.pad(self.outputs, [(0, 0), (0, classes - self.outputs.shape[1])])
        for start in range(0, len(labels), CHUNK):
            part = slice(start, start + CHUNK)
            activations = self.activations(inputs[part])
            reach = inverse @ activations.T
            inverse = inverse - reach @ np.linalg.solve(sign * np.eye(len(activations)) + activations @ reach, reach.T)
            inverse = (inverse + inverse.T) / 2
            outputs = outputs + sign * inverse @ activations.T @ (np.eye(classes)[labels[part]] - activations @ outputs)
        return replace(self, inverse=inverse, outputs=outputs)

    def to_bytes(self) -> bytes:
        return save({name: np.ascontiguousarray(array) for name, array in vars(self).items()})

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(**load(stored))


@dataclass(frozen=True)
class Start:
    """`right` counts the rows that were predicted right while their patient was held out."""

    selection: Selection
    elm: Elm
    ridge: float
    sharpness: float
    right: int


def start(values: Floats, labels: Rows, classes: int, patients: Rows) -> Start:
    """The initial batch. The ridge and the softmax's sharpness come from folds that each choose their own features."""
    scores = np.zeros((len(RIDGES), len(labels), classes))
    for kept, held_out in folds(patients, 3, 0):
        selection = select(values[kept], labels[kept])
        inputs = selection.standardise(values[:, selection.columns])
        for n, ridge in enumerate(RIDGES):
            elm = Elm.untrained(inputs.shape[1], ridge).batch(inputs[kept], labels[kept], classes)
            scores[n, held_out] = elm.scores(inputs[held_out])
    best = int(((scores - np.eye(classes)[labels]) ** 2).sum(axis=(1, 2)).argmin())
    sharpness = max(SHARPNESSES, key=lambda x: log_softmax(x * scores[best], 1)[np.arange(len(labels)), labels].sum())
    selection = select(values, labels)
    inputs = selection.standardise(values[:, selection.columns])
    elm = Elm.untrained(inputs.shape[1], RIDGES[best]).batch(inputs, labels, classes)
    return Start(selection, elm, RIDGES[best], float(sharpness), int((scores[best].argmax(axis=1) == labels).sum()))
