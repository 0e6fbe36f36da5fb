"""A weight for each clinical attribute, so that cases near in clinical distance share their label."""

import numpy as np
from scipy.optimize import minimize

from extractor_worker.learning.cases import Cases, Floats
from extractor_worker.learning.scoring import inner_splits, terms

MAX_TERMS = 30_000_000  # held in memory at once
SMOOTHING = 0.02  # the share of each vote that goes by the labels' frequency


def learn(cases: Cases, seed: int) -> list[float] | None:
    """Weights with mean 1, or None unless they beat equal ones by Akaike's criterion.

    As in neighbourhood components analysis, they maximise the likelihood of each case's label under a soft vote
    of other patients.
    """
    count = len(cases.attributes)
    if count < 2:
        return None
    profiles = np.stack([attribute.codes for attribute in cases.attributes], axis=1)
    random, splits, parts = np.random.default_rng(seed), inner_splits(cases, seed), []
    for references, queries in splits:
        _, first, profile = np.unique(profiles[references], axis=0, return_index=True, return_inverse=True)
        tally = np.zeros((len(first), len(cases.classes)), np.float32)
        np.add.at(tally, (profile, cases.labels[references]), 1)
        queries = random.permutation(queries)[: max(MAX_TERMS // (len(splits) * count * len(first)), 1)]
        stacked = np.stack([terms(attribute, queries, references[first]) for attribute in cases.attributes])
        parts.append((stacked, tally.T[cases.labels[queries]], tally.sum(axis=1)))

    def loss(rates: Floats) -> tuple[float, Floats]:
        total, slope = 0.0, np.zeros(count)
        for stacked, alike, voters in parts:
            distances = np.tensordot(rates.astype(np.float32), stacked, 1)
            shares = np.exp(distances.min(axis=1, keepdims=True) - distances)
            shares /= (shares @ voters)[:, None]
            right = (shares * alike).sum(axis=1, keepdims=True)
            likelihood = (1 - SMOOTHING) * right + SMOOTHING * (alike.sum(axis=1, keepdims=True) + 1) / voters.sum()
            total -= float(np.log(likelihood).sum(dtype=np.float64))
            slope += np.tensordot(stacked, (1 - SMOOTHING) * shares * (alike - right * voters) / likelihood, 2)
        return total, slope

    equal = min((np.full(count, rate) for rate in (0, 0.25, 0.5, 1, 2, 4, 8)), key=lambda rates: loss(rates)[0])

    def held_near_equal(rates: Floats) -> tuple[float, Floats]:
        value, slope = loss(rates)
        return value + float(((rates - equal) ** 2).sum()) / 8, slope + (rates - equal) / 4

    best = minimize(
        held_near_equal, equal, jac=True, method="L-BFGS-B", bounds=[(0, 30)] * count, options={"maxiter": 40}
    ).x
    if loss(equal)[0] - loss(best)[0] <= count or not best.any():
        return None
    weights: list[float] = np.round(best / best.mean(), 2).tolist()
    return weights


def learn_unless_given(cases: Cases, seed: int) -> list[float] | None:
    """None once the user has weighted any attribute."""
    return None if any("weight" in attribute.coding for attribute in cases.attributes) else learn(cases, seed)
