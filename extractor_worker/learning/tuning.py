"""Chooses a descriptor and the image's weight. The plain defaults stay unless the evidence says otherwise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from extractor_worker.learning.cases import Cases, Floats, clustered_error
from extractor_worker.learning.scoring import Trial, clinical_distances, closeness

K = 10
IMAGE_WEIGHTS = (0.5, 0.6, 0.4, 0.7, 0.3, 0.8, 0.9, 1.0)  # the default first; on a tie, the nearer to it
STANDARD_ERRORS = 1.645  # that a gain must reach: one-sided, 95%


@dataclass(frozen=True)
class Choice:
    """`before` and `after` are precision at 10 on the same held-out queries."""

    descriptor: str
    image_weight: float
    attribute_weights: list[float] | None
    before: float
    after: float


def precisions(
    cases: Cases, trials: Sequence[Trial], attribute_weights: Sequence[float], image_weights: Sequence[float]
) -> dict[float, Floats]:
    """For each image weight, each case's precision at 10 as a query; NaN where it was none."""
    found = {weight: np.full(len(cases), np.nan) for weight in image_weights}
    for trial in trials:
        clinical = clinical_distances(cases, attribute_weights, trial.queries, trial.references)
        k = min(K, len(trial.references))
        for weight, values in found.items():
            top = np.argpartition(-closeness(trial.distances, clinical, weight), k - 1, axis=1)[:, :k]
            values[trial.queries] = (cases.labels[trial.references][top] == cases.labels[trial.queries, None]).mean(
                axis=1
            )
    return dict(found)


def choose(
    cases: Cases,
    candidates: Mapping[str, Sequence[Trial]],
    attribute_weights: list[float] | None,
    fixed_weight: float | None = None,
) -> Choice:
    """The first candidate is the default descriptor. `attribute_weights` are the learned ones, if any."""
    image_weights = IMAGE_WEIGHTS if fixed_weight is None else (fixed_weight,)
    plain = [attribute.weight for attribute in cases.attributes]
    default = next(iter(candidates))
    before = precisions(cases, candidates[default], plain, image_weights[:1])[image_weights[0]]

    def gain(new: Floats, old: Floats) -> float:
        """The mean gain if it is clear, and else 0."""
        both = ~np.isnan(new - old)
        gains = (new - old)[both]
        clear = len(gains) and gains.mean() > STANDARD_ERRORS * clustered_error(gains, cases.patients[both])
        return float(gains.mean()) if clear else 0.0

    best: dict[str, tuple[float, Floats]] = {}
    for name, trials in candidates.items():
        by_weight = precisions(cases, trials, attribute_weights or plain, image_weights)
        best[name] = max(by_weight.items(), key=lambda item: gain(item[1], by_weight[image_weights[0]]))
    descriptor = max(best, key=lambda name: gain(best[name][1], best[default][1]))
    image_weight, after = best[descriptor]
    if not gain(after, before):
        descriptor, image_weight, attribute_weights, after = default, image_weights[0], None, before
    both = ~np.isnan(after - before)
    return Choice(descriptor, image_weight, attribute_weights, float(before[both].mean()), float(after[both].mean()))
