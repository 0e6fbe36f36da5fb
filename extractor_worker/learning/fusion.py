"""Learning a fusion's weights. `costs` is the vectorised copy of cbidr.fuse, which a test holds against SQL."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from extractor_worker.learning.cases import Floats, Rows, clustered_error

SHARES = np.arange(11) / 10
PASSES = 2
STANDARD_ERRORS = 1.0  # that a step must gain


@dataclass(frozen=True)
class Block:
    """Queries against references of other patients. A criterion's line is NaN for a query that lacks it."""

    patients: Rows
    relevant: NDArray[np.bool_]
    values: Mapping[str, Floats]
    unseen: Mapping[str, NDArray[np.bool_]]  # for a trained criterion, the queries that it was not trained on


def prepared(distances: Floats, method: str) -> Floats:
    """What the weight multiplies. An absent reference has the worst value; a query that is absent keeps its NaN."""
    known = ~np.isnan(distances).all(axis=1)
    lines = distances[known]
    lines = np.where(np.isnan(lines), np.nanmax(lines, axis=1, keepdims=True, initial=0), lines)
    if method == "rank":
        lines = (rankdata(lines, "min", axis=1) - 1) / max(lines.shape[1] - 1, 1)
    else:
        scale = np.ptp(lines, axis=1) if method == "sum" else np.linalg.norm(lines, axis=1)
        lines = (lines - lines.min(axis=1, keepdims=True)) / np.maximum(scale, 1e-30)[:, None]
    values = np.full(distances.shape, np.nan, np.float32)
    values[known] = lines
    return values


def costs(values: Mapping[str, Floats], weights: Mapping[str, float], method: str) -> Floats:
    """One less the score."""
    parts = np.stack([weight * values[name] for name, weight in weights.items() if weight])
    if method != "topsis":
        total = np.array([weight for weight in weights.values() if weight]) @ ~np.isnan(parts[:, :, 0])
        mean: Floats = np.nansum(parts, axis=0) / np.maximum(total, 1e-30)[:, None]
        return mean
    parts = np.nan_to_num(parts)
    to_best = np.linalg.norm(parts, axis=0)
    both = to_best + np.linalg.norm(parts.max(axis=2, keepdims=True) - parts, axis=0)
    share: Floats = np.divide(to_best, both, out=np.zeros_like(both), where=both > 0)
    return share


def average_precisions(blocks: list[Block], weights: Mapping[str, float], method: str) -> Floats:
    """For each query; NaN if it has nothing to find, or a criterion in use was trained on it."""
    found = []
    for block in blocks:
        order = np.argsort(costs(block.values, weights, method), axis=1, kind="stable")
        marks = np.take_along_axis(block.relevant, order, axis=1)
        precision = (marks.cumsum(axis=1) / np.arange(1, marks.shape[1] + 1) * marks).sum(axis=1)
        counts = np.logical_and.reduce([marks.any(axis=1), *(u for name, u in block.unseen.items() if weights[name])])
        found.append(np.where(counts, precision / np.maximum(marks.sum(axis=1), 1), np.nan))
    return np.concatenate(found)


def learn(blocks: list[Block], start: Mapping[str, float], method: str) -> tuple[dict[str, float], float, float]:
    """The weights, and the mean average precision before and after.

    One criterion at a time tries each share, while the others keep their proportions. Untrained ones go first, since
    they are judged on all queries.
    """
    patients = np.concatenate([block.patients for block in blocks])
    weights = {name: weight / sum(start.values()) for name, weight in start.items()}
    before = best = average_precisions(blocks, weights, method)
    trained = [name for name in weights if name in blocks[0].unseen]
    for name in [name for name in weights if name not in trained] * PASSES + trained:
        if not (rest := sum(weight for other, weight in weights.items() if other != name)):
            continue
        gain, base, now = 0.0, best, dict(weights)
        for share in SHARES.tolist():
            tried = {other: round(weight * (1 - share) / rest, 4) for other, weight in now.items()} | {name: share}
            values = average_precisions(blocks, tried, method)
            both = ~np.isnan(values - base)
            gains = (values - base)[both]
            if len(gains) >= 10 and gains.mean() > max(gain, STANDARD_ERRORS * clustered_error(gains, patients[both])):
                gain, best, weights = float(gains.mean()), values, tried
    both = ~np.isnan(best - before)
    count = max(int(both.sum()), 1)
    return weights, float(before[both].sum()) / count, float(best[both].sum()) / count
