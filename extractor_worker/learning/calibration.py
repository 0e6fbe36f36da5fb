"""Fits how `cbidr.diagnose` turns its two votes into probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from extractor_worker.learning.cases import Cases, Floats, Rows
from extractor_worker.learning.scoring import Trial, clinical_distances, vote

IMAGE_RATES = (2, 5, 10, 20, 40, 80)  # over the mean squared distance
CLINICAL_RATES = (0.5, 1, 2, 4, 8)  # over the mean attribute weight
MIN_QUERIES = 20


def fit(cases: Cases, trials: Sequence[Trial], attribute_weights: Sequence[float]) -> dict[str, Any] | None:
    """By maximum likelihood on the trials' queries, for

        logit = log(the label's rows) + its bias + image * image vote + clinical * clinical vote.

    None if there are too few queries.
    """
    if sum(len(trial.queries) for trial in trials) < MIN_QUERIES:
        return None
    classes = len(cases.classes)
    truth = np.concatenate([cases.labels[trial.queries] for trial in trials])
    counts = np.vstack(
        [np.tile(np.bincount(cases.labels[t.references], minlength=classes), (len(t.queries), 1)) for t in trials]
    )
    offered = counts[np.arange(len(truth)), truth] > 0  # a label that no reference has is never a candidate
    if offered.sum() < MIN_QUERIES:
        return None

    def votes(costs: list[Floats], rates: Sequence[float], unit: float) -> dict[float, Floats]:
        return {
            rate: np.vstack(
                [vote(c, cases.labels[t.references], classes, rate) for c, t in zip(costs, trials, strict=True)]
            )[offered]
            for rate in np.divide(rates, unit or 1).tolist()
        }

    squares = [trial.distances**2 for trial in trials]
    image = votes(squares, IMAGE_RATES, float(np.mean([square.mean() for square in squares])))
    distances = [clinical_distances(cases, attribute_weights, t.queries, t.references) for t in trials]
    clinical = votes(distances, CLINICAL_RATES, sum(attribute_weights) / max(len(attribute_weights), 1))
    prior = np.log(np.maximum(counts[offered], 1e-30))

    def regress(image_rate: float, clinical_rate: float) -> tuple[float, Floats]:
        return _regress(prior, np.stack([image[image_rate], clinical[clinical_rate]]), truth[offered])

    image_rate = min(image, key=lambda rate: regress(rate, list(clinical)[2])[0])
    clinical_rate = min(clinical, key=lambda rate: regress(image_rate, rate)[0])
    image_factor, clinical_factor, *biases = regress(image_rate, clinical_rate)[1].tolist()
    return {
        "image_rate": image_rate,
        "clinical_rate": clinical_rate,
        "image": image_factor,
        "clinical": clinical_factor,
        "doubt": 1 / (len(truth) + 2),  # Laplace's rule: so few cases cannot show more certainty
        "biases": dict(zip(cases.classes, biases, strict=True)),
    }


def _regress(prior: Floats, evidence: Floats, truth: Rows) -> tuple[float, Floats]:
    """The loss, and the two factors followed by the biases. A weak prior keeps a separable set finite."""
    marks = np.eye(prior.shape[1])[truth]
    stiffness = np.r_[0.1, 0.1, np.ones(prior.shape[1])]

    def loss(theta: Floats) -> tuple[float, Floats]:
        logs = log_softmax(prior + np.tensordot(theta[:2], evidence, 1) + theta[2:], axis=1)
        errors = np.exp(logs) - marks
        slope = np.r_[np.tensordot(evidence, errors, 2), errors.sum(axis=0)]
        return -(logs * marks).sum() + (stiffness * theta**2).sum() / 2, slope + stiffness * theta

    bounds = [(0, None)] * 2 + [(None, None)] * prior.shape[1]  # a nearer case never counts against its label
    result = minimize(loss, np.zeros(len(stiffness)), jac=True, method="L-BFGS-B", bounds=bounds)
    return float(result.fun), result.x
