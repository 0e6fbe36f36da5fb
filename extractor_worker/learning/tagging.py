"""Cases with concepts, and the vectorised copy of `cbidr.concepts` that chooses its settings.

A matrix of marks or scores has a column for each concept, and a last one for having none.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from extractor_worker.learning.cases import MIN_PATIENTS, Cases, Floats, Rows, clustered_error
from extractor_worker.learning.scoring import Trial

Flags = NDArray[np.bool_]

MAX_CONCEPTS = 2000  # beyond it, only the commonest are learned
KS = (5, 10, 20, 30, 50, 100)
THRESHOLDS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7)
BLENDS = (0.5, 0.75)


@dataclass(frozen=True)
class TaggedCases(Cases):
    """`classes` are the concepts, the commonest first. `sizes` counts each case's tags, also those too rare for it."""

    marks: Flags
    sizes: Rows

    @classmethod
    def of(cls, cases: Cases, lists: Sequence[Sequence[str]]) -> Self:
        concepts = commonest(lists)[:MAX_CONCEPTS]
        columns = {concept: n for n, concept in enumerate(concepts)}
        marks = np.zeros((len(cases), len(concepts) + 1), bool)
        for line, own in zip(marks, lists, strict=True):
            line[[columns[concept] for concept in own if concept in columns]] = True
            line[-1] = not own
        return cls(cases.ids, cases.labels, concepts, cases.patients, [], marks, np.array(list(map(len, lists)), int))

    def take(self, rows: Rows | Flags) -> Self:
        return replace(super().take(rows), marks=self.marks[rows], sizes=self.sizes[rows])

    def one_hot(self, rows: Rows) -> Floats:
        return self.marks[rows].astype(np.float32)

    def shortage(self) -> str | None:
        if (patients := self.patient_count) < MIN_PATIENTS:
            return f"it takes {MIN_PATIENTS} described patients whose concepts are known; there are {patients}"
        return "all rows have the same concepts" if (self.marks == self.marks[0]).all() else None

    def f1(self, given: Flags) -> Floats:
        """Each case's, for a matrix without the last column."""
        return f1((given & self.marks[:, :-1]).sum(axis=1), given.sum(axis=1), self.sizes)


@dataclass(frozen=True)
class Prediction:
    """A classifier's, for all cases. NaN for a concept that it lacks, and for a case that it was trained on."""

    probabilities: Floats
    thresholds: Floats | None = None


def commonest(lists: Sequence[Sequence[str]]) -> list[str]:
    counts = Counter(concept for own in lists for concept in own)
    return sorted(counts, key=lambda concept: (-counts[concept], concept))


def f1(hits: Any, given: Any, true: Any) -> Floats:
    """From counts. Two empty sets score 1."""
    return np.where(given + true > 0, 2 * hits / np.maximum(given + true, 1), 1.0)


def vote(cases: TaggedCases, trials: Sequence[Trial], k: int) -> Floats:
    """NaN for a case that is no trial's query."""
    scores = np.full(cases.marks.shape, np.nan, np.float32)
    for trial in trials:
        nearest = np.argpartition(trial.distances, min(k, len(trial.references)) - 1, axis=1)[:, :k]
        distances = np.take_along_axis(trial.distances, nearest, axis=1).astype(float) + 1e-30
        weights = (distances.min(axis=1, keepdims=True) / distances) ** 4
        for query, own, shares in zip(trial.queries, trial.references[nearest], weights, strict=True):
            scores[query] = shares @ cases.marks[own] / shares.sum()
    return scores


def decide(scores: Floats, threshold: float | Floats | None) -> Flags:
    """Which concepts are given. Without a threshold, as many of the best as have the best expected F1."""
    untagged, scores = scores[:, -1:], scores[:, :-1]
    if threshold is None:
        best = -np.sort(-scores, axis=1)
        counts, total = np.arange(1, best.shape[1] + 1), best.sum(axis=1, keepdims=True)
        expected = 2 * (1 - untagged) * best.cumsum(axis=1) / np.maximum(counts * (1 - untagged) + total, 1e-30)
        last = expected.argmax(axis=1)[:, None]
        threshold = np.where(np.take_along_axis(expected, last, 1) > untagged, np.take_along_axis(best, last, 1), 2)
    given: Flags = (scores >= threshold) & (scores > 0)
    return given


def choose(
    cases: TaggedCases,
    trials: Mapping[str, Sequence[Trial]],
    predictions: Mapping[str, Prediction],
    start: Mapping[str, Any],
    fixed: Mapping[str, Any],
) -> tuple[dict[str, Any], float, float]:
    """The settings, and the mean F1 before and after. A change must gain a standard error, and leave `fixed` alone."""

    @cache
    def votes(descriptor: str, k: int) -> Floats:
        return vote(cases, trials[descriptor], k)

    def figures(setting: Mapping[str, Any]) -> Floats:
        scores, threshold, blend = votes(setting["descriptor"], setting["k"]), setting["threshold"], setting["blend"]
        asked = ~np.isnan(scores[:, 0])
        if blend:
            prediction = predictions[setting["classifier"]]
            lacking = np.isnan(prediction.probabilities)
            asked &= ~lacking.all(axis=1)
            scores = np.where(lacking, scores * (blend < 1), blend * prediction.probabilities + (1 - blend) * scores)
            threshold = prediction.thresholds if blend == 1 and threshold is None else threshold
        values = np.full(len(cases), np.nan)
        values[asked] = cases.take(asked).f1(decide(scores[asked], threshold))
        return values

    def surplus(new: Floats, old: Floats) -> float:
        both = ~np.isnan(new - old)
        gains = (new - old)[both]
        enough = len(np.unique(cases.patients[both])) >= MIN_PATIENTS
        return float(gains.mean()) - clustered_error(gains, cases.patients[both]) if enough else 0.0

    best = dict(start)
    before = after = figures(best)
    for changes in _steps(list(trials), list(predictions)):
        rivals = [best | change for change in changes]
        if best["method"] == "nearest":
            rivals = [rival for rival in rivals if rival["k"] == 1]
        tried = [(rival, figures(rival)) for rival in rivals if fixed.items() <= rival.items()]
        best, after = max([(best, after), *tried], key=lambda pair: surplus(pair[1], after))
    both = ~np.isnan(after - before)
    if not both.any():
        return dict(start), float("nan"), float("nan")
    return best, float(before[both].mean()), float(after[both].mean())


def _steps(descriptors: Sequence[str], classifiers: Sequence[str]) -> Iterator[list[dict[str, Any]]]:
    """One thing at a time, since the best of all combinations would owe much to luck."""
    yield [{"descriptor": name} for name in descriptors]
    yield [{"k": k} for k in KS] + [{"method": "nearest", "k": 1, "blend": 0, "classifier": None}]
    yield [
        {"method": "blend" if blend < 1 else "classifier", "classifier": name, "blend": blend}
        for name in classifiers
        for blend in (*BLENDS, 1)
    ]
    yield [{"threshold": threshold} for threshold in THRESHOLDS]


def thresholds_by_type(cases: TaggedCases, probabilities: Floats, types: Rows) -> list[float | None]:
    """For each type the threshold that gives the best F1 with the others. None drops a type, but never the last."""
    chosen: list[float | None] = [0.5] * (types.max() + 1)

    def figure(thresholds: Sequence[float | None]) -> float:
        if not any(thresholds):
            return -1
        return float(cases.f1(probabilities >= np.array(thresholds, float)[types]).mean())

    # The first round drops none, so that a type is judged beside the others at their best.
    for options in (THRESHOLDS, (*THRESHOLDS, None), (*THRESHOLDS, None)):
        for n in range(len(chosen)):
            tried = ([*chosen[:n], threshold, *chosen[n + 1 :]] for threshold in options)
            chosen = max([chosen, *tried], key=figure)
    return chosen
