"""Choosing how a collection is tagged."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from extractor_worker.candidates import Candidate, Model, frozen, on_those_left_out
from extractor_worker.jobs import JobFailed
from extractor_worker.learning import tagging
from extractor_worker.learning.tagging import Prediction, TaggedCases
from extractor_worker.material import Material
from extractor_worker.methods import multilabel
from extractor_worker.reporting import Report

TAGGER = "tagger"  # the name of the classifier that tune trains


def classifiers(material: Material) -> list[str]:
    """The collection's, the last trained first."""
    descriptors = sorted(material.descriptors.values(), key=lambda descriptor: -descriptor.id)
    return [
        descriptor.name for descriptor in descriptors if multilabel.recipe_of(descriptor) in ("classification", "head")
    ]


def untuned(material: Material) -> dict[str, Any]:
    """The settings of `cbidr.concepts` where nothing is tuned."""
    query = """
        select to_jsonb(tagging_for(jsonb_populate_record(c, '{"tuned": {}}'), null, false)) - 'distance'
        from collections c where id = %s"""
    setting = dict(material.engine.connection.execute(query, [material.collection]).fetchall()[0][0])
    known = classifiers(material)
    if setting["blend"] and setting["classifier"] not in (None, *known):
        raise JobFailed(f'the configured "{setting["classifier"]}" is no classifier any more')
    classifier = setting["classifier"] or next(iter(known), None)
    return setting | {"descriptor": material.default, "classifier": classifier if setting["blend"] else None}


def arguments(setting: Mapping[str, Any]) -> dict[str, Any]:
    """Those that give these settings."""
    unused = {"blend": setting["method"] != "blend", "classifier": not setting["blend"]}
    return {key: value for key, value in setting.items() if value is not None and not unused.get(key)}


def rivals(material: Material) -> list[str]:
    """The trained descriptors that tune compares: what the user trained on the concepts, and the default one."""
    return [
        name
        for name, descriptor in material.descriptors.items()
        if (multilabel.recipe_of(descriptor) and name != TAGGER) or (descriptor.recipe and name == material.default)
    ]


def stored(material: Material, name: str) -> Candidate:
    """A trained descriptor as the collection has it. Its model comes without the tensors."""
    descriptor = material.descriptors[name]
    query = "select parameters from models where descriptor = %s and kind = 'extractor'"
    parameters = material.engine.connection.execute(query, [descriptor.id]).fetchall()[0][0]
    model = Model(descriptor.recipe, [], parameters, b"", material.trained_on(name))
    return on_those_left_out(lambda ids: material.vectors(name, ids), model.trained_on, model)


def tune(
    material: Material,
    cases: TaggedCases,
    inputs: Sequence[str],
    others: Mapping[str, Candidate],
    seed: int,
    report: Report,
) -> tuple[dict[str, Any], dict[str, Candidate], float, float]:
    """Chooses among the frozen `inputs`, a classifier trained on them, and `others`. What the user configured stays.

    Gives the settings, the descriptors that they name, and the mean F1 before and after.
    """
    start, fixed = untuned(material), material.configured.get("tagging", {})
    fixed |= {"method": start["method"]} if fixed.keys() & {"classifier", "blend"} else {}
    candidates = {name: frozen(material, name) for name in inputs} | dict(others)
    if fixed.get("method") not in ("nearest", "vote") and fixed.get("classifier", TAGGER) == TAGGER:
        report(0, "training the classifier")
        recipe = {"method": "multilabel", "recipe": "head", "inputs": list(inputs), "seed": seed}
        candidates[TAGGER] = multilabel.head(material, cases, recipe)
        start["classifier"] = start["classifier"] or (TAGGER if start["blend"] else None)

    models = {name: own.model for name, own in candidates.items() if own.model and "concepts" in own.model.parameters}
    predictions = {name: _prediction(cases, candidates[name], model) for name, model in models.items()}
    voters = [] if "descriptor" in material.configured else [name for name in candidates if name not in models]
    trials = {}
    for n, name in enumerate(names := list(dict.fromkeys([material.default, *voters]))):
        report(0.6 + 0.2 * n / len(names), f"trying {name}")
        own = candidates[name]
        trials[name] = (on_those_left_out(own.vectors, own.model.trained_on) if own.model else own).trials(cases, seed)
    report(0.8, "choosing how to tag")
    setting, before, after = tagging.choose(cases, trials, predictions, start, fixed)
    if np.isnan(before):
        raise JobFailed("the configured descriptor or classifier was trained on every patient, so none can judge it")
    used = {name: candidates[name] for name in (setting["descriptor"], setting["classifier"]) if name}
    return setting | {"distance": "euclidean"}, used, before, after


def _prediction(cases: TaggedCases, candidate: Candidate, model: Model) -> Prediction:
    """In the cases' columns."""
    known = {concept: n for n, concept in enumerate(model.parameters["concepts"])}
    columns = [known.get(concept, -1) for concept in [*cases.classes, None]]
    probabilities = np.pad(candidate.vectors(cases.ids), ((0, 0), (0, 1)), constant_values=np.nan)[:, columns]
    if "cross_fitted" not in model.parameters:
        probabilities[np.isin(cases.patients, cases.patients[np.isin(cases.ids, model.trained_on)])] = np.nan
    thresholds = model.parameters.get("thresholds")
    return Prediction(probabilities, thresholds and np.array([*thresholds, 1])[columns[:-1]])
