"""From the folds' answers to figures. Arrays in, JSON out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve

from extractor_worker.learning.cases import Floats

RESAMPLES = 1000
CONFIDENCE_BINS = 10
CURVE_POINTS = np.linspace(0, 1, 51)


@dataclass(frozen=True)
class Outcome:
    """One query. `relevant` marks its results in order; `available` counts the relevant rows that it could find."""

    fold: int
    id: int
    patient: int
    label: str | None
    results: list[int]
    relevant: list[bool]
    available: int
    nearest_label: str | None
    majority_label: str | None
    probabilities: dict[str, float]
    sweep: list[list[bool]] | None
    normalised: list[float] | None = None
    fusion_sweep: dict[str, list[list[float] | None]] | None = None

    @property
    def diagnosis(self) -> str | None:
        return next(iter(self.probabilities), None)


def marks_of(lists: Sequence[Sequence[bool]], depth: int) -> NDArray[np.bool_]:
    return np.array([[*marks[:depth], *[False] * (depth - len(marks))] for marks in lists], bool).reshape(-1, depth)


def retrieval(marks: NDArray[np.bool_], available: NDArray[np.intp], ks: Sequence[int]) -> dict[str, Floats]:
    """Each query's values. Average precision at k divides by the most hits that k results could have."""
    precision = marks.cumsum(axis=1) / np.arange(1, marks.shape[1] + 1)
    values: dict[str, Any] = {"top1": marks[:, 0], "top5": marks[:, :5].any(axis=1)}
    for k in ks:
        values[f"precision_at_{k}"] = precision[:, k - 1]
        values[f"map_at_{k}"] = (precision * marks)[:, :k].sum(axis=1) / np.clip(available, 1, k)
    return values


def normalised(order: Sequence[int], relevant: set[int], rows: int) -> list[float] | None:
    """Salton's normalised precision and recall of a ranking of all `rows`, and their F. Rows that it lacks come last.

    None if no order could be better than another.
    """
    count = len(relevant)
    if count in (0, rows):
        return None
    found = [rank for rank, id in enumerate(order, 1) if id in relevant]
    ranks, best = np.array([*found, *range(rows - count + len(found) + 1, rows + 1)]), np.arange(1, count + 1)
    precision = 1 - np.log(ranks / best).sum() / np.log((rows - count + best) / best).sum()
    recall = 1 - (ranks - best).sum() / (count * (rows - count))
    return [float(precision), float(recall), float(2 * precision * recall / max(precision + recall, 1e-12))]


def interval(values: Floats, patients: Sequence[Any], seed: int) -> list[float]:
    """95%, from a bootstrap that draws whole patients."""
    _, numbers = np.unique(patients, return_inverse=True)
    sums, counts = np.bincount(numbers, values), np.bincount(numbers)
    random = np.random.default_rng(seed)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    return list(map(float, np.percentile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [2.5, 97.5])))


def reliability(confidence: Floats, right: Floats) -> list[dict[str, float]]:
    """For each tenth of confidence that occurs: its queries, their mean confidence, and how often they were right."""
    bins = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    return [
        {
            "queries": int((bins == n).sum()),
            "confidence": float(confidence[bins == n].mean()),
            "accuracy": float(right[bins == n].mean()),
        }
        for n in np.unique(bins)
    ]


def summarise(
    outcomes: Sequence[Outcome], ks: Sequence[int], sweep: Sequence[float], judged: bool, seed: int
) -> dict[str, Any]:
    """With the user's own judgements, a query that could find nothing relevant is left out of retrieval."""
    summary: dict[str, Any] = {"intervals": {}}

    def add(values: Mapping[str, Any], of: Sequence[Outcome]) -> None:
        for name, each in values.items():
            summary[name] = float(np.mean(each))
            summary["intervals"][name] = interval(np.asarray(each, float), [outcome.patient for outcome in of], seed)

    if asked := [outcome for outcome in outcomes if outcome.available or not judged]:
        marks = marks_of(
            [outcome.relevant for outcome in asked], max(*ks, *(len(outcome.relevant) for outcome in asked))
        )
        available = np.array([outcome.available for outcome in asked])
        add(retrieval(marks, available, ks), asked)
        hits = marks.cumsum(axis=1)
        recalls = (hits / np.maximum(available, 1)[:, None]).mean(axis=0).tolist()
        summary["retrieval_curve"] = [
            {"rank": rank, "precision": found / rank, "recall": recall}
            for rank, (found, recall) in enumerate(zip(hits.mean(axis=0).tolist(), recalls, strict=True), 1)
        ]
        summary["sweep"] = _sweep([outcome for outcome in asked if outcome.sweep], sweep)
        if ranked := [outcome for outcome in asked if outcome.normalised]:
            columns = np.array([outcome.normalised for outcome in ranked]).T
            add(dict(zip(("normalised_precision", "normalised_recall", "normalised_f"), columns, strict=True)), ranked)
        summary["fusion_sweep"] = _fusion_sweep([outcome.fusion_sweep for outcome in asked if outcome.fusion_sweep])
    summary["queries"] = len(asked)

    if labelled := [outcome for outcome in outcomes if outcome.label is not None and outcome.probabilities]:
        right = np.array([outcome.diagnosis == outcome.label for outcome in labelled], float)
        add(
            {"diagnosis_accuracy": right, "majority_baseline": [o.majority_label == o.label for o in labelled]},
            labelled,
        )
        summary["reliability"] = bins = reliability(np.array([max(o.probabilities.values()) for o in labelled]), right)
        gaps = (part["queries"] * abs(part["confidence"] - part["accuracy"]) for part in bins)
        summary["expected_calibration_error"] = sum(gaps) / len(labelled)
        summary |= _by_class(labelled)
    return summary


def _sweep(outcomes: Sequence[Outcome], weights: Sequence[float]) -> list[dict[str, float]]:
    lines = []
    for n, weight in enumerate(weights if outcomes else []):
        marks = marks_of([outcome.sweep[n] for outcome in outcomes if outcome.sweep], 10)
        values = retrieval(marks, np.array([outcome.available for outcome in outcomes]), [10])
        lines.append(
            {"image_weight": weight, "queries": len(outcomes)}
            | {key: float(each.mean()) for key, each in values.items()}
        )
    return lines


def _fusion_sweep(sweeps: Sequence[Mapping[str, Sequence[list[float] | None]]]) -> list[dict[str, Any]]:
    """Each query has, for each criterion, F and precision at 10 at even steps of its weight."""
    points = defaultdict(list)
    for sweep in sweeps:
        for name, line in sweep.items():
            for step, figures in enumerate(line):
                if figures:
                    points[name, step / (len(line) - 1)].append(figures)
    return [
        {"criterion": name, "weight": weight, "queries": len(own)}
        | dict(zip(("normalised_f", "precision_at_10"), np.mean(own, axis=0).tolist(), strict=True))
        for (name, weight), own in points.items()
    ]


def _by_class(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    found: dict[str, Any] = {"per_class_recall": {}, "per_class_top1": {}, "confusion": {}, "class_curves": {}}
    classes = sorted({str(label) for outcome in outcomes for label in (outcome.label, outcome.diagnosis)})
    for label in sorted({str(outcome.label) for outcome in outcomes}):
        own = [outcome for outcome in outcomes if outcome.label == label]
        diagnoses = [outcome.diagnosis for outcome in own]
        found["confusion"][label] = {other: diagnoses.count(other) for other in classes}
        found["per_class_recall"][label] = diagnoses.count(label) / len(own)
        found["per_class_top1"][label] = sum(outcome.nearest_label == label for outcome in own) / len(own)
        precision, recall, _ = precision_recall_curve(
            [outcome.label == label for outcome in outcomes],
            [outcome.probabilities.get(label, 0) for outcome in outcomes],
        )
        # Interpolated: the best precision at this recall or more.
        found["class_curves"][label] = [float(precision[:-1][recall[:-1] >= point].max()) for point in CURVE_POINTS]
    return found
