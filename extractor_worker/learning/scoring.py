"""The one vectorised copy of the SQL scoring, for choosing settings. A test holds it against SQL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances, pairwise_distances
from sklearn.preprocessing import MultiLabelBinarizer

from extractor_worker.learning.cases import UNKNOWN, Attribute, Cases, Floats, Rows, Split, folds

INNER_FOLDS = 5
MAX_QUERIES = 3000  # in all trials together


@dataclass(frozen=True)
class Trial:
    """Image distances from queries to references of other patients. The descriptor never saw the queries."""

    queries: Rows
    references: Rows
    distances: Floats


def trial(split: Split, references: Floats, queries: Floats) -> Trial:
    return Trial(split[1], split[0], euclidean_distances(queries, references).astype(np.float32))


def inner_splits(cases: Cases, seed: int) -> list[Split]:
    random = np.random.default_rng(seed)
    return [
        (kept, np.sort(random.permutation(held_out)[: MAX_QUERIES // INNER_FOLDS]))
        for kept, held_out in folds(cases.patients, INNER_FOLDS, seed)
    ]


def terms(attribute: Attribute, queries: Rows, references: Rows) -> Floats:
    """A line for each query: 0 where it lacks the attribute, and one half for a reference that does."""
    asked, asked_at = np.unique(attribute.codes[queries], return_inverse=True)
    stored, stored_at = np.unique(attribute.codes[references], return_inverse=True)
    table = np.full((len(asked), len(stored)), 0.5, np.float32)
    table[asked == UNKNOWN] = 0
    known = np.ix_(asked != UNKNOWN, stored != UNKNOWN)
    if table[known].size:
        table[known] = _between(attribute, asked[asked != UNKNOWN], stored[stored != UNKNOWN])
    return table[np.ix_(asked_at, stored_at)]


def _between(attribute: Attribute, a: Rows, b: Rows) -> Floats:
    kind, values = attribute.coding["kind"], attribute.values
    distances: Floats = (a[:, None] != b).astype(np.float32)
    if kind == "set":
        members = MultiLabelBinarizer(sparse_output=True).fit_transform([*values, ["\0"]])
        shared, sizes = (members[a] @ members[b].T).toarray(), np.array([len(value) for value in values])
        distances *= 1 - shared / np.maximum(sizes[a, None] + sizes[b] - shared, 1)
    elif kind == "bits":
        bits = np.array([[int(bit) for bit in value] for value in values])
        distances = pairwise_distances(bits[a], bits[b], metric="cityblock")
    elif kind == "ordered":
        order = attribute.coding["order"]
        places = np.array([order.index(value) if value in order else np.nan for value in values])
        apart = np.abs(places[a, None] - places[b]) / (len(order) - 1)
        distances = np.where(np.isnan(apart), distances, apart)
    elif edges := attribute.coding.get("edges"):
        bins = np.array(values, float)
        distances = np.abs(bins[a, None] - bins[b]) / len(edges)
    return distances


def clinical_distances(cases: Cases, weights: Sequence[float], queries: Rows, references: Rows) -> Floats:
    total = np.zeros((len(queries), len(references)), np.float32)
    for attribute, weight in zip(cases.attributes, weights, strict=True):
        total += weight * terms(attribute, queries, references)
    return total


def closeness(image: Floats, clinical: Floats, image_weight: float) -> Floats:
    """TOPSIS, a line for each query."""
    to_best, to_worst = np.zeros_like(image), np.zeros_like(image)
    for column, weight in ((image, image_weight), (clinical, 1 - image_weight)):
        weighted = column * (weight / np.maximum(np.linalg.norm(column, axis=1, keepdims=True), 1e-30))
        to_best += (weighted - weighted.min(axis=1, keepdims=True)) ** 2
        to_worst += (weighted - weighted.max(axis=1, keepdims=True)) ** 2
    to_best, to_worst = np.sqrt(to_best), np.sqrt(to_worst)
    total = to_best + to_worst
    return np.divide(to_worst, total, out=np.ones_like(total), where=total > 0)


def vote(costs: Floats, labels: Rows, classes: int, rate: float) -> Floats:
    """For each query and class: the logarithm of the class's mean exp(-rate * cost). 0 for an empty class."""
    evidence = np.zeros((len(costs), classes))
    for label in np.unique(labels):
        own = costs[:, labels == label]
        lowest = own.min(axis=1)
        evidence[:, label] = np.log(np.exp(-rate * (own - lowest[:, None])).mean(axis=1)) - rate * lowest
    return evidence
