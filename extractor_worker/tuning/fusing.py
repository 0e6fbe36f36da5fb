"""Choosing the weights of a collection that is searched by several criteria."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pgvector import Vector
from sklearn.metrics.pairwise import euclidean_distances

from extractor_worker import methods
from extractor_worker.candidates import Candidate
from extractor_worker.learning import attribute_weights, fusion, tuning
from extractor_worker.learning.cases import MIN_PATIENTS, UNKNOWN, Cases, Floats, Rows
from extractor_worker.learning.scoring import Trial, inner_splits
from extractor_worker.material import Material
from extractor_worker.reporting import Report
from extractor_worker.tuning import searching

MAX_ROWS = 1_500  # every query is compared with every reference, by each criterion
NO_DESCRIPTORS = ("clinical", "concepts")


def in_force(material: Material) -> dict[str, Any] | None:
    """The untuned criteria and their method, if there are several of images."""
    query = """
        select criteria_in_force(jsonb_populate_record(c, jsonb_build_object('settings', c.untuned)))
        from collection_for_worker(%s) c"""
    criteria = material.engine.connection.execute(query, [material.collection]).fetchall()[0][0] or []
    # A fold has no concepts for its queries.
    criteria = [criterion for criterion in criteria if criterion["descriptor"] != "concepts"]
    setting = {"criteria": criteria, "method": material.facts["untuned"].get("method", "topsis")}
    return setting if sum(criterion["descriptor"] != "clinical" for criterion in criteria) > 1 else None


def descriptors_of(setting: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(c["descriptor"] for c in setting["criteria"] if c["descriptor"] not in NO_DESCRIPTORS))


def rivals(material: Material, setting: Mapping[str, Any]) -> list[str]:
    """The descriptors of the criteria and, unless the user configured those, the collection's others."""
    untrained = material.untrained
    others = [
        name
        for name, d in material.descriptors.items()
        if name != searching.TUNED and (name in untrained or methods.can_retrain(d.recipe))
    ]
    return list(dict.fromkeys(descriptors_of(setting) + others * ("criteria" not in material.configured)))


def tune(
    material: Material,
    untuned: Mapping[str, Any],
    cases: Cases,
    candidates: Mapping[str, Candidate],
    relevance: Sequence[Sequence[int]] | None,
    seed: int,
    report: Report,
) -> tuple[dict[str, Any], float, float]:
    """What `cbidr_engine.apply_tuning` takes, and the mean average precision before and after."""
    setting = dict(untuned)
    method, given = setting["method"], [c for c in setting["criteria"] if c["descriptor"] not in NO_DESCRIPTORS]
    added = [{"descriptor": name, "weight": 0} for name in candidates if name not in descriptors_of(setting)]
    criteria = {str(n): criterion for n, criterion in enumerate(given + added)}
    patients = np.random.default_rng(seed).permutation(np.unique(cases.patients))
    count = max(len(patients) * MAX_ROWS // len(cases), MIN_PATIENTS)
    cases = cases.take(np.isin(cases.patients, patients[:count]))

    splits = inner_splits(cases, seed)
    values: list[dict[str, Floats]] = [{} for _ in splits]
    unseen: list[dict[str, NDArray[np.bool_]]] = [{} for _ in splits]
    for n, (key, criterion) in enumerate(criteria.items()):
        name = criterion["descriptor"]
        report(0.7 * n / len(criteria), f"trying {name}")
        distance = criterion.get("distance") or material.distance_of(name)
        trained = methods.can_retrain(material.descriptors[name].recipe)
        matrix = _distances(material, candidates[name], cases, seed, distance, trained)
        for split, (references, queries) in enumerate(splits):
            values[split][key] = fusion.prepared(matrix[np.ix_(queries, references)], method)
            if trained:
                unseen[split][key] = ~np.isnan(values[split][key][:, 0])
    blocks = [
        fusion.Block(cases.patients[queries], _relevant(cases, queries, references, relevance), own, known)
        for (references, queries), own, known in zip(splits, values, unseen, strict=True)
    ]

    report(0.7, "weighing the criteria")
    weights = {key: float(criterion.get("weight", 1)) for key, criterion in criteria.items()}
    if "criteria" in material.configured:
        before = after = float(np.ma.masked_invalid(fusion.average_precisions(blocks, weights, method)).mean() or 0)
    else:
        weights, before, after = fusion.learn(blocks, weights, method)
        setting["criteria"] = [criteria[key] | {"weight": weight} for key, weight in weights.items() if weight]
    setting["descriptor"] = (
        material.default if material.default in descriptors_of(setting) else descriptors_of(setting)[0]
    )
    if cases.attributes and relevance is None and not cases.shortage() and "weights" not in material.configured:
        trials = []
        for (references, queries), block in zip(splits, blocks, strict=True):
            asked = np.logical_and.reduce([queries >= 0, *(u for key, u in block.unseen.items() if weights[key])])
            trials.append(Trial(queries[asked], references, fusion.costs(block.values, weights, method)[asked]))
        choice = tuning.choose(
            cases, {setting["descriptor"]: trials}, attribute_weights.learn_unless_given(cases, seed)
        )
        setting |= searching.as_setting(choice)
    return setting, before, after


def _distances(
    material: Material, candidate: Candidate, cases: Cases, seed: int, distance: str, trained: bool
) -> Floats:
    """Between all cases. NaN where either is absent, or the descriptor was trained on the query."""
    matrix = np.full((len(cases), len(cases)), np.nan, np.float32)
    vectors = candidate.vectors(cases.ids)
    present = np.flatnonzero(~np.isnan(vectors[:, 0]))
    if trained:
        for trial in candidate.trials(cases, seed):
            matrix[np.ix_(trial.queries, trial.references)] = trial.distances
    elif distance == "euclidean" and len(present):
        matrix[np.ix_(present, present)] = euclidean_distances(vectors[present])
    else:
        stored = list(map(Vector, vectors[present]))
        for start in range(0, len(present), 100):
            lines = material.engine.call("distance_matrix", distance, stored[start : start + 100], stored)
            matrix[np.ix_(present[start : start + 100], present)] = lines
    return matrix


def _relevant(
    cases: Cases, queries: Rows, references: Rows, relevance: Sequence[Sequence[int]] | None
) -> NDArray[np.bool_]:
    if relevance is None:
        labels = cases.labels[references]
        same: NDArray[np.bool_] = (cases.labels[queries, None] == labels) & (labels != UNKNOWN)
        return same
    judged = defaultdict(list)
    for query, id in relevance:
        judged[query].append(id)
    return np.array([np.isin(cases.ids[references], judged[id]) for id in cases.ids[queries].tolist()])
